"""The only place that touches TensorFlow: the C binding, shapes, sessions and autodiff."""

from graphdsl import registry


def _add_installed_ops() -> None:
    from graphdsl.engine.op_libraries import add_installed_ops

    add_installed_ops()


registry.on_unknown_op(_add_installed_ops)

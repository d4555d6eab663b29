"""Every private name of TensorFlow's that the worker uses. Only `tf_core` has a few more.

Assigning to a name succeeds even if TensorFlow has renamed it, so each is looked up first.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from graphdsl import registry
from graphdsl.engine.autodiff import tf_core
from graphdsl.engine.autodiff.client import Failure
from graphdsl.engine.autodiff.tf_core import tf

_NAMES = {
    "framework.ops": (
        "get_gradient_function",
        "_gradient_registry.lookup",
        "_gradient_registry.list",
    ),
    "ops.while_v2": ("_preprocess_grad", "_get_graph", "_zeros_like"),
    "ops.handle_data_util": ("copy_handle_data",),
}


def require() -> None:
    """Raises Failure if this TensorFlow lacks any of the names."""
    for module, name in ((module, name) for module, names in _NAMES.items() for name in names):
        try:
            attrgetter(name)(tf_core.module(module))
        except (ImportError, AttributeError):
            tested = registry.TENSORFLOW_VERSION.rpartition(".")[0]
            message = f"TensorFlow {tf.__version__} has no {module}.{name}"
            raise Failure(f"{message}; gradients are tested with TensorFlow {tested}") from None


def read_graph_def(data: bytes) -> Any:
    return importlib.import_module("tensorflow.core.framework.graph_pb2").GraphDef.FromString(data)


def require_gradients(op_types: Iterable[str]) -> None:
    """Imports the rest of TensorFlow, unless its core says how to differentiate all of these."""
    if not set(op_types) <= set(tf_core.module("framework.ops")._gradient_registry.list()):
        tf_core.import_all()


def registered(op_type: str) -> Callable[..., Any] | None:
    """Returns TensorFlow's own gradient function for an op."""
    try:
        return tf_core.module("framework.ops")._gradient_registry.lookup(op_type)  # type: ignore[no-any-return]
    except LookupError:
        return None


def choose_gradients_with(choose: Callable[[Any], Any]) -> None:
    """Has autodiff ask `choose` for the gradient function of each node."""
    tf_core.module("framework.ops").get_gradient_function = choose
    # This would give a gradient to every list and variable in a loop, on the path or not.
    tf_core.module("ops.while_v2")._preprocess_grad = lambda grad, *_: grad


def load_loop(op: Any) -> None:
    """Gives an imported While its function graphs, and tells them what its handles hold."""
    get_graph = tf_core.module("ops.while_v2")._get_graph
    copy = tf_core.module("ops.handle_data_util").copy_handle_data
    op._cond_graph = get_graph(op, "cond", "_cond_graph")
    op._body_graph = get_graph(op, "body", "_body_graph")
    for outer, inner, output in zip(op.inputs, op._body_graph.inputs, op.outputs, strict=True):
        copy(outer, inner)
        copy(outer, output)


def zero_gradient(loop: Any, port: int) -> Any:
    return tf_core.module("ops.while_v2")._zeros_like(loop.inputs[port], loop.outputs[port])

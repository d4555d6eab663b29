"""What TensorFlow's ops take and give, and which kernels exist, from a generated snapshot."""

from graphdsl.registry.lookup import (
    GRAPH_VERSION,
    TENSORFLOW_VERSION,
    add_ops,
    find,
    find_any_case,
    get,
    has_kernel,
    in_snapshot,
    kernels,
    names,
    on_unknown_op,
)
from graphdsl.registry.nodes import (
    field_origin,
    is_stateful,
    named_inputs,
    output_types,
    tensor_type,
)
from graphdsl.registry.signature import Arg, Op

__all__ = [
    "GRAPH_VERSION",
    "TENSORFLOW_VERSION",
    "Arg",
    "Op",
    "add_ops",
    "field_origin",
    "find",
    "find_any_case",
    "get",
    "has_kernel",
    "in_snapshot",
    "is_stateful",
    "kernels",
    "named_inputs",
    "names",
    "on_unknown_op",
    "output_types",
    "tensor_type",
]

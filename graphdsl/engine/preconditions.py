"""What some shape functions take for granted. Without it they abort the process.

A node that breaks a precondition is rejected before TensorFlow sees it. The tests' sweep of every
op finds the entries.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphdsl import registry
from graphdsl.ir.graph import Attrs, Dims, Node, TensorId, show_dims

_HIGHEST_RANK = 254
_LARGEST_INT32 = 2**31 - 1

# Ops for a TPU or for TensorFlow's own rewrites, whose shape functions check next to nothing.
# They are not shown to TensorFlow, so their outputs have unknown shapes.
UNJUDGED_OPS = frozenset({
    "SplitDedupData", "TPUPartitionedInput", "TPUPartitionedInputV2", "XlaSparseGradientsStack",
    "_FusedQuantizedConv2D", "_FusedQuantizedDepthwiseConv2D", "_MklQuantizedConcatV2",
    "_QuantizedMatMul",
})  # fmt: skip


class _Subject(NamedTuple):
    attrs: Attrs
    shapes: Callable[[str], list[Dims]]  # of the tensors of one input


_Precondition = Callable[[_Subject], str | None]


def _rank(fields: str, least: int, most: int = _HIGHEST_RANK) -> _Precondition:
    def broken(node: _Subject) -> str | None:
        for field in fields.split():
            for dims in node.shapes(field):
                if dims is not None and not least <= len(dims) <= most:
                    demand = f"rank {least}" + ("" if least == most else " or more")
                    return f"{field} must have {demand}, but has the shape {show_dims(dims)}"
        return None

    return broken


def _same_length(first: str, second: str) -> _Precondition:
    def broken(node: _Subject) -> str | None:
        ours, theirs = len(node.attrs[first]), len(node.attrs[second])
        return f"{first} has {ours} items, but {second} has {theirs}" if ours > theirs else None

    return broken


def _int32(name: str) -> _Precondition:
    def broken(node: _Subject) -> str | None:
        is_large = abs(node.attrs[name]) > _LARGEST_INT32
        return f"{name} is {node.attrs[name]}, which is too large for int32" if is_large else None

    return broken


def _batch_dims(node: _Subject) -> str | None:
    if not (count := node.attrs["batch_dims"]):
        return None
    (params,), (indices,) = node.shapes("params"), node.shapes("indices")
    is_too_many = params is not None and indices is not None and count >= len(params + indices)
    if is_too_many or abs(count) > _HIGHEST_RANK:
        shapes = f"params has the shape {show_dims(params)} and indices {show_dims(indices)}"
        return f"batch_dims is {count}, but {shapes}"
    return None


PRECONDITIONS: dict[str, _Precondition] = {
    "BoostedTreesAggregateStats": _rank("node_ids gradients hessians feature", 1),
    "BoostedTreesExampleDebugOutputs": _rank("bucketized_features", 1),
    "BoostedTreesPredict": _rank("bucketized_features", 1),
    "BoostedTreesTrainingPredict": _rank("bucketized_features", 1),
    "CollectiveGather": _int32("group_size"),
    "FakeQuantWithMinMaxVarsPerChannelGradient": _rank("gradients inputs", 1),
    "GatherV2": _batch_dims,
    "InfeedDequeueTuple": _same_length("shapes", "dtypes"),
    "QueueDequeueManyV2": _rank("n", 0, 0),
    "SplitV": _rank("size_splits", 1, 1),
    "XlaCallModule": _same_length("Sout", "Tout"),
}


def violation(node: Node, shape: Callable[[TensorId], Dims]) -> str | None:
    """Returns why the node would abort its shape function, or None.

    Only the shapes that matter are asked for, since each costs the inference of all above it.
    """
    if node.op not in PRECONDITIONS:
        return None
    op = registry.get(node.op)
    attrs = op.defaults | node.attrs

    def shapes(field: str) -> list[Dims]:
        return [shape(node.inputs[port]) for port in op.input_ports(attrs)[field]]

    try:
        return PRECONDITIONS[node.op](_Subject(attrs, shapes))
    except (LookupError, TypeError, ValueError):  # TensorFlow refuses a malformed node in time
        return None

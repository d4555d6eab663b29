"""The inputs and outputs of a graph that does not list them."""

from __future__ import annotations

from collections.abc import Iterable

from graphdsl import registry
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Shape, TensorId
from graphdsl.ir.model import Input

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")

# Up to this graph version, the empty shape of a Placeholder means that its rank is unknown.
_LAST_VERSION_WITHOUT_SCALARS = 21

_CHECKPOINT_OPS = frozenset(
    {"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "Restore", "RestoreV2", "RestoreSlice"}
)
_CHANGING_OPS = ("QueueDequeue", "ResourceCountUpTo", "StackPush", "StackPop")


def declared_dims(dims: Dims, graph: Graph) -> Dims:
    legacy = dims == () and graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS
    return None if legacy else dims


def default_inputs(graph: Graph) -> dict[str, Input]:
    inputs = {}
    for name, node in graph.nodes.items():
        if node.op in PLACEHOLDERS and isinstance(dtype := node.attrs.get("dtype"), DType):
            shape = node.attrs.get("shape")
            dims = shape.dims if isinstance(shape, Shape) else None
            dims = declared_dims(dims, graph) if node.op == "Placeholder" else dims
            inputs[name] = Input(
                TensorId(name), dtype.base, dims, node.op == "PlaceholderWithDefault"
            )
    return inputs


def default_outputs(graph: Graph) -> dict[str, TensorId]:
    """The nodes that nothing reads, that yield a tensor and that change no state."""
    read = {need for node in graph.nodes.values() for need in node.predecessors()}
    saving = _saving(graph)
    return {
        name: TensorId(name)
        for name, node in graph.nodes.items()
        if name not in read and name not in saving and is_default_output(node, graph)
    }


def is_default_output(node: Node, graph: Graph) -> bool:
    if node.op in PLACEHOLDERS or node.op.startswith(_CHANGING_OPS):
        return False
    try:
        first = registry.output_types(node, graph)[0]
    except (LookupError, TypeError, ValueError):
        return False
    # An op that changes a reference variable passes the reference on.
    return isinstance(first, DType) and first.kind != "handle" and not first.is_reference


def _saving(graph: Graph) -> set[str]:
    """The nodes that cannot run without writing or reading a checkpoint."""
    callers: dict[str, list[str]] = {}
    for name, function in graph.functions.items():
        for node in function.nodes.values():
            for callee in (node.op, *node.functions()):
                callers.setdefault(callee, []).append(name)
    ops = _reached(_CHECKPOINT_OPS, callers)
    roots = [
        name
        for name, node in graph.nodes.items()
        if node.op in ops or (callers and not ops.isdisjoint(node.functions()))
    ]
    readers: dict[str, list[str]] = {}
    for name, node in graph.nodes.items() if roots else ():
        for need in node.predecessors():
            readers.setdefault(need, []).append(name)
    return _reached(roots, readers)


def _reached(roots: Iterable[str], edges: dict[str, list[str]]) -> set[str]:
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found

"""The inputs and outputs of a graph that does not list them."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.analysis.calls import Callers
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Shape, TensorId
from graphdsl.ir.model import Input
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import PLACEHOLDER_OPS

# Up to this graph version, the empty shape of a Placeholder means that its rank is unknown.
_LAST_VERSION_WITHOUT_SCALARS = 21

_CHECKPOINT_OPS = frozenset(
    {"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "Restore", "RestoreV2", "RestoreSlice"}
)
# These yield a value, but are there to change state.
_CHANGING_OPS = {"QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo", "StackPush", "StackPop"}
_CHANGING_OPS |= {"ResourceCountUpTo", *(f"{op}V2" for op in _CHANGING_OPS)}


def declared_dims(dims: Dims, graph: Graph) -> Dims:
    legacy = dims == () and graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS
    return None if legacy else dims


def default_inputs(graph: Graph) -> dict[str, Input]:
    inputs = {}
    for name, node in graph.nodes.items():
        if node.op in PLACEHOLDER_OPS and isinstance(dtype := node.attrs.get("dtype"), DType):
            shape = node.attrs.get("shape")
            dims = shape.dims if isinstance(shape, Shape) else None
            dims = declared_dims(dims, graph) if node.op == "Placeholder" else dims
            inputs[name] = Input(
                TensorId(name), dtype.base, dims, node.op == "PlaceholderWithDefault"
            )
    return inputs


def default_outputs(graph: Graph) -> dict[str, TensorId]:
    """Returns the nodes that have no consumer, that yield a tensor and that change no state."""
    read = {name for node in graph.nodes.values() for name in node.predecessors()}
    saving = _saving(graph)
    return {
        name: TensorId(name)
        for name, node in graph.nodes.items()
        if name not in read and name not in saving and is_default_output(node, graph)
    }


def is_default_output(node: Node, graph: Graph) -> bool:
    if node.op in PLACEHOLDER_OPS or node.op in _CHANGING_OPS:
        return False
    try:
        first = registry.output_types(node, graph)[0]
    except (LookupError, TypeError, ValueError):
        return False
    # An op that changes a reference variable passes the reference on.
    return isinstance(first, DType) and first.kind != "handle" and not first.is_reference


def _saving(graph: Graph) -> set[str]:
    """Returns the nodes that cannot run without writing or reading a checkpoint."""
    functions = [
        name
        for name, function in graph.functions.items()
        if any(node.op in _CHECKPOINT_OPS for node in function.nodes.values())
    ]
    roots = {name for name, node in graph.nodes.items() if node.op in _CHECKPOINT_OPS}
    roots.update(Callers(graph).entries(functions))
    return roots | Uses(graph.nodes).downstream(roots, control=True)

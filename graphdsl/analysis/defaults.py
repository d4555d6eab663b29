"""The inputs and outputs of a graph that does not list them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from graphdsl import registry
from graphdsl.analysis.calls import Callers
from graphdsl.analysis.liveness import conditional
from graphdsl.analysis.unfilled import DEQUEUE_OPS, unfilled
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Shape, TensorId
from graphdsl.ir.model import Input
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import (
    PLACEHOLDER_OPS,
    REQUIRED_INPUT_OPS,
    VARIABLE_OPS,
    Trait,
    ops_with,
)

# Up to this graph version, the empty shape of a Placeholder means that its rank is unknown.
_LAST_VERSION_WITHOUT_SCALARS = 21

_CHECKPOINT_OPS = frozenset(
    {"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "Restore", "RestoreV2", "RestoreSlice"}
)
# These yield a value, but are there to change state.
_CHANGING_OPS = DEQUEUE_OPS | {"StackPush", "StackPushV2", "StackPop", "StackPopV2"}
_CHANGING_OPS |= {"ResourceCountUpTo"}
_READING_OPS = ("Identity", "ReadVariableOp", "VarIsInitializedOp", "IsVariableInitialized")
_IDLE_OPS = {f"{kind}Summary" for kind in ("Merge", "Scalar", "Histogram", "Image", "Audio")}
_IDLE_OPS |= {"AudioSummaryV2", "TensorSummary", "TensorSummaryV2", "IteratorToStringHandle"}
# The scope in which an optimiser leaves the gradients that it has no use for.
_GRADIENT = re.compile(r"(.*/)?gradients(_\d+)?/")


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
    """Returns the nodes that have no consumer, that yield a tensor and that change no state.

    One that may be dead, or is a leftover of training, counts only if there is no other.
    """
    read = {name for node in graph.nodes.values() for name in node.predecessors()}
    saving = saving_nodes(graph)
    found = [
        name
        for name, node in graph.nodes.items()
        if name not in read and name not in saving and is_default_output(node, graph)
    ]
    for unwanted in (conditional(graph.nodes), _leftovers(graph, found)) if found[1:] else ():
        found = [name for name in found if name not in unwanted] or found
    return {name: TensorId(name) for name in found}


def _leftovers(graph: Graph, ends: list[str]) -> set[str]:
    """Returns the ends that serve training, and those that no input reaches and that are of no use.

    If no other end follows from an input, there is no telling which of them is meant.
    """
    nodes, uses = graph.nodes, Uses(graph.nodes)
    inputs = (name for name, node in nodes.items() if node.op in REQUIRED_INPUT_OPS)
    fed = uses.downstream(inputs, control=False)
    trains = any(node.op in ops_with(Trait.OPTIMIZES) for node in nodes.values())
    idle = {n for n in ends if nodes[n].op in _IDLE_OPS or (trains and _GRADIENT.match(n))}
    if fed.isdisjoint(set(ends) - idle):
        return set()
    rest = [name for name in ends if name not in fed]
    if not rest:
        return idle
    unknown = {op for op in {node.op for node in nodes.values()} if not is_known(op, graph)}
    stuck = {name for name, node in nodes.items() if node.op in unknown}
    stuck.update(reader.entry for _, reader in unfilled(graph, nodes, upstream(nodes, ends)))
    stuck |= uses.downstream(stuck, control=True)
    return idle | {name for name in rest if name in stuck or _shows_variable(name, nodes)}


def is_known(op: str, graph: Graph) -> bool:
    return op in graph.functions or registry.find(op) is not None


def _shows_variable(name: str, nodes: Mapping[str, Node]) -> bool:
    """True for the reads that TensorFlow adds with each variable, whether or not it is used."""
    node, seen = nodes[name], {name}
    while node.op in _READING_OPS and node.inputs and node.inputs[0].node not in seen:
        seen.add(node.inputs[0].node)
        node = nodes.get(node.inputs[0].node, node)
    return node.op in VARIABLE_OPS and name.startswith(f"{node.name}/")


def is_default_output(node: Node, graph: Graph) -> bool:
    if node.op in PLACEHOLDER_OPS or node.op in _CHANGING_OPS:
        return False
    try:
        first = registry.output_types(node, graph)[0]
    except (LookupError, TypeError, ValueError):
        return False
    # An op that changes a reference variable passes the reference on.
    return isinstance(first, DType) and first.kind != "handle" and not first.is_reference


def saving_nodes(graph: Graph) -> set[str]:
    """Returns the nodes that cannot run without writing or reading a checkpoint."""
    functions = [
        name
        for name, function in graph.functions.items()
        if any(node.op in _CHECKPOINT_OPS for node in function.nodes.values())
    ]
    roots = {name for name, node in graph.nodes.items() if node.op in _CHECKPOINT_OPS}
    roots.update(Callers(graph).entries(functions))
    return roots | Uses(graph.nodes).downstream(roots, control=True)

"""The nodes inside a branch or a loop that is made of Switch and Enter nodes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.traversal import topological_order
from graphdsl.registry.traits import ENTER_OPS, EXIT_OPS, MERGE_OPS, SWITCH_OPS

# What must hold for a tensor to have a value: predicates, each with the side that it is on.
_Conditions = frozenset[Hashable]
_ALWAYS: _Conditions = frozenset()


def conditional(nodes: Mapping[str, Node]) -> set[str]:
    """Returns the nodes whose first output cannot always be fetched: it may be dead."""
    if not any(node.op in SWITCH_OPS or node.op in ENTER_OPS for node in nodes.values()):
        return set()
    running: dict[str, _Conditions] = {}

    def of(tensor: TensorId) -> _Conditions:
        node, found = nodes[tensor.node], running[tensor.node]
        predicate = node.inputs[1] if node.op in SWITCH_OPS and node.inputs[1:] else None
        if predicate is None or getattr(nodes.get(predicate.node), "op", "") == "LoopCond":
            return found
        return found | {(predicate, tensor.port)}

    for node in topological_order(nodes):
        # A back edge comes from a node that has not been seen.
        data = [of(tensor) for tensor in node.inputs if tensor.node in running]
        if node.op in MERGE_OPS and data:
            running[node.name] = data[0].intersection(*data[1:])  # any one input will do
        else:
            control = (running.get(name, _ALWAYS) for name in node.control_inputs)
            running[node.name] = _ALWAYS.union(*data, *control)
    return in_loops(nodes).union(name for name in running if of(TensorId(name)))


def in_loops(nodes: Mapping[str, Node]) -> set[str]:
    """Returns the nodes between an Enter and its Exit, which have a value for each turn."""
    depths: dict[str, int] = {}
    has_loops = any(node.op in ENTER_OPS for node in nodes.values())
    for node in topological_order(nodes) if has_loops else ():
        depth = max((depths.get(name, 0) for name in node.predecessors()), default=0)
        depths[node.name] = max(depth + (node.op in ENTER_OPS) - (node.op in EXIT_OPS), 0)
    return {name for name, depth in depths.items() if depth}

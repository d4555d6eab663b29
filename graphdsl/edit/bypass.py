"""Routing many nodes' consumers around them, in one walk."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.traversal import topological_order
from graphdsl.registry.traits import MERGE_OPS


class Bypass(NamedTuple):
    """What takes a node's place. The node itself stays, until it is pruned."""

    tensors: Mapping[int, TensorId]  # by port, what the consumers read instead
    control: tuple[str, ...] = ()  # what those consumers then wait for
    waited: tuple[str, ...] | None = None  # what stands for the node among control inputs


def bypass(editor: GraphEditor, choose: Callable[[Node], Bypass | None]) -> int:
    """Asks `choose` about each node, producers first. Returns how many nodes were rewired.

    A node is rewired before it is asked about, and only once. `replace_all_uses` would rewrite a
    node with n inputs up to n times.
    """
    chosen, count = dict[str, Bypass](), 0
    for node in list(topological_order(editor.body.nodes)):
        if not chosen.keys().isdisjoint(node.predecessors()):
            inputs, control = _edges(node, chosen)
            if (inputs, control) != (node.inputs, node.control_inputs):
                editor.update(node := replace(node, inputs=inputs, control_inputs=control))
                count += 1
        if found := choose(node):
            chosen[node.name] = found
    return count


def _edges(node: Node, chosen: dict[str, Bypass]) -> tuple[tuple[TensorId, ...], tuple[str, ...]]:
    inputs, control = [], list[str]()
    for name in node.control_inputs:
        waited = chosen[name].waited if name in chosen else None
        control += (name,) if waited is None else waited
    for tensor in node.inputs:
        found = chosen.get(tensor.node)
        # A Merge takes an input even if a control input is dead.
        if found and tensor.port in found.tensors and not (found.control and node.op in MERGE_OPS):
            control += found.control
            tensor = found.tensors[tensor.port]
        inputs.append(tensor)
    return tuple(inputs), tuple(dict.fromkeys(control))

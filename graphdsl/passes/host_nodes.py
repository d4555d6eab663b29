"""Letting the nodes of a loop or a branch run on the CPU while the rest of it is on a GPU."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis.calls import called_functions
from graphdsl.ir.graph import AttrVariable, Node
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext
from graphdsl.registry.traits import BRANCH_OPS, LOOP_OPS, PLACEHOLDER_OPS

_AS_SWITCH_AND_MERGE = "_lower_using_switch_merge"


def place_bodies_by_node(model: Model, context: PassContext) -> Model:
    """Has TensorFlow take apart each loop and branch that holds a node which needs another device.

    Left whole, one runs all its nodes on its own device. TensorFlow's Python API marks them all so.
    """
    graph = model.graph

    def needs_own_device(node: Node) -> bool:
        is_plain = node.op not in graph.functions and node.op not in PLACEHOLDER_OPS
        is_generic = AttrVariable in map(type, node.attrs.values())
        lacks_kernel = (
            is_plain and not is_generic and not registry.has_kernel(node.op, node.attrs, "GPU")
        )
        return bool(node.device) or lacks_kernel

    mixed = {
        name for name, f in graph.functions.items() if any(map(needs_own_device, f.nodes.values()))
    }

    def marked(node: Node) -> Node:
        if node.op not in LOOP_OPS | BRANCH_OPS or _AS_SWITCH_AND_MERGE in node.attrs:
            return node
        if mixed.isdisjoint(called_functions(graph, [node])):
            return node
        return replace(node, attrs=node.attrs | {_AS_SWITCH_AND_MERGE: True})

    return model.with_graph(graph.map_nodes(marked)) if mixed else model

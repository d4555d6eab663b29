"""Moving weights out of a GraphDef, into variables.

TensorFlow copies a Const each time that it imports, places or optimizes a graph, which comes to
about a dozen copies at once. It holds a variable's value once.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from graphdsl import registry
from graphdsl.edit.lifting import lift_constants, maybe_in_loops
from graphdsl.ir.graph import Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.names import NameGenerator
from graphdsl.proto import attr_protos

# Up to this much in all, the copies cost less than the folding and caching that a Const allows.
_MOST_BYTES = 16 << 20
_KERNELS = ("VarHandleOp", "ReadVariableOp", "AssignVariableOp")


class Moved(NamedTuple):
    """The variable that takes a constant's place, and the value that it must be given."""

    handle: Node
    value: Tensor


def as_variables(graph: Graph, taken: Container[str] = ()) -> tuple[Graph, dict[str, Moved]]:
    """Makes each large Const a read of a variable, under its name. New names avoid `taken`."""
    large = (node for body in graph.bodies() for node in body.nodes.values() if _is_large(node))
    if sum(node.attrs["value"].nbytes for node in large) <= _MOST_BYTES:
        return graph, {}
    graph = lift_constants(graph, _is_large).copy()
    in_loops, moved = maybe_in_loops(graph), {}
    shared = {
        n.attrs.get("shared_name", "") for body in graph.bodies() for n in body.nodes.values()
    }
    names, nodes = NameGenerator(graph.nodes, taken, shared), {}
    for name, node in graph.nodes.items():
        if _is_large(node) and name not in in_loops:
            value, own = node.attrs["value"], names.fresh(f"{name}/variable")
            attrs = {"dtype": value.dtype, "shape": Shape(value.shape), "shared_name": own}
            attrs = registry.get("VarHandleOp").defaults | attrs
            nodes[own] = Node(own, "VarHandleOp", (), attrs, (), node.device, node.origin)
            moved[name] = Moved(nodes[own], value)
            attrs = {"dtype": value.dtype}
            node = replace(node, op="ReadVariableOp", inputs=(TensorId(own),), attrs=attrs)
        nodes[name] = node
    return replace(graph, nodes=nodes), moved


def _is_large(node: Node) -> bool:
    value = node.attrs.get("value") if node.op == "Const" else None
    if not isinstance(value, Tensor) or not attr_protos.is_large(value):
        return False
    devices = ("CPU", "GPU") if "gpu" in node.device.lower() else ("CPU",)
    return all(
        registry.has_kernel(op, {"dtype": value.dtype}, on) for op in _KERNELS for on in devices
    )

"""The table of every node of the main graph."""

from __future__ import annotations

from collections.abc import Iterator

from graphdsl.diagnostics import listed
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.traversal import topological_order
from graphdsl.views.tables import Row
from graphdsl.views.wording import is_literal, show_tensor, show_tensor_id, show_type


def node_rows(graph: Graph, names: DimensionNames) -> Iterator[Row]:
    if graph.nodes:
        yield "NAME", "OP", "GIVES", "FROM"
    for node in topological_order(graph.nodes):
        yield node.name, node.op, _gives(node, names), _sources(node)


def _gives(node: Node, names: DimensionNames) -> str:
    kinds = names.inference.known_dtypes(node)
    if kinds is None:
        return "?"
    shapes = (names.shape(TensorId(node.name, port)) for port in range(len(kinds)))
    return listed([show_type(k.base, dims) for k, dims in zip(kinds, shapes, strict=True)], 4)


def _sources(node: Node) -> str:
    controls = [f"^{name}" for name in node.control_inputs]
    parts = [listed([*map(show_tensor_id, node.inputs), *controls])]
    value = node.attrs.get("value")
    if isinstance(value, Tensor) and is_literal(value):
        parts.insert(0, f"= {show_tensor(value)}")
    if functions := sorted(set(node.functions())):
        parts.append(f"runs {listed(functions)}")
    if node.device:
        parts.append(f"on {node.device}")
    return "; ".join(filter(None, parts))

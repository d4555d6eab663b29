"""What the registry says about one node of a graph."""

from __future__ import annotations

from graphdsl.diagnostics import Origin
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrVariable, Graph, Node, TensorId
from graphdsl.registry.lookup import find, get


def output_types(node: Node, graph: Graph | None = None) -> tuple[DType, ...]:
    """Returns the dtype of each output. `graph` is needed if the op is one of its functions."""
    if graph is not None and node.op in graph.functions:
        found = (result.dtype for result in graph.functions[node.op].results)
        return tuple(node.attrs[d.name] if isinstance(d, AttrVariable) else d for d in found)
    outputs = get(node.op).outputs
    if len(outputs) == 1:  # not copied, since a RestoreV2 has thousands and each is asked for
        return tuple(outputs[0].dtypes(node.attrs))
    return tuple(dtype for arg in outputs for dtype in arg.dtypes(node.attrs))


def tensor_type(graph: Graph, tensor: TensorId) -> DType:
    return output_types(graph.nodes[tensor.node], graph)[tensor.port].base


def named_inputs(node: Node) -> dict[str, tuple[TensorId, ...]]:
    """Returns a node's inputs by the OpDef's names. An input that is not a list has one item."""
    ports = get(node.op).input_ports(node.attrs)
    return {name: node.inputs[span.start : span.stop] for name, span in ports.items()}


def field_origin(node: Node, name: str) -> Origin:
    """Returns where the input or attribute that the OpDef calls `name` is, or else the node."""
    op = find(node.op)
    return node.origin.at((op.spelling(name) if op else name, name))


def is_stateful(node: Node, graph: Graph) -> bool:
    """True if the op is marked stateful, takes a reference, or calls a stateful function."""
    if node.op in graph.functions:
        return graph.functions[node.op].stateful
    op = find(node.op)
    if op is None or op.stateful or any(arg.by_reference for arg in op.inputs):
        return True
    return any(graph.functions[f].stateful for f in node.functions() if f in graph.functions)

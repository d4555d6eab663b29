"""Function calls replaced by their bodies: a TensorFlow 2 model is otherwise one node."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, TensorId

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")

# Functions may call themselves, or each call another twice. Past these bounds a call stays one.
_MOST_ADDED_NODES = 50_000
_MOST_DEPTH = 12


def inlined(graph: Graph) -> Graph:
    """For looking at only. A call's nodes stand under its name. The same object if it has none."""
    nodes = dict(graph.nodes)
    pending = deque((node, 0) for node in nodes.values() if graph.functions)
    while pending:
        call, depth = pending.popleft()
        function = _callee(call, graph)
        if function is None or depth == _MOST_DEPTH:
            continue
        if len(nodes) + len(function.nodes) <= len(graph.nodes) + _MOST_ADDED_NODES:
            body = _body(call, function)
            if not any(node.name in nodes for node in body):
                nodes |= {node.name: node for node in (*body, _results(call, function))}
                pending += [(node, depth + 1) for node in body]
    return graph if len(nodes) == len(graph.nodes) else replace(graph, nodes=nodes)


def _callee(node: Node, graph: Graph) -> Function | None:
    named = node.attrs.get("f") if node.op in CALL_OPS else None
    function = graph.functions.get(named.name if isinstance(named, FunctionRef) else node.op)
    if function is None or function.generics or len(function.args) != len(node.inputs):
        return None
    return function


def _inside(call: Node, tensor: TensorId) -> TensorId:
    return TensorId(f"{call.name}/{tensor.node}", tensor.port)


def _body(call: Node, function: Function) -> list[Node]:
    given = dict(zip(function.args, call.inputs, strict=True))
    body = []
    for node in function.nodes.values():
        name = f"{call.name}/{node.name}"
        if node.name in given:
            body.append(Node(name, "Identity", (given[node.name],), {"T": node.attrs["dtype"]}))
        else:
            inputs = tuple(_inside(call, tensor) for tensor in node.inputs)
            attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
            after = tuple(f"{call.name}/{need}" for need in node.control_inputs)
            body.append(Node(name, node.op, inputs, attrs, after))
    return body


def _results(call: Node, function: Function) -> Node:
    after = (*call.control_inputs, *(f"{call.name}/{name}" for name in function.control.values()))
    if not function.results:
        return Node(call.name, "NoOp", control_inputs=after)
    inputs = tuple(_inside(call, result.tensor) for result in function.results)
    return Node(
        call.name, "IdentityN", inputs, {"T": tuple(r.dtype for r in function.results)}, after
    )

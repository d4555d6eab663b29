"""The ops that run functions, and which of their inputs become the functions' arguments."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir.graph import Function, Graph, Node

LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})


def producers(node: Node, graph: Graph) -> list[Function]:
    """The functions whose results are the node's outputs. They take its last inputs."""
    if node.op in graph.functions:
        names = [node.op]
    elif node.op in LOOPS:
        names = [node.attrs["body"].name]
    else:
        names = list(node.functions()) if node.op in BRANCHES or node.op in CALLS else []
    return [graph.functions[name] for name in names]


def add_copy(graph: Graph, function: Function, stem: str) -> Function:
    """A copy to change, without the notes on its arguments that a change would make untrue."""
    name, count = stem, 0
    while name in graph.functions:
        name, count = f"{stem}_{count + 1}", count + 1
    graph.functions[name] = replace(
        function,
        name=name,
        args=list(function.args),
        nodes=dict(function.nodes),
        results=list(function.results),
        attrs={key: value for key, value in function.attrs.items() if key != "_input_shapes"},
    )
    return graph.functions[name]

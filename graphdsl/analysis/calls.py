"""The ops that run functions, and which of their inputs become the functions' arguments."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdsl.ir.graph import Function, Graph, Node
from graphdsl.ir.names import free_name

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
    name = free_name(stem, graph.functions)
    graph.functions[name] = replace(
        function,
        name=name,
        args=list(function.args),
        nodes=dict(function.nodes),
        results=list(function.results),
        attrs={key: value for key, value in function.attrs.items() if key != "_input_shapes"},
    )
    return graph.functions[name]


def used_functions(graph: Graph, nodes: Iterable[Node]) -> set[str]:
    """The functions that the nodes call, directly or not, and their gradient functions."""
    used: set[str] = set()
    pending = list(nodes) if graph.functions else []
    while pending:
        node = pending.pop()
        names = [node.op, *node.functions()]
        for name in names:
            if name in graph.functions and name not in used:
                used.add(name)
                pending += graph.functions[name].nodes.values()
                names.append(graph.gradient_functions.get(name, ""))
    return used

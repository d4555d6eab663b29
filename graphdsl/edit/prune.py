"""Dropping what a set of nodes does not need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdsl.analysis.calls import called_functions
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.names import with_colocation
from graphdsl.ir.traversal import upstream


def prune_graph(graph: Graph, roots: Iterable[str]) -> Graph:
    """Returns the graph with only the roots, their predecessors and the functions that they run."""
    kept = upstream(graph.nodes, roots)
    nodes = {name: _colocated_within(n, kept) for name, n in graph.nodes.items() if name in kept}
    return without_unused_functions(replace(graph, nodes=nodes))


def without_unused_functions(graph: Graph) -> Graph:
    used = set(called_functions(graph, graph.nodes.values(), gradients=True))
    return replace(
        graph,
        functions={name: f for name, f in graph.functions.items() if name in used},
        gradient_functions={k: v for k, v in graph.gradient_functions.items() if k in used},
        registered_gradients={k: v for k, v in graph.registered_gradients.items() if k in used},
    )


def _colocated_within(node: Node, kept: set[str]) -> Node:
    attrs = with_colocation(node.attrs, lambda name: name if name in kept else None)
    return node if attrs is node.attrs else replace(node, attrs=attrs)

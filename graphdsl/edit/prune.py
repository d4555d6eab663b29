"""Dropping what a set of nodes does not need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdsl.ir.graph import Graph, Node, upstream, used_functions


def prune(graph: Graph, roots: Iterable[str]) -> Graph:
    """The roots and all that they need."""
    kept = upstream(graph.nodes, roots)
    nodes = {name: _colocated_within(n, kept) for name, n in graph.nodes.items() if name in kept}
    return without_unused_functions(replace(graph, nodes=nodes))


def without_unused_functions(graph: Graph) -> Graph:
    used = used_functions(graph, graph.nodes.values())
    return replace(
        graph,
        functions={name: f for name, f in graph.functions.items() if name in used},
        gradient_functions={k: v for k, v in graph.gradient_functions.items() if k in used},
        registered_gradients={k: v for k, v in graph.registered_gradients.items() if k in used},
    )


def _colocated_within(node: Node, kept: set[str]) -> Node:
    """TensorFlow refuses a `_class` that names a node which is not there."""
    groups = node.attrs.get("_class")
    if not isinstance(groups, tuple):
        return node
    left = tuple(g for g in groups if not str(g).startswith("loc:@") or g[5:] in kept)
    return node if left == groups else replace(node, attrs=node.attrs | {"_class": left})

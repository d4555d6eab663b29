"""Dropping what a set of nodes does not need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdsl.analysis.calls import called_functions, having_effects
from graphdsl.ir.graph import Function, Graph, Node
from graphdsl.ir.names import with_colocation
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import Trait


def prune_graph(graph: Graph, roots: Iterable[str]) -> Graph:
    """Returns the graph with only the roots, their predecessors and the functions that they run."""
    kept = upstream(graph.nodes, roots)
    nodes = {name: _colocated_within(n, kept) for name, n in graph.nodes.items() if name in kept}
    return without_unused_functions(replace(graph, nodes=nodes))


def prune_function(graph: Graph, name: str) -> Function:
    """Returns a function less the nodes that neither give a result nor have an effect."""
    function = graph.functions[name]
    body = graph.body(function)
    checks = (node.name for node in body.nodes.values() if node.op == "EnsureShape")
    acting = [*having_effects(body, Trait.EFFECTS), *checks]
    acting += Uses(body.nodes).downstream(acting, control=True) if function.control else ()
    wanted = set(acting)
    control = {label: node for label, node in function.control.items() if node in wanted}
    roots = [*function.args, *replace(function, control=control).roots()]
    kept = upstream(body.nodes, [*roots, *having_effects(body, Trait.ACTS)])
    if len(kept) == len(body.nodes) and control == function.control:
        return function
    nodes = {key: _colocated_within(n, kept) for key, n in body.nodes.items() if key in kept}
    return replace(function, nodes=nodes, control=control)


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

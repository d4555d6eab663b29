"""Inlining the calls whose bodies mean the same in the caller."""

from __future__ import annotations

from functools import cache

from graphdsl.analysis.calls import Callers, effects, having_effects, inlinable, with_bodies
from graphdsl.ir.graph import Function, Graph, Node, TensorId
from graphdsl.ir.traversal import upstream
from graphdsl.passes.optimizer.body import Body
from graphdsl.registry.traits import CALL_OPS, PLACEHOLDER_OPS, Trait, traits

# Calls of calls can double a graph at each level, so it stops growing at about this size.
MOST_COPIED_NODES = 200_000


def inline_calls(body: Body) -> int:
    graph, editor, count = body.editor.original, body.editor, 0
    calls = [node for node in body.find(CALL_OPS | graph.functions.keys()) if _is_plain(node, body)]
    callers = cache(lambda: Callers(graph))

    @cache
    def may_move(function: Function) -> bool:
        # Each copy of a seeded op would start the same stream again.
        has_stream = effects(function.nodes.values(), graph) & Trait.RANDOM and _is_seeded(
            function, graph
        )
        is_shared = has_stream and len(callers().of(function.name)) > 1
        return not is_shared and _runs_as_written(function, graph)

    sizes = (len(function.nodes) for function in graph.functions.values() if calls)
    room = MOST_COPIED_NODES - len(graph.nodes) - sum(sizes)
    for call in calls:
        function = inlinable(call, graph)
        if function and may_move(function) and _acts_alike(call, function, body):
            room -= len(function.nodes)
            # A function's first copy only moves it.
            if room >= 0 or len(callers().of(function.name)) == 1:
                count += bool(editor.inline(call))
    return count


def _is_plain(call: Node, body: Body) -> bool:
    """False for a call that has a configuration of its own, or that start-up runs by name."""
    is_configured = any(call.attrs.get(key) for key in ("executor_type", "_XlaCompile"))
    return not is_configured and call.name not in body.fed


def _acts_alike(call: Node, function: Function, body: Body) -> bool:
    """False if a copy would run an effect that only an unread result leads to."""
    ports = (TensorId(call.name, port) for port in range(len(function.results)))
    if call.name in body.kept or all(map(body.editor.uses.of, ports)):
        return True
    acting = having_effects(body.editor.original.body(function), Trait.ACTS)
    return upstream(function.nodes, function.control.values()).issuperset(acting)


def _is_seeded(function: Function, graph: Graph) -> bool:
    nodes = with_bodies(graph.body(function), function.nodes)
    drawing = (node for node in nodes if traits(node.op) & Trait.RANDOM)
    return any(node.attrs.get("seed") or node.attrs.get("seed2") for node in drawing)


def _runs_as_written(function: Function, graph: Graph) -> bool:
    """False if a copy would lose an effect, or a node's name or place gives it its meaning."""
    needed = upstream(function.nodes, function.roots())
    if not needed.issuperset(having_effects(graph.body(function), Trait.ACTS)):
        return False
    args = set(function.args)
    for node in function.nodes.values():
        is_named_by_node = node.attrs.get("shared_name") == "" or "var_name" in node.attrs
        if is_named_by_node or (node.op in PLACEHOLDER_OPS and node.name not in args):
            return False
    return True

"""Leaving out the nodes and functions that cannot be read, where no output needs them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from graphdsl.edit.prune import prune_graph
from graphdsl.formats.init_ops import started_for, with_init
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.ir.uses import Uses


def without_leftovers(model: Model, ops: Collection[str]) -> Model | None:
    """Returns the model without all that runs these ops or functions, or None if that is needed."""
    graph, callers = model.graph, dict[str, list[str]]()
    for name, function in graph.functions.items():
        for callee in {key for node in function.nodes.values() for key in _named_by(node)}:
            callers.setdefault(callee, []).append(name)
    broken = set(reachable(ops, lambda name: callers.get(name, ())))
    names = {name for name, node in graph.nodes.items() if not broken.isdisjoint(_named_by(node))}
    roots = model.roots(Purpose.RUN)
    started = started_for(with_init(model), roots)
    needed = upstream(started.graph.nodes, [*roots, *started.startup_roots()])
    if names and not (model.outputs and names.isdisjoint(needed)):
        return None
    uses = Uses(graph.nodes)

    def dependents(name: str) -> list[str]:
        """A group, such as `init`, goes on with its other members."""
        return [node.name for node in uses.consumers(name, control=True) if node.op != "NoOp"]

    gone = set(reachable(names, dependents))
    nodes = {
        name: replace(node, control_inputs=tuple(n for n in node.control_inputs if n not in gone))
        for name, node in graph.nodes.items()
        if name not in gone
    }
    functions = {name: f for name, f in graph.functions.items() if name not in broken}
    return model.with_graph(prune_graph(replace(graph, nodes=nodes, functions=functions), nodes))


def _named_by(node: Node) -> list[str]:
    return [node.op, *node.functions()]

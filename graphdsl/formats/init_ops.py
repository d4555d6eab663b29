"""What a bare GraphDef runs at start-up: it cannot say, so the customary names decide."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from graphdsl.analysis.defaults import is_known, saving_nodes
from graphdsl.analysis.resources import find_resources, needed_initializers
from graphdsl.diagnostics import Report
from graphdsl.diagnostics.waivers import allowing
from graphdsl.edit.startup import ungrouped
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import REQUIRED_INPUT_OPS, TABLE_OPS, VARIABLE_OPS, Trait, ops_with

# In the order in which they run, since a table may be filled from a variable.
_INIT_NAMES = ("init", "init_all_tables")


def needs_feed(graph: Graph, name: str) -> bool:
    nodes = graph.nodes
    return any(nodes[n].op in REQUIRED_INPUT_OPS for n in upstream(nodes, [name]))


def with_init(model: Model) -> Model:
    """Returns a bare GraphDef's model with its init ops filled in. Any other knows its own."""
    if model.init_is_known:
        return model
    graph = model.graph
    found = [graph.nodes[name] for name in _INIT_NAMES if name in graph.nodes]
    found = [node for node in found if node.op == "NoOp" and not needs_feed(graph, node.name)]
    members = (name for node in found for name in node.control_inputs)
    groups = [node.name for node in found]
    tables = _table_initializers(model, groups)
    return replace(
        model, init_ops=[*groups, *tables], initializers=list(dict.fromkeys([*members, *tables]))
    )


def _table_initializers(model: Model, groups: list[str]) -> list[str]:
    """Returns the one node that can fill each table which neither `groups` nor an output fills."""
    graph, found = model.graph, []
    tables = find_resources(graph, lambda node: node.op in TABLE_OPS)
    if not tables:
        return []
    runs, saving = upstream(graph.nodes, [*groups, *model.roots(Purpose.RUN)]), saving_nodes(graph)
    for table in tables:
        filling = [a for a in table.accesses if a.node.op in ops_with(Trait.INITIALIZES)]
        names = {access.entry for access in filling}
        if model.kind == "spec" and any(a.node.op in ops_with(Trait.READS_FILE) for a in filling):
            continue  # a spec reads no file that it does not ask for
        usable = [name for name in names if name not in saving and not needs_feed(graph, name)]
        if names.isdisjoint(runs) and len(usable) == 1:
            found += usable
    return list(dict.fromkeys(found))


def started_for(model: Model, roots: Iterable[str], restore: bool = True) -> Model:
    """Returns a graph file's model with only the start-up, and the `restore`, that the roots need.

    The rest is for training or for other outputs, and may have an op or a file that is missing.
    """
    if model.kind == "spec" and model.init_is_known:
        return model
    graph, live = model.graph, upstream(model.graph.nodes, roots)
    restoring = [model.restore.op] if model.restore and restore else []
    steps = ungrouped(graph, [*restoring, *model.init_ops, *model.initializers])
    resources = find_resources(graph) if steps else []
    kept = live.union(needed_initializers(graph, resources, live, steps))
    # A step that is known to touch no state is there for another effect.
    stateful = set[str]().union(*(resource.entries for resource in resources))
    for name in set(steps) - kept:
        nodes = map(graph.nodes.__getitem__, upstream(graph.nodes, [name]))
        if all(node.name not in stateful and is_known(node.op, graph) for node in nodes):
            kept.add(name)
    if kept.issuperset(steps):
        return model

    def members(names: list[str]) -> list[str]:
        return [name for name in ungrouped(graph, names) if name in kept]

    groups = {
        name: replace(graph.nodes[name], control_inputs=tuple(members([name])))
        for name in (*restoring, *model.init_ops)
        if graph.nodes[name].op == "NoOp"
    }
    return replace(
        model,
        graph=replace(graph, nodes=graph.nodes | groups),
        init_ops=[name for name in model.init_ops if name in groups or name in kept],
        initializers=members(model.initializers),
    )


def expecting(weights: object, model: Model) -> AbstractContextManager[None]:
    """Silences the warnings that a graph's variables have no values, if weights will give them."""
    is_cured = weights is not None and model.is_imported
    return allowing(("never-filled", "untrained-weights") if is_cured else ())


def warn_of_random_values(model: Model, roots: list[str], report: Report) -> None:
    """Warns if `init` draws the variables at random: taken as trained, the graph gives noise."""
    nodes = model.graph.nodes
    starting = upstream(nodes, model.initializers)
    draws = any(nodes[n].op in ops_with(Trait.RANDOM | Trait.SEEDED) for n in starting)
    if draws and any(nodes[n].op in VARIABLE_OPS for n in starting & upstream(nodes, roots)):
        message = "this graph is not frozen, so its variables have random values from `init`"
        hint = "for trained ones, give their checkpoint with --weights"
        report.warning("untrained-weights", model.origin, message, hint)

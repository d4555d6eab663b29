"""What a bare GraphDef runs at start-up: it cannot say, so the customary names decide."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.diagnostics import Report
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import REQUIRED_INPUT_OPS, VARIABLE_OPS, Trait, ops_with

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
    return replace(
        model,
        init_ops=[node.name for node in found],
        initializers=list(dict.fromkeys(name for node in found for name in node.control_inputs)),
    )


def warn_of_random_values(model: Model, roots: list[str], report: Report) -> None:
    """Warns if `init` draws the variables at random: taken as trained, the graph gives noise."""
    nodes = model.graph.nodes
    starting = upstream(nodes, model.initializers)
    draws = any(nodes[n].op in ops_with(Trait.RANDOM | Trait.SEEDED) for n in starting)
    if draws and any(nodes[n].op in VARIABLE_OPS for n in starting & upstream(nodes, roots)):
        message = "this graph is not frozen, so its variables have random values from `init`"
        hint = "for trained ones, run the SavedModel, the .meta file, or the spec with --weights"
        report.warning("untrained-weights", model.origin, message, hint)

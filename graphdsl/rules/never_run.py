"""Checks and writes that are in a spec, but that nothing would ever run."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from graphdsl.analysis.calls import with_bodies
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import reachable
from graphdsl.registry.traits import Trait, ops_with
from graphdsl.rules.initialization import starting_empty

# An optimiser's update is a step, which is run by name. A random draw is there for its value.
_WRITING_OPS = ops_with(Trait.WRITES_STATE | Trait.WRITES_FILE)
_WRITING_OPS -= ops_with(Trait.OPTIMIZES | Trait.RANDOM | Trait.OTHER_IO)


def check(model: Model, report: Report, fetched: Iterable[str] = ()) -> None:
    """Reports each Assert and each write that no node waits for, and that is not `fetched`.

    A NoOp is there to be run by name, so a write under one runs. An Assert under one guards no
    result. A spec without outputs has nothing but what is run by name.
    """
    nodes = model.graph.nodes
    if not model.outputs:
        return
    run = {*fetched, *model.startup_roots(), *model.roots(Purpose.RUN), *model.steps}
    run.update(["save"] if model.variables else ())
    run.update(tensor.node for test in model.tests for tensor in test.fetched.values())
    waited_for = run.union(*(node.predecessors() for node in nodes.values()))
    groups = {name: node.control_inputs for name, node in nodes.items() if node.op == "NoOp"}
    guarding = run.union(*(n.predecessors() for name, n in nodes.items() if name not in groups))
    guarding.update(reachable(guarding & groups.keys(), lambda name: groups.get(name, ())))

    @cache
    def never_filling() -> set[str]:
        """Returns the initializers whose absence is reported at a reader, as never-filled."""
        each = ({access.entry for access in r.initializers()} for r in starting_empty(model))
        return set[str]().union(*(names for names in each if names.isdisjoint(waited_for)))

    for name, node in nodes.items():
        ops = () if name in guarding else _ops_run_by(node, model.graph)
        if name not in waited_for and not _WRITING_OPS.isdisjoint(ops):
            if name in never_filling():
                continue
            hint = "name it under `init`, under the `after` of a node that needs it, or under "
            hint += "that of a NoOp that you run by name"
        elif "Assert" in ops and (node.op == "Assert" or name not in waited_for):
            hint = "name it under the `after` of the node that it guards"
        else:
            continue
        message = f"nothing runs {quoted(name)} ({node.op}), so the outputs come without it"
        mistake = DiagnosticError("never-run", message, hint, key=True)
        if not model.is_imported:
            report.refuse(mistake, node.origin, node.allow)
        elif node.op == "Assert" and name not in waited_for and "never-run" not in node.allow:
            report.add(mistake, node.origin, "warning")


def _ops_run_by(node: Node, graph: Graph) -> set[str]:
    is_call = node.op in graph.functions or any(node.functions())
    return {other.op for other in with_bodies(graph, [node.name])} if is_call else {node.op}

"""Variables whose initial values mean nothing until they are trained."""

from __future__ import annotations

from collections.abc import Container

from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.registry.traits import VARIABLE_OPS, Trait, ops_with, source_of


def check(model: Model, needed: set[str], given: Container[str], report: Report) -> None:
    if names := find(model, needed, given):
        mistake = DiagnosticError(
            "untrained-weights", describe(names), "give trained ones with --weights", key=True
        )
        report.refuse(mistake, model.graph.nodes[names[0]].origin, ())


def describe(names: list[str]) -> str:
    others = f" and {len(names) - 1:,} more hold their" if names[1:] else " holds its"
    return f"{quoted(names[0])}{others} initial values"


def find(model: Model, needed: Container[str], given: Container[str] = ()) -> list[str]:
    """Returns the needed variables that start at random or that a step trains, less the given."""
    nodes = model.graph.nodes
    assigned = _assigned_at_start(model)

    def is_settled(name: str) -> bool:
        return name in given or is_waived("untrained-weights", nodes[name].allow)

    def sources(name: str) -> list[str]:
        """Returns the variables from which start-up computes this one."""
        found = (node.name for node in assigned.get(name, ()) if node.op in VARIABLE_OPS)
        return [other for other in found if not is_settled(other)]

    def is_untrained(name: str) -> bool:
        variable = model.variables.get(name)
        if variable and (variable.trained or (variable.random and name not in assigned)):
            return True
        start = assigned.get(name, [])
        is_own = variable and variable.random and any(node.name == name for node in start)
        return bool(is_own) or any(n.op in ops_with(Trait.RANDOM | Trait.SEEDED) for n in start)

    names = [n for n in {**model.variables, **assigned} if n in needed and not is_settled(n)]
    return [name for name in names if any(map(is_untrained, reachable([name], sources)))]


def _assigned_at_start(model: Model) -> dict[str, list[Node]]:
    """Returns, for each variable that a node under `init` assigns, what its value comes from."""
    nodes, found = model.graph.nodes, dict[str, list[Node]]()
    own = {variable.assign for variable in model.variables.values()}
    starting = upstream(nodes, model.init_ops, own) - own if model.declares_variables else ()
    for node in map(nodes.__getitem__, sorted(starting)):
        if node.op in ("Assign", "AssignVariableOp"):
            names = reachable([node.inputs[1].node], lambda n: (t.node for t in nodes[n].inputs))
            found.setdefault(source_of(nodes, node.inputs[0]).node, []).extend(
                map(nodes.__getitem__, names)
            )
    return found

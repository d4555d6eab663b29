"""Nodes, inputs, params and copies that nothing uses."""

from __future__ import annotations

import re
from typing import Any

from graphdsl.diagnostics import SHIPPED, quoted
from graphdsl.frontend.operands import waives
from graphdsl.frontend.program import Program
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.ir.uses import Uses
from graphdsl.schema.base import Part
from graphdsl.schema.spec import Spec

_MOST_WARNINGS = 100
_WORD = re.compile(r"[\w/-]+")


def note(scope: Scope) -> None:
    """Records the names that this copy of a spec, and every earlier copy, leaves unused."""
    spec, program = scope.spec, scope.program
    names = {("params", name) for name in spec.params.keys() - scope.params.used - {"training"}}
    unread = scope.sections.keys() - scope.used
    names |= {(scope.sections[name], name) for name in unread if _is_idle(scope, name)}
    _, earlier = program.unused.get(id(spec), (scope, names))
    program.unused[id(spec)] = (scope, names & earlier)


def _is_idle(scope: Scope, name: str) -> bool:
    section, binding = scope.sections[name], scope.bindings[name]
    if waives(scope.entry(name), "unused-input" if section == "inputs" else "unused-node"):
        return False
    if section == "inputs":
        # A function's argument may only hold its place, and an input may only give a size.
        is_function = not scope.body.is_root and not scope.prefix
        return not is_function and scope.params.used.isdisjoint(scope.entry(name).shape or ())
    if section != "nodes":
        return section in ("constants", "variables") and binding is not LEFT_OUT
    if binding is LEFT_OUT or not binding.tensors:
        return False
    nodes = scope.body.graph.nodes
    found = [nodes[node] for node in binding.control if node in nodes]
    return not any(scope.body.changes_state(node) for node in found)


def warn(program: Program) -> None:
    for scope, names in program.unused.values():
        if not names or scope.origin.source.locate((), False).file.startswith(SHIPPED):
            continue
        # What only a branch not taken would use is not a mistake.
        mentioned = set(program.choices.fetched)
        _mentions(scope.spec, False, mentioned)
        unmentioned = sorted(item for item in names if item[1] not in mentioned)
        origin, report = scope.origin._replace(via=None), program.report
        for section, name in unmentioned[:_MOST_WARNINGS]:
            place, shown = origin.at(section, name), quoted(name)
            if section == "params":
                report.warning("unused-param", place, f"the param {shown} is never used", key=True)
            elif section == "inputs":
                report.warning("unused-input", place, f"the input {shown} is never read", key=True)
            else:
                hint = "remove it, or list it under `outputs`"
                report.warning("unused-node", place, f"nothing reads {shown}", hint, key=True)


def refuse_unread_copies(program: Program) -> None:
    by_graph = {graph: Uses(graph.nodes) for graph in {b.graph for _, _, b, _ in program.unchained}}
    for mistake, origin, body, copies in program.unchained:
        uses = by_graph[body.graph]
        for prefix, names in copies.items():
            readers = (node for name in names for node in uses.consumers(name, control=True))
            if all(node.name.startswith(prefix) for node in readers):
                program.report.refuse(mistake, origin, ())
                break


def _mentions(value: Any, conditional: bool, found: set[str]) -> None:
    """Adds to `found` the words in expressions, in nodes with a `when`, and in tests."""
    if isinstance(value, str):
        if conditional or value.startswith("$"):
            found.update(_WORD.findall(value), re.findall(r"\w+", value))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in (int, float):
                _mentions(item, conditional, found)
    elif isinstance(value, Part):
        fields = value.__dict__ | (value.model_extra or {})
        if isinstance(value, Spec):
            del fields["subgraphs"]
        _mentions(list(fields.get("expect", ())) if "feed" in fields else None, True, found)
        _mentions(fields, conditional or fields.get("when") is not None, found)

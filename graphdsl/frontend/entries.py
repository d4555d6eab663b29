"""Compiling a scope's entries, each after its dependencies, and otherwise in order of name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Path, quoted
from graphdsl.frontend import inputs, literals, node_cache, op_nodes, training, uses, variables
from graphdsl.frontend.program import FAILURES, AlreadyReported, Binding, OperandSite
from graphdsl.frontend.scope import BROKEN, Scope, check_name
from graphdsl.frontend.tensor_expressions import references
from graphdsl.registry import fields as op_fields
from graphdsl.registry.traits import MERGE_OPS
from graphdsl.schema import nodes, scalars, sections
from graphdsl.schema.spec import Unreadable

_LONGEST_CYCLE_SHOWN = 8


def compile_entries(scope: Scope, names: Iterable[str] | None = None) -> None:
    """Compiles the entries (by default, all). It does not recurse, so any chain length works."""
    done = scope.bindings
    waiting: dict[str, Iterator[str]] = {}  # the path being followed, as an ordered mapping
    for root in sorted(scope.sections if names is None else names):
        name: str | None = None if root in done else root
        while name is not None:
            owner = scope.path + name
            needs = waiting.get(name) or iter(dependencies(scope, scope.entry(name), owner))
            for need in needs:
                if need not in done:
                    waiting[name] = needs
                    if need in waiting:
                        _report_cycle(scope, list(waiting), need)
                        continue
                    name = need
                    break
            else:
                if name in waiting:
                    waiting.popitem()  # unlike pop, this leaves no gap for `reversed` to step over
                if name not in done:
                    _compile(scope, name)
                name = next(reversed(waiting), None)


def _compile(scope: Scope, name: str) -> None:
    section, origin = scope.sections[name], scope.origin_of(name)
    entry, full = getattr(scope.spec, section)[name], scope.prefix + name
    try:
        if type(entry) is Unreadable:
            _check_references(scope, name, entry.data)
            raise AlreadyReported
        # In a function, TensorFlow also allows the names that it keeps for itself.
        check_name(full if scope.spec.function is None else full.lstrip("_"))
        site = OperandSite(full, origin, scope.context)
        scope.bind(name, _COMPILERS[section](scope, entry, site))
    except FAILURES as error:
        scope.program.fail(error, origin)
        scope.bindings[name] = BROKEN


def _add_constant(scope: Scope, entry: Any, site: OperandSite) -> Binding:
    literal = literals.read_literal(scope, entry, scope.full_path(site.name))
    return literals.bind_literal(scope, literal, site)


_COMPILERS: dict[str, Callable[[Scope, Any, OperandSite], Binding]] = {
    "inputs": inputs.add_input,
    "constants": _add_constant,
    "variables": variables.add_variable,
    "nodes": op_nodes.add_node,
    "gradients": training.add_gradients,
    "training": training.add_step,
}


def dependencies(scope: Scope, written: Any, owner: str) -> list[str]:
    """Returns the entries that `written` refers to, and marks them used. Errors come later."""
    found = _plain_names(scope, written)
    if not found:
        for _, text in _references(scope, written, owner, ()):
            found += (text,) if text in scope.sections and "." not in text else scope.owners(text)
    if isinstance(written, sections.Gradients | sections.Training):
        found += training.entries_in_scopes(scope, written, owner)
    scope.used.update(found)
    return found


def _plain_names(scope: Scope, node: Any) -> list[str]:
    """Returns the inputs of a node that only names entries, the commonest kind; otherwise []."""
    values = getattr(node, "__dict__", {})
    if not isinstance(node, nodes.Op) or values["when"] is not None or values["after"] is not None:
        return []
    names = [values[field] for field in node_cache.input_fields(values["op"])]
    for name in names:
        if type(name) is not str or name not in scope.sections or "." in name or name[:1] == "$":
            return []
    return names


def _references(scope: Scope, value: Any, owner: str, at: Path) -> list[tuple[Path, str]]:
    """Returns each reference in an entry or an input, with the path to it."""
    fields: Any
    try:
        if isinstance(value, nodes.Node):
            fields = _node_fields(scope, value, owner)
        elif isinstance(value, str):
            value = scope.params.substitute(value, owner)
            return [(at, value)] if isinstance(value, str) else _references(scope, value, owner, at)
        elif isinstance(value, references.Found):
            fields = value
        elif isinstance(value, list):
            fields = (pair for pair in enumerate(value) if type(pair[1]) not in (int, float))
        elif isinstance(value, dict):
            is_node = nodes.is_written_node(value)
            fields = [("op", nodes.read_node(value))] if is_node else sorted(value.items())
        elif inputs.has_computed_default(value):
            fields = [("default", value.default)]
        elif isinstance(value, sections.Gradients | sections.Training):
            fields = [(key, item) for key, item in value.__dict__.items() if key != "optimizer"]
        else:
            return []
    except FAILURES:
        return []
    found = []
    for step, item in fields:
        if type(item) is str and item[:1] != "$":
            found.append(((*at, step), item))
        elif item is not None:
            found += _references(scope, item, f"{owner}/{step}", (*at, step))
    return found


def _node_fields(scope: Scope, written: nodes.Node, owner: str) -> list[tuple[str, Any]]:
    node = op_nodes.chosen(scope, written, owner)
    if node is None:
        return []
    if isinstance(node, nodes.Op):
        values = node.__dict__
        fields = [(field, values[field]) for field, _, _ in op_nodes.plan_of(node.op).inputs]
        if node.op in MERGE_OPS and isinstance(items := fields[0][1], list):
            back = [item for item in items if op_nodes.back_edge(scope, item)]
            scope.used.update(item.removesuffix(":0") for item in back)
            fields = [(fields[0][0], [None if item in back else item for item in items])]
    elif isinstance(node, nodes.Expression):
        fields = [("expr", references.find(scope, node.expr, owner))]
    elif isinstance(node, nodes.Call):
        fields = [("args", node.args)]
    else:
        assert isinstance(node, nodes.Use)
        fields = uses.given_inputs(scope, node, owner)
    return fields if node.after is None else [*fields, ("after", node.after)]


def _report_cycle(scope: Scope, path: list[str], closing: str) -> None:
    names = path[path.index(closing) :]
    consumer = names[-1]
    references = _references(scope, scope.entry(consumer), scope.path + consumer, ())
    at = next((at for at, text in references if closing in scope.owners(text)), ())
    shown = names if len(names) <= _LONGEST_CYCLE_SHOWN else [*names[:3], "...", *names[-3:]]
    message = f"{quoted(consumer)} depends on itself: {' -> '.join([consumer, *shown])}"
    hint = "for a loop, use the op While"
    if any(_shares(scope.entry(name)) for name in names):
        hint = "a use comes after the one that it shares with: put `share` on the later one"
    mistake = DiagnosticError("cycle", message, hint, at=at)
    scope.program.fail(mistake, scope.origin_of(consumer))
    scope.bindings[consumer] = BROKEN


def _shares(entry: Any) -> bool:
    if isinstance(entry, nodes.Expression):
        return bool(re.search(r"\bshare *=", entry.expr))
    return isinstance(entry, nodes.Use) and "share" in (entry.model_extra or ())


def _check_references(scope: Scope, name: str, data: Any) -> None:
    """Reports the bad references of a node that has a bad field: they are independent errors."""
    if scope.sections[name] != "nodes" or not isinstance(data, dict) or "when" in data:
        return
    op = registry.find_any_case(data["op"]) if isinstance(data.get("op"), str) else None
    for field in (f for f in op_fields.fields(op) if f.arg) if op else ():
        text = data.get(field.name)
        if type(text) is str and not scalars.is_expression(text) and not scope.owners(text):
            with scope.program.reporting(scope.origin_of(name).at(field.name), go_on=True):
                scope.tensor(text)

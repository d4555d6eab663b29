"""The `requires` section: checking params where a copy starts, and marking a wrong one itself."""

from __future__ import annotations

from typing import Any

from graphdsl.diagnostics import DiagnosticError, closest, did_you_mean, quoted, suggest
from graphdsl.frontend.params import holds
from graphdsl.frontend.program import FAILURES
from graphdsl.frontend.scope import Scope
from graphdsl.schema.sections import Requirement
from graphdsl.schema.spec import Spec


def check(scope: Scope) -> bool:
    """Reports each param that is not as required. Returns True if there is none."""
    is_right = True
    for name, entry in scope.spec.requires.items():
        try:
            if not isinstance(entry, Requirement):
                return False
            if name not in scope.spec.params and name not in scope.spec.inputs:
                message = f"there is no param or input called {quoted(name)}"
                hint = suggest(name, scope.spec.params, "params")
                raise DiagnosticError("unknown-param", message, hint, key=True)
            mistake = _mistake(scope, name, entry)
        except FAILURES as error:
            scope.program.fail(error, scope.origin.at("requires", name))
            return False
        if mistake:
            use, section = scope.origin.via, scope.sections.get(name, "params")
            scope.program.fail(mistake, use.at(name) if use else scope.origin.at(section, name))
            is_right = False
    return is_right


def choices_of(spec: Spec, name: str) -> list[str]:
    """Returns the words that a param may be, in lower case, if they are written out."""
    choices = getattr(spec.requires.get(name), "choices", None)
    return [word.lower() for word in choices] if isinstance(choices, list) else []


def _mistake(scope: Scope, name: str, entry: Requirement) -> DiagnosticError | None:
    params = scope.params
    is_input = name in scope.spec.inputs
    value: Any = None if is_input else params.look_up(name, scope.path)
    choices = params.field(entry, "choices", scope.path) or []
    if isinstance(value, str) and value.lower() in map(str.lower, choices):
        return None
    try:
        if entry.test is not None and holds(params.static(entry.test, scope.path)):
            return None
    except DiagnosticError as error:
        # A value of another type makes the test fail to evaluate, and so does not meet it.
        if not error.message.startswith("cannot work out"):
            raise error.under("test") from None
    wanted = [*choices, *([entry.expected or f"such that {entry.test}"] if entry.test else [])]
    hint = f"it is {', '.join(wanted[:-1])}{' or ' if wanted[1:] else ''}{''.join(wanted[-1:])}"
    if isinstance(value, str) and (meant := closest(value, choices)):
        hint = did_you_mean(meant, f" I{hint[1:]}")
    shown = str(value)[:80] if isinstance(value, list) else quoted(value)
    shown = "this tensor" if is_input else shown
    message = f"{name} of {quoted(scope.definition.name)} cannot be {shown}"
    return DiagnosticError("invalid-choice", message, hint)

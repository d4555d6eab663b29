"""`share`: finding the use whose variables another use is to have."""

from __future__ import annotations

from typing import Any

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend.program import Definition, OperandSite
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.schema import scalars


def share(
    scope: Scope, written: Any, definition: Definition, count: int | None, site: OperandSite
) -> bool:
    """Notes whose variables a use has. Returns True if its own copies share one set."""
    owner = scope.full_path(site.name)
    other = scope.params.static(written, owner)
    if other is True and count is None:
        hint = "name the use whose variables this one is to have"
        raise DiagnosticError("conflicting-fields", "`share: true` needs `repeat`", hint)
    if isinstance(other, bool):
        return other
    if not isinstance(other, str):
        raise scalars.wrong("the name of another use", other)
    path = scope.path + other
    if f"{owner}/".startswith(f"{path}/") or path.startswith(f"{owner}/"):
        raise DiagnosticError("cycle", f"{quoted(other)} cannot share with a part of itself")
    path = _use_meant(scope, other, definition)
    is_repeated = scope.program.uses[path][1]
    if is_repeated != (count is not None):
        message = f"{quoted(other)} has {'' if is_repeated else 'no '}`repeat`, unlike this use"
        hint = f"name one of its copies, as in {quoted(path[len(scope.path) :] + '/0')}"
        if not is_repeated:
            hint = "give this one `share: true`, and let the other share with its copy 0"
        raise DiagnosticError("conflicting-fields", message, hint)
    scope.program.shared[f"{owner}/"] = (f"{path}/", site.origin.at("share"))
    return False


def _use_meant(scope: Scope, name: str, definition: Definition) -> str:
    """Returns the path of the use `name`, or of the only call of this subgraph within `name`."""
    uses, path = scope.program.uses, scope.path + name
    entry = scope.entry_for(name)
    if entry is None:
        raise scope.unknown(name)
    scope.control(entry)  # it may have an error
    if scope.bindings[entry] is LEFT_OUT:
        raise DiagnosticError("left-out", f"{quoted(entry)} is left out, since its `when` is false")
    if path in uses:
        return path
    alike = [other for other, (spec, _) in uses.items() if spec is definition.spec]
    alike = [other for other in alike if other.rpartition("/")[0] not in alike]
    inside = [other for other in alike if other.startswith(f"{path}/")]
    if len(inside) == 1:
        return inside[0]
    near = inside or [other for other in alike if f"{other}/".startswith(f"{scope.path}{entry}/")]
    hint = " or ".join(quoted(other[len(scope.path) :]) for other in near[:4])
    message = f"{quoted(name)} {'has several uses' if inside else 'is no use'} of {definition.name}"
    code = "ambiguous-name" if inside else "unknown-name"
    raise DiagnosticError(code, message, f"write {hint}" if hint else None)

"""Finding a subgraph by name, and making one copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from graphdsl.diagnostics import SHIPPED, DiagnosticError, Origin, Report, quoted, suggest
from graphdsl.frontend import embedded, inputs, operands, outputs, unused
from graphdsl.frontend.params import Params
from graphdsl.frontend.program import (
    AlreadyReported,
    BodyState,
    Context,
    Definition,
    Operand,
    OperandSite,
)
from graphdsl.frontend.scope import Scope
from graphdsl.schema import nodes, scalars, tensors
from graphdsl.schema.base import PartSource
from graphdsl.schema.existing import GraphFile
from graphdsl.schema.spec import Spec, Unreadable
from graphdsl.support import files, limits
from graphdsl.syntax.reader import read_file

_STD = Path(__file__).parent.parent / "std"

Given = Mapping[str, tuple[Operand, OperandSite]]


def find(scope: Scope, name: str) -> Definition:
    holder: Definition | None = scope.definition
    known: list[str] = []
    while holder is not None:
        if name in holder.spec.subgraphs:
            return _defined(scope, name, holder)
        known += holder.spec.subgraphs
        holder = holder.outer
    shipped = _shipped()
    if name in shipped:
        path = shipped[name]
        return _from_file(scope, name, path, f"{SHIPPED}/{path.name}", scope.origin)
    hint = suggest(name, [*known, *shipped]) or suggest(f"std.{name}", shipped)
    if name.endswith((".yaml", ".yml", ".json", ".pb")):
        hint = f"give the file a name first, as in subgraphs: {{part: {name}}}"
    raise DiagnosticError("unknown-subgraph", f"there is no subgraph called {quoted(name)}", hint)


@cache
def _shipped() -> dict[str, Path]:
    return {f"std.{path.stem}": path for path in sorted(_STD.glob("*.yaml"))}


def _defined(scope: Scope, name: str, holder: Definition) -> Definition:
    entry, origin = holder.spec.subgraphs[name], holder.origin.at("subgraphs", name)
    if isinstance(entry, Unreadable):
        raise AlreadyReported
    if isinstance(entry, Spec):
        return Definition(name, entry, origin, holder.folder, holder)
    if isinstance(entry, GraphFile):
        return embedded.define(scope, name, entry, holder)
    with scope.program.reporting(origin):
        file = scalars.read_text(scope.params.fixed(scope.params.substitute(entry, name)))
    return _from_file(scope, name, holder.folder / file, files.shown(holder.folder / file), origin)


def _from_file(scope: Scope, name: str, path: Path, shown: str, origin: Origin) -> Definition:
    program = scope.program
    if "\0" in str(path) or not path.is_file():
        program.fail(DiagnosticError("cannot-read", f"{quoted(shown, 300)} is not a file"), origin)
        raise AlreadyReported
    key = path.resolve()
    if key not in program.choices.files:
        report = Report()
        program.choices.files[key] = (read_file(path, report, shown), report.diagnostics)
    spec, diagnostics = program.choices.files[key]
    program.report.extend(diagnostics)
    if spec is None:
        raise AlreadyReported
    return Definition(name, spec, Origin(PartSource(spec)), path.absolute().parent)


def split_fields(
    definition: Definition, fields: Mapping[str, Any], also_given: Any = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the params among a caller's fields. Inputs may be `also_given`."""
    spec, subject = definition.spec, quoted(definition.name)
    given_inputs = {name: value for name, value in fields.items() if name in spec.inputs}
    params = {
        n: v
        for n, v in fields.items()
        if n not in spec.inputs and (n in spec.params or n == "training")
    }
    required = [name for name, entry in spec.inputs.items() if getattr(entry, "default", 0) is None]
    required += [name for name, value in spec.params.items() if value is None]
    missing = [name for name in required if fields.get(name) is None and name not in also_given]
    mistakes = []
    for name in fields.keys() - given_inputs.keys() - params.keys():
        hint = suggest(name, [*spec.inputs, *spec.params], "inputs and params")
        if fields[name] is None:
            hint = scalars.FLOW_HINT
        missing = [other for other in missing if f'"{other}"' not in (hint or "")]
        message = f"{subject} has no input or param called {quoted(name)}"
        mistakes.append(DiagnosticError("unknown-field", message, hint, at=(name,), key=True))
    if missing:
        mistakes.append(
            DiagnosticError("missing-field", f"{subject} needs {', '.join(missing)}", key=True)
        )
    if mistakes:
        raise scalars.DiagnosticErrors(mistakes)
    return {n: v for n, v in given_inputs.items() if v is not None}, {
        n: v for n, v in params.items() if v is not None
    }


def param_values(scope: Scope, written: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The params that a caller gives, worked out with the caller's own."""

    def read(value: Any) -> Any:
        if isinstance(value, nodes.Node):
            raise DiagnosticError(
                "wrong-type", "a param is fixed at build time, so it cannot be a node"
            )
        if isinstance(value, tensors.Tensor):
            value = scope.params.resolve(value, owner)
            paths = {
                k: str(scope.definition.folder / v)
                for k in ("file", "asset")
                if (v := getattr(value, k))
            }
            return value.model_copy(update=paths)
        return scope.params.substitute(value, owner)

    return dict(zip(written, scalars.read_each(read, written.items()), strict=True))


def open_copy(
    caller: Scope,
    definition: Definition,
    params: Mapping[str, Any],
    site: OperandSite,
    body: BodyState | None = None,
) -> Scope:
    """A scope for one copy: under the site's name, or with a unit of its own as a function."""
    chain = [outer.name for outer in caller.callers[1:]]
    if any(outer.spec is definition.spec for outer in caller.callers):
        message = f"the subgraph {quoted(definition.name)} uses itself"
        raise DiagnosticError(
            "cycle",
            f"{message}: {' -> '.join([*chain, definition.name])}",
            "to loop, use `repeat` or While",
        )
    if len(caller.callers) > limits.SUBGRAPH_DEPTH:
        raise DiagnosticError(
            "limit", f"subgraphs are nested more than {limits.SUBGRAPH_DEPTH} deep"
        )
    origin, path = definition.origin._replace(via=site.origin), caller.full_path(site.name)
    _check_reserved(caller, definition, origin)
    training = params.get("training", caller.params.training())
    values = Params(caller.program, definition.spec.params, params, origin, path, training)
    if "index" in caller.params.values and not values.knows("index"):
        values.values["index"] = caller.params.values["index"]
    prefix, context = (
        ("", Context(site.context.device)) if body else (f"{site.name}/", site.context)
    )
    return Scope(
        caller.compiler,
        body or caller.body,
        definition,
        origin,
        values,
        prefix,
        f"{path}/",
        context,
        caller.callers,
    )


def _check_reserved(caller: Scope, definition: Definition, origin: Origin) -> None:
    spec = definition.spec
    for section in ("inputs", "params"):
        for name in getattr(spec, section):
            if name in nodes.RESERVED or (section == "params" and name in spec.inputs):
                why = "is a key of every node" if name in nodes.RESERVED else "is also an input"
                mistake = DiagnosticError(
                    "name-clash",
                    f"{quoted(name)} {why}, so a caller could not give it",
                    "rename it",
                    key=True,
                )
                caller.program.fail(mistake, origin.at(section, name))
                raise AlreadyReported


def fill(scope: Scope, given: Given) -> dict[str, tuple[Operand, OperandSite]]:
    """Compiles a copy, and returns its outputs."""
    inputs.bind_inputs(scope, given)
    if scope.definition.embedded is not None:
        return embedded.fill(scope, scope.definition.embedded)
    scope.params.check_all()
    scope.compiler.compile_entries(scope)
    add_initializers(scope)
    found = outputs.read_outputs(scope)
    unused.note(scope)
    return found


def add_initializers(scope: Scope) -> None:
    if not scope.spec.init:
        return
    with scope.program.reporting(scope.origin, go_on=True):
        if not scope.body.is_root:
            hint = "make the table outside, and pass it in as an argument"
            raise DiagnosticError(
                "unsupported",
                "a function cannot have an init section",
                hint,
                at=("init",),
                key=True,
            )
        scope.program.model.initializers += operands.control_inputs(
            scope, scope.spec, "init", scope.path
        )
        for text in scope.params.field(scope.spec, "init", scope.path) or ():
            scope.read.update(scope.owners(text))


def finish_body(body: BodyState) -> None:
    """Makes the untyped constants that nothing has read."""
    for literal in body.untyped:
        declared = literal.declared
        if declared is not None and declared.made is None and not body.program.broken:
            try:
                operands.materialize(body, literal, OperandSite(declared.name, declared.origin))
            except AlreadyReported:
                continue

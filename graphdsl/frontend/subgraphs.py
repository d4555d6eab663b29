"""Finding a subgraph by name, and making one copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from graphdsl import formats
from graphdsl.diagnostics import SHIPPED, DiagnosticError, Origin, Report, quoted, suggest
from graphdsl.frontend import (
    embedded,
    inputs,
    operands,
    outputs,
    requirements,
    shared_writes,
    unused,
    vocabularies,
)
from graphdsl.frontend.params import Params
from graphdsl.frontend.program import (
    AlreadyReported,
    BodyState,
    Definition,
    Located,
    OperandSite,
    under,
)
from graphdsl.frontend.scope import Scope
from graphdsl.schema import nodes, scalars, tensors
from graphdsl.schema.base import PartSource, source_of
from graphdsl.schema.existing import GraphFile
from graphdsl.schema.spec import Spec, Unreadable
from graphdsl.support import files, limits
from graphdsl.support.project import Project
from graphdsl.syntax.document import Document
from graphdsl.syntax.reader import read_file

_STD = Path(__file__).parent.parent / "std"
_ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh", "softmax", "log_softmax", "softplus")
_BUILT_IN = {"training", "trainable"}  # what any subgraph may be given


def find(scope: Scope, name: str) -> Definition:
    parent: Definition | None = scope.definition
    known: list[str] = []
    while parent is not None:
        if name in parent.spec.subgraphs:
            return _defined(scope, name, parent)
        known += parent.spec.subgraphs
        parent = parent.outer
    layers = shipped()
    if path := layers.get(name):
        return _from_file(scope, name, path, f"{SHIPPED}/{path.name}", scope.origin)
    hint = suggest(name, [*known, *layers]) or suggest(f"std.{name}", layers)
    if name.removeprefix("std.") in _ACTIVATIONS:
        hint = f"this is a function: write the expression {name.removeprefix('std.')}(x)"
    if name.endswith((".yaml", ".yml", ".json", ".pb")):
        hint = f"give the file a name first, as in subgraphs: {{part: {name}}}"
    raise DiagnosticError("unknown-subgraph", f"there is no subgraph called {quoted(name)}", hint)


def name_of(scope: Scope, written: Any, owner: str) -> Any:
    """Returns the subgraph's name in a function attribute, which is text or has a `use`."""
    return written if isinstance(written, str) else scope.params.field(written, "use", owner)


@cache
def shipped() -> dict[str, Path]:
    return {f"std.{path.stem}": path for path in sorted(_STD.glob("*.yaml"))}


def _defined(scope: Scope, name: str, parent: Definition) -> Definition:
    entry, origin = parent.spec.subgraphs[name], parent.origin.at("subgraphs", name)
    if isinstance(entry, Unreadable):
        raise AlreadyReported
    if isinstance(entry, Spec):
        project, source = parent.project, source_of(entry)
        if project is None and isinstance(source, Document):
            project = Project.around(source.folder)
        return Definition(name, entry, origin, parent.folder, project, parent)
    if isinstance(entry, GraphFile):
        return embedded.define(scope, name, entry, parent)
    with scope.program.reporting(origin):
        file = scalars.read_text(scope.params.static(entry, name))
        path = scope.program.named_file(parent, file)
    project = parent.project or Project.around(path.absolute().parent)
    return _from_file(scope, name, path, files.shown(path), origin)._replace(project=project)


def _from_file(scope: Scope, name: str, path: Path, shown: str, origin: Origin) -> Definition:
    program = scope.program
    is_shipped = shown.startswith(SHIPPED)
    if not is_shipped and ("\0" in str(path) or not files.exists(path)):
        message = f"{quoted(shown, 300)} is not a file"
        raise program.reported(DiagnosticError("cannot-read", message), origin)
    key = path if is_shipped else path.resolve()
    if key not in program.choices.files:
        if not formats.is_spec(path):
            message = f"{quoted(shown, 300)} is not a spec"
            hint = "a graph is taken as {file: ..., inputs: [...], outputs: [...]}"
            raise program.reported(DiagnosticError("wrong-kind-of-file", message, hint), origin)
        report = Report()
        program.choices.files[key] = (read_file(path, report, shown), report.diagnostics)
    spec, diagnostics = program.choices.files[key]
    program.report.extend(diagnostics)
    if spec is None:
        raise AlreadyReported
    return Definition(
        name, spec, Origin(PartSource(spec)), path.absolute().parent, scope.definition.project
    )


def split_fields(
    definition: Definition, fields: Mapping[str, Any], also_given: Any = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits a caller's fields into inputs and params. Inputs in `also_given` are not missing."""
    spec, subject = definition.spec, quoted(definition.name)
    required = [name for name, entry in spec.inputs.items() if getattr(entry, "is_required", 0)]
    required += [name for name, value in spec.params.items() if value is None]
    missing = [name for name in required if fields.get(name) is None and name not in also_given]
    mistakes = []
    for name in fields.keys() - spec.inputs.keys() - spec.params.keys() - _BUILT_IN:
        hint = suggest(name, [*spec.inputs, *spec.params], "inputs and params")
        if fields[name] is None:
            hint = scalars.FLOW_HINT
        missing = [other for other in missing if f'"{other}"' not in (hint or "")]
        message = f"{subject} has no input or param called {quoted(name)}"
        mistakes.append(DiagnosticError("unknown-field", message, hint, at=(name,), key=True))
    if missing:
        message = f"{subject} needs {', '.join(missing)}"
        mistakes.append(DiagnosticError("missing-field", message, key=True))
    if mistakes:
        raise scalars.DiagnosticErrors(mistakes)
    # None leaves a field out, unless it is one of a param's choices.
    given = {name: "none" for name in fields if "none" in requirements.choices_of(spec, name)}
    given |= {name: value for name, value in fields.items() if value is not None}
    params = {name: value for name, value in given.items() if name not in spec.inputs}
    return {name: value for name, value in given.items() if name in spec.inputs}, params


def _param_values(scope: Scope, written: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Evaluates the params that a caller gives, in the caller's scope."""

    def read(value: Any) -> Any:
        if isinstance(value, nodes.Node):
            message = "a param is fixed at build time, so it cannot be a node"
            raise DiagnosticError("wrong-type", message)
        if isinstance(value, tensors.Tensor):
            value, folder = scope.params.resolve(value, owner), scope.definition.folder
            paths = {k: str(folder / v) for k in ("file", "asset") if (v := getattr(value, k))}
            return value.model_copy(update=paths)
        return scope.params.substitute(value, owner)

    return dict(zip(written, scalars.read_each(read, written.items()), strict=True))


def open_copy(
    caller: Scope,
    definition: Definition,
    written_params: Mapping[str, Any],
    site: OperandSite,
    function_body: BodyState | None = None,
) -> Scope:
    """Returns the scope of one copy: under the site's name, or in a function's own body."""
    callers, path = caller.callers, caller.full_path(site.name)
    given = _param_values(caller, written_params, path)
    if caller.definition.project is None and definition.project is not None:
        caller.program.files.offer(given, definition.folder)
    if any(outer.spec is definition.spec for outer in callers):
        chain = " -> ".join(outer.name for outer in (*callers[1:], definition))
        message = f"the subgraph {quoted(definition.name)} uses itself: {chain}"
        raise DiagnosticError("cycle", message, "to loop, use `repeat` or While")
    if len(callers) > limits.SUBGRAPH_DEPTH:
        message = f"subgraphs are nested more than {limits.SUBGRAPH_DEPTH} deep"
        raise DiagnosticError("limit", message)
    origin = definition.origin._replace(via=site.origin)
    _check_reserved(caller, definition, origin)
    is_frozen = caller.is_frozen
    if "trainable" in given and "trainable" not in definition.spec.params:
        with under("trainable"):
            is_frozen |= not scalars.read_bool(caller.params.fixed(given.pop("trainable")))
    if is_frozen and _keeps_averages(definition.spec):
        given["training"] = False
    training = given.get("training", caller.params.training())
    params = Params(caller.program, definition.spec.params, given, origin, path, training)
    if "index" in caller.params.values and not params.knows("index"):
        params.values["index"] = caller.params.values["index"]
    if function_body:
        body, prefix, context = function_body, "", site.context._replace(after=())
    else:
        body, prefix, context = caller.body, f"{site.name}/", site.context
    scope = Scope(
        caller.compiler, body, definition, origin, params, prefix, f"{path}/", context, callers
    )
    scope.is_frozen = is_frozen
    return scope


def _keeps_averages(spec: Spec) -> bool:
    """True for a subgraph, such as a batch norm, with variables that no optimiser changes."""
    return any(getattr(entry, "trainable", None) is False for entry in spec.variables.values())


def _check_reserved(caller: Scope, definition: Definition, origin: Origin) -> None:
    spec = definition.spec
    for section in ("inputs", "params"):
        for name in getattr(spec, section):
            if name in nodes.RESERVED or (section == "params" and name in spec.inputs):
                why = "is a key of every node" if name in nodes.RESERVED else "is also an input"
                message = f"{quoted(name)} {why}, so a caller could not give it"
                mistake = DiagnosticError("name-clash", message, "rename it", key=True)
                raise caller.program.reported(mistake, origin.at(section, name))


def fill(scope: Scope, given: Mapping[str, Located]) -> dict[str, Located]:
    """Compiles a copy, and returns its outputs."""
    if "vocabulary" in given:
        vocabularies.check(scope, given)
    inputs.bind_inputs(scope, given)
    if scope.definition.embedded is not None:
        return embedded.fill(scope, scope.definition.embedded)
    scope.params.check_all()
    if not requirements.check(scope):
        raise AlreadyReported
    scope.compiler.compile_entries(scope)
    add_initializers(scope)
    found = outputs.read_outputs(scope)
    inside = takewhile(lambda name: name.startswith(scope.path), reversed(scope.program.declared))
    scope.compiler.add_weights(scope, list(inside))
    unused.note(scope)
    return found


def add_initializers(scope: Scope) -> None:
    if not scope.spec.init:
        return
    with scope.program.reporting(scope.origin, go_on=True):
        if not scope.body.is_root:
            message = "a function cannot have an init section"
            hint = "make the table outside, and pass it in as an argument"
            raise DiagnosticError("unsupported", message, hint, at=("init",), key=True)
        initializers = operands.control_inputs(scope, scope.spec, "init", scope.path)
        scope.program.model.initializers += initializers
        for text in scope.params.field(scope.spec, "init", scope.path) or ():
            scope.used.update(scope.owners(text))


def finish_body(body: BodyState) -> None:
    """Orders a function's shared writes, and adds the untyped constants that nothing reads."""
    if body.captured and not body.program.broken:
        shared_writes.order_in_function(body)
    for literal in body.untyped:
        declared = literal.declared
        if declared is not None and declared.node_dtype is None and not body.program.broken:
            with suppress(AlreadyReported):
                operands.materialize(body, literal, OperandSite(declared.name, declared.origin))

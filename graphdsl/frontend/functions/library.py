"""Subgraphs with a `function` section: each is one FunctionDef, exactly as it is written."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.engine.rejections import body_rejections
from graphdsl.frontend import attributes, operands, outputs, subgraphs
from graphdsl.frontend.functions import generics
from graphdsl.frontend.params import Params
from graphdsl.frontend.program import (
    FAILURES,
    AlreadyReported,
    Binding,
    BodyState,
    Definition,
    Value,
    under,
)
from graphdsl.frontend.scope import BROKEN, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, Node, Result, Shape, TensorId
from graphdsl.ir.names import free_name
from graphdsl.schema import sections
from graphdsl.schema.existing import by_name
from graphdsl.schema.spec import Spec
from graphdsl.support import limits

# A function that is only named waits when this many are open, so that any chain of calls works.
MOST_NESTED = 20


def is_function(spec: object) -> bool:
    return isinstance(spec, Spec) and spec.function is not None


def start(scope: Scope) -> None:
    """Compiles the main spec's functions, which keep their names and are emitted even if unused."""
    for name, entry in scope.spec.subgraphs.items():
        if is_function(entry):
            _name_of(scope, subgraphs.find(scope, name))
    if scope.spec.function is not None:
        mistake = DiagnosticError("unsupported", "only a subgraph can be a function", key=True)
        scope.program.fail(mistake, scope.origin.at("function"))
    finish(scope)


def finish(scope: Scope) -> None:
    waiting = scope.program.library.waiting
    while waiting:
        _compile(scope, waiting[next(reversed(waiting))])


def mention(scope: Scope, definition: Definition) -> str:
    """Returns the name of a function, for a node that need not know its results."""
    name, library = _name_of(scope, definition), scope.program.library
    if id(definition.spec) in library.waiting and len(library.open) < MOST_NESTED:
        _compile(scope, definition)
    return name


def compiled(scope: Scope, definition: Definition) -> Function:
    name, library = _name_of(scope, definition), scope.program.library
    if name in library.open:
        message = f"the results of {quoted(name)} are needed inside that function itself"
        hint = "call it through PartitionedCall or If, and write Tout"
        raise DiagnosticError("cycle", message, hint)
    if id(definition.spec) in library.waiting:
        if len(library.open) > limits.SUBGRAPH_DEPTH:
            message = f"functions are nested more than {limits.SUBGRAPH_DEPTH} deep"
            raise DiagnosticError("limit", message, "write Tout on the nodes that call them")
        _compile(scope, definition)
    if name not in scope.body.graph.functions:
        raise AlreadyReported
    return scope.body.graph.functions[name]


def _name_of(scope: Scope, definition: Definition) -> str:
    library = scope.program.library
    key = id(definition.spec)
    if key not in library.names:
        name = free_name(definition.name, library.taken, scope.body.graph.functions)
        library.names[key], library.waiting[key] = name, definition
        library.taken.add(name)
    return library.names[key]


def _compile(caller: Scope, definition: Definition) -> None:
    program, spec, origin = caller.program, definition.spec, definition.origin
    library = program.library
    name = library.names[id(spec)]
    del library.waiting[id(spec)]
    library.open.append(name)
    try:
        for section in ("variables", "gradients", "training", "init"):
            if getattr(spec, section):
                message = f"a subgraph with a function section cannot have {section}"
                hint = "declare them outside, and pass them in as arguments"
                raise DiagnosticError("unsupported", message, hint, at=(section,), key=True)
        body = BodyState(program, replace(program.model.graph, nodes={}))
        params = Params(program, spec.params, {}, origin, name, caller.params.training())
        path, callers = f"{name}/", caller.callers[:1]
        scope = Scope(caller.compiler, body, definition, origin, params, "", path, callers=callers)
        body.graph.functions[name] = _function(scope, name)
    except FAILURES as error:
        program.fail(error, origin)
    finally:
        library.open.pop()


def _function(scope: Scope, name: str) -> Function:
    body, spec, place = scope.body, scope.spec, scope.origin.at("function")
    declared = generics.declare(scope)
    for arg in spec.inputs:
        try:
            _add_argument(scope, arg)
        except FAILURES as error:
            scope.program.fail(error, scope.origin_of(arg))
            scope.bindings[arg] = BROKEN
    scope.params.check_all()
    scope.compiler.compile_entries(scope)
    found = outputs.read_outputs(scope)
    values = {key: operands.materialize(body, *item) for key, item in found.items()}
    subgraphs.finish_body(body)
    if any(binding is BROKEN for binding in scope.bindings.values()):
        raise AlreadyReported
    results = [Result(key, value.dtype.base, value.tensor) for key, value in values.items()]
    function = Function(name, list(spec.inputs), body.graph.nodes, results, generics=declared)
    with scope.program.reporting(place):
        _apply_section(scope, function)
    if declared:
        generics.generalize(scope, function)
    elif not scope.program.stale:
        _check_body(body)
    return function


def _add_argument(scope: Scope, name: str) -> None:
    written = scope.spec.inputs[name]
    if not isinstance(written, sections.Input):
        raise AlreadyReported
    entry = scope.params.resolve(written, scope.path + name, skip=("attrs",))
    if entry.dtype is None:
        raise DiagnosticError("missing-field", "an input of this function needs a dtype", key=True)
    for key in ("default", "device"):
        if getattr(entry, key) is not None:
            message = f"a function's input has no {key}"
            raise DiagnosticError("unsupported", message, at=(key,), key=True)
    dtype = dtypes.BY_NAME[entry.dtype]
    attrs: dict[str, Any] = {"dtype": dtype, "shape": Shape(None)}
    if entry.shape is not None:
        sizes = tuple(size if isinstance(size, int) else None for size in entry.shape)
        attrs["_output_shapes"] = (Shape(sizes),)
    attrs |= attributes.extra_attrs(scope, written, scope.path + name, registry.get("Placeholder"))
    scope.body.add(Node(name, "Placeholder", (), attrs, origin=scope.origin_of(name)))
    scope.bind(name, Binding([Value(TensorId(name), dtype)], (name,)))


def _apply_section(scope: Scope, function: Function) -> None:
    graph, written = scope.body.graph, scope.spec.function
    assert written is not None
    section = scope.params.resolve(written, function.name, skip=("attrs",))
    stateful = [name for name, node in graph.nodes.items() if registry.is_stateful(node, graph)]
    function.stateful = bool(stateful if section.stateful is None else section.stateful)
    control = by_name(stateful if section.control is None else section.control)
    for key, names, known in (
        ("control", control.values(), graph.nodes),
        ("resource_ids", section.resource_ids, function.args),
        ("undeclared_outputs", section.undeclared_outputs.values(), function.args),
    ):
        for name in names:
            if name not in known:
                message = f"nothing here is called {quoted(name)}"
                raise DiagnosticError("unknown-name", message, suggest(name, known), at=(key,))
    function.control, function.resource_ids = control, section.resource_ids
    function.undeclared_results = section.undeclared_outputs
    function.attrs = attributes.extra_attrs(scope, written, function.name)
    if section.gradient is not None:
        with under("gradient"):
            gradient = mention(scope, find_function(scope, section.gradient))
        graph.gradient_functions[function.name] = gradient
    if section.gradient_of is not None:
        graph.registered_gradients[function.name] = section.gradient_of


def find_function(scope: Scope, name: str) -> Definition:
    definition = subgraphs.find(scope, name)
    if not is_function(definition.spec):
        message = f"{quoted(name)} has no function section, but needs one here"
        raise DiagnosticError("missing-field", message, "add `function: {}` to it")
    return definition


def _check_body(body: BodyState) -> None:
    """Reports what TensorFlow rejects. It loads a function unchecked, so `allow` can waive it."""
    for node, code, report in body_rejections(body.graph):
        if code not in node.allow:
            body.program.report.extend(report.diagnostics)
            body.program.broken = True

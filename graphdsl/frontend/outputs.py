"""Outputs: a subgraph's, which are aliases, and the main graph's with its signatures and tests."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.analysis.defaults import is_default_output
from graphdsl.analysis.tensor_names import resolve_feed, resolve_fetch
from graphdsl.diagnostics import DiagnosticError, Origin, quoted, suggest
from graphdsl.frontend import full_signatures, literals, operands
from graphdsl.frontend.program import (
    AlreadyReported,
    Binding,
    Located,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import BROKEN, LEFT_OUT, Scope, check_name
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import DEFAULT_SIGNATURE, Test
from graphdsl.registry.traits import PLACEHOLDER_OPS
from graphdsl.schema import existing
from graphdsl.schema.nodes import Node
from graphdsl.schema.spec import Unreadable, read_signature
from graphdsl.support import files, limits

DEFAULT_TOLERANCE = 1e-5


def by_name(scope: Scope, owner: str, results: Mapping[str, Operand]) -> Binding:
    """Binds a node whose outputs have names but no order. Its bare name means the output `x`."""
    names = {name: port for port, name in enumerate(sorted(results))}
    tensors = [results[name] for name in names]
    main = 0 if len(names) <= 1 else names.get("x")
    note_aliases(scope, owner, tensors, names, main)
    tensor_ids = (item[0] for item in tensors if isinstance(item, Value | VariableValue))
    return Binding(tensors, tuple({tensor.node for tensor in tensor_ids}), names, main)


def note_aliases(
    scope: Scope, owner: str, tensors: Any, names: Mapping[str, Any], main: int | None
) -> None:
    """Records `owner.name` for each output, so that `--fetch` takes a spec's references."""
    if scope.body.is_root:
        for name, port in names.items():
            item = tensors[port] if isinstance(port, int) else None
            tensor = item.tensor if isinstance(item, Value) else getattr(item, "shared_read", None)
            if tensor is not None:
                scope.program.model.aliases[f"{owner}.{name}"] = tensor
                if port == main:
                    scope.program.model.aliases[owner] = tensor


def read_outputs(scope: Scope, keep_going: bool = False) -> dict[str, Located]:
    """Reads the scope's outputs. If one fails, raises AlreadyReported unless `keep_going`."""
    origin, is_main = scope.origin.at("outputs"), len(scope.callers) == 1
    with scope.program.reporting(scope.origin):
        written = _written(scope)
    found, left_out = {}, 0
    for name, (value, step) in written.items():
        full = name if is_main else f"{scope.prefix}outputs/{name}"
        place = scope.origin_of(scope.owners(value)[0]) if step is None else origin.at(step)
        site = OperandSite(full, place, scope.context)
        if not isinstance(value, Unreadable):
            scope.compiler.dependencies(scope, value, scope.path + name)
            with scope.program.reporting(place, go_on=True):
                if isinstance(value, Node) and not scope.params.is_wanted(value, scope.path + name):
                    left_out += 1
                else:
                    found[name] = (operands.read_one(scope, value, site), site)
    if len(found) + left_out < len(written) and not keep_going:
        raise AlreadyReported
    return found


def _written(scope: Scope) -> dict[str, tuple[Any, Any]]:
    """Returns each output as it is written, with its step under `outputs` (None if implicit)."""
    spec, written = scope.spec, scope.spec.outputs
    if written is not None:
        if not isinstance(written, dict):
            written = scope.params.field(spec, "outputs", scope.path)
        if isinstance(written, dict):
            return {name: (value, name) for name, value in written.items()}
        return {name: (name, index) for index, name in enumerate(written or ())}
    if any(binding is BROKEN for binding in scope.bindings.values()) and len(scope.callers) > 1:
        raise AlreadyReported
    names = [text for name in (*spec.nodes, *spec.gradients) for text in _implicit(scope, name)]
    if not spec.nodes:
        unused = (name for name in spec.constants if name not in scope.used)
        names += [name for name in unused if scope.bindings[name] is not BROKEN]
    return {name: (name, None) for name in names}


def _implicit(scope: Scope, name: str) -> list[str]:
    """Returns references to an entry's tensors, if it has no consumer and changes no state."""
    binding, graph = scope.bindings[name], scope.body.graph
    if name in scope.used or binding is BROKEN or binding is LEFT_OUT:
        return []
    if binding.names is None:
        node = graph.nodes[binding.control[0]]
        return [name] if node.op not in PLACEHOLDER_OPS and is_default_output(node, graph) else []
    ports = {key: port for key, port in binding.names.items() if isinstance(port, int)}
    kinds = {key: binding.tensors[port].dtype for key, port in ports.items()}
    keys = [key for key, dtype in kinds.items() if dtype is None or dtype.kind != "handle"]
    return [name] if len(ports) == 1 == len(keys) else [f"{name}.{key}" for key in keys]


def add_outputs(scope: Scope) -> None:
    """Adds the main graph's outputs, each under its own name so that `NAME:0` fetches it."""
    body, model = scope.body, scope.program.model
    try:
        found = read_outputs(scope, keep_going=True)
    except AlreadyReported:
        return
    for name in sorted(found):
        operand, site = found[name]
        with scope.program.reporting(site.origin, go_on=True):
            check_name(name)
            tensor = operands.materialize(body, operand, site).tensor
            if tensor != TensorId(name):
                _check_free(scope, name)
                body.assembler("", site.origin).add("Identity", tensor, name=name)
            model.outputs[name] = TensorId(name)
    model.outputs = {name: model.outputs[name] for name in found if name in model.outputs}


def _check_free(scope: Scope, name: str) -> None:
    declared = (lit.declared for lit in scope.body.untyped if lit.declared)
    constant = next((item for item in declared if item.name == name), None)
    if other := scope.body.graph.nodes.get(name) or constant:
        message = f"the output {quoted(name)} needs a node of its name, and another tensor has it"
        hint = f"give the output another name, as in {name}_value: ..."
        see = (("the other is at", other.origin),)
        raise DiagnosticError("name-clash", message, hint, key=True, see=see)


def add_signatures(scope: Scope) -> None:
    model, known = scope.program.model, list(scope.spec.outputs or scope.program.model.outputs)
    for name, written in scope.spec.signatures.items():
        with scope.program.reporting(scope.origin.at("signatures", name), go_on=True):
            if isinstance(written, existing.Signature):
                full_signatures.add_signature(scope, name, written)
            elif not isinstance(written, Unreadable):
                _add_signature(scope, name, written, known)
    if not scope.spec.signatures and model.outputs:
        model.signatures[DEFAULT_SIGNATURE] = model.signature(dict(model.outputs))
    full_signatures.use_signature_names(scope)


def _add_signature(scope: Scope, name: str, written: Any, known: list[str]) -> None:
    """Adds a signature that lists outputs. `known` also has the outputs that failed."""
    program, model = scope.program, scope.program.model
    names = read_signature(scope.params.static(written, name))
    for index, output in enumerate(names):
        if output not in model.outputs and (output not in known or not program.broken):
            message = f"there is no output called {quoted(output)}"
            hint = suggest(output, model.outputs, "outputs")
            origin = scope.origin.at("signatures", name, index)
            program.fail(DiagnosticError("unknown-output", message, hint), origin)
    outputs = {output: model.outputs[output] for output in names if output in model.outputs}
    model.signatures[name] = model.signature(outputs)


def add_tests(scope: Scope) -> None:
    for name, written in scope.spec.tests.items():
        if isinstance(written, Unreadable):
            continue
        origin = scope.origin.at("tests", name)
        with scope.program.reporting(origin, go_on=True):
            tolerance = scope.params.field(written, "tolerance", name)
            tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
            feed, fed = _test_values(scope, written.feed, origin.at("feed"), is_feed=True)
            expect, wanted = _test_values(scope, written.expect, origin.at("expect"), is_feed=False)
            reads_files = any(literals.is_from_file(scope, v, name) for v in written.feed.values())
            test = Test(name, feed, expect, fed, wanted, tolerance, origin, reads_files)
            scope.program.model.tests.append(test)


def _test_values(
    scope: Scope, written: Mapping[str, Any], origin: Origin, is_feed: bool
) -> tuple[dict[str, Any], dict[str, TensorId]]:
    model, values, tensors = scope.program.model, {}, {}
    for name, value in written.items():
        with scope.program.reporting(origin.at(name), go_on=True):
            tensor = _test_tensor(scope, name, is_feed)
            literal = literals.read_literal(scope, value, name)
            dtype = registry.tensor_type(model.graph, tensor)
            if not is_feed and dtype.kind == "float":
                dtype = dtypes.FLOAT64
            full = literals.to_tensor(replace(literal, compact=True), dtype)
            if full.nbytes > limits.GRAPH_BYTES:
                size = files.human_size(full.nbytes)
                message = f"this would take {size}, but a test's value is under 2 GiB"
                raise DiagnosticError("limit", message)
            values[name], tensors[name] = full.array(), tensor
    return values, tensors


def _test_tensor(scope: Scope, name: str, is_feed: bool) -> TensorId:
    model = scope.program.model
    with suppress(DiagnosticError):
        found = resolve_feed(model, name).tensor if is_feed else resolve_fetch(model, name)
        if isinstance(found, TensorId):
            return found
    if scope.program.broken and (scope.owners(name) or name in (scope.spec.outputs or ())):
        raise AlreadyReported
    kind, known = ("input", model.inputs) if is_feed else ("output", model.outputs)
    message = f"there is no {kind} called {quoted(name)}"
    raise DiagnosticError("unknown-name", message, suggest(name, known, f"{kind}s"), key=True)

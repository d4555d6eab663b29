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
    FAILURES,
    AlreadyReported,
    Binding,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import BROKEN, LEFT_OUT, Scope, check_name
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Test
from graphdsl.registry.traits import PLACEHOLDER_OPS
from graphdsl.schema import existing
from graphdsl.schema.spec import Unreadable, read_signature
from graphdsl.support import files, limits

DEFAULT_SIGNATURE = "serving_default"
DEFAULT_TOLERANCE = 1e-5


def by_name(scope: Scope, owner: str, results: Mapping[str, Operand]) -> Binding:
    """What a node yields whose outputs have names but no order. Its bare name means `x`."""
    names = {name: port for port, name in enumerate(sorted(results))}
    tensors = [results[name] for name in names]
    main = 0 if len(names) <= 1 else names.get("x")
    note_aliases(scope, owner, tensors, names, main)
    tensor_ids = (item[0] for item in tensors if isinstance(item, Value | VariableValue))
    return Binding(tensors, tuple({tensor.node for tensor in tensor_ids}), names, main)


def note_aliases(
    scope: Scope, owner: str, tensors: Any, names: Mapping[str, Any], main: int | None
) -> None:
    """So that `--fetch` takes the references that a spec does."""
    if scope.body.is_root:
        for name, port in names.items():
            item = tensors[port] if isinstance(port, int) else None
            tensor = item.tensor if isinstance(item, Value) else getattr(item, "shared_read", None)
            if tensor is not None:
                scope.program.model.aliases[f"{owner}.{name}"] = tensor
                if port == main:
                    scope.program.model.aliases[owner] = tensor


def read_outputs(scope: Scope, keep_going: bool = False) -> dict[str, tuple[Operand, OperandSite]]:
    """Raises AlreadyReported if one is, unless told to go on without it."""
    origin, is_main = scope.origin.at("outputs"), len(scope.callers) == 1
    with scope.program.reporting(scope.origin):
        written = _written(scope)
    found = {}
    for name, (value, step) in written.items():
        full = name if is_main else f"{scope.prefix}outputs/{name}"
        site = OperandSite(
            full,
            origin.at(step) if step is not None else scope.origin_of(scope.owners(value)[0]),
            scope.context,
        )
        if not isinstance(value, Unreadable):
            scope.compiler.entries_read(scope, value, scope.path + name)
            try:
                found[name] = (operands.read_one(scope, value, site), site)
            except AlreadyReported:
                continue
    if len(found) < len(written) and not keep_going:
        raise AlreadyReported
    return found


def _written(scope: Scope) -> dict[str, tuple[Any, Any]]:
    """Each output as it is written, and its step under `outputs`."""
    written = scope.spec.outputs
    if isinstance(written, dict):
        return {name: (value, name) for name, value in written.items()}
    if written is not None:
        names = scope.params.field(scope.spec, "outputs", scope.path)
        if isinstance(names, dict):
            return {name: (value, name) for name, value in names.items()}
        return {name: (name, index) for index, name in enumerate(names or ())}
    if any(binding is BROKEN for binding in scope.bindings.values()) and len(scope.callers) > 1:
        raise AlreadyReported
    names = [
        text
        for name in (*scope.spec.nodes, *scope.spec.gradients)
        for text in _yielded(scope, name)
    ]
    if not scope.spec.nodes:
        names += [
            name
            for name in scope.spec.constants
            if name not in scope.read and scope.bindings[name] is not BROKEN
        ]
    return {name: (name, None) for name in names}


def _yielded(scope: Scope, name: str) -> list[str]:
    """The references to an entry's tensors, if nothing reads it and it changes no state."""
    binding, graph = scope.bindings[name], scope.body.graph
    if name in scope.read or binding is BROKEN or binding is LEFT_OUT:
        return []
    if binding.names is None:
        node = graph.nodes[binding.control[0]]
        return [name] if node.op not in PLACEHOLDER_OPS and is_default_output(node, graph) else []
    ports = {key: port for key, port in binding.names.items() if isinstance(port, int)}
    kinds = {key: binding.tensors[port].dtype for key, port in ports.items()}
    keys = [key for key, dtype in kinds.items() if dtype is None or dtype.kind != "handle"]
    return [name] if len(ports) == 1 == len(keys) else [f"{name}.{key}" for key in keys]


def add_outputs(scope: Scope) -> None:
    """Each output of the main graph is fetchable as `NAME:0`."""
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
    other = scope.body.graph.nodes.get(name)
    declared = next(
        (lit.declared for lit in scope.body.untyped if lit.declared and lit.declared.name == name),
        None,
    )
    if other or declared:
        message = f"the output {quoted(name)} needs a node of its name, and another tensor has it"
        hint = f"give the output another name, as in {name}_value: ..."
        see = (("the other is at", other.origin if other else declared.origin),)  # type: ignore[union-attr]
        raise DiagnosticError("name-clash", message, hint, key=True, see=see)


def add_signatures(scope: Scope) -> None:
    model, known = scope.program.model, list(scope.spec.outputs or scope.program.model.outputs)
    for name, written in scope.spec.signatures.items():
        origin = scope.origin.at("signatures", name)
        if isinstance(written, Unreadable):
            continue
        if isinstance(written, existing.Signature):
            full_signatures.add_signature(scope, name, written)
            continue
        try:
            names = read_signature(scope.params.fixed(scope.params.substitute(written, name)))
        except FAILURES as error:
            scope.program.fail(error, origin)
            continue
        for index, output in enumerate(names):
            if output not in model.outputs and (output not in known or not scope.program.broken):
                hint = suggest(output, model.outputs, "outputs")
                scope.program.fail(
                    DiagnosticError(
                        "unknown-output", f"there is no output called {quoted(output)}", hint
                    ),
                    origin.at(index),
                )
        model.signatures[name] = model.signature(
            {n: model.outputs[n] for n in names if n in model.outputs}
        )
    if not scope.spec.signatures and model.outputs:
        model.signatures[DEFAULT_SIGNATURE] = model.signature(dict(model.outputs))
    full_signatures.use_signature_names(scope)


def add_tests(scope: Scope) -> None:
    for name, written in scope.spec.tests.items():
        origin = scope.origin.at("tests", name)
        with scope.program.reporting(origin, go_on=True):
            if not isinstance(written, Unreadable):
                tolerance = scope.params.field(written, "tolerance", name)
                feed, fed = _test_values(scope, written.feed, origin.at("feed"), is_feed=True)
                expect, fetched = _test_values(
                    scope, written.expect, origin.at("expect"), is_feed=False
                )
                tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
                test = Test(name, feed, expect, fed, fetched, tolerance, origin)
                scope.program.model.tests.append(test)


def _test_values(
    scope: Scope, written: Mapping[str, Any], origin: Origin, is_feed: bool
) -> tuple[dict[str, Any], dict[str, TensorId]]:
    model, values, tensors = scope.program.model, {}, {}
    for name, tensor in written.items():
        with scope.program.reporting(origin.at(name), go_on=True):
            tensor_id = _test_tensor(scope, name, is_feed)
            literal = literals.read_literal(scope, tensor, name)
            dtype = registry.tensor_type(model.graph, tensor_id)
            if not is_feed and dtype.kind == "float":
                dtype = dtypes.FLOAT64
            full = literals.to_tensor(replace(literal, compact=True), dtype)
            if full.nbytes > limits.GRAPH_BYTES:
                size = files.human_size(full.nbytes)
                raise DiagnosticError(
                    "limit", f"this would take {size}, but a test's value is under 2 GiB"
                )
            values[name], tensors[name] = full.array(), tensor_id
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

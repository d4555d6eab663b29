"""Nodes that call a function of the library. Nothing is added to them, and nothing reordered."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.frontend import attributes, inputs, operands, outputs, subgraphs
from graphdsl.frontend.dtype_inference import Given
from graphdsl.frontend.functions import library
from graphdsl.frontend.program import (
    Binding,
    Definition,
    Located,
    Operand,
    OperandSite,
    Value,
    VariableValue,
    under,
)
from graphdsl.frontend.scope import Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Attrs, AttrVariable, Function, FunctionRef, Node, TensorId
from graphdsl.registry.traits import RESULT_ATTRS
from graphdsl.schema import nodes


def function_ref(scope: Scope, written: Any, owner: str) -> FunctionRef:
    """Reads a function attribute. A name of no subgraph stays a bare name, as in `_implements`."""
    name = subgraphs.name_of(scope, written, owner)
    if definition := _function_called(scope, name):
        name = library.mention(scope, definition)
    attrs = {} if isinstance(written, str) else attributes.extra_attrs(scope, written, owner)
    return FunctionRef(str.__str__(name), tuple(attrs.items()))


def _function_called(scope: Scope, name: str) -> Definition | None:
    definition = subgraphs.find(scope, name) if scope.definition.declaring(name) else None
    return definition if definition and library.is_function(definition.spec) else None


def exact_call(
    scope: Scope, node: nodes.Op, op: registry.Op, site: OperandSite, attrs: Attrs
) -> list[Given] | None:
    """Sets the function attributes and returns the arguments, or None for plain subgraphs."""
    owner = scope.full_path(site.name)
    kinds = {name: attr.kind for name, attr in op.attrs.items() if "func" in attr.kind}
    written = {name: scope.params.field(node, name, owner) for name in kinds}
    names = [
        (key, subgraphs.name_of(scope, item, owner))
        for key, value in written.items()
        for item in (value if isinstance(value, list) else [] if value is None else [value])
    ]
    waived = node.allow or ()
    if "unknown-subgraph" not in waived and not any(_function_called(scope, n) for _, n in names):
        for key, value in written.items():
            if getattr(value, "attrs", None):
                message = "only a subgraph with a function section takes attrs"
                raise DiagnosticError("unknown-field", message, at=(key, "attrs"), key=True)
        return None
    callees: list[tuple[str, Definition]] = []
    for key, name in names:
        with under(key):
            if "unknown-subgraph" not in waived or _function_called(scope, name):
                callees.append((key, library.find_function(scope, name)))
    for key, value in written.items():
        if value is not None:
            attrs[key] = attributes.attr_value(scope, kinds[key], value, owner)
    given = []
    for arg in (arg for arg in op.inputs if arg.types_attr):
        # With several functions, a dataset op has a list of arguments named after each.
        own = [d for key, d in callees if arg.name.startswith(key)] or [d for _, d in callees]
        callee = own[0] if own else None
        items = _arguments(scope, getattr(node, arg.name), callee, site.inner(arg.name))
        wanted = attrs.get(arg.types_attr) or _declared_dtypes(callee, len(items))
        for index, (operand, where) in enumerate(items):
            value = _passed(scope, operand, where, wanted[index] if index < len(wanted) else None)
            given.append(Given(arg, value, where.origin.path[len(site.origin.path) :]))
    if op.name in RESULT_ATTRS:
        if "wrong-count" not in waived:
            for key, definition in callees:
                _check_arguments(definition, [item.operand.dtype for item in given], key, waived)
        producer = next((d for key, d in callees if key == RESULT_ATTRS[op.name]), None)
        if producer and "Tout" in op.attrs and "Tout" not in attrs:
            results = library.compiled(scope, producer).results
            if not any(isinstance(result.dtype, AttrVariable) for result in results):
                attrs["Tout"] = tuple(result.dtype for result in results)
    return given


def _arguments(
    scope: Scope, written: Any, callee: Definition | None, site: OperandSite
) -> list[Located]:
    """Reads a call's arguments, in the order of the function's inputs."""
    if not isinstance(written, dict):
        return [] if written is None else operands.read_list(scope, written, site)
    declared = list(callee.spec.inputs) if callee else []
    for name in written:
        if name not in declared:
            message = f"the function has no input called {quoted(name)}"
            hint, at = suggest(name, declared, "inputs"), (site.origin.path[-1], name)
            raise DiagnosticError("unknown-field", message, hint, at=at, key=True)
    places = [(name, site.inner(name)) for name in declared if name in written]
    return [(operands.read_one(scope, written[name], place), place) for name, place in places]


def _declared_dtypes(callee: Definition | None, count: int) -> list[DType | None]:
    """Returns the dtypes of the last `count` inputs, since what an op itself passes comes first."""
    found = list(map(inputs.declared_dtype, callee.spec.inputs.values())) if callee else []
    return found[max(0, len(found) - count) :]


def _passed(scope: Scope, operand: Operand, site: OperandSite, dtype: DType | None) -> Value:
    if isinstance(operand, VariableValue) and dtype is None:
        dtype = dtypes.RESOURCE
    return operands.materialize(scope.body, operand, site, dtype)


def _check_arguments(
    callee: Definition, given: Sequence[DType | None], key: str, waived: Container[str]
) -> None:
    declared, subject = callee.spec.inputs, quoted(callee.name)
    if len(given) != len(declared):
        message = f"{subject} has {len(declared)} inputs, but is passed {len(given)} arguments"
        raise DiagnosticError("wrong-count", message, at=(key,))
    for (name, entry), found in zip(declared.items(), given, strict=True):
        dtype = inputs.declared_dtype(entry)
        if dtype and found and found.base is not dtype.base and "dtype-mismatch" not in waived:
            message = f"{name} of {subject} must be {dtype}, not {found}"
            raise DiagnosticError("dtype-mismatch", message, at=(key,))


def add_call(scope: Scope, node: nodes.Call, site: OperandSite, owner: str) -> Binding:
    """Compiles a node whose op is a function."""
    name = scope.params.field(node, "call", owner)
    with under("call"):
        definition = library.find_function(scope, name)
        function = library.compiled(scope, definition)
    items = _arguments(scope, node.args, definition, site.inner("args"))
    wanted = [*_declared_dtypes(definition, len(definition.spec.inputs)), *[None] * len(items)]
    values = [_passed(scope, *item, dtype) for item, dtype in zip(items, wanted, strict=False)]
    allow = tuple(scope.params.field(node, "allow", owner) or ())
    if "wrong-count" not in allow:
        _check_arguments(definition, [value.dtype for value in values], "args", allow)
    attrs = _generic_attrs(function, values, attributes.extra_attrs(scope, node, owner))
    device, after = site.context
    tensors = tuple(value.tensor for value in values)
    made = Node(site.name, function.name, tensors, attrs, after, device, site.origin, allow)
    scope.body.add(made)
    kinds = registry.output_types(made, scope.body.graph)
    results = [Value(TensorId(site.name, port), dtype) for port, dtype in enumerate(kinds)]
    names = {result.name: port for port, result in enumerate(function.results)}
    outputs.note_aliases(scope, site.name, results, names, None)
    return Binding(results, (site.name,))


def _generic_attrs(function: Function, values: Sequence[Value], written: Attrs) -> Attrs:
    """Returns the written attributes, plus generic ones from the arguments or the defaults."""
    attrs = dict(written)
    for name, value in zip(function.args, values, strict=False):
        if isinstance(dtype := function.nodes[name].attrs["dtype"], AttrVariable):
            attrs.setdefault(dtype.name, value.dtype.base)
    for name, declaration in function.generics.items():
        given = attrs.setdefault(name, declaration.default)
        if isinstance(given, str) and declaration.kind == "type":
            given = attrs[name] = dtypes.parse(given)
        if given is None or (declaration.kind == "type" and not isinstance(given, DType)):
            message = f"{quoted(function.name)} needs a {declaration.kind} for {name} under attrs"
            raise DiagnosticError("missing-field", message, key=True)
    return attrs

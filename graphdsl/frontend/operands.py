"""A node's inputs, in two steps: reading each as an operand, then making it a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend import literals
from graphdsl.frontend.params import RuntimeSize
from graphdsl.frontend.program import (
    FAILURES,
    AlreadyReported,
    BodyState,
    Context,
    Literal,
    Located,
    Operand,
    OperandSite,
    Stack,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.devices import DeviceSpec, malformed, merge_devices
from graphdsl.ir.dtypes import DType
from graphdsl.schema import nodes, scalars, tensors
from graphdsl.schema.scalars import is_expression

_NUMBER_TYPES = (int, float, bool)


def read_one(scope: Scope, value: Any, site: OperandSite) -> Operand:
    """Reads an input that is one tensor. Errors are reported at the site, as AlreadyReported."""
    try:
        found = _read(scope, value, site)
        if not isinstance(found, list):
            return found
        if len(found) == 1:
            return found[0]
        if not found:
            raise DiagnosticError("left-out", "this input is left out, since its `when` is false")
        message = f"this is a list of {len(found)} tensors, but one is needed"
        raise DiagnosticError("wrong-type", message, f"pick one, as in {value}:0")
    except FAILURES as error:
        raise scope.program.reported(error, site.origin) from None


def read_tensor(scope: Scope, value: Any, site: OperandSite, dtype: DType | None = None) -> Value:
    return materialize(scope.body, read_one(scope, value, site), site, dtype)


def read_list(scope: Scope, value: Any, site: OperandSite) -> list[Located]:
    """Reads the items of a list input. A reference to a list stands for all its items."""
    try:
        if is_expression(value):
            value = scope.params.substitute(value, scope.full_path(site.name))
        if not isinstance(value, list):
            found = _read(scope, value, site)
            return [(item, site.inner(i)) for i, item in enumerate(_listed(found))]
    except FAILURES as error:
        raise scope.program.reported(error, site.origin) from None
    items: list[Located] = []
    broken = False
    for index, written in enumerate(value):
        try:
            for item in _listed(_read(scope, written, site.inner(len(items), index))):
                items.append((item, site.inner(len(items), index)))
        except FAILURES as error:
            scope.program.fail(error, site.origin.at(index))
            broken = True
    if broken:
        raise AlreadyReported
    return items


def _listed(found: Operand | list[Operand]) -> list[Operand]:
    return found if isinstance(found, list) else [found]


def _read(scope: Scope, value: Any, site: OperandSite) -> Operand | list[Operand]:
    if type(value) in _NUMBER_TYPES:
        return Literal(value)
    if type(value) is nodes.Resolved:
        return value.operand  # type: ignore[no-any-return]
    if is_expression(value):
        value = scope.params.substitute(value, scope.full_path(site.name))
    if isinstance(value, str):
        return scope.tensor(value)
    if isinstance(value, Value):  # a back edge
        return value
    if isinstance(value, RuntimeSize):
        return value.read() if value.body is scope.body else value.refuse()
    if isinstance(value, list):
        return _read_nested(scope, value, site)
    if isinstance(value, tensors.Tensor):
        return literals.read_literal(scope, value, scope.full_path(site.name))
    if isinstance(value, nodes.Node):
        binding = scope.compiler.add_node(scope, value, site)
        if binding is LEFT_OUT:
            return []
        if not binding.tensors or binding.main is None:
            wanted = "one main output" if binding.tensors else "an output"
            message = f"a node written in place must have {wanted}"
            raise DiagnosticError("unknown-output", message, "give it a name under `nodes`")
        return binding.tensors[binding.main]
    return _read(scope, nodes.read_input(value), site)


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if type(value) is list else type(value) in _NUMBER_TYPES


def _read_nested(scope: Scope, value: list[Any], site: OperandSite) -> Operand:
    """Reads a list where one tensor is wanted: as a constant, or else as its items stacked."""
    if _is_numbers(value):
        return Literal(value)
    items = read_list(scope, value, site)
    constants = [item for item, _ in items if type(item) is Literal]
    plain = [item.value for item in constants if not (item.dtype or item.shape or item.declared)]
    if len(plain) == len(items) and _is_numbers(plain):
        return Literal(plain)
    typed = [(item.dtype.base, place) for item, place in items if item.dtype]
    for dtype, place in typed:
        if dtype is not typed[0][0]:
            message = f"this item is {dtype}, but an earlier one is {typed[0][0]}"
            at = place.origin.path[-1:]
            raise DiagnosticError("dtype-mismatch", message, "Cast one of them", at=at)
    return Stack([item for item, _ in items], typed[0][0] if typed else None)


def untyped_literals(operand: Operand) -> Iterator[Literal]:
    if isinstance(operand, Stack):
        for item in operand.items:
            yield from untyped_literals(item)
    elif isinstance(operand, Literal) and operand.dtype is None:
        yield operand


def own_dtype(body: BodyState, operand: Operand) -> DType:
    """Returns the dtype that the operand has when its consumer takes any."""
    if operand.dtype:
        return operand.dtype.base
    return literals.choose_dtype(body, untyped_literals(operand))


def materialize(
    body: BodyState, operand: Operand, site: OperandSite, dtype: DType | None = None
) -> Value:
    """Makes the operand a tensor. An untyped one takes `dtype`; the caller checks the others."""
    if type(operand) is Value:
        return operand
    try:
        if isinstance(operand, VariableValue):
            return _read_variable(body, operand, site, dtype)
        dtype = operand.dtype or dtype or own_dtype(body, operand)
        if isinstance(operand, Literal):
            return literals.materialize(body, operand, dtype, site.name, site.origin)
        assert isinstance(operand, Stack)
        items = enumerate(operand.items)
        stacked = [materialize(body, item, site.inner(i), dtype).tensor for i, item in items]
        return Value(body.assembler("", site.origin).add("Pack", stacked, name=site.name), dtype)
    except FAILURES as error:
        raise body.program.reported(error, site.origin) from None


def settle(
    body: BodyState, operand: Operand, site: OperandSite, dtype: DType | None = None
) -> Value | VariableValue:
    """Like `materialize`, but a variable stays that variable."""
    if isinstance(operand, VariableValue):
        return operand
    return materialize(body, operand, site, dtype)


def _read_variable(
    body: BodyState, operand: VariableValue, site: OperandSite, dtype: DType | None
) -> Value:
    if dtype is dtypes.RESOURCE:
        return Value(operand.handle, dtypes.RESOURCE)
    # A shared read may run before the consumer's control inputs do, and give a stale value.
    after = site.context.after
    if operand.shared_read and not after:
        return Value(operand.shared_read, operand.dtype)
    read = body.assembler("", site.origin).add(
        "ReadVariableOp", operand.handle, name=site.name, after=after, dtype=operand.dtype
    )
    return Value(read, operand.dtype)


def control_inputs(
    scope: Scope, part: Any, field: str, owner: str, outer: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Returns the nodes that the names in a field stand for, with `outer`, sorted."""
    names = scope.params.field(part, field, owner) or ()
    try:
        groups = scalars.read_each(scope.control, enumerate(names))
    except scalars.DiagnosticErrors as error:
        raise scalars.DiagnosticErrors(scalars.mistakes_in(error, field)) from None
    return tuple(sorted({*outer, *(name for group in groups for name in group)}))


def requested_device(scope: Scope, part: Any, site: OperandSite, owner: str) -> str:
    """Returns a node's or variable's device merged into the outer one. A bad one is reported."""
    written = scope.params.field(part, "device", owner) or ""
    if DeviceSpec.parse(written) is None and not waives(part, "invalid-device"):
        scope.program.report.add(malformed(written), site.origin)
        written = ""
    return merge_devices(site.context.device, written)


def node_context(scope: Scope, node: nodes.Node, site: OperandSite, owner: str) -> Context:
    """Returns the site's context with the node's own `device` and `after` merged in."""
    device = requested_device(scope, node, site, owner)
    return Context(device, control_inputs(scope, node, "after", owner, site.context.after))


def waives(part: Any, code: str) -> bool:
    return code in (getattr(part, "allow", None) or ())

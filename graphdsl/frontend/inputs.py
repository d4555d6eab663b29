"""The inputs of the main graph, and those of a subgraph, with the dimensions that they name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from graphdsl import registry
from graphdsl.analysis.defaults import declared_dims
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend import attributes, literals, operands
from graphdsl.frontend.params import RuntimeSize, has_expression
from graphdsl.frontend.program import (
    FAILURES,
    AlreadyReported,
    Binding,
    Literal,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import BROKEN, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Shape, TensorId, show_dims
from graphdsl.ir.model import Input
from graphdsl.schema import nodes, scalars, sections
from graphdsl.schema.tensors import ANY_DIMS, Dim


def sizes(scope: Scope, shape: list[Dim]) -> list[Dim]:
    """A main input's dimensions. One that has a param's name has that param's value."""

    def size(dim: Dim) -> Dim:
        if isinstance(dim, str) and dim.startswith(ANY_DIMS):
            hint = "leave the shape out for an unknown rank"
            raise DiagnosticError("invalid-shape", "... is only for a subgraph's inputs", hint)
        if isinstance(dim, str) and dim in scope.spec.params:
            return int(scalars.at_least(dim, 0)(scope.params.look_up(dim, "")))
        return dim

    return scalars.read_each(size, enumerate(shape))


def add_input(scope: Scope, written: sections.Input, site: OperandSite) -> Binding:
    """Only for the main graph: a subgraph's inputs are bound before its entries are compiled."""
    entry = scope.params.resolve(_with_bare_dimensions(scope, written), site.name, ("attrs",))
    if entry.dtype is None:
        raise DiagnosticError(
            "missing-field", "an input needs a dtype", "write float32[batch, 3]", key=True
        )
    dtype, body = dtypes.BY_NAME[entry.dtype], scope.body
    dims = None if entry.shape is None else tuple(sizes(scope, list(entry.shape)))
    static = None if dims is None else tuple(None if isinstance(d, str) else d for d in dims)
    assembler = body.assembler(site.name, site.origin, entry.device or "")
    if entry.default is None:
        tensor = assembler.placeholder(dtype, static, site.name)
        dims = None if declared_dims(static, body.graph) is None else dims
    else:
        place = site.inner("default")
        default = operands.materialize(body, _default(scope, entry, static, place), place, dtype)
        _check(scope, default, dtype, static, place)
        tensor = assembler.add(
            "PlaceholderWithDefault", default.tensor, name=site.name, shape=Shape(static)
        )
    if written.attrs:
        node = body.graph.nodes[site.name]
        node.attrs |= attributes.extra_attrs(scope, written, registry.get(node.op), site.name)
    scope.program.model.inputs[site.name] = Input(tensor, dtype, dims, entry.default is not None)
    return Binding([Value(tensor, dtype)], (site.name,))


def _with_bare_dimensions(scope: Scope, entry: sections.Input) -> sections.Input:
    """`$batch` in an input's shape is the dimension that another input calls `batch`."""
    if not isinstance(entry.shape, list) or not has_expression(entry.shape):
        return entry
    shapes = (getattr(other, "shape", None) for other in scope.spec.inputs.values())
    named = {
        f"${dim}"
        for shape in shapes
        if isinstance(shape, list)
        for dim in shape
        if isinstance(dim, str)
    }
    return entry.model_copy(
        update={"shape": [str(dim)[1:] if dim in named else dim for dim in entry.shape]}
    )


def _default(scope: Scope, entry: sections.Input, dims: Any, site: OperandSite) -> Operand:
    literal = operands.read_one(scope, entry.default, site)
    assert isinstance(literal, Literal)
    is_scalar = isinstance(literal.value, int | float | str | bytes) and literal.shape is None
    if is_scalar and dims is not None and all(type(size) is int for size in dims):
        return replace(literal, shape=tuple(dims))
    return literal


def _check(scope: Scope, value: Value, dtype: DType, dims: Dims, site: OperandSite) -> None:
    found = scope.body.graph.nodes[value.tensor.node].attrs["value"].shape
    if value.dtype is not dtype or not compatible(dims, found):
        given = f"{value.dtype}{show_dims(found)}"
        message = f"the default is {given}, but the input is {dtype}{show_dims(dims)}"
        raise DiagnosticError(
            "invalid-shape" if value.dtype is dtype else "dtype-mismatch", message, at=("default",)
        )


def compatible(one: Dims, other: Dims) -> bool:
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(
        None in pair or pair[0] == pair[1] for pair in zip(one, other, strict=True)
    )


def note_placeholder(scope: Scope, name: str, written: nodes.Op, owner: str) -> None:
    """A Placeholder under `nodes` is an input like any other."""
    node = scope.body.graph.nodes[name]
    optional, static = node.op == "PlaceholderWithDefault", node.attrs["shape"].dims
    dims = (
        None if static is None else tuple(sizes(scope, scope.params.field(written, "shape", owner)))
    )
    if node.op == "Placeholder" and declared_dims(static, scope.body.graph) is None:
        dims = None
    scope.program.model.inputs[name] = Input(
        TensorId(name), node.attrs["dtype"].base, dims, optional
    )


def name_dimensions(scope: Scope) -> dict[str, list[str]]:
    """Makes the main inputs' dimensions known as `$name`. Returns the inputs that have each."""
    inputs = scope.program.model.inputs
    holders: dict[str, list[str]] = {}
    ranked = sorted(inputs, key=lambda n: (inputs[n].optional, -len(inputs[n].dims or ()), n))
    for name in ranked:
        for dim in dict.fromkeys(inputs[name].dims or ()):
            if isinstance(dim, str):
                holders.setdefault(dim, []).append(name)
    for dim, names in holders.items():
        name = scope.program.choices.size_sources.get(dim, names[0])
        item = inputs[name]
        site = OperandSite(name, scope.origin_of(name))
        axis = (item.dims or ()).index(dim)
        scope.params.values[dim] = _runtime_size(
            scope, dim, Value(item.tensor, item.dtype), axis, site
        )
    scope.params.incomplete = any(scope.bindings[name] is BROKEN for name in scope.spec.inputs)
    return holders


def _runtime_size(
    scope: Scope, dim: str, source: Value | VariableValue, axis: int, site: OperandSite
) -> RuntimeSize:
    def read() -> Value:
        assembler = scope.body.assembler(site.name, site.origin)
        name = assembler.fresh_name(dim if dim.isascii() else "size")
        if isinstance(source, VariableValue):
            shape = assembler.add("VariableShape", source.handle, name=f"{name}/shape")
        else:
            shape = assembler.add("Shape", source.tensor, name=f"{name}/shape")
        size = assembler.add(
            "StridedSlice", shape, [axis], [axis + 1], [1], name=name, shrink_axis_mask=1
        )
        scope.program.size_reads[dim, scope.path] = shape.node
        return Value(size, dtypes.INT32)

    return RuntimeSize(dim, cache(read), scope.body)


def bind_inputs(scope: Scope, given: Mapping[str, tuple[Operand, OperandSite]]) -> None:
    """Gives a subgraph its inputs. Their types bind `$T` and the dimensions, and are checked."""
    declared: dict[str, Any] = scope.spec.inputs
    if any(not isinstance(entry, sections.Input) for entry in declared.values()):
        raise AlreadyReported
    given = _with_borrowed_defaults(scope, given)
    values: dict[str, Any] = {}
    # Typed inputs first, so that a literal can take the dtype which one of them binds.
    order = sorted(
        declared,
        key=lambda name: (name not in given, name in given and given[name][0].dtype is None, name),
    )
    failed = False
    for step in (partial(_bind_dtype, given=given), _bind_dimensions, _check_dimensions):
        for name in order:
            place = given[name][1] if name in given else _own_site(scope, name)
            try:
                step(scope, name, place, values)
            except FAILURES as error:
                scope.program.fail(error, place.origin)
                failed = True
        if failed:
            raise AlreadyReported


def _with_borrowed_defaults(
    scope: Scope, given: Mapping[str, tuple[Operand, OperandSite]]
) -> dict[str, tuple[Operand, OperandSite]]:
    """A default may be the name of another input, unless it could be meant as text."""
    found, declared = dict(given), scope.spec.inputs
    for _ in declared:
        for name in declared.keys() - found.keys():
            other = getattr(declared[name].default, "value", None)
            if isinstance(other, str) and other in found and declared[name].dtype != "string":
                found[name] = (found[other][0], _own_site(scope, name))
    return found


def _own_site(scope: Scope, name: str) -> OperandSite:
    return OperandSite(scope.prefix + name, scope.origin_of(name).at("default"), scope.context)


def _bind_dtype(
    scope: Scope,
    name: str,
    site: OperandSite,
    values: dict[str, Any],
    given: Mapping[str, tuple[Operand, OperandSite]],
) -> None:
    entry, params = scope.spec.inputs[name], scope.params
    operand = given[name][0] if name in given else _default(scope, entry, entry.shape, site)
    variable = (
        entry.dtype[1:]
        if entry.dtype and entry.dtype[1:].isidentifier() and entry.dtype[0] == "$"
        else None
    )
    if variable and not params.knows(variable):
        params.values[variable] = operands.own_dtype(scope.body, operand).name
    written = _own_field(scope, name, "dtype")
    dtype = written and dtypes.BY_NAME[written]
    if isinstance(operand, Literal) and dtype is None and entry.shape is None and not operand.asset:
        binding = (
            Binding([operand], (), {})
            if operand.declared
            else literals.bind_literal(scope, replace(operand), site)
        )
        scope.bind(name, binding)
        return
    value = operands.settle(scope.body, operand, site, dtype)
    is_handle = dtype is dtypes.RESOURCE and isinstance(value, VariableValue)
    if dtype and value.dtype.base is not dtype.base and not is_handle:
        message = f"{name} of {quoted(scope.definition.name)} must be {dtype}, not {value.dtype}"
        raise DiagnosticError(
            "dtype-mismatch", message, see=(("declared at", scope.origin_of(name)),)
        )
    values[name] = value
    scope.bind(name, Binding([value], (value[0].node,), {}))


def _own_field(scope: Scope, name: str, field: str) -> Any:
    """A mistake in the declaration is the subgraph's, and not its caller's."""
    with scope.program.reporting(scope.origin_of(name)):
        return scope.params.field(scope.spec.inputs[name], field, scope.path + name)


def _axes(scope: Scope, name: str, shape: list[Dim], found: Dims) -> list[Any]:
    """For each declared dimension, its axis; or for `...`, its axes if the rank is known."""
    gaps = [i for i, dim in enumerate(shape) if isinstance(dim, str) and dim.startswith(ANY_DIMS)]
    if len(gaps) > 1:
        scope.program.fail(
            DiagnosticError("invalid-shape", "a shape can have only one ..."), scope.origin_of(name)
        )
        raise AlreadyReported
    if found is not None and (len(found) < len(shape) - 1 if gaps else len(found) != len(shape)):
        raise _misfit(scope, name, shape, found)
    if not gaps:
        return list(range(len(shape)))
    gap, last = gaps[0], len(shape) - gaps[0] - 1
    return [*range(gap), None if found is None else range(gap, len(found) - last), *range(-last, 0)]


def _misfit(
    scope: Scope, name: str, shape: list[Any], found: Dims, hint: str | None = None
) -> DiagnosticError:
    subject = f"{name} of {quoted(scope.definition.name)}"
    message = f"{subject} must have the shape {show_dims(shape)}, not {show_dims(found)}"
    return DiagnosticError(
        "shape-mismatch", message, hint, see=(("declared at", scope.origin_of(name)),)
    )


def _bind_dimensions(scope: Scope, name: str, site: OperandSite, values: dict[str, Any]) -> None:
    shape, known = scope.spec.inputs[name].shape, scope.params.values
    if not isinstance(shape, list):
        return
    found, own = scope.body.shape(values[name]), _own_site(scope, name)

    def size(dim: str, axis: int) -> Any:
        static = found and found[axis]
        return _runtime_size(scope, dim, values[name], axis, own) if static is None else static

    for dim, axis in zip(shape, _axes(scope, name, shape, found), strict=True):
        if not isinstance(dim, str) or scalars.is_expression(dim) or dim == ANY_DIMS:
            continue
        if label := dim.startswith(ANY_DIMS) and dim.removeprefix(ANY_DIMS):
            unknown = DiagnosticError(
                "runtime-size", f"the rank of {name} is not known at build time"
            )
            known.setdefault(
                label, unknown if axis is None else [size(f"{label}{i}", i) for i in axis]
            )
        elif dim not in scope.spec.params and type(known.get(dim)) is not int:
            new = size(dim, axis)
            known[dim] = new if type(new) is int else known.get(dim, new)


def _check_dimensions(scope: Scope, name: str, site: OperandSite, values: dict[str, Any]) -> None:
    written = scope.spec.inputs[name].shape
    if written is None:
        return
    found, owner = scope.body.shape(values[name]), scope.path + name
    with scope.program.reporting(scope.origin_of(name).at("shape")):
        shape = _own_field(scope, name, "shape") if isinstance(written, str) else written
        wanted = [
            scope.params.peek(dim)
            if isinstance(dim, str) and dim.isidentifier()
            else scope.params.substitute(dim, owner)
            for dim in shape or ()
        ]
    if found is None or shape is None:
        return
    for dim, size, axis in zip(shape, wanted, _axes(scope, name, shape, found), strict=True):
        if type(size) is int and size >= 0 and found[axis] not in (None, size):
            raise _misfit(
                scope, name, shape, found, f"{dim} is {size} here" if isinstance(dim, str) else None
            )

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
    Located,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import BROKEN, LEFT_OUT, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Shape, TensorId, show_dims
from graphdsl.ir.model import Input
from graphdsl.schema import nodes, scalars, sections
from graphdsl.schema.tensors import ANY_DIMS, Dim


def sizes(scope: Scope, shape: list[Dim]) -> list[Dim]:
    """Returns a main input's dimensions. One that has a param's name has that param's value."""

    def size(dim: Dim) -> Dim:
        if isinstance(dim, str) and dim.startswith(ANY_DIMS):
            hint = "leave the shape out for an unknown rank"
            raise DiagnosticError("invalid-shape", "... is only for a subgraph's inputs", hint)
        if isinstance(dim, str) and dim in scope.spec.params:
            return int(scalars.at_least(dim, 0)(scope.params.look_up(dim, "")))
        return dim

    return scalars.read_each(size, enumerate(shape))


def add_input(scope: Scope, written: sections.Input, site: OperandSite) -> Binding:
    """Compiles an input of the main graph. A subgraph's are bound earlier, by `bind_inputs`."""
    entry = scope.params.resolve(_with_bare_dimensions(scope, written), site.name, ("attrs",))
    if entry.optional:
        message, hint = "only a subgraph's input can be left out", "give this one a default"
        raise DiagnosticError("unsupported", message, hint, at=("optional",))
    if entry.dtype is None:
        hint = "write float32[batch, 3]"
        raise DiagnosticError("missing-field", "an input needs a dtype", hint, key=True)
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
        _check_default(scope, default, dtype, static)
        tensor = assembler.add(
            "PlaceholderWithDefault", default.tensor, name=site.name, shape=Shape(static)
        )
    node = body.graph.nodes[site.name]
    node.allow = tuple(entry.allow or ())
    if written.attrs:
        node.attrs |= attributes.extra_attrs(scope, written, site.name, registry.get(node.op))
    scope.program.model.inputs[site.name] = Input(tensor, dtype, dims, entry.default is not None)
    return Binding([Value(tensor, dtype)], (site.name,))


def _with_bare_dimensions(scope: Scope, entry: sections.Input) -> sections.Input:
    """Rewrites `$batch` in an input's shape to `batch`, if some input names that dimension."""
    if not isinstance(entry.shape, list) or not has_expression(entry.shape):
        return entry
    shapes = (getattr(other, "shape", None) for other in scope.spec.inputs.values())
    dims = (dim for shape in shapes if isinstance(shape, list) for dim in shape)
    named = {f"${dim}" for dim in dims if isinstance(dim, str)}
    bare = [str(dim)[1:] if dim in named else dim for dim in entry.shape]
    return entry.model_copy(update={"shape": bare})


def has_computed_default(entry: Any) -> bool:
    return isinstance(entry, sections.Input) and isinstance(entry.default, nodes.Node)


def _default(scope: Scope, entry: sections.Input, dims: Any, site: OperandSite) -> Operand:
    literal = operands.read_one(scope, entry.default, site)
    if not isinstance(literal, Literal) or literal.declared:
        return literal
    is_scalar = isinstance(literal.value, int | float | str | bytes) and literal.shape is None
    if is_scalar and dims is not None and all(type(size) is int for size in dims):
        return replace(literal, shape=tuple(dims))
    return literal


def _check_default(scope: Scope, value: Value, dtype: DType, dims: Dims) -> None:
    node = scope.body.graph.nodes[value.tensor.node]
    found = node.attrs["value"].shape if node.op == "Const" else scope.body.shape(value)
    given = f"{value.dtype}{show_dims(found)}"
    message = f"the default is {given}, but the input is {dtype}{show_dims(dims)}"
    if value.dtype is not dtype:
        raise DiagnosticError("dtype-mismatch", message, at=("default",))
    if not _compatible(dims, found):
        raise DiagnosticError("invalid-shape", message, at=("default",))


def _compatible(one: Dims, other: Dims) -> bool:
    if one is None or other is None:
        return True
    pairs = zip(one, other, strict=True)
    return len(one) == len(other) and all(a == b or None in (a, b) for a, b in pairs)


def declared_dtype(entry: Any) -> DType | None:
    """Returns the dtype that an input declares by name, and not through an expression."""
    return dtypes.BY_NAME.get(getattr(entry, "dtype", None) or "")


def note_placeholder(scope: Scope, name: str, written: nodes.Op, owner: str) -> None:
    """Records a Placeholder under `nodes` as an input of the model."""
    node, model = scope.body.graph.nodes[name], scope.program.model
    optional, static = node.op == "PlaceholderWithDefault", node.attrs["shape"].dims
    dims = None
    if static is not None:
        dims = tuple(sizes(scope, scope.params.field(written, "shape", owner)))
    if node.op == "Placeholder" and declared_dims(static, scope.body.graph) is None:
        dims = None
    model.inputs[name] = Input(TensorId(name), node.attrs["dtype"].base, dims, optional)


def name_dimensions(scope: Scope) -> dict[str, list[str]]:
    """Makes the main inputs' dimensions known as `$name`. Returns the inputs that have each."""
    inputs = scope.program.model.inputs
    inputs_by_dim: dict[str, list[str]] = {}
    ranked = sorted(inputs, key=lambda n: (inputs[n].optional, -len(inputs[n].dims or ()), n))
    for name in ranked:
        for dim in dict.fromkeys(inputs[name].dims or ()):
            if isinstance(dim, str):
                inputs_by_dim.setdefault(dim, []).append(name)
    for dim, names in inputs_by_dim.items():
        if isinstance(scope.params.values.get(dim), RuntimeSize):
            continue
        name = scope.program.choices.size_sources.get(dim, names[0])
        item = inputs[name]
        site = OperandSite(name, scope.origin_of(name))
        source, axis = Value(item.tensor, item.dtype), (item.dims or ()).index(dim)
        scope.params.values[dim] = _runtime_size(scope, dim, source, axis, site)
    scope.params.incomplete = any(scope.bindings.get(name) is BROKEN for name in scope.spec.inputs)
    return inputs_by_dim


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
        bounds = ([axis], [axis + 1], [1])
        size = assembler.add("StridedSlice", shape, *bounds, name=name, shrink_axis_mask=1)
        scope.program.size_reads[dim, scope.path] = shape.node
        return Value(size, dtypes.INT32)

    return RuntimeSize(dim, cache(read), scope.body)


def bind_inputs(scope: Scope, given: Mapping[str, Located]) -> None:
    """Gives a subgraph its inputs. Their types bind `$T` and the dimensions, and are checked."""
    declared: dict[str, Any] = scope.spec.inputs
    if any(not isinstance(entry, sections.Input) for entry in declared.values()):
        raise AlreadyReported
    given = _with_borrowed_defaults(scope, given)
    for name in [name for name, entry in declared.items() if entry.optional]:
        if not scope.params.knows(name):
            scope.params.values[name] = name in given
        if name not in given and declared[name].default is None:
            scope.bindings[name] = LEFT_OUT
    declared = {name: entry for name, entry in declared.items() if name not in scope.bindings}
    # Typed inputs first, so that a literal can take the dtype which one of them binds.
    untyped = {name for name, (operand, _) in given.items() if operand.dtype is None}
    order = sorted(declared, key=lambda name: (name not in given, name in untyped, name))
    computed = [n for n in order if n not in given and has_computed_default(declared[n])]
    _bind(scope, [name for name in order if name not in computed], given)
    if computed:
        _bind_computed(scope, computed, given)


def _bind_computed(scope: Scope, names: list[str], given: dict[str, Located]) -> None:
    """Binds the inputs whose defaults are nodes, which may read the other inputs."""
    defaults = {name: scope.spec.inputs[name].default for name in names}
    needs = {n: scope.compiler.dependencies(scope, defaults[n], scope.path + n) for n in names}
    while needs:
        name = next((n for n in needs if scope.bindings.keys() >= set(needs[n])), None)
        if name is None:
            message = "the default of a subgraph's input can read only its other inputs"
            mistake = DiagnosticError("unsupported", message)
            raise scope.program.reported(mistake, _own_site(scope, min(needs)).origin)
        _bind(scope, [name], given)
        del needs[name]


def _bind(scope: Scope, order: list[str], given: dict[str, Located]) -> None:
    values: dict[str, Any] = {}
    failed = False
    for step in (partial(_bind_dtype, given=given), _bind_dimensions, _check_dimensions):
        for name in order:
            try:
                step(scope, name, values)
            except FAILURES as error:
                site = given[name][1] if name in given else _own_site(scope, name)
                scope.program.fail(error, site.origin)
                failed = True
        if failed:
            raise AlreadyReported


def _with_borrowed_defaults(scope: Scope, given: Mapping[str, Located]) -> dict[str, Located]:
    """Fills in each input whose default names another input, unless it could be meant as text."""
    found, declared = dict(given), scope.spec.inputs
    for _ in declared:
        for name in declared.keys() - found.keys():
            other = getattr(declared[name].default, "value", None)
            if isinstance(other, str) and other in found and declared[name].dtype != "string":
                found[name] = (found[other][0], _own_site(scope, name))
    return found


def _own_site(scope: Scope, name: str) -> OperandSite:
    return OperandSite(scope.prefix + name, scope.origin_of(name).at("default"), scope.context)


def _bind_dtype(scope: Scope, name: str, values: dict[str, Any], given: dict[str, Located]) -> None:
    entry, params = scope.spec.inputs[name], scope.params
    site = given[name][1] if name in given else _own_site(scope, name)
    operand = given[name][0] if name in given else _default(scope, entry, entry.shape, site)
    variable = entry.dtype[1:] if entry.dtype and entry.dtype[0] == "$" else ""
    if variable.isidentifier() and not params.knows(variable):
        params.values[variable] = operands.own_dtype(scope.body, operand).name
    written = _own_field(scope, name, "dtype")
    dtype = written and dtypes.BY_NAME[written]
    if isinstance(operand, Literal) and dtype is None and entry.shape is None and not operand.asset:
        if operand.declared:
            scope.bind(name, Binding([operand], (), {}))
        else:
            scope.bind(name, literals.bind_literal(scope, replace(operand), site))
        return
    value = operands.settle(scope.body, operand, site, dtype)
    is_handle = dtype is dtypes.RESOURCE and isinstance(value, VariableValue)
    if dtype and value.dtype.base is not dtype.base and not is_handle:
        message = f"{name} of {quoted(scope.definition.name)} must be {dtype}, not {value.dtype}"
        see = (("declared at", scope.origin_of(name)),)
        raise DiagnosticError("dtype-mismatch", message, see=see)
    values[name] = value
    scope.bind(name, Binding([value], (value[0].node,), {}))


def _own_field(scope: Scope, name: str, field: str) -> Any:
    """Evaluates a field of an input. An error in it is the subgraph's, and not its caller's."""
    with scope.program.reporting(scope.origin_of(name)):
        return scope.params.field(scope.spec.inputs[name], field, scope.path + name)


def _axes(scope: Scope, name: str, shape: list[Dim], found: Dims) -> list[Any]:
    """Returns each declared dimension's axis; for `...`, its axes if the rank is known."""
    gaps = [i for i, dim in enumerate(shape) if isinstance(dim, str) and dim.startswith(ANY_DIMS)]
    if len(gaps) > 1:
        mistake = DiagnosticError("invalid-shape", "a shape can have only one ...")
        raise scope.program.reported(mistake, scope.origin_of(name))
    if found is not None and (len(found) < len(shape) - 1 if gaps else len(found) != len(shape)):
        raise _shape_mismatch(scope, name, shape)
    if not gaps:
        return list(range(len(shape)))
    gap, last = gaps[0], len(shape) - gaps[0] - 1
    return [*range(gap), None if found is None else range(gap, len(found) - last), *range(-last, 0)]


def _shape_mismatch(
    scope: Scope, name: str, shape: list[Any], hint: str | None = None
) -> DiagnosticError:
    found = scope.body.named_shape(scope.bindings[name].tensors[0])  # type: ignore[arg-type]
    subject = f"{name} of {quoted(scope.definition.name)}"
    message = f"{subject} must have the shape {show_dims(shape)}, not {show_dims(found)}"
    see = (("declared at", scope.origin_of(name)),)
    return DiagnosticError("shape-mismatch", message, hint, see=see)


def _bind_dimensions(scope: Scope, name: str, values: dict[str, Any]) -> None:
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
            if axis is None:
                message = f"the rank of {name} is not known at build time"
                known.setdefault(label, DiagnosticError("runtime-size", message))
            else:
                known.setdefault(label, [size(f"{label}{i}", i) for i in axis])
        elif dim not in scope.spec.params and type(known.get(dim)) is not int:
            new = size(dim, axis)
            known[dim] = new if type(new) is int else known.get(dim, new)


def _check_dimensions(scope: Scope, name: str, values: dict[str, Any]) -> None:
    written, params = scope.spec.inputs[name].shape, scope.params
    if written is None:
        return
    found, owner = scope.body.shape(values[name]), scope.path + name
    with scope.program.reporting(scope.origin_of(name).at("shape")):
        shape = _own_field(scope, name, "shape") if isinstance(written, str) else written
        wanted = []
        for dim in shape or ():
            label = dim if isinstance(dim, str) and dim.isidentifier() else None
            wanted.append(params.peek(label) if label else params.substitute(dim, owner))
    if found is None or shape is None:
        return
    for dim, size, axis in zip(shape, wanted, _axes(scope, name, shape, found), strict=True):
        if type(size) is int and size >= 0 and found[axis] not in (None, size):
            hint = f"{dim} is {size} here" if isinstance(dim, str) else None
            raise _shape_mismatch(scope, name, shape, hint)

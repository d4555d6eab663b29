"""Compiling one node."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Origin, SpecError
from graphdsl.diagnostics.waivers import ONLY_BY_USER, allowing
from graphdsl.frontend import attributes, inputs, literals, node_cache, operands, uses
from graphdsl.frontend.dtype_inference import Given, infer_dtypes
from graphdsl.frontend.functions import dispatch, library_calls
from graphdsl.frontend.params import has_expression
from graphdsl.frontend.program import FAILURES, AlreadyReported, Binding, OperandSite, Value, under
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, Node, Shape, TensorId
from graphdsl.ir.names import with_colocation
from graphdsl.ir.traversal import BACK_EDGE_OPS
from graphdsl.registry import fields as op_fields
from graphdsl.registry.traits import MERGE_OPS, PLACEHOLDER_OPS
from graphdsl.schema import nodes, scalars
from graphdsl.support import limits

_OUTPUTS_OF_ONE_NODE = 100  # with more, each counts as a node, since it takes as much memory


class Plan(NamedTuple):
    """An op's fields, sorted into inputs and attributes once for all its nodes."""

    op: registry.Op
    inputs: list[tuple[str, registry.Arg, tuple[tuple[str, str]]]]  # field, argument, path
    attrs: dict[str, op_fields.Field]
    has_functions: bool


@cache
def plan_of(name: str) -> Plan:
    op = registry.get(name)
    fields = op_fields.fields(op)
    args = [(f.name, f.arg, ((f.name, f.own_name),)) for f in fields if f.arg]
    attrs = {f.name: f for f in fields if f.attr and "func" not in f.attr.kind}
    return Plan(op, args, attrs, op_fields.has_functions(op))


def chosen(scope: Scope, node: nodes.Node, owner: str) -> nodes.Node | None:
    """Returns the node with its op evaluated, or None if its `when` is false."""
    if node.when is not None and not scope.params.is_wanted(node, owner):
        return None
    if type(node) is not nodes.ChosenOp:
        return node
    fields = {name: getattr(node, name) for name in node.model_fields_set}
    with under("op"):
        name = scope.params.static(node.op, owner)
    found: nodes.Node = nodes.read_node(fields | {"op": name})
    if type(found) is nodes.ChosenOp:
        raise scalars.wrong("an op", name).under("op")
    return found


def add_node(scope: Scope, written: nodes.Node, site: OperandSite) -> Binding:
    """Compiles one node. Errors are raised relative to the site, or as AlreadyReported."""
    owner = scope.full_path(site.name) if scope.path else site.name
    node = chosen(scope, written, owner)
    if node is None:
        return LEFT_OUT
    program = scope.program
    program.nodes_left -= isinstance(node, nodes.Op)
    if program.nodes_left < 0:
        message = f"the graph has more than {limits.NODES:,} nodes"
        program.report.error("limit", site.origin, message, key=True)
        raise SpecError(program.report.diagnostics)
    broken = False
    if node.device is not None or node.after is not None:
        try:
            site = site._replace(context=operands.node_context(scope, node, site, owner))
        except FAILURES as error:
            program.fail(error, site.origin)
            broken = True
    if isinstance(node, nodes.Op):
        binding = _add_cached(scope, node, site, owner)
    elif isinstance(node, nodes.Expression):
        binding = scope.compiler.add_expression(scope, node, site)
    elif isinstance(node, nodes.Call):
        binding = library_calls.add_call(scope, node, site, owner)
    else:
        assert isinstance(node, nodes.Use)
        binding = uses.add_use(scope, node, site)
    if broken:
        raise AlreadyReported
    return binding


def _add_cached(scope: Scope, node: nodes.Op, site: OperandSite, owner: str) -> Binding:
    described, known = node_cache.describe(scope, node), scope.program.node_cache
    if described and described[0] in known:
        return node_cache.copy(scope, known[described[0]], described[1], site)
    binding = _add_op(scope, node, site, owner)
    if described:
        known[described[0]] = (scope.body.graph.nodes[site.name], binding)
    return binding


def _add_op(scope: Scope, node: nodes.Op, site: OperandSite, owner: str) -> Binding:
    plan, body = plan_of(node.op), scope.body
    op, name, origin = plan.op, site.name, site.origin
    attrs, broken = _written_attrs(scope, node, plan, site, owner)
    given = _read_inputs(scope, node, plan, site)
    if broken or given is None:
        raise AlreadyReported
    allow = tuple(scope.params.field(node, "allow", owner) or ()) if node.allow else ()
    call = None
    if plan.has_functions:
        passed = library_calls.exact_call(scope, node, op, site, attrs)
        if passed is None:
            with allowing({*allow} - ONLY_BY_USER):
                call = dispatch.add_functions(scope, node, site, attrs, given)
            passed = call.given
        order = {arg.name: index for index, arg in enumerate(op.inputs)}
        given = sorted(given + passed, key=lambda item: order[item.arg.name])
    kinds = infer_dtypes(body, op, given, attrs, origin)
    tensors: list[TensorId] = []
    for (arg, operand, at), dtype in zip(given, kinds, strict=True):
        if type(operand) is not Value:
            label = op.spelling(arg.name)
            if arg.is_list:
                label = f"{label}/{len(tensors) - op.input_ports(attrs)[arg.name].start}"
            place = OperandSite(f"{name}/{label}", origin.at(*at), site.context)
            operand = operands.materialize(body, operand, place, dtype)
        tensors.append(operand.tensor)
    attrs = _completed(op, attrs, owner)
    if node.attrs:
        attrs |= attributes.extra_attrs(scope, node, owner, op)
    if scope.prefix:
        attrs = _within_copy(scope, node, attrs)
    if op.name == "LookupTableFindV2" and not scope.program.model.is_imported:
        attrs = _with_shape_of_keys(scope, tensors, attrs)
    if op.removed_in is not None:
        _check_version(scope, op, origin, allow)
    outputs = _outputs(op, name, attrs)
    if len(outputs) > _OUTPUTS_OF_ONE_NODE:
        scope.program.nodes_left -= len(outputs)
    device, after = site.context
    body.add(Node(name, op.name, tuple(tensors), attrs, after, device, origin, allow))
    if op.name in PLACEHOLDER_OPS and body.is_root:
        inputs.note_placeholder(scope, name, node, owner)
    return call.binding(name, outputs) if call else Binding(outputs, (name,))


def _within_copy(scope: Scope, node: nodes.Op, attrs: Attrs) -> Attrs:
    """Prefixes the frame and node names in a subgraph's attributes, to make them this copy's."""

    def node_name(name: str) -> str | None:
        entry = scope.entry_for(name)
        if entry is None:
            return name
        # An input is the caller's tensor, and has no node here.
        return None if scope.sections[entry] == "inputs" else scope.prefix + name

    # Two copies of a file must not share a loop's frame, unless the caller names it.
    frame = attrs.get("frame_name")
    if frame and scope.definition.outer is None and frame == getattr(node, "frame_name", None):
        attrs["frame_name"] = scope.path + frame
    return with_colocation(attrs, node_name)


def _with_shape_of_keys(scope: Scope, tensors: list[TensorId], attrs: Attrs) -> Attrs:
    """States the shape of a look-up in a table of scalars, which TensorFlow leaves unknown."""
    if scope.body.producer(tensors[0]).op == "HashTableV2":
        dims = scope.body.inference.known_shape(tensors[1])
        return attrs if dims is None else {"_output_shapes": (Shape(dims),)} | attrs
    return attrs


def _written_attrs(
    scope: Scope, node: nodes.Op, plan: Plan, site: OperandSite, owner: str
) -> tuple[Attrs, bool]:
    """Returns the attributes that the node gives, and whether any had an error."""
    attrs: Attrs = {}
    broken, values = False, node.__dict__
    # In order, so that a Const has its dtype before its value.
    for key in sorted(node.__pydantic_fields_set__ & plan.attrs.keys()):
        field, value = plan.attrs[key], values[key]
        assert field.attr is not None
        try:
            if has_expression(value):
                value = scope.params.field(node, key, owner)
        except FAILURES as error:
            scope.program.fail(error, site.origin)
            broken = True
            continue
        try:
            if value is not None or field.attr.kind == "shape":
                attrs[field.own_name] = _attr(scope, plan.op, field, value, attrs, site.name)
        except FAILURES as error:
            scope.program.fail(error, site.origin.at((key, field.own_name)))
            broken = True
    return attrs, broken


def _attr(
    scope: Scope, op: registry.Op, field: op_fields.Field, value: Any, attrs: Attrs, name: str
) -> Any:
    assert field.attr is not None
    kind, owner = field.attr.kind, scope.full_path(name)
    if kind == "shape" and value and op.name in PLACEHOLDER_OPS:
        value = [None if isinstance(dim, str) else dim for dim in inputs.sizes(scope, value)]
    if kind != "tensor":
        return attributes.attr_value(scope, kind, value, owner)
    dtype = attrs.get("dtype") or getattr(field.attr.default, "dtype", None)
    tensor = attributes.attr_value(scope, kind, value, owner, dtype)
    if "dtype" in op.attrs and attrs.setdefault("dtype", tensor.dtype) is not tensor.dtype:
        message = f"the value is {tensor.dtype}, but dtype is {dtype}"
        raise DiagnosticError("dtype-mismatch", message)
    if value.asset is not None:
        literals.note_asset(scope.body, name, literals.read_literal(scope, value, owner))
    return tensor


def _read_inputs(scope: Scope, node: nodes.Op, plan: Plan, site: OperandSite) -> list[Given] | None:
    """Reads the inputs, less its functions' arguments. Returns None if any has an error."""
    given, broken, make = [], False, Given
    values, plain = node.__dict__, scope.plain
    for field, arg, at in plan.inputs:
        value = values[field]
        if type(value) is str and value in plain and not arg.is_list:
            given.append(make(arg, plain[value], at))
            continue
        place = site.inner(field, at[0])
        try:
            if not arg.is_list:
                given.append(make(arg, operands.read_one(scope, value, place), at))
            elif not (plan.has_functions and arg.types_attr):
                if node.op in MERGE_OPS and isinstance(value, list):
                    value = [back_edge(scope, item) or item for item in value]
                items = operands.read_list(scope, value, place)
                given += [make(arg, item, (*at, where.origin.path[-1])) for item, where in items]
        except AlreadyReported:
            broken = True
    return None if broken else given


def back_edge(scope: Scope, value: Any) -> Value | None:
    """Returns a Merge's input from a NextIteration, which comes later and so has no dtype yet."""
    name = value.removesuffix(":0") if isinstance(value, str) else None
    if name in scope.sections and getattr(scope.entry(name), "op", None) in BACK_EDGE_OPS:
        return Value(TensorId(scope.prefix + name), None)  # type: ignore[arg-type]
    return None


def _completed(op: registry.Op, attrs: Attrs, owner: str) -> Attrs:
    if op.name == "VarHandleOp":
        # With TensorFlow's default, every such node would be the same variable.
        attrs.setdefault("shared_name", owner)
    attrs = op.defaults | attrs
    if not attrs.keys() >= op.attrs.keys():
        for name in sorted(op.attrs.keys() - attrs.keys()):
            if not any(arg.type_attr == name and arg.count_attr for arg in op.inputs):
                message = f"{op.name} needs {name}, which does not follow from its inputs here"
                raise DiagnosticError("missing-field", message, key=True)
            attrs[name] = (op.attrs[name].allowed or (dtypes.FLOAT32,))[0]  # of an empty list
    return attrs


def _outputs(op: registry.Op, name: str, attrs: Attrs) -> list[Value]:
    if len(op.outputs) == 1 and not (arg := op.outputs[0]).is_list and not arg.by_reference:
        return [Value(TensorId(name), arg.dtype or attrs[arg.type_attr])]
    if sum(abs(arg.length(attrs)) for arg in op.outputs) > limits.NODE_OUTPUTS:
        raise DiagnosticError("limit", f"a node has more than {limits.NODE_OUTPUTS:,} outputs")
    kinds = (dtype for arg in op.outputs for dtype in arg.dtypes(attrs))
    return [Value(TensorId(name, port), dtype) for port, dtype in enumerate(kinds)]


def _check_version(scope: Scope, op: registry.Op, origin: Origin, allow: tuple[str, ...]) -> None:
    assert op.removed_in is not None
    hint = f"use {op.successor}" if op.successor else None
    message = f"TensorFlow removed {op.name} in graph version {op.removed_in}"
    if scope.body.graph.versions.producer >= op.removed_in:
        keep = f"keep an old graph's version with versions: {{producer: {op.removed_in - 1}}}"
        hint = f"{hint}, or {keep}" if hint else keep
        raise DiagnosticError("removed-op", message, hint, at=("op",))
    if "deprecated-op" not in allow:
        scope.program.report.warning("deprecated-op", origin.at("op"), message, hint)

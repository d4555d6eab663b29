"""The attributes that follow from a node's inputs, and the check that the inputs agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Origin, Path, counted
from graphdsl.frontend import literals, operands
from graphdsl.frontend.program import BodyState, Operand, Value, VariableValue
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Attrs
from graphdsl.registry.traits import TABLE_OPS, Trait, ops_with
from graphdsl.schema.scalars import DiagnosticErrors

# For each attribute of a resource's producer, the attributes of its consumers that must match.
_RESOURCE_DTYPES = {
    "dtype": ("dtype", "T"),
    "key_dtype": ("Tin", "Tkey", "Tkeys"),
    "value_dtype": ("Tout", "Tval", "Tvalues"),
}

# These default to a single-precision result, which fails for a double-precision input.
_PAIRED_OPS = frozenset({"Complex", "ComplexAbs", "Real", "Imag", "Angle"})
_PAIRED = {dtypes.FLOAT64: dtypes.COMPLEX128, dtypes.COMPLEX128: dtypes.FLOAT64}


class Given(NamedTuple):
    """One input tensor of a node."""

    arg: registry.Arg
    operand: Operand
    at: Path  # from the node to where it is written


def infer_dtypes(
    body: BodyState, op: registry.Op, given: Sequence[Given], attrs: Attrs, origin: Origin
) -> list[DType]:
    """Adds the inferred attributes to `attrs`, and returns the dtype that each input must have."""
    sources: dict[str, Given] = {}
    mistakes: list[DiagnosticError] = []
    untyped: dict[str, list[Operand]] = {}
    for item in given:
        arg, operand = item.arg, item.operand
        found, name = operand.dtype, arg.type_attr
        if arg.by_reference and not (found and found.is_reference) and not _is_back_edge(operand):
            mistakes.append(_not_a_reference(op, item))
        elif found is None:
            if name:
                untyped.setdefault(name, []).append(operand)
        elif type(operand) is VariableValue and dtypes.RESOURCE in (arg.dtype, attrs.get(name)):
            continue
        elif name:
            needed = attrs.setdefault(name, found.base)
            if needed is found.base and name not in sources:
                sources[name] = item
                allowed = op.attrs[name].allowed
                if allowed and needed not in allowed:
                    mistakes.append(_not_allowed(op, item, allowed))
            elif needed.base is not found.base:
                mistakes.append(_mismatch(op, item, needed, sources.get(name), origin))
        elif arg.dtype and found.base is not arg.dtype:
            mistakes.append(_mismatch(op, item, arg.dtype, None, origin))
    if given and (given[0].arg.dtype is dtypes.RESOURCE or given[0].arg.name == "table_handle"):
        mistakes += _match_handle(body, op, given[0].operand, attrs, sources)
    if mistakes:
        raise DiagnosticErrors(list({m.at: m for m in mistakes}.values()))
    for name, items in untyped.items():
        if name not in attrs:
            found_literals = [lit for item in items for lit in operands.untyped_literals(item)]
            attr = op.attrs[name]
            attrs[name] = literals.choose_dtype(body, found_literals, attr.allowed, attr.default)
    if op.name in _PAIRED_OPS and attrs["T"] in _PAIRED:
        attrs.setdefault("Tout", _PAIRED[attrs["T"]])
    listed = iter(_list_dtypes(body, op, given, attrs)) if op.has_list_inputs else iter(())
    return [
        next(listed) if item.arg.types_attr else item.arg.dtype or attrs[item.arg.type_attr].base
        for item in given
    ]


def _is_back_edge(operand: Operand) -> bool:
    return type(operand) is Value and operand.dtype is None


def _list_dtypes(
    body: BodyState, op: registry.Op, given: Sequence[Given], attrs: Attrs
) -> list[DType]:
    """Sets the attributes that count a list or give its dtypes, and returns those dtypes."""
    found: list[DType] = []
    for arg in op.inputs:
        name = arg.count_attr or arg.types_attr
        if not name:
            continue
        items, field = [item for item in given if item.arg is arg], op.spelling(arg.name)
        at: Path = ((field, arg.name),)
        if len(items) < (minimum := op.attrs[name].minimum or 0):
            message = f"{field} of {op.name} needs at least {counted(minimum, 'tensor')}"
            raise DiagnosticError("too-small", f"{message}, not {len(items)}", at=at)
        if name in attrs and (count := arg.length(attrs)) != len(items):
            message = f"{field} has {len(items)} tensors, but {name} calls for {count}"
            hint = f"lists that share {name} must be equally long"
            raise DiagnosticError("wrong-count", message, hint, at=at)
        if arg.count_attr:
            attrs[name] = len(items)
            continue
        written = attrs.get(name) or [None] * len(items)
        kinds = [_item_dtype(body, op, *pair) for pair in zip(items, written, strict=True)]
        attrs[name] = attrs.get(name) or tuple(kinds)
        found += kinds
    return found


def _item_dtype(body: BodyState, op: registry.Op, item: Given, written: DType | None) -> DType:
    operand, allowed = item.operand, op.attrs[item.arg.types_attr].allowed
    if written is dtypes.RESOURCE and isinstance(operand, VariableValue):
        return written
    if operand.dtype is None:
        return written or literals.choose_dtype(body, operands.untyped_literals(operand), allowed)
    if written and operand.dtype.base is not written.base:
        message = f"this is {operand.dtype}, but {item.arg.types_attr} calls for {written}"
        raise DiagnosticError("dtype-mismatch", message, at=item.at)
    if allowed and operand.dtype.base not in allowed:
        raise _not_allowed(op, item, allowed)
    return operand.dtype.base


def _match_handle(
    body: BodyState, op: registry.Op, handle: Operand, attrs: Attrs, sources: dict[str, Given]
) -> list[DiagnosticError]:
    """Checks dtypes against a variable's or a table's, which TensorFlow does only at run time."""
    stored: Attrs = {}
    if isinstance(handle, VariableValue):
        stored = {"dtype": handle.dtype}
    elif isinstance(handle, Value):
        producer = body.producer(handle.tensor)
        stored = producer.attrs if producer.op == "VarHandleOp" or producer.op in TABLE_OPS else {}
    mistakes = []
    for key, names in _RESOURCE_DTYPES.items():
        name = next((n for n in names if n in op.attrs and op.attrs[n].kind == "type"), None)
        if key not in stored or name is None or (key == "dtype" and not _uses_variable(op)):
            continue
        if attrs.setdefault(name, stored[key]) is not stored[key]:
            what = "variable holds" if key == "dtype" else f"table's {key} is"
            message = f"this is {attrs[name]}, but the {what} {stored[key]}"
            at = sources[name].at if name in sources else (name,)
            mistakes.append(DiagnosticError("dtype-mismatch", message, at=at))
    return mistakes


def _uses_variable(op: registry.Op) -> bool:
    """True if the op's `dtype` is its variable's. A random generator's is that of its draws."""
    return op.inputs[0].name in ("resource", "var", "ref") and op.name not in ops_with(Trait.RANDOM)


def _field(op: registry.Op, item: Given) -> str:
    return op.spelling(item.arg.name) + (f"[{item.at[1]}]" if len(item.at) > 1 else "")


def _mismatch(
    op: registry.Op, item: Given, needed: DType, source: Given | None, origin: Origin
) -> DiagnosticError:
    field, found = _field(op, item), item.operand.dtype
    cast = f"convert it with {{op: Cast, x: ..., DstT: {needed}}}"
    if source is not None:
        other = _field(op, source)
        message = f"{field} of {op.name} is {found}, but {other} is {needed}; they must match"
        see = ((f"{other} is given at", origin.at(*source.at)),)
        return DiagnosticError("dtype-mismatch", message, cast, at=item.at, see=see)
    if name := item.arg.type_attr:
        message = f"{name} of {op.name} is {needed}, but {field} is {found}"
        advice = f"leave {name} out: it follows from the inputs"
        return DiagnosticError("dtype-mismatch", message, advice, at=(name,))
    wanted = "a variable or another resource" if needed is dtypes.RESOURCE else needed
    message = f"{field} of {op.name} must be {wanted}, not {found}"
    hint = cast if "handle" not in (needed.kind, found and found.kind) else None
    return DiagnosticError("dtype-mismatch", message, hint, at=item.at)


def _not_allowed(op: registry.Op, item: Given, allowed: tuple[DType, ...]) -> DiagnosticError:
    message = f"{_field(op, item)} of {op.name} cannot be {item.operand.dtype}"
    hint = f"it takes {', '.join(dict.fromkeys(dtype.name for dtype in allowed))}"
    return DiagnosticError("dtype-not-allowed", message, hint, at=item.at)


def _not_a_reference(op: registry.Op, item: Given) -> DiagnosticError:
    twins = (f"{op.name}VariableOp", f"Resource{op.name}", f"{op.name}V2")
    twin = next(filter(registry.in_snapshot, twins), None)
    message = f"{_field(op, item)} of {op.name} must be a reference, such as a VariableV2 gives"
    hint = twin and f"for an entry of `variables` or another resource, use {twin}"
    return DiagnosticError("dtype-mismatch", message, hint, at=item.at)

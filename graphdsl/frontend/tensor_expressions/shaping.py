"""The functions that make tensors, and those that rearrange their elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from graphdsl.diagnostics import DiagnosticError, counted
from graphdsl.frontend.program import Literal
from graphdsl.frontend.tensor_expressions import bounds
from graphdsl.frontend.tensor_expressions.bounds import Bounds
from graphdsl.frontend.tensor_expressions.elementwise import TABLE
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import (
    Flexible,
    Pending,
    Term,
    described,
    is_number,
    is_static,
)
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType

Axes = int | list[int] | None


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def counted_forward(axes: Axes, rank: int, field: str = "axis") -> list[int]:
    """Returns the axes counted from the first. They must exist, and differ."""
    for axis in listed(axes):
        if not -rank <= axis < rank:
            message = f"there is no axis {axis} among {counted(rank, 'dimension')}"
            raise DiagnosticError("invalid-axis", message, at=(field,))
    found = [axis % rank for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise DiagnosticError("invalid-axis", "an axis is given twice", at=(field,))
    return found


def _sizes(e: Emitter, shape: Term) -> Term:
    """Returns a shape as a vector. A single size stands for a list of one."""
    is_one = not isinstance(shape, list) and e.dims(shape) == ()
    return e.typed([shape] if is_one else shape, dtypes.INT32)


def _tensors(e: Emitter, arrays: Term) -> list[Term]:
    if not isinstance(arrays, list) or not arrays:
        message = f"expected a list of tensors, found {described(arrays)}"
        hint = f"put them in brackets, as in {e.subject}([a, b])"
        raise DiagnosticError("wrong-type", message, hint, at=("arrays",))
    return e.alike(*arrays)


def reshape(e: Emitter, x: Term, shape: Term) -> Term:
    return e.op("Reshape", x, _sizes(e, shape))


def ravel(e: Emitter, x: Term) -> Term:
    return e.op("Reshape", x, [-1])


def transpose(e: Emitter, x: Term, axes: Axes = None) -> Term:
    if axes is None and e.dims(x) is None:
        last = e.op("Sub", e.op("Rank", x), 1)
        return e.op("Transpose", x, e.op("Range", last, -1, -1))
    if axes is None and e.rank(x) == 2:
        return matrix_transpose(e, x)
    if axes is None:
        axes = list(reversed(range(e.rank(x))))
    if (dims := e.dims(x)) is not None and len(dims) != len(listed(axes)):
        message = f"transpose takes the order of all {len(dims)} axes, not of {len(listed(axes))}"
        hint = "to exchange two axes, write swapaxes(x, axis1, axis2)"
        raise DiagnosticError("invalid-axis", message, hint, at=("axes",))
    order = counted_forward(axes, len(listed(axes)), "axes")
    return e.op("Transpose", x, e.typed(order, dtypes.INT32))


def swapaxes(e: Emitter, x: Term, axis1: int, axis2: int) -> Term:
    order = list(range(rank := e.rank(x)))
    (i,), (j,) = counted_forward(axis1, rank, "axis1"), counted_forward(axis2, rank, "axis2")
    order[i], order[j] = j, i
    return e.op("Transpose", x, order)


def matrix_transpose(e: Emitter, x: Term) -> Term:
    found: Pending = swapaxes(e, x, -1, -2)
    found.transposes = x
    return found


def concat(e: Emitter, arrays: Term, axis: int | None = 0) -> Term:
    items = _tensors(e, arrays)
    if axis is None:
        items, axis = [ravel(e, item) for item in items], 0
    return e.op("ConcatV2", items, axis) if len(items) > 1 else items[0]


def stack(e: Emitter, arrays: Term, axis: int = 0) -> Term:
    return e.op("Pack", _tensors(e, arrays), axis=axis)


def expand_dims(e: Emitter, x: Term, axis: int | list[int] = 0) -> Term:
    if isinstance(axis, list):
        for place in sorted(counted_forward(axis, e.rank(x) + len(axis))):
            x = e.op("ExpandDims", x, place)
        return x
    return e.op("ExpandDims", x, axis)


def squeeze(e: Emitter, x: Term, axis: Axes = None) -> Term:
    return x if axis == [] else e.op("Squeeze", x, axis=[] if axis is None else listed(axis))


def flip(e: Emitter, x: Term, axis: Axes = None) -> Term:
    axes = list(range(e.rank(x))) if axis is None else listed(axis)
    return e.op("ReverseV2", x, axes) if axes else x


def broadcast_to(e: Emitter, x: Term, shape: Term) -> Term:
    return e.op("BroadcastTo", x, _sizes(e, shape))


def _triangle(comparison: str) -> Callable[..., Term]:
    def triangle(e: Emitter, x: Term, k: int = 0) -> Term:
        counted_forward([-2, -1], e.rank(x), "x")
        rows, columns = (e.op("Range", 0, e.size(x, axis), 1) for axis in (-2, -1))
        diagonal = e.op("ExpandDims", e.op("AddV2", rows, k) if k else rows, 1)
        return e.op("SelectV2", e.op(comparison, columns, diagonal), x, _zero(e.own_dtype(x)))

    return triangle


def astype(e: Emitter, x: Term, dtype: DType) -> Term:
    if (dtype is dtypes.STRING) != (e.own_dtype(x) is dtypes.STRING):
        message = f"{e.own_dtype(x)} cannot be converted to {dtype}"
        hint = "the ops AsString and StringToNumber convert between numbers and text"
        raise DiagnosticError("dtype-not-allowed", message, hint)
    return e.cast(x, dtype)


def asarray(e: Emitter, x: Term, dtype: DType | None = None) -> Term:
    return astype(e, x, dtype) if dtype else e.operand(x)


def full(e: Emitter, shape: Term, fill_value: Term, dtype: DType | None = None) -> Term:
    return e.op("Fill", _sizes(e, shape), asarray(e, fill_value, dtype))


def _zero(dtype: DType) -> Literal:
    return Literal({"bool": False, "string": ""}.get(dtype.kind, 0), dtype)


def zeros(e: Emitter, shape: Term, dtype: DType = dtypes.FLOAT32) -> Term:
    return full(e, shape, _zero(dtype))


def ones(e: Emitter, shape: Term, dtype: DType = dtypes.FLOAT32) -> Term:
    return full(e, shape, True if dtype is dtypes.BOOL else 1, dtype)


def zeros_like(e: Emitter, x: Term, dtype: DType | None = None) -> Term:
    return zeros(e, e.op("Shape", x), dtype) if dtype else e.op("ZerosLike", x)


def ones_like(e: Emitter, x: Term, dtype: DType | None = None) -> Term:
    return ones(e, e.op("Shape", x), dtype) if dtype else e.op("OnesLike", x)


def full_like(e: Emitter, x: Term, fill_value: Term, dtype: DType | None = None) -> Term:
    return full(e, e.op("Shape", x), fill_value, dtype or e.own_dtype(x))


def arange(
    e: Emitter, start: Term, stop: Term = None, step: Term = 1, dtype: DType | None = None
) -> Term:
    start, stop = (0, start) if stop is None else (start, stop)
    if is_number(step) and step == 0:
        raise DiagnosticError("invalid-value", "the step cannot be 0", at=("step",))
    own = e.common_dtype([start, stop, step])
    if any(map(e.is_float, [start, stop, step])):
        # Range adds the step again and again, and so gathers rounding errors.
        steps = TABLE["ceil"](e, TABLE["divide"](e, TABLE["subtract"](e, stop, start), step))
        if isinstance(steps, complex) or (is_number(steps) and not abs(steps) < 2**31):
            raise DiagnosticError("limit", "this range has more than 2**31 elements")
        whole = int(steps) if is_number(steps) else e.cast(steps, dtypes.INT32)
        counter = _range(e, 0, whole, 1)
        found = TABLE["add"](e, start, TABLE["multiply"](e, Flexible(lambda _: counter), step))
    else:
        numbers = _range(e, start, stop, step)
        found = numbers if own else Flexible(lambda _: numbers, bounds=_reach(start, stop, step))
    return e.cast(found, dtype) if dtype else found


def _reach(start: Term, stop: Term, step: Term) -> Bounds:
    (low, high), (least, most) = bounds.of(start), bounds.of(stop)
    is_rising, is_falling = bounds.of(step)[0] >= 0, bounds.of(step)[1] <= 0
    return low if is_rising else min(low, least + 1), high if is_falling else max(high, most - 1)


def _range(e: Emitter, start: Term, stop: Term, step: Term) -> Term:
    """Range refuses to run away from its limit, where NumPy gives no elements."""
    if is_number(step):
        is_size = isinstance(stop, Flexible) and stop.size is not None
        if not (is_size and start == 0 and step > 0):
            stop = TABLE["maximum" if step > 0 else "minimum"](e, start, stop)
    else:
        onward = (TABLE[name](e, start, stop) for name in ("maximum", "minimum"))
        stop = e.op("SelectV2", TABLE["greater"](e, step, 0), *e.alike(*onward, step)[:2])
    return e.op("Range", *e.alike(start, stop, step))


def size(e: Emitter, x: Term) -> Term:
    dims = e.dims(x)
    if dims is None or None in dims:
        return Flexible(lambda _: e.op("Size", x), is_scalar=True)
    return reduce(lambda total, n: total * (n or 0), dims, 1)


def length(e: Emitter, x: Term) -> Term:
    if isinstance(x, list | str):
        return len(x)
    if e.dims(x) == ():
        raise DiagnosticError("wrong-type", "a scalar has no length", at=("x",))
    return e.size(x, 0)


def text(e: Emitter, x: Term) -> Term:
    if not is_static(x) or not isinstance(x, int | float | str):
        hint = None if is_static(x) else "the op AsString converts a tensor"
        message = f"expected a number or text, found {described(x)}"
        raise DiagnosticError("wrong-type", message, hint, at=("x",))
    return str(x).lower() if type(x) is bool else "".join(str(x))


FUNCTIONS: dict[str, Callable[..., Term]] = {
    function.__name__: function
    for function in (
        arange, asarray, astype, broadcast_to, concat, expand_dims, flip, full, full_like,
        matrix_transpose, ones, ones_like, ravel, reshape, size, squeeze, stack, swapaxes,
        transpose, zeros, zeros_like,
    )
} | {
    "len": length,
    "ndim": lambda e, x: e.rank(x),
    "shape": lambda e, x: e.shape(x),
    "str": text,
    "tril": _triangle("LessEqual"),
    "triu": _triangle("GreaterEqual"),
}  # fmt: skip

ALIASES = {
    "array": "asarray",
    "concatenate": "concat",
    "flatten": "ravel",
    "permute_dims": "transpose",
}

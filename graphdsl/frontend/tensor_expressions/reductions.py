"""The functions that work along axes: reductions, scans and softmax."""

from __future__ import annotations

from collections.abc import Callable

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend.tensor_expressions import shaping
from graphdsl.frontend.tensor_expressions.elementwise import TABLE, truth
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.shaping import Axes
from graphdsl.frontend.tensor_expressions.terms import Term, is_number, is_size
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType


def _axes(e: Emitter, x: Term, axis: Axes) -> Term:
    if axis is None and e.dims(x) is None:
        return e.op("Range", 0, e.op("Rank", x), 1)
    return e.typed(list(range(e.rank(x))) if axis is None else axis, dtypes.INT32)


def _reduce(e: Emitter, op: str, x: Term, axis: Axes, keepdims: bool) -> Term:
    return e.op(op, x, _axes(e, x, axis), keep_dims=keepdims)


def _accumulated(e: Emitter, x: Term, dtype: DType, compute: Callable[[Term], Term]) -> Term:
    """Computes in `dtype`, or in float32 for a narrower float, in which a sum stops growing."""
    if dtype.kind == "float" and dtype.size < 4:
        return e.op("Cast", compute(e.cast(x, dtypes.FLOAT32)), DstT=dtype)
    return compute(e.cast(x, dtype))


def _sum_dtype(e: Emitter, x: Term) -> DType:
    dtype = e.own_dtype(x)
    if dtype.kind not in ("int", "bool"):
        return dtype
    return dtypes.UINT64 if dtype.name.startswith("uint") else dtypes.INT64


def _mean_dtype(e: Emitter, x: Term) -> DType:
    dtype = e.own_dtype(x)
    return dtypes.FLOAT64 if dtype.kind in ("int", "bool") else dtype


def _total(
    op: str, dtype_of: Callable[[Emitter, Term], DType], fold: str = ""
) -> Callable[..., Term]:
    def total(
        e: Emitter, x: Term, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
    ) -> Term:
        if fold and _are_sizes(x) and axis is None and not (dtype or keepdims):
            return _folded(e, fold, x)
        dtype = dtype or dtype_of(e, x)
        return _accumulated(e, x, dtype, lambda x: _reduce(e, op, x, axis, keepdims))

    return total


def _are_sizes(x: Term) -> bool:
    """True for a list of numbers and sizes, such as a part of a shape. Its total is one too."""
    items = x if isinstance(x, list) else []
    return bool(items) and all(type(n) in (int, float) or is_size(n) for n in items)


def _folded(e: Emitter, function: str, items: list[Term]) -> Term:
    result = items[0]
    for item in items[1:]:
        result = TABLE[function](e, result, item)
    return result


def _extreme(op: str, on_bools: str, fold: str) -> Callable[..., Term]:
    def extreme(e: Emitter, x: Term, axis: Axes = None, keepdims: bool = False) -> Term:
        if _are_sizes(x) and axis is None and not keepdims:
            return _folded(e, fold, x)
        if type(axis) is int and (dims := e.dims(x)) is not None:
            try:
                shaping.counted_forward(axis, len(dims))
            except DiagnosticError as mistake:
                mistake.hint = f"for the {fold} of two values, write {fold}(a, b)"
                raise
        return _reduce(e, on_bools if e.own_dtype(x) is dtypes.BOOL else op, x, axis, keepdims)

    return extreme


def _logical(op: str) -> Callable[..., Term]:
    def logical(e: Emitter, x: Term, axis: Axes = None, keepdims: bool = False) -> Term:
        return _reduce(e, op, truth(e, x), axis, keepdims)

    return logical


def _place(op: str) -> Callable[..., Term]:
    def place(e: Emitter, x: Term, axis: int | None = None, keepdims: bool = False) -> Term:
        if axis is None:
            found = e.op(op, shaping.ravel(e, x), 0)
            return shaping.reshape(e, found, [1] * e.rank(x)) if keepdims else found
        return e.op("ExpandDims", e.op(op, x, axis), axis) if keepdims else e.op(op, x, axis)

    return place


def _scan(op: str) -> Callable[..., Term]:
    def scan(e: Emitter, x: Term, axis: int | None = None, dtype: DType | None = None) -> Term:
        x = shaping.ravel(e, x) if axis is None else x
        return _accumulated(e, x, dtype or _sum_dtype(e, x), lambda x: e.op(op, x, axis or 0))

    return scan


def _size(e: Emitter, x: Term, axis: int) -> Term:
    dims = e.dims(x)
    return e.size(x, axis if dims is None else shaping.counted_forward(axis, len(dims))[0])


def _spread(is_root: bool) -> Callable[..., Term]:
    def spread(
        e: Emitter, x: Term, axis: Axes = None, ddof: float = 0, keepdims: bool = False
    ) -> Term:
        def compute(x: Term) -> Term:
            x = e.floats(x)
            squares = e.op("SquaredDifference", x, _reduce(e, "Mean", x, axis, True))
            found = _reduce(e, "Sum" if ddof else "Mean", squares, axis, keepdims)
            if ddof:
                sizes = [shaping.size(e, x)]
                if axis is not None:
                    sizes = [1, *(_size(e, x, index) for index in shaping.listed(axis))]
                count = _folded(e, "multiply", sizes)
                freedom = TABLE["maximum"](e, TABLE["subtract"](e, count, ddof), 0)
                found = TABLE["divide"](e, found, freedom)
            return e.op("Sqrt", found) if is_root else found

        return _accumulated(e, x, _mean_dtype(e, x), compute)

    return spread


def logsumexp(e: Emitter, x: Term, axis: Axes = None, keepdims: bool = False) -> Term:
    def compute(x: Term) -> Term:
        largest = e.op("StopGradient", _reduce(e, "Max", x, axis, True))
        shift = e.op("SelectV2", e.op("IsFinite", largest), largest, 0)
        total = _reduce(e, "Sum", e.op("Exp", e.op("Sub", x, shift)), axis, keepdims)
        shift = shift if keepdims else shaping.squeeze(e, shift, axis)
        return e.op("AddV2", e.op("Log", total), shift)

    x = e.floats(x)
    return _accumulated(e, x, e.own_dtype(x), compute)


def _normalized(op: str) -> Callable[..., Term]:
    def normalized(e: Emitter, x: Term, axis: int = -1) -> Term:
        x = e.floats(x)
        if axis == -1 or shaping.counted_forward(axis, e.rank(x)) == [e.rank(x) - 1]:
            return e.op(op, x)
        return shaping.swapaxes(e, e.op(op, shaping.swapaxes(e, x, axis, -1)), axis, -1)

    return normalized


def extreme_of_numbers(e: Emitter, name: str, terms: list[Term]) -> Term | None:
    """Returns `max(2, $n)` as Python means it, or None unless all are numbers or sizes."""
    are_numbers = len(terms) > 1 and all(is_number(term) or is_size(term) for term in terms)
    return _folded(e, f"{name}imum", terms) if name in ("max", "min") and are_numbers else None


FUNCTIONS: dict[str, Callable[..., Term]] = {
    "sum": _total("Sum", _sum_dtype, "add"),
    "prod": _total("Prod", _sum_dtype, "multiply"),
    "mean": _total("Mean", _mean_dtype),
    "var": _spread(is_root=False),
    "std": _spread(is_root=True),
    "max": _extreme("Max", "Any", "maximum"),
    "min": _extreme("Min", "All", "minimum"),
    "any": _logical("Any"),
    "all": _logical("All"),
    "argmax": _place("ArgMax"),
    "argmin": _place("ArgMin"),
    "cumsum": _scan("Cumsum"),
    "cumprod": _scan("Cumprod"),
    "logsumexp": logsumexp,
    "softmax": _normalized("Softmax"),
    "log_softmax": _normalized("LogSoftmax"),
}

ALIASES = {"amax": "max", "amin": "min", "cumulative_sum": "cumsum", "cumulative_prod": "cumprod"}

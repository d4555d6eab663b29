"""Indexing as in NumPy: one StridedSlice, and a GatherV2 where an index is a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend.tensor_expressions import shaping
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import Term, described, is_static
from graphdsl.ir import dtypes

_WHOLE = slice(None)
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_MOST_ITEMS = 31  # each has a bit in a mask
_LARGEST = 2**31 - 1


def index(e: Emitter, x: Term, items: list[Term]) -> Term:
    """Returns `x[items]`. An error's path is the position of its item."""
    if len(items) == 1 and _is_tensor(items[0]) and e.own_dtype(items[0]) is dtypes.BOOL:
        return _masked(e, x, items[0])
    for position, item in enumerate(items):
        _check_item(e, item, position)
    _check_fit(e, x, items)
    arrays = [i for i, item in enumerate(items) if _is_tensor(item) and e.dims(item) != ()]
    if not arrays:
        return _sliced(e, x, items)
    if len(arrays) > 1:
        hint = "for one element of each row, write GatherV2(x, columns, 1, batch_dims=1)"
        raise DiagnosticError(
            "unsupported", "only one index can be a tensor", hint, at=(arrays[1],)
        )
    (at,) = arrays
    sliced = _sliced(e, x, [*items[:at], _WHOLE, *items[at + 1 :]])
    before, after = items[:at], items[at + 1 :]
    axis = -1 - _axes_kept(after) if _has_ellipsis(before) else _axes_kept(before)
    gathered = take(e, sliced, items[at], axis)
    # Integers count as such indices too, and if these are not side by side their axes come first.
    picking = [i for i, item in enumerate(items) if _is_tensor(item) or type(item) is int]
    if picking[-1] - picking[0] < len(picking):
        return gathered
    start = axis % e.rank(sliced)
    moved = range(start, start + e.rank(items[at]))
    order = [*moved, *(i for i in range(e.rank(sliced) - 1 + len(moved)) if i not in moved)]
    return shaping.transpose(e, gathered, order) if start else gathered


def take(e: Emitter, x: Term, indices: Term, axis: int | None = None) -> Term:
    """Gathers along an axis. A negative index counts from the end, which GatherV2 refuses."""
    if axis is None:
        x, axis = shaping.ravel(e, x), 0
    if (dims := e.dims(x)) is not None:
        (axis,) = shaping.counted_forward(axis, len(dims))
    if indices == []:
        indices = e.typed(indices, dtypes.INT32)
    _check_integers(e, indices, "indices")
    dtype, size = e.own_dtype(indices), dims[axis] if dims else None
    if is_static(indices) and not isinstance(indices, str | dict):
        numbers = np.array(indices, object)
        for number in numbers.flat:
            _check_range(number, size, "indices")
        if size is not None or not np.any(numbers < 0):
            return e.op(
                "GatherV2", x, np.where(numbers < 0, numbers + (size or 0), numbers).tolist(), axis
            )
    indices = e.cast(
        indices, dtypes.INT32 if dtype.size < 4 or dtype is dtypes.INT32 else dtypes.INT64
    )
    if not dtype.name.startswith("uint"):
        from_end = e.op("AddV2", *e.alike(indices, e.size(x, axis)))
        # One that is too low stays as it is, so that the error at run time shows it.
        lowest = e.op("SelectV2", e.op("Less", from_end, 0), indices, from_end)
        indices = e.op("SelectV2", e.op("Less", indices, 0), lowest, indices)
    return e.op("GatherV2", x, indices, axis)


def _masked(e: Emitter, x: Term, mask: Term) -> Term:
    dims, wanted = e.dims(mask), e.dims(x)
    if not e.rank(mask):
        raise DiagnosticError("wrong-type", "a mask cannot be a scalar", at=(0,))
    if dims is not None and wanted is not None:
        pairs = zip(dims, wanted, strict=False)
        if len(dims) > len(wanted) or any(a != b and None not in (a, b) for a, b in pairs):
            message = f"a mask of shape {e.shown_shape(mask)} cannot index {e.shown_shape(x)}"
            raise DiagnosticError("shape-mismatch", message, at=(0,))
    return e.op("GatherNd", x, e.op("Where", mask))


def _sliced(e: Emitter, x: Term, items: list[Term]) -> Term:
    if all(item is ... or item == _WHOLE for item in items):
        return x
    masks, rows = dict.fromkeys(_MASKS, 0), []
    for position, item in enumerate(items):
        bit, row = 1 << position, [0, 0, 1]
        if item is ... or item is None:
            masks["ellipsis_mask" if item is ... else "new_axis_mask"] |= bit
        elif isinstance(item, slice):
            masks["begin_mask"] |= bit * (item.start is None)
            masks["end_mask"] |= bit * (item.stop is None)
            given = (item.start, item.stop, item.step)
            row = [
                n if part is None else _bound(e, part) for n, part in zip(row, given, strict=True)
            ]
        else:
            masks["shrink_axis_mask"] |= bit
            row = [_bound(e, item), _bound(e, item + 1) if type(item) is int else 0, 1]
        rows.append(row)
    return e.op("StridedSlice", x, *map(list, zip(*rows, strict=True)), **masks)


def _bound(e: Emitter, term: Term) -> Term:
    if type(term) is int:
        return max(-_LARGEST, min(term, _LARGEST))
    if e.own_dtype(term).size == 8:  # a cast alone would wrap a huge bound round
        term = e.op("ClipByValue", e.cast(term, dtypes.INT64), -_LARGEST, _LARGEST)
    return e.cast(term, dtypes.INT32)


def _is_tensor(item: Term) -> bool:
    return not (item is None or item is ... or isinstance(item, slice) or type(item) is int)


def _has_ellipsis(items: list[Term]) -> bool:
    return any(item is ... for item in items)


def _axes_kept(items: list[Term]) -> int:
    return sum(item is None or isinstance(item, slice) for item in items)


def _check_integers(e: Emitter, term: Term, at: Any) -> None:
    if term != [] and (dtype := e.own_dtype(term)).kind != "int":
        shown = described(term) if is_static(term) else dtype
        hint = "write // for /, or convert it with astype(..., int32)"
        hint = "a mask must be the only index" if dtype is dtypes.BOOL else hint
        raise DiagnosticError("wrong-type", f"an index is an integer, not {shown}", hint, at=(at,))


def _check_item(e: Emitter, item: Term, position: int) -> None:
    if _is_tensor(item):
        _check_integers(e, item, position)
    if isinstance(item, slice):
        for part in filter(_is_tensor, (item.start, item.stop, item.step)):
            _check_integers(e, part, position)
            if e.dims(part):
                raise DiagnosticError("wrong-type", "a slice takes scalars", at=(position,))
        if ... in (item.start, item.stop, item.step) or item.step == 0:
            message = "a slice's bounds are integers, and its step is not 0"
            raise DiagnosticError("invalid-value", message, at=(position,))


def _check_range(number: int, size: int | None, at: Any) -> None:
    if size is not None and not -size <= number < size:
        message = f"the index {number} is outside an axis of size {size}"
        raise DiagnosticError("index-out-of-range", message, at=(at,))


def _check_fit(e: Emitter, x: Term, items: list[Term]) -> None:
    gaps = [position for position, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise DiagnosticError("invalid-value", "an index can have only one ...", at=(gaps[1],))
    if len(items) > _MOST_ITEMS:
        raise DiagnosticError("limit", f"an index has more than {_MOST_ITEMS} items")
    taking = [i for i, item in enumerate(items) if item is not None and item is not ...]
    if not taking or (dims := e.dims(x)) is None:
        return
    if len(taking) > len(dims):
        message = f"there are too many indices for the shape {e.shown_shape(x)}"
        raise DiagnosticError("shape-mismatch", message, at=(taking[len(dims)],))
    for axis, position in enumerate(taking):
        size = dims[axis - len(taking) if gaps and position > gaps[0] else axis]
        if type(items[position]) is int or (
            isinstance(items[position], list) and is_static(items[position])
        ):
            for number in np.array(items[position], object).flat:
                _check_range(number, size, position)


FUNCTIONS: dict[str, Callable[..., Term]] = {"take": take}

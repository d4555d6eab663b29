"""How two tensors differ, in time and memory that follow what is stored, not what is declared."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphdsl.ir.graph import Array, Tensor, show_dims
from graphdsl.views.wording import show_value

_CHUNK = 1 << 20


def describe(old: Tensor, new: Tensor) -> str | None:
    """Returns how the tensors differ, or None. Any NaN equals any other; -0.0 is not 0.0."""
    if old.dtype is not new.dtype or old.shape != new.shape:
        return f"{old.dtype}{show_dims(old.shape)} -> {new.dtype}{show_dims(new.shape)}"
    if not old.size or old.dtype.kind == "handle":
        return None
    stored = max(old.values.size, new.values.size, 1)
    count, largest, place = 0, -1, 0
    for start in range(0, stored, _CHUNK):
        stop = min(start + _CHUNK, stored)
        before, after = _flat_slice(old, start, stop), _flat_slice(new, start, stop)
        changed = np.flatnonzero(_differs(before, after))
        if not changed.size:
            continue
        count += changed.size
        if start + changed[-1] == stored - 1:
            count += old.size - stored  # the last stored value fills the rest of both
        gaps = _gaps(before[changed], after[changed])
        worst = int(gaps.argmax())
        if gaps[worst].item() > largest:
            largest, place = gaps[worst].item(), start + int(changed[worst])
    return _sentence(old, new, count, largest, place) if count else None


def _sentence(old: Tensor, new: Tensor, count: int, largest: float, place: int) -> str:
    change = " -> ".join(show_value(_flat_slice(t, place, place + 1)[0]) for t in (old, new))
    if old.shape:
        change += f" at {show_dims(_position(place, old.shape))}"
    share = f"{count:,} of {old.size:,} values {'differs' if count == 1 else 'differ'}"
    if old.dtype.kind in ("string", "bool"):
        return f"{share}; the first is {change}" if old.shape else change
    if not largest:
        return f"{share}, only in the sign of zero ({change})"
    gap = f"{largest:.6g}" if isinstance(largest, float) else largest
    if not old.shape:
        return f"{change} (a difference of {gap})"
    return f"{share}; the largest difference is {gap} ({change})"


def _flat_slice(tensor: Tensor, start: int, stop: int) -> Array:
    """Returns the flat values from `start` to `stop`."""
    values = tensor.values
    rest = values[min(start, max(values.size - 1, 0)) : stop]
    return Tensor(tensor.dtype, (stop - start,), rest).array()


def _widened(values: Array) -> Array:
    """Casts to a type that NumPy can compute with: it cannot with those of ml_dtypes."""
    if values.dtype.kind in "biucO":
        return values
    return values.astype(np.int64 if "int" in values.dtype.name else np.float64)


def _differs(before: Array, after: Array) -> Any:
    with np.errstate(invalid="ignore"):
        before, after = _widened(before), _widened(after)
    if before.dtype.kind == "c":
        return _differs(before.real, after.real) | _differs(before.imag, after.imag)
    if before.dtype.kind != "f":
        return before != after
    unequal = (before != after) | (np.signbit(before) != np.signbit(after))
    return unequal & ~(np.isnan(before) & np.isnan(after))


def _gaps(before: Array, after: Array) -> Any:
    """Returns the size of each change. A change to or from NaN is infinite."""
    with np.errstate(all="ignore"):
        before, after = _widened(before), _widened(after)
        if before.dtype.kind in "bO":
            return np.ones(before.size, np.int8)
        if before.dtype.kind in "iu":
            # Unsigned arithmetic wraps round to the exact gap, even across the whole of int64.
            high, low = np.maximum(before, after), np.minimum(before, after)
            return high.astype(np.uint64) - low.astype(np.uint64)
        gaps = np.abs(before.astype(np.result_type(before, np.float64)) - after)
    return np.where(np.isnan(gaps), math.inf, gaps)


def _position(flat: int, shape: tuple[int, ...]) -> list[int]:
    position = []
    for size in reversed(shape):
        flat, index = divmod(flat, size)
        position.append(index)
    return position[::-1]

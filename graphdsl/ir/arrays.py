"""Turning users' values into arrays of a given dtype, with no silent change of value."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.ir import decimals, dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, as_bytes

_NATURAL = {
    bool: dtypes.BOOL,
    int: dtypes.INT32,
    float: dtypes.FLOAT32,
    complex: dtypes.COMPLEX64,
    str: dtypes.STRING,
    bytes: dtypes.STRING,
}
_WIDENING = (dtypes.INT32, dtypes.FLOAT32, dtypes.COMPLEX64)
_INTEGERS = ("int", "quantized")
_NUMBERS = (*_INTEGERS, "float", "complex")
_BLOCK = 1 << 18
_FLOAT4_OVERFLOW = 7  # it has no infinity or NaN, so a cast makes anything larger 6


def natural_dtype(value: Any) -> DType:
    """Returns the dtype that a value has when nothing asks for another."""
    if type(value) in _NATURAL:
        return _NATURAL[type(value)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        dtype = dtypes.from_numpy(value.dtype)
        if dtype is None:
            raise DiagnosticError(
                "invalid-value", f"TensorFlow has no dtype for {value.dtype} values"
            )
        return dtype
    return _common_dtype(_flatten(value)[1])


def _common_dtype(items: list[Any]) -> DType:
    found = set()
    for kind in set(map(type, items)):
        dtype = next((d for base, d in _NATURAL.items() if issubclass(kind, base)), None)
        if dtype is None:
            item = next(item for item in items if type(item) is kind)
            raise DiagnosticError("invalid-value", f"{quoted(item)} cannot be part of a tensor")
        found.add(dtype)
    if found <= set(_WIDENING):
        return max(found, key=_WIDENING.index, default=dtypes.FLOAT32)
    if len(found) > 1:
        kinds = " and ".join(sorted({d.kind for d in found}))
        raise DiagnosticError("invalid-value", f"a tensor cannot mix {kinds} values")
    return found.pop()


def _flatten(value: Any) -> tuple[tuple[int, ...], list[Any]]:
    """Returns the shape and the items of nested lists."""
    shape: list[int] = []
    items = [value]
    while True:
        kinds = set(map(type, items))
        if any(issubclass(kind, np.ndarray | np.generic) for kind in kinds):
            # Lists cannot show the sizes that follow a 0.
            shapes = {getattr(item, "shape", ()) for item in items}
            if len(shapes) == 1 and 0 in (inner := shapes.pop()):
                return (*shape, *inner), []
            items = [i.tolist() if isinstance(i, np.ndarray | np.generic) else i for i in items]
            kinds = set(map(type, items))
        nested = [issubclass(kind, list | tuple) for kind in kinds]
        if not any(nested):
            return tuple(shape), items
        if not all(nested) or len(set(map(len, items))) > 1:
            raise DiagnosticError("invalid-value", "the rows of this tensor differ in length")
        if len(shape) == 32:
            raise DiagnosticError("limit", "this tensor is nested more than 32 deep")
        shape.append(len(items[0]))
        items = [item for row in items for item in row]


def convert(value: Any, dtype: DType) -> Array:
    """Converts to an array of `dtype`. Floats may be rounded; any other change is an error."""
    dtype = dtype.base
    if dtype.kind == "handle":
        raise DiagnosticError("value-does-not-fit", f"a {dtype} cannot be written as a value")
    if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic | type):
        value = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUT":
        _refuse_masked(value)
        array, source = np.asarray(value), natural_dtype(value)
    else:
        shape, items = _flatten(value)
        source = _common_dtype(items)
        if source is dtypes.STRING:
            array = np.array([_encoded(item) for item in items], object).reshape(shape)
        else:
            array = _exact_array(items, source, dtype).reshape(shape)
    if not array.size:
        return np.empty(array.shape, dtype.numpy)
    return array if array.dtype == dtype.numpy else _cast(array, source, dtype)


def _refuse_masked(array: Any) -> None:
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        hint = "give them a value with .filled(...)"
        raise DiagnosticError("invalid-value", "some of these values are masked", hint)


def _encoded(item: str | bytes) -> bytes:
    try:
        return as_bytes(item)
    except UnicodeEncodeError:
        raise DiagnosticError("invalid-value", "this text holds half of a surrogate pair") from None


def _exact_array(items: list[Any], source: DType, dtype: DType) -> Array:
    """Returns Python's numbers or bools as an array that has the value of each."""
    if source is dtypes.BOOL:
        return np.array(items, bool)
    if items and dtype.kind not in _NUMBERS:
        raise _misfit(items[0], dtype)
    if dtype.kind in _INTEGERS:
        low, high = _integer_range(dtype)
        for item in items:
            is_whole = isinstance(item, int) or (not item.imag and decimals.is_whole(_real(item)))
            if not is_whole or not low <= item.real <= high:
                raise _misfit(item, dtype)
        return np.array([int(item.real) for item in items], dtype.numpy)
    integers = [item for item in items if isinstance(item, int)]
    try:
        wide = np.array(integers, np.float64)
    except OverflowError:
        raise _misfit(max(integers, key=abs), dtype) from None
    if integers:
        with np.errstate(all="ignore"):
            stored = _widened(wide.astype(dtype.numpy)).real.tolist()
        if stored != integers:
            raise _misfit(next(i for i, s in zip(integers, stored, strict=True) if i != s), dtype)
    return np.array(items, np.complex128 if source.kind == "complex" else np.float64)


def _real(item: float | complex) -> float:
    return item if isinstance(item, float) else item.real


def _cast(array: Array, source: DType, dtype: DType) -> Array:
    """Converts block by block, since the checks take several times the memory of the values."""
    if source.kind not in _NUMBERS or dtype.kind not in _NUMBERS:
        raise _misfit(array.flat[0], dtype)
    flat, result = array.reshape(-1), np.empty(array.size, dtype.numpy)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _BLOCK):
            given, stored = _widened(flat[start : start + _BLOCK]), result[start : start + _BLOCK]
            if source.kind == "complex" and dtype.kind != "complex":
                _refuse(given, given.imag != 0, dtype)
                given = given.real
            stored[:] = given.astype(dtype.numpy)
            _refuse(given, _is_changed(given, _widened(stored), dtype), dtype)
    return result.reshape(array.shape)


def _widened(array: Array) -> Array:
    """Returns the same values in a type that NumPy computes with: not bfloat16, say."""
    if array.dtype.type.__module__ == "numpy" and array.dtype != np.float16:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def _is_changed(given: Array, stored: Array, dtype: DType) -> Any:
    """Returns where a cast did more than round a float."""
    if dtype.kind in _INTEGERS:
        low, high = _integer_range(dtype)
        if given.dtype.kind == "f":
            return (given != np.rint(given)) | (given < float(low)) | (given >= float(high + 1))
        return (stored.astype(given.dtype) != given) | ((stored < 0) != (given < 0))
    if given.dtype.kind in "iu":
        # What has been rounded out of the integer's range cannot be cast back to it.
        fits = np.isfinite(stored) & (stored.real < float(np.iinfo(given.dtype).max + 1))
        fits &= stored.real >= float(np.iinfo(given.dtype).min)
        return ~fits | (stored.real.astype(given.dtype) != given)
    if given.dtype.kind == "c":
        real = _is_changed(given.real, stored.real, dtype)
        return real | _is_changed(given.imag, stored.imag, dtype)
    changed = (np.isinf(given) != np.isinf(stored)) | (np.isnan(given) != np.isnan(stored))
    return changed | (abs(given) >= _FLOAT4_OVERFLOW) if dtype.name == "float4_e2m1fn" else changed


def _integer_range(dtype: DType) -> tuple[int, int]:
    bits = int("".join(filter(str.isdigit, dtype.name)))
    return (0, 2**bits - 1) if "uint" in dtype.name else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _refuse(array: Array, bad: Any, dtype: DType) -> None:
    if bad.any():
        raise _misfit(array[bad][0], dtype)


def _misfit(item: Any, dtype: DType) -> DiagnosticError:
    item = item.item() if isinstance(item, np.generic) else item
    hint = None
    if dtype is dtypes.STRING:
        hint = "put text in quotes"
    elif dtype.kind in _INTEGERS and isinstance(item, int | float) and type(item) is not bool:
        low, high = _integer_range(dtype)
        hint = f"{dtype} holds whole numbers from {low} to {high}"
        if isinstance(item, float) and item.is_integer() and low <= item <= high:
            hint = "a float may have lost digits: write it as an integer, with no point or exponent"
    elif dtype.kind in ("float", "complex") and type(item) is int:
        hint = "an integer is never rounded: if that is meant, give it as a float"
    if isinstance(item, bytes):
        item = item.decode("utf-8", "replace")
    elif isinstance(item, float) and decimals.is_whole(item) and abs(item) < 1e15:
        item = int(item)
    return DiagnosticError("value-does-not-fit", f"{quoted(item)} does not fit {dtype}", hint)


def to_lists(array: Array) -> Any:
    """Converts an array to nested lists of Python numbers, bools or bytes."""
    return _widened(array).tolist()

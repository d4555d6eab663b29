"""Turning users' values into arrays of a given dtype, with no silent change of value."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.ir import dtypes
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
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUT":
        array, source = np.asarray(value), natural_dtype(value)
    else:
        shape, items = _flatten(value)
        source = _common_dtype(items)
        if source is dtypes.STRING:
            array = np.array([_encoded(item) for item in items], object).reshape(shape)
        else:
            array = _exact_array(items, source, dtype).reshape(shape)
    if array.dtype == dtype.numpy or not array.size:
        return array.astype(dtype.numpy, copy=False)
    return _cast(array, source, dtype)


def _encoded(item: str | bytes) -> bytes:
    try:
        return as_bytes(item)
    except UnicodeEncodeError:
        raise DiagnosticError("invalid-value", "this text holds half of a surrogate pair") from None


def _exact_array(items: list[Any], source: DType, dtype: DType) -> Array:
    if dtype.kind in ("int", "quantized") and source.kind in ("int", "float"):
        # Through float64, integers above 2**53 would lose their last digits.
        low, high = _integer_range(dtype)
        for item in items:
            if not low <= item <= high or item != int(item):
                raise _misfit(item, dtype)
        return np.array([int(item) for item in items], dtype.numpy)
    try:
        wide = {"bool": np.bool_, "complex": np.complex128}.get(source.kind, np.float64)
        return np.array(items, wide)
    except OverflowError:
        raise _misfit(max(items, key=abs), dtype) from None


def _cast(array: Array, source: DType, dtype: DType) -> Array:
    numeric = ("int", "quantized", "float", "complex")
    if source.kind not in numeric or dtype.kind not in numeric:
        raise _misfit(array.flat[0], dtype)
    if array.dtype.kind not in "iufc":
        array = array.astype(np.float32)
    if source.kind == "complex" and dtype.kind != "complex":
        _refuse(array, array.imag != 0, dtype)
        array = array.real
    with np.errstate(all="ignore"):
        if dtype.kind in ("int", "quantized"):
            low, high = _integer_range(dtype)
            if array.dtype.kind == "f":
                wide = array.astype(np.float64)
                _refuse(array, (wide != np.rint(wide)) | (wide < low) | (wide >= high + 1), dtype)
            elif int(array.min()) < low or int(array.max()) > high:
                raise _misfit(array.min() if int(array.min()) < low else array.max(), dtype)
            return array.astype(dtype.numpy)
        result = array.astype(dtype.numpy)
        _refuse(array, np.isfinite(array) & ~np.isfinite(result), dtype)
        return result


def _integer_range(dtype: DType) -> tuple[int, int]:
    bits = int("".join(filter(str.isdigit, dtype.name)))
    return (0, 2**bits - 1) if "uint" in dtype.name else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _refuse(array: Array, bad: Any, dtype: DType) -> None:
    if bad.any():
        raise _misfit(array[bad].flat[0], dtype)


def _misfit(item: Any, dtype: DType) -> DiagnosticError:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, bytes):
        item = item.decode("utf-8", "replace")
    elif isinstance(item, float) and item.is_integer() and abs(item) < 1e15:
        item = int(item)
    hint = None
    if dtype.kind in ("int", "quantized") and type(item) in (int, float):
        hint = "{} holds whole numbers from {} to {}".format(dtype, *_integer_range(dtype))
    elif dtype is dtypes.STRING:
        hint = "put text in quotes"
    return DiagnosticError("value-does-not-fit", f"{quoted(item)} does not fit {dtype}", hint)


def to_lists(array: Array) -> Any:
    """Converts an array to nested lists of Python numbers, bools or bytes."""
    if array.dtype.kind not in "biufcO":
        array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array.tolist()

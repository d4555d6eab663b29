"""Columns of any kind as Arrow arrays, and as the text of JSON values or of CSV cells."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.ir import arrays
from graphdsl.ir.graph import Array
from graphdsl.tables.cells import is_text
from graphdsl.tables.table import Column


def json_value(value: Any) -> Any:
    """Returns a stand-in for a value that JSON lacks."""
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, bytes):
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


_encode = json.JSONEncoder(ensure_ascii=False, default=json_value, separators=(",", ":")).encode


def to_arrow(column: Column) -> Any:
    """Returns the column with its further axes as lists. Bytes that are UTF-8 become text."""
    if not isinstance(column, np.ndarray):
        return pa.array(column) if isinstance(column, list) else column
    if column.dtype.kind == "c":
        column = np.stack([column.real, column.imag], axis=-1)
    return _nested(_flat(column.reshape(-1)), column.shape)


def _flat(values: Array) -> Any:
    if values.dtype.kind in "OS":
        found = pa.array(values.tolist(), None if len(values) else pa.binary())
        try:
            return found.cast(pa.string()) if pa.types.is_binary(found.type) else found
        except pa.ArrowInvalid:
            return found
    if values.dtype.type.__module__ == "ml_dtypes" or values.dtype == np.float16:
        values = np.array(arrays.to_lists(values), "i1" if "int" in values.dtype.name else "f4")
    return pa.array(values)


def _nested(values: Any, shape: tuple[int, ...]) -> Any:
    for depth in range(len(shape) - 1, 0, -1):
        offsets = np.arange(int(np.prod(shape[:depth])) + 1, dtype=np.int32) * shape[depth]
        values = pa.ListArray.from_arrays(offsets, values)
    return values


def as_json(column: Column) -> Any:
    """Returns the JSON of each cell. A float has the fewest digits that give it back."""
    if isinstance(column, list):
        is_texts = set(map(type, column)) == {str}
        return _texts(map(json.encoder.encode_basestring if is_texts else _encode, column))
    column = readable(to_arrow(column))
    if isinstance(column, pa.ListArray) and not column.offset and not column.null_count:
        items = pa.ListArray.from_arrays(column.offsets, as_json(column.values))
        return joined("[", pc.binary_join(items, ","), "]")
    if not _is_plain(column):
        return as_json(column.to_pylist())
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type) and pc.is_finite(column).false_count:
        text = pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")
    return text.fill_null("null") if text.null_count else text


def as_cells(column: Column) -> Any:
    """Returns what a CSV cell holds: text as it is, nothing for a null, and a list as JSON."""
    if not isinstance(column, list):
        column = readable(to_arrow(column))
        if is_text(column) or _is_plain(column):
            return column
        if isinstance(column, pa.ListArray):
            return as_json(column)
        column = column.to_pylist()
    plain = (
        c if isinstance(c, str | int | float | list | dict | None) else json_value(c)
        for c in column
    )
    return _texts(c if isinstance(c, str) else "" if c is None else _encode(c) for c in plain)


def readable(column: Any) -> Any:
    """Returns dates and times as text. Python's own would lose nanoseconds."""
    kind = _without_times(column.type)
    return column if kind == column.type else column.cast(kind)


def _without_times(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if (
        hasattr(kind, "value_field")
        and (inner := _without_times(kind.value_type)) != kind.value_type
    ):
        return pa.large_list(inner)
    return pa.string() if pa.types.is_temporal(kind) else kind


def joined(*pieces: Any) -> Any:
    return pc.binary_join_element_wise(*pieces, "")


def _is_plain(column: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(column.type) for is_kind in kinds)


def _texts(texts: Any) -> Any:
    return pa.array([text.encode(errors="backslashreplace") for text in texts], pa.string())

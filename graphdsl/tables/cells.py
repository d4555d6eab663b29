"""A column's cells as an array of an input's dtype, with one row for each cell."""

from __future__ import annotations

import base64
import binascii
import math
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.diagnostics import quoted
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array
from graphdsl.tables.json_rows import DECODER
from graphdsl.tables.numerals import Numerals
from graphdsl.tables.table import Column, bad_cell

# One array whose first axis is the rows or, where their shapes differ, an array for each row.
Cells = Array | list[Array]

_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_EMPTY = "there is no value"


class _RaggedError(Exception):
    """The lists at one depth differ in length, or only some items are lists."""


def is_text(column: Column) -> bool:
    return isinstance(column, pa.StringArray | pa.LargeStringArray)


def read_cells(column: Column, dtype: DType, numerals: Numerals) -> Cells:
    """Raises DiagnosticError for a bad cell. The message is of that cell if it is the only one."""
    if is_text(column) and dtype is not dtypes.STRING and pc.starts_with(column, "[").true_count:
        column = [_written_list(text) for text in column.to_pylist()]
    if isinstance(column, np.ndarray) and column.dtype.kind in "OSUT":
        column = column.tolist()
    try:
        shape, values = _flattened(column)
    except _RaggedError:
        if len(column) == 1:
            raise bad_cell("the lists within this cell differ in length", "pad them") from None
        rows = (read_cells(column[i : i + 1], dtype, numerals) for i in range(len(column)))
        return [np.asarray(row)[0, ...] for row in rows]
    return _converted(values, dtype, numerals).reshape(shape)


def _written_list(text: str | None) -> Any:
    try:
        return DECODER.decode(text) if text and text[0] == "[" else text
    except (ValueError, RecursionError):
        raise bad_cell(f"{quoted(text)} is not a list", "write it as [1, 2, 3]") from None


def _flattened(values: Column) -> tuple[list[int], Column]:
    if isinstance(values, np.ndarray):
        return list(values.shape), values.reshape(-1)
    shape = [len(values)]
    while True:
        if isinstance(values, list):
            kinds = set(map(type, values))
            if type(None) in kinds:
                raise bad_cell(_EMPTY)
            if kinds.isdisjoint((list, tuple, np.ndarray)):
                return shape, values
            if not kinds <= {list, tuple, np.ndarray}:
                raise _RaggedError
            lengths, values = set(map(len, values)), list(chain.from_iterable(values))
        elif values.null_count:
            raise bad_cell(_EMPTY)
        elif isinstance(values, _LISTS):
            lengths = set(pc.list_value_length(values).unique().to_pylist()) or {0}
            values = values.flatten()
        else:
            return shape, values
        if len(lengths) > 1:
            raise _RaggedError
        if len(shape) > 32:
            raise bad_cell("its lists are nested more than 32 deep")
        shape.append(lengths.pop())


def _converted(values: Column, dtype: DType, numerals: Numerals) -> Array:
    if not len(values):
        return np.empty(0, dtype.numpy)
    if dtype is dtypes.STRING:
        if is_text(values):
            return np.fromiter(values.cast(pa.large_binary()).to_pylist(), object, len(values))
        items = values if isinstance(values, list) else values.tolist()
        return np.fromiter(map(_as_bytes, items), object, len(items))
    if isinstance(values, list):
        values = _from_json(values, dtype, numerals)
    elif is_text(values):
        values = numerals.read(values, dtype)
    elif isinstance(values, pa.Array):
        values = _from_arrow(values, dtype)
    if values.dtype.kind == "b" and dtype.kind != "bool":
        values = values.astype(np.int8)
    elif dtype.kind == "bool" and np.isin(values, (0, 1)).all():
        values = values.astype(bool)
    # A whole number is rounded like any other, so that each format gives the same result.
    is_rounded = values.dtype.kind in "iu" and dtype.kind == "float"
    return arrays.convert(values.astype(np.float64) if is_rounded else values, dtype)


def _as_bytes(item: Any) -> bytes:
    try:
        if isinstance(item, str):
            return item.encode()
        if isinstance(item, bytes):
            return item
        if type(item) is int:
            return str(item).encode()
        if isinstance(item, dict) and item.keys() == {"b64"}:
            return base64.b64decode(item["b64"], validate=True)
    except UnicodeEncodeError:
        raise bad_cell("this text holds half of a surrogate pair") from None
    except (binascii.Error, TypeError):
        raise bad_cell("this is not base 64") from None
    raise bad_cell(f"{quoted(item)} is not text", "put it in quotes")


def _from_json(values: list[Any], dtype: DType, numerals: Numerals) -> Array:
    if any(type(value) is np.ndarray or isinstance(value, np.generic) for value in values[:1]):
        values = [np.asarray(value).item() for value in values]
    kinds = set(map(type, values))
    if kinds == {bool}:
        return np.array(values)
    if not all(issubclass(kind, int | float | complex) for kind in kinds):
        for value in (v for v in values if not isinstance(v, str | int | float)):
            raise bad_cell(f"{quoted(value)} does not fit {dtype}")
        texts = [str(value).encode(errors="replace") for value in values]
        return numerals.read(pa.array(texts, pa.string()), dtype)
    if dtype.kind not in ("float", "bool") or complex in kinds:
        return arrays.convert(values, dtype)
    try:
        array = np.array(values, np.float64)
    except OverflowError:
        array, values = np.array([math.inf]), [math.inf]
    if any(type(values[index]) is float for index in np.flatnonzero(np.isinf(array))):
        raise bad_cell(f"the number is too large for {dtype}")
    return array


def _from_arrow(values: Any, dtype: DType) -> Array:
    if pa.types.is_decimal(values.type):
        return Numerals(groups_with_points=False).read(values.cast(pa.string()), dtype)
    if pa.types.is_boolean(values.type):
        return np.from_dlpack(values.cast(pa.uint8())).astype(bool)
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        raise bad_cell(f"a value of the type {values.type} does not fit {dtype}")
    return np.from_dlpack(values)

"""Tensors from the JSON requests of TensorFlow Serving's predict method."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from graphdsl.diagnostics import listed, quoted
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, as_bytes, show_dims
from graphdsl.ir.model import Input
from graphdsl.serving import json_pieces
from graphdsl.serving.json_pieces import LISTS, LongList, NonFinite
from graphdsl.serving.rest_errors import RestError

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint32", "uint64")
# The dtypes that REST carries, and what the JSON parser may have made of one element.
CARRIED: dict[DType, set[type]] = {
    dtypes.FLOAT32: {int, float, NonFinite},
    dtypes.FLOAT64: {int, float, NonFinite},
    dtypes.BOOL: {bool},
    dtypes.STRING: {str, dict},
    **{dtypes.BY_NAME[name]: {int} for name in _INTEGERS},
}
_PROTOCOL_NAMES = {dtypes.FLOAT32: "float", dtypes.FLOAT64: "double"}
_DEEPEST = 32
_EXACT_BELOW = 2.0**24  # float32 holds every smaller integer
_REQUEST_KEYS = ("signature_name", "instances", "inputs")
_HALF_PAIR = "JSON Parse error: a string holds half of a surrogate pair"
# Once parsed, these halves of a pair look like bytes that are not UTF-8, which are let through.
_BYTE_HALF = re.compile(rb"\\udc[89a-f]", re.IGNORECASE)
_ESCAPES = re.compile(rb"\\(?:ud[89ab]..\\u|(udc[89a-f])|.)", re.IGNORECASE)


def parse(body: bytes) -> dict[str, Any]:
    """Returns the request's object. Text after it is ignored, as by the real server."""
    request = json_pieces.decode(body)
    if type(request) is not dict:
        raise RestError(f"JSON Value: {quoted(request)} Is not object")
    if _BYTE_HALF.search(body) and any(escape[1] for escape in _ESCAPES.finditer(body)):
        raise RestError(_HALF_PAIR)
    return request


def dump(value: Any) -> bytes:
    return json_pieces.encode(value)


def read_inputs(request: Mapping[str, Any], inputs: Mapping[str, Input]) -> list[Array | None]:
    """Returns a predict request's arrays in the order of `inputs`, with None for one left out."""
    if "instances" in request and "inputs" in request:
        raise RestError("Not formatted correctly: give only one of 'inputs' or 'instances'")
    if "instances" not in request and "inputs" not in request:
        raise RestError("Missing 'inputs' or 'instances' key")
    for name in inputs:
        if name in request and name not in _REQUEST_KEYS:
            raise RestError(f"Input {name}: it belongs inside 'inputs' or 'instances'")
    if "instances" in request:
        arrays = _unstacked(_read_rows(request["instances"], inputs), inputs)
    else:
        arrays = _read_columns(request["inputs"], inputs)
    return [arrays.get(name) for name in inputs]


def check_shapes(arrays: Sequence[Array | None], inputs: Mapping[str, Input]) -> None:
    """Refuses a shape that is not the signature's, which the graph might broadcast in silence."""
    # `instances` stacks scalars that have no batch beside them, as TensorFlow Serving does.
    are_scalars = all(item.dims == () for item in inputs.values())
    for (name, item), array in zip(inputs.items(), arrays, strict=True):
        if array is None or item.dims is None or (are_scalars and array.ndim == 1):
            continue
        sizes = zip(item.dims, array.shape, strict=False)
        if len(item.dims) != array.ndim or any(dim not in (None, size) for dim, size in sizes):
            wanted, found = show_dims(item.dims), show_dims(array.shape)
            raise RestError(f"Input {name}: its shape is {wanted}, not {found}")


def _has_names(value: Any) -> bool:
    return type(value) is dict and not _is_base64(value)


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get("b64")) is str


def _only(inputs: Mapping[str, Input], key: str) -> str:
    """Returns the input that values without a name are for."""
    names = [name for name, item in inputs.items() if not item.optional] or list(inputs)
    if len(names) > 1:
        raise RestError(f"{key} holds plain values, but needs objects that name {', '.join(names)}")
    return names[0]


def _check_names(given: dict[str, Any], inputs: Mapping[str, Input], place: str) -> None:
    problems = [
        f"Missing named input: {name} in {place}."
        for name, item in inputs.items()
        if name not in given and not item.optional
    ][:1]
    unknown = next((name for name in given if name not in inputs), None)
    if unknown is not None:
        known = listed(list(inputs), 100)
        problems.append(f"Unknown input: {quoted(unknown)} in {place}. The inputs are: {known}")
    if problems:
        raise RestError(" ".join(problems))


def _read_columns(columns: Any, inputs: Mapping[str, Input]) -> dict[str, Array]:
    if not _has_names(columns):
        columns = {_only(inputs, "inputs"): columns}
    _check_names(columns, inputs, "'inputs' object")
    for name in columns:
        _require_carried(inputs[name].dtype, name, 501)
    return {name: _to_array(value, inputs[name].dtype, name) for name, value in columns.items()}


def _read_rows(rows: Any, inputs: Mapping[str, Input]) -> dict[str, Array]:
    if type(rows) not in LISTS:
        raise RestError("Expecting 'instances' to be an list/array")
    if not rows:
        raise RestError("No values in 'instances' array")
    first = next(iter(rows))
    if not _has_names(first):
        name = _only(inputs, "instances")
        _require_carried(inputs[name].dtype, name, 400)
        return {name: _to_array(rows, inputs[name].dtype, name)}
    _check_row(first, 0, first, inputs)
    keys, count = first.keys(), 0
    for name in keys:
        _require_carried(inputs[name].dtype, name, 400)
    columns = {name: _Rows(inputs[name].dtype, name) for name in keys}
    for piece in json_pieces.pieces(rows):
        for index, row in enumerate(piece, count):
            if not _has_names(row) or row.keys() != keys:
                _check_row(row, index, first, inputs)
        count += len(piece)
        for name, column in columns.items():
            column.extend([row[name] for row in piece])
    return {name: column.array() for name, column in columns.items()}


def _check_row(row: Any, index: int, first: dict[str, Any], inputs: Mapping[str, Input]) -> None:
    try:
        if _has_names(row):
            _check_names(row, inputs, "the object")
        if not _has_names(row) or row.keys() != first.keys():
            raise RestError(f"It must be an object whose keys are: {', '.join(first)}")
    except RestError as error:
        message = f"Failed to process element: {index} of 'instances' list. {error.message}"
        raise RestError(message) from None


def _unstacked(arrays: dict[str, Array], inputs: Mapping[str, Input]) -> dict[str, Array]:
    """Keeps one copy of each input without a batch axis, such as a scalar, that every row repeats.

    Stacked, it would be broadcast along the last axis of the other inputs, and not along the rows.
    If no input has rows to go with, all stay stacked, as in the real server.
    """
    repeated = {
        name: rows
        for name, rows in arrays.items()
        if not _is_batched(inputs[name]) and rows.ndim == len(inputs[name].dims or ()) + 1
    }
    if not repeated or (
        len(repeated) == len(arrays) and not any(map(_is_batched, inputs.values()))
    ):
        return arrays
    for name, rows in repeated.items():
        if not np.array_equal(rows[1:], rows[:-1], equal_nan=rows.dtype.kind == "f"):
            raise RestError(f"Input {name}: it has no batch axis, so it must be alike in every row")
    return arrays | {name: rows[0, ...] for name, rows in repeated.items()}


def _is_batched(item: Input) -> bool:
    return item.dims is None or (len(item.dims) > 0 and type(item.dims[0]) is not int)


def _label(dtype: DType) -> str:
    return _PROTOCOL_NAMES.get(dtype, dtype.name)


def _require_carried(dtype: DType, name: str, status: int) -> None:
    if dtype not in CARRIED:
        message = f"Input {name}: no conversion of a JSON Value to type: {_label(dtype)}"
        raise RestError(message, status)


def _ragged(name: str, level: int) -> RestError:
    return RestError(f"Input {name}: the lists at level {level} differ in size")


class _Rows:
    """An array that grows in place. Joining parts at the end would take twice the memory."""

    def __init__(self, dtype: DType, name: str, level: int = 0) -> None:
        self._dtype, self._name, self._level = dtype, name, level
        self._values: Any = [] if dtype is dtypes.STRING else bytearray()
        self._count = 0
        self._shape: tuple[int, ...] | None = None

    def extend(self, rows: list[Any]) -> None:
        part = _to_array(rows, self._dtype, self._name, self._level)
        if self._shape not in (None, part.shape[1:]):
            raise _ragged(self._name, self._level + 1)
        self._shape, self._count = part.shape[1:], self._count + len(part)
        self._values.extend(part.flat if part.dtype.hasobject else part.data)

    def array(self) -> Array:
        read = np.array if self._dtype is dtypes.STRING else np.frombuffer
        return read(self._values, self._dtype.numpy).reshape(self._count, *self._shape or ())


def _to_array(value: Any, dtype: DType, name: str, level: int = 0) -> Array:
    """Returns the array of a value that lies within `level` lists."""
    if type(value) is LongList:
        rows = _Rows(dtype, name, level)
        for piece in value.pieces():
            rows.extend(piece)
        return rows.array()
    shape: list[int] = []
    items, kinds = [value], {type(value)}
    while list in kinds:
        if len(kinds) > 1 or len(set(map(len, items))) > 1:
            raise _ragged(name, level + len(shape))
        if level + len(shape) == _DEEPEST:
            raise RestError(f"Input {name}: lists are nested more than {_DEEPEST} deep")
        shape.append(len(items[0]))
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if LongList in kinds:
        return _to_array(items[0], dtype, name, level + 1)[np.newaxis]

    def misfit(item: Any) -> RestError:
        return RestError(f"Input {name}: {quoted(item)} is not of expected type: {_label(dtype)}")

    if not kinds <= CARRIED[dtype]:
        raise misfit(next(item for item in items if type(item) not in CARRIED[dtype]))
    if dtype is dtypes.STRING:
        items = [read_string(item) for item in items]
    elif dtype.kind == "int" and items:
        limits = np.iinfo(dtype.numpy)
        for extreme in (min(items), max(items)):
            if not limits.min <= extreme <= limits.max:
                raise misfit(extreme)
    elif dtype.kind == "float":
        return read_floats(items, dtype, f"Input {name}").reshape(shape)
    return np.array(items, dtype.numpy).reshape(shape)


def read_floats(numbers: list[Any], dtype: DType, owner: str) -> Array:
    """Returns the nearest floats. Refuses a number that has none, or an integer that changes."""

    def misfit(number: object) -> RestError:
        shown = "a number" if number in (math.inf, -math.inf) else quoted(number)
        if type(number) is int:
            problem = f"would be rounded as type: {_label(dtype)}. If that is meant, add .0 to it"
        else:
            problem = f"is out of range for type: {_label(dtype)}"
        return RestError(f"{owner}: {shown} {problem}")

    try:
        with np.errstate(over="ignore"):
            array = np.array(numbers, dtype.numpy)
    except OverflowError:
        raise misfit(math.inf) from None
    for index in (np.abs(array) >= _EXACT_BELOW).nonzero()[0].tolist():
        number, held = numbers[index], array.item(index)
        if (type(number) is int and number != held) or (type(number) is float and math.isinf(held)):
            raise misfit(number)
    return array


def read_string(item: str | dict[str, Any]) -> bytes:
    """Returns text, or the bytes of a `b64` object, whose padding is optional."""
    if isinstance(item, dict) and not _is_base64(item):
        raise RestError('An object stands where a value should: only {"b64": "..."} may')
    try:
        if isinstance(item, str):
            return as_bytes(item)
        digits = as_bytes(item["b64"]).translate(None, b" \t\r\n\v\f")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except UnicodeEncodeError:
        raise RestError(_HALF_PAIR) from None
    except ValueError:
        raise RestError("Unable to base64 decode") from None

"""Tensors to and from the JSON of TensorFlow Serving's predict method."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from graphdsl.diagnostics import quoted
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, as_bytes, as_text
from graphdsl.serving.rest_errors import RestError

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint32", "uint64")
# The dtypes that REST carries, and what the JSON parser may have made of one element.
CARRIED: dict[DType, set[type]] = {
    dtypes.FLOAT32: {int, float},
    dtypes.FLOAT64: {int, float},
    dtypes.BOOL: {bool},
    dtypes.STRING: {str, dict},
    **{dtypes.BY_NAME[name]: {int} for name in _INTEGERS},
}
_PROTOCOL_NAMES = {dtypes.FLOAT32: "float", dtypes.FLOAT64: "double"}
_DEEPEST = 32

_decode = json.JSONDecoder().raw_decode
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def parse(body: bytes) -> dict[str, Any]:
    """Returns the request's object. Text after it is ignored, as by the real server."""
    text = as_text(body).lstrip(" \t\r\n")
    if not text:
        raise RestError("JSON Parse error: The document is empty")
    try:
        request = _decode(text)[0]
    except json.JSONDecodeError as error:
        problem = error.msg.replace("Expecting value", "Invalid value").removesuffix(" at")
        raise RestError(f"JSON Parse error: {problem}. at offset: {error.pos}") from None
    except (RecursionError, ValueError):
        raise RestError("JSON Parse error: a list is too deep, or a number too long") from None
    if type(request) is not dict:
        raise RestError(f"JSON Value: {quoted(request)} Is not object")
    return request


def dump(value: Any) -> bytes:
    text = _encode(value)
    try:
        return as_bytes(text)
    except UnicodeEncodeError:  # a message that repeats half of a surrogate pair
        return text.encode("utf-8", "replace")


def read_inputs(request: Mapping[str, Any], inputs: Mapping[str, DType]) -> list[Array]:
    """Returns the arrays of a predict request, in the order of `inputs`."""
    if "instances" in request and "inputs" in request:
        raise RestError("Not formatted correctly: give only one of 'inputs' or 'instances'")
    if "instances" in request:
        columns = _columns_of_rows(request["instances"], list(inputs))
    elif "inputs" in request:
        columns = _named_columns(request["inputs"], list(inputs))
    else:
        raise RestError("Missing 'inputs' or 'instances' key")
    return [_to_array(columns[name], dtype, name) for name, dtype in inputs.items()]


def _has_names(value: Any) -> bool:
    return type(value) is dict and not _is_base64(value)


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get("b64")) is str


def _only(names: list[str], key: str) -> str:
    if len(names) > 1:
        raise RestError(f"{key} holds plain values, but needs objects that name {', '.join(names)}")
    return names[0]


def _columns_of_rows(rows: Any, names: list[str]) -> Mapping[str, Any]:
    if type(rows) is not list:
        raise RestError("Expecting 'instances' to be an list/array")
    if not rows:
        raise RestError("No values in 'instances' array")
    if not _has_names(rows[0]):
        return {_only(names, "instances"): rows}
    keys = set(names)
    for index, row in enumerate(rows):
        if not _has_names(row) or row.keys() != keys:
            message = f"Failed to process element: {index} of 'instances' list."
            raise RestError(f"{message} It must be an object whose keys are: {', '.join(names)}")
    return {name: [row[name] for row in rows] for name in names}


def _named_columns(columns: Any, names: list[str]) -> Mapping[str, Any]:
    if not _has_names(columns):
        return {_only(names, "inputs"): columns}
    for name in names:
        if name not in columns:
            raise RestError(f"Missing named input: {name} in 'inputs' object.")
    return columns  # type: ignore[no-any-return]


def _to_array(value: Any, dtype: DType, name: str) -> Array:
    label = _PROTOCOL_NAMES.get(dtype, dtype.name)
    if dtype not in CARRIED:
        raise RestError(f"Input {name}: no conversion of a JSON Value to type: {label}", 501)
    shape: list[int] = []
    items, kinds = [value], {type(value)}
    while list in kinds:
        if len(kinds) > 1 or len(set(map(len, items))) > 1:
            raise RestError(f"Input {name}: the lists at level {len(shape)} differ in size")
        if len(shape) == _DEEPEST:
            raise RestError(f"Input {name}: lists are nested more than {_DEEPEST} deep")
        shape.append(len(items[0]))
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))

    def misfit(item: Any) -> RestError:
        return RestError(f"Input {name}: {quoted(item)} is not of expected type: {label}")

    if not kinds <= CARRIED[dtype]:
        raise misfit(next(item for item in items if type(item) not in CARRIED[dtype]))
    if dtype is dtypes.STRING:
        items = [read_string(item) for item in items]
    elif dtype.kind == "int" and items:
        limits = np.iinfo(dtype.numpy)
        for extreme in (min(items), max(items)):
            if not limits.min <= extreme <= limits.max:
                raise misfit(extreme)
    try:
        with np.errstate(over="ignore"):
            return np.array(items, dtype.numpy).reshape(shape)
    except OverflowError:
        raise misfit(max(items, key=abs)) from None


def read_string(item: str | dict[str, Any]) -> bytes:
    """Returns text, or the bytes of a `b64` object, whose padding is optional."""
    if isinstance(item, dict) and not _is_base64(item):
        raise RestError('An object stands where a value should: only {"b64": "..."} may')
    try:
        if isinstance(item, str):
            return as_bytes(item)
        digits = "".join(item["b64"].split())
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except UnicodeEncodeError:
        raise RestError("JSON Parse error: a string holds half of a surrogate pair") from None
    except ValueError:
        raise RestError("Unable to base64 decode") from None


def write_outputs(outputs: Mapping[str, Array], in_rows: bool) -> dict[str, Any]:
    """Returns the response to a predict request. A lone output loses its name."""
    if in_rows:
        _require_rows(outputs)
    columns = {name: to_json(array, name) for name, array in outputs.items()}
    response: Any = columns
    if len(columns) == 1:
        (response,) = columns.values()
    elif in_rows:
        rows = zip(*columns.values(), strict=True)
        response = [dict(zip(columns, row, strict=True)) for row in rows]
    return {"predictions" if in_rows else "outputs": response}


def _require_rows(outputs: Mapping[str, Array]) -> None:
    count = None
    for name, array in outputs.items():
        if not array.ndim:
            problem = "has no shape information"
        elif count not in (None, len(array)):
            problem = f"has inconsistent batch size: {len(array)} expecting: {count}"
        else:
            count = len(array)
            continue
        raise RestError(f"Tensor name: {name} {problem}. Send 'inputs' in place of 'instances'.")


def to_json(array: Array, name: str = "") -> Any:
    """Returns nested lists for the encoder. Strings are `b64` where `name` ends in `_bytes`."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype not in CARRIED:
        raise RestError(f"Failed to write JSON value for tensor type: {dtype}")
    if dtype is dtypes.STRING:
        write = base64_object if name.endswith("_bytes") else as_text
        array = np.array([write(item) for item in array.flat], object).reshape(array.shape)
    elif dtype is dtypes.FLOAT32:
        array = _short_floats(array.ravel()).reshape(array.shape)
    return array.tolist()


def base64_object(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


def _short_floats(values: Array) -> Array:
    """Returns doubles that print with six digits if those give the float32 back, else with nine."""

    def rounded(floats: Array, form: str) -> Array:
        return np.array([float(form % value) for value in floats.tolist()])

    short = rounded(values, "%.6g")
    inexact = short.astype(np.float32) != values
    if inexact.any():
        short[inexact] = rounded(values[inexact], "%.9g")
    return short

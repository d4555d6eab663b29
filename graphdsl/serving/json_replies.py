"""Tensors as the JSON of TensorFlow Serving's replies."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array
from graphdsl.serving.json_pieces import LongList
from graphdsl.serving.json_tensors import CARRIED
from graphdsl.serving.rest_errors import RestError

PIECE_VALUES = 2048


def write_outputs(outputs: Mapping[str, Array], in_rows: bool) -> dict[str, Any]:
    """Returns the response to a predict request. A lone output loses its name."""
    if in_rows:
        _require_rows(outputs)
    response: Any
    if in_rows and len(outputs) > 1:
        response = write_rows(outputs, lambda row: dict(zip(outputs, row, strict=True)))
    else:
        response = {name: write_tensor(array, name) for name, array in outputs.items()}
        if len(outputs) == 1:
            (response,) = response.values()
    return {"predictions" if in_rows else "outputs": response}


def write_tensor(array: Array, name: str = "") -> Any:
    """Returns what `to_json` does, but as a LongList if the array is large."""
    if not array.ndim or _weight(array) <= PIECE_VALUES:
        return to_json(array, name)
    return write_rows({name: array}, None)


def write_rows(columns: Mapping[str, Array], join: Callable[[Any], Any] | None) -> Any:
    """Returns a list of what `join` makes of each row's values. A lone column needs no `join`."""
    count = len(next(iter(columns.values())))
    step = PIECE_VALUES * count // sum(map(_weight, columns.values()))

    def piece(start: int) -> list[Any]:
        lists = [
            to_json(array[start : start + step], name)
            if step or not count
            else [write_tensor(array[start, ...], name)]
            for name, array in columns.items()
        ]
        return lists[0] if join is None else list(map(join, zip(*lists, strict=True)))

    def pieces() -> Iterator[list[Any]]:
        return map(piece, range(0, count, step or 1))

    return piece(0) if step >= count else LongList(count, pieces)


def _weight(array: Array) -> int:
    """Returns how many numbers would take as long to write. A string is judged by a sample."""
    count = math.prod(size or 1 for size in array.shape)
    if not (array.dtype.hasobject and array.size):
        return count
    sample = array.flat[:: array.size // PIECE_VALUES + 1]
    return count * (1 + sum(map(len, sample)) // len(sample) // 64)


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
    """Returns nested lists for the encoder.

    A string is `b64` if `name` ends in `_bytes`, or if it is not UTF-8, which JSON could not hold.
    """
    dtype = dtypes.from_numpy(array.dtype)
    if dtype not in CARRIED:
        raise RestError(f"Failed to write JSON value for tensor type: {dtype}")
    if dtype is dtypes.STRING:
        write = _base64_object if name.endswith("_bytes") else _text
        array = np.array([write(item) for item in array.flat], object).reshape(array.shape)
    elif dtype is dtypes.FLOAT32:
        array = _short_floats(array.ravel()).reshape(array.shape)
    return array.tolist()


def _text(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _base64_object(data)


def _base64_object(data: bytes) -> dict[str, str]:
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

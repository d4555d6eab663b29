"""Tensors and attribute values as a spec writes them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Attrs, AttrVariable, FunctionRef, Shape, Tensor, as_bytes
from graphdsl.schema import tensors
from graphdsl.schema.attributes import KNOWN_KINDS
from graphdsl.schema.base import plain_lists, read_part
from graphdsl.schema.scalars import escaped

# A tensor with more items, or more bytes of text, goes into the file beside the spec.
_MOST_ITEMS, _MOST_TEXT = 16, 400

_KINDS = {
    str: "string",
    int: "int",
    float: "float",
    bool: "bool",
    DType: "type",
    Shape: "shape",
    Tensor: "tensor",
    FunctionRef: "func",
}
_TOLD_BY_VALUE = ("string", "int", "float", "bool")


class Large(NamedTuple):
    """A constant that holds an array in memory, until the spec is saved."""

    key: str
    written: tensors.Tensor
    array: Array


class Values:
    """Writes values, and keeps a list of the large ones. `key` names a value in the file."""

    def __init__(self) -> None:
        self.large: list[Large] = []

    def tensor(self, tensor: Tensor, key: str) -> Any:
        """Returns a constant in its long form. One that the file keeps short is never expanded."""
        dtype, values, size = tensor.dtype, tensor.values, tensor.size
        shaped: dict[str, Any] = {"dtype": dtype.name, "shape": list(tensor.shape)}
        if not size or dtype.kind == "handle":
            return {"value": [], **shaped}
        if size > _MOST_ITEMS and values.size < size:
            array = values if values.size else Tensor(dtype, (1,), values).array()
            shaped["compact"] = True
        elif size > _MOST_ITEMS and _is_one_value(values):
            array = values[:1]
        else:
            array, shaped = tensor.array(), {"dtype": dtype.name}
        if "shape" in shaped and array.size == 1:
            array = array.reshape(())
        if _is_small(array):
            return {"value": listed(array), **shaped}
        written = read_part(tensors.Tensor, {"value": array, **shaped})
        self.large.append(Large(key, written, array))
        return written

    def attr(self, value: Any, key: str) -> Any:
        """Returns the value of an attribute whose kind is declared."""
        kind = type(value)
        if kind is DType:
            return value.name
        if kind is str:
            return text(value)
        if kind is Shape:
            return None if value.dims is None else list(value.dims)
        if kind is tuple:
            return [self.attr(item, key) for item in value]
        if kind is Tensor:
            return self.tensor(value, key)
        if kind is FunctionRef and value.attrs:
            return {"use": escaped(value.name), "attrs": self.extra_attrs(dict(value.attrs), key)}
        if kind is FunctionRef:
            return escaped(value.name)
        return f"${value.name}" if kind is AttrVariable else value

    def extra_attrs(self, attrs: Attrs, key: str) -> dict[str, Any]:
        """Returns undeclared attributes, each with its kind where the value does not tell."""
        found = {}
        for name, value in attrs.items():
            written, is_list = self.attr(value, key), type(value) is tuple
            item = _KINDS.get(type(value[0] if is_list and value else value))
            kind = f"list({item})" if is_list else item
            is_told = kind == KNOWN_KINDS[name] if name in KNOWN_KINDS else item in _TOLD_BY_VALUE
            found[name] = written if is_told or item is None else {kind: written}
        return found


def text(value: str | bytes) -> str | bytes:
    data = as_bytes(value)
    try:
        decoded = data.decode()
    except UnicodeDecodeError:
        return data
    # Serialised messages are often valid UTF-8 by chance.
    is_binary = any(byte < 0x20 and byte not in b"\t\n\r" for byte in data)
    return data if is_binary else escaped(decoded)


def listed(array: Array) -> Any:
    if array.dtype != object:
        return plain_lists(array)
    return np.array([text(item) for item in array.flat], object).reshape(array.shape).tolist()


def _is_one_value(values: Array) -> bool:
    if values.dtype == object:
        return len(set(values)) == 1
    items = np.ascontiguousarray(values).view(np.uint8).reshape(values.size, -1)
    return bool((items[1] == items[0]).all() and (items == items[0]).all())


def _is_small(array: Array) -> bool:
    if array.size > _MOST_ITEMS:
        return False
    if array.dtype == object:
        return sum(map(len, array.flat)) <= _MOST_TEXT
    dtype = dtypes.from_numpy(array.dtype)
    if dtype is None or dtype.kind not in ("float", "complex"):
        return True
    # YAML has one NaN, but a float has many.
    odd = array[array != array]
    return not odd.size or odd.tobytes() == np.full(odd.size, np.nan, array.dtype).tobytes()

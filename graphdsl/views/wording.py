"""Attribute values and tensors as short pieces of text."""

from __future__ import annotations

from typing import Any

from graphdsl.diagnostics import listed, quoted
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrVariable, FunctionRef, Shape, Tensor, TensorId, as_text, show_dims

_MOST_ITEMS = 8


def show_tensor_id(tensor: TensorId) -> str:
    return str(tensor) if tensor.port else tensor.node


def show_type(dtype: DType | None, dims: tuple[int | str | None, ...] | None) -> str:
    """Returns a type as a spec writes it: `float32[?, 3]`, or `float32` for an unknown rank."""
    return f"{dtype or '?'}{'' if dims is None else show_dims(dims)}"


def show_type_of(tensor: TensorId, names: DimensionNames) -> str:
    return show_type(names.inference.known_dtype(tensor), names.shape(tensor))


def show_value(value: Any) -> str:
    """Returns an attribute's value, or one element of a tensor, as text."""
    match value:
        case tuple():
            return f"[{listed([show_value(item) for item in value])}]"
        case Tensor():
            return show_tensor(value)
        case Shape(dims):
            return show_dims(dims)
        case FunctionRef(name, attrs):
            given = ", ".join(f"{key}={show_value(item)}" for key, item in attrs)
            return f"{name}({given})" if given else name
        case AttrVariable(name):
            return f"${name}"
        case bytes():
            return quoted(as_text(value))
        case str() | bool() | None:
            return quoted(value)
    text = str(value)
    return text.lower() if text in ("True", "False") else text


def is_literal(tensor: Tensor) -> bool:
    """True if the tensor is short enough to be shown by its values."""
    return len(tensor.shape) <= 1 and tensor.size <= _MOST_ITEMS and tensor.dtype.kind != "handle"


def show_tensor(tensor: Tensor) -> str:
    """Returns the tensor's values if they are few, and otherwise its dtype and shape."""
    if not is_literal(tensor):
        return f"{tensor.dtype}{show_dims(tensor.shape)}"
    items = tuple(tensor.array().reshape(-1))
    return show_value(items if tensor.shape else items[0])

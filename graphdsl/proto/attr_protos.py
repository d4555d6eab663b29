"""Attribute values and tensors, to and from their protocol buffer messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import dtypes, graph
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, AttrDeclaration, AttrVariable, Dims, FunctionRef, Shape, Tensor

# From this size on, a tensor is taken for weights, and care is taken not to copy it.
_LARGE_TENSOR_BYTES = 1 << 14

# The field of TensorProto that lists values, and the NumPy type of one entry.
_VALUE_FIELDS = {
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "float16": ("half_val", "u2"),
    "bfloat16": ("half_val", "u2"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "bool": ("bool_val", "?"),
}


def write_attr(proto: Any, value: Any) -> None:
    if isinstance(value, tuple):
        proto.list.SetInParent()
        for item in value:
            _append(proto.list, item)
    elif isinstance(value, Shape):
        write_shape(proto.shape, value.dims)
    elif isinstance(value, Tensor):
        write_tensor(proto.tensor, value)
    elif isinstance(value, FunctionRef):
        _write_function(proto.func, value)
    elif isinstance(value, AttrVariable):
        proto.placeholder = value.name
    elif value is not None:
        setattr(proto, *_scalar_field(value))


def _append(proto: Any, item: Any) -> None:
    if isinstance(item, Shape):
        write_shape(proto.shape.add(), item.dims)
    elif isinstance(item, Tensor):
        write_tensor(proto.tensor.add(), item)
    elif isinstance(item, FunctionRef):
        _write_function(proto.func.add(), item)
    else:
        name, value = _scalar_field(item)
        getattr(proto, name).append(value)


def _scalar_field(value: Any) -> tuple[str, Any]:
    if isinstance(value, DType):
        return "type", value.number
    if isinstance(value, str):
        return "s", graph.as_bytes(value)
    return {bool: "b", int: "i", float: "f"}[type(value)], value


def _write_function(proto: Any, function: FunctionRef) -> None:
    proto.SetInParent()
    proto.name = function.name
    for name, value in function.attrs:
        write_attr(proto.attr[name], value)


def write_shape(proto: Any, dims: Dims) -> None:
    proto.SetInParent()
    if dims is None:
        proto.unknown_rank = True
    for size in dims or ():
        proto.dim.add(size=-1 if size is None else size)


def is_large(tensor: Tensor) -> bool:
    """True if the tensor's numbers are written in full, and are many."""
    return tensor.size * tensor.dtype.size >= _LARGE_TENSOR_BYTES and not tensor.compact


def is_packed(tensor: Tensor) -> bool:
    """True if it is written as `tensor_content`: if large, or if TensorFlow's Python API would."""
    listed = tensor.dtype.kind in ("string", "bool", "complex", "handle")
    return is_large(tensor) or (tensor.size > 1 and not listed and not tensor.compact)


def write_tensor(proto: Any, tensor: Tensor, with_values: bool = True) -> None:
    dtype = tensor.dtype
    proto.dtype = dtype.number
    write_shape(proto.tensor_shape, tensor.shape)
    if not with_values or not tensor.size or dtype.kind == "handle":
        return
    flat = np.ascontiguousarray(tensor.values if tensor.compact else tensor.array()).reshape(-1)
    if is_packed(tensor):
        proto.tensor_content = flat.tobytes()
    elif dtype is dtypes.STRING:
        proto.string_val.extend(flat.tolist())
    elif dtype.name in _VALUE_FIELDS:
        name, entry = _VALUE_FIELDS[dtype.name]
        getattr(proto, name).extend(flat.view(entry).tolist())
    elif dtype.kind == "float":
        proto.float8_val = flat.tobytes()
    else:
        proto.int_val.extend(flat.astype(np.int32).tolist())


def read_attr(proto: Any) -> Any:
    kind = proto.WhichOneof("value")
    if kind == "list":
        fields = proto.list.ListFields()
        return tuple(_READERS[field.name](item) for field, items in fields for item in items)
    return None if kind is None else _READERS[kind](getattr(proto, kind))


def read_attrs(protos: Any) -> dict[str, Any]:
    return {name: read_attr(protos[name]) for name in sorted(protos)}


def read_declaration(proto: Any) -> AttrDeclaration:
    default, allowed = read_attr(proto.default_value), read_attr(proto.allowed_values)
    minimum = proto.minimum if proto.has_minimum else None
    return AttrDeclaration(proto.type, default, allowed or (), minimum)


def write_declaration(proto: Any, name: str, declaration: AttrDeclaration) -> None:
    proto.name, proto.type = name, declaration.kind
    write_attr(proto.default_value, declaration.default)
    write_attr(proto.allowed_values, declaration.allowed or None)
    if declaration.minimum is not None:
        proto.has_minimum, proto.minimum = True, declaration.minimum


def read_dtype(number: int) -> DType:
    try:
        return dtypes.by_number(number)
    except KeyError:
        raise DiagnosticError("invalid-graph", f"{number} is not the number of any dtype") from None


def read_shape(proto: Any) -> Dims:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def read_tensor(proto: Any) -> Tensor:
    dtype = read_dtype(proto.dtype)
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    size, content = math.prod(shape), proto.tensor_content
    if any(dim < 0 for dim in shape):
        raise DiagnosticError("invalid-graph", f"a tensor has the shape {graph.show_dims(shape)}")
    if content and dtype is dtypes.STRING:
        values = _packed_strings(content, size)
    elif content and dtype.size:
        if len(content) != size * dtype.size:
            message = f"a {dtype}{graph.show_dims(shape)} tensor holds {len(content)} bytes"
            raise DiagnosticError("invalid-graph", message)
        values = np.frombuffer(content, dtype.numpy)
    else:
        values = _listed_values(proto, dtype)[:size]
    return Tensor(dtype, shape, values)


def _listed_values(proto: Any, dtype: DType) -> Array:
    if dtype.kind == "handle":
        if proto.variant_val or proto.resource_handle_val or proto.tensor_content:
            message = f"a constant {dtype} with a value cannot be read"
            raise DiagnosticError("invalid-graph", message)
        return np.empty(0, object)
    if dtype is dtypes.STRING:
        return np.array(list(proto.string_val), object)
    if dtype.name in _VALUE_FIELDS:
        name, entry = _VALUE_FIELDS[dtype.name]
        entries = np.array(getattr(proto, name)).astype(entry)
        whole = entries.nbytes - entries.nbytes % dtype.size
        return entries.view(np.uint8)[:whole].view(dtype.numpy)
    if dtype.kind == "float":
        return np.frombuffer(proto.float8_val, dtype.numpy)
    return np.array(proto.int_val, np.int32).astype(dtype.numpy)


def _packed_strings(content: bytes, count: int) -> Array:
    """Decodes `tensor_content` for strings: each length as a varint, then all the strings."""
    lengths: list[int] = []
    length = shift = position = 0
    while len(lengths) < count and position < len(content):
        byte = content[position]
        length, shift, position = length | (byte & 0x7F) << shift, shift + 7, position + 1
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) != count or position + sum(lengths) != len(content):
        raise DiagnosticError("invalid-graph", "a string tensor's content is damaged")
    items = []
    for length in lengths:
        items.append(content[position : position + length])
        position += length
    return np.array(items, object)


def _shortest_float(value: float) -> float:
    """Returns 0.1 rather than 0.10000000149, since the attribute holds only 32 bits."""
    return float(str(np.float32(value)))


_READERS: dict[str, Any] = {
    "s": graph.as_text,
    "i": int,
    "f": _shortest_float,
    "b": bool,
    "type": read_dtype,
    "shape": lambda proto: Shape(read_shape(proto)),
    "tensor": read_tensor,
    "func": lambda proto: FunctionRef(proto.name, tuple(read_attrs(proto.attr).items())),
    "placeholder": AttrVariable,
}

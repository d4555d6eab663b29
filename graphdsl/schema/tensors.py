"""Shapes, tensor types and constants as they are written."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.graph import as_bytes
from graphdsl.schema import scalars
from graphdsl.schema.base import Part, Read, read_part
from graphdsl.schema.scalars import Plain, is_expression, optional
from graphdsl.support import limits

Dim = int | str | None
ANY_DIMS = "..."

_SHORT_FORM = re.compile(r"\s*(\$\(.*?\)|[^\[\]\s]*)\s*\[(.*)\]\s*", re.DOTALL)
_UNKNOWN = ("?", "None", "none", "null", "~")


def read_dim(value: Any) -> Dim:
    """Returns a size, None, a name, an expression, or `...` (perhaps named) for any sizes."""
    if value is None or (isinstance(value, str) and value in _UNKNOWN):
        return None
    if value is Ellipsis:
        return ANY_DIMS
    if isinstance(value, str) and not scalars.NOT_TEXT.fullmatch(value):
        name = value.removeprefix(ANY_DIMS)
        if is_expression(value) or name.isidentifier() or value == ANY_DIMS:
            return str(value)
        hint = "write arithmetic as $(...)" if re.search(r"\w\s*[-+*/]", value) else None
        raise scalars.wrong("a size, a name or ?", value, hint)
    size: int = scalars.read_int(value)
    if size < -1:
        hint = "-1 or null means unknown"
        raise DiagnosticError("too-small", f"a dimension cannot be {size}", hint)
    return None if size == -1 else size


def read_shape(value: Any) -> Any:
    """Returns a list of dimensions, or None for an unknown rank."""
    if hasattr(value, "as_list"):  # a tf.TensorShape
        value = value.as_list() if value.rank is not None else None
    if isinstance(value, list | tuple) and len(value) > limits.RANK:
        raise DiagnosticError("limit", f"a shape has more than {limits.RANK} dimensions")
    return None if value is None else scalars.list_of(read_dim)(value)


def split_type(text: str) -> dict[str, Any]:
    """Parses the short form `float32[batch, 3]` into a mapping with `dtype` and `shape`."""
    match = _SHORT_FORM.fullmatch(text) if len(text) < 10_000 else None
    if match is None:
        if "[" in text and not text.startswith("$("):
            message = f"{quoted(text)} is not a type such as float32[batch, 3]"
            hint = scalars.typing_hint(text) or scalars.FLOW_HINT
            raise DiagnosticError("wrong-type", message, hint)
        return {"dtype": text}
    items, depth = [""], 0
    for character in match[2]:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    dims = [item.strip() for item in items]
    return {"dtype": match[1] or None, "shape": dims[:-1] if dims[-1] == "" else dims}


def read_path(value: Any) -> Any:
    return scalars.read_text(os.fspath(value) if isinstance(value, os.PathLike) else value)


DTypeField = Annotated[str | None, Read(optional(scalars.read_dtype))]
ShapeField = Annotated[list[Dim] | str | None, Read(read_shape)]
TextField = Annotated[str | None, Read(optional(scalars.read_text))]
PathField = Annotated[str | None, Read(optional(read_path))]
WhenField = Annotated[bool | float | str | None, Read(optional(scalars.read_condition))]
BoolField = Annotated[bool | str | None, Read(optional(scalars.read_bool))]


def _read_value(value: Any) -> Any:
    return value if _is_array(value) else scalars.read_data(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array_interface__") and not isinstance(value, type)


class Tensor(Part):
    """A constant: a value, an array in a file, or the path of an asset."""

    noun: ClassVar[str] = "a constant"

    value: Annotated[Any, Read(_read_value)] = None
    file: PathField = None
    key: TextField = None
    asset: PathField = None
    dtype: DTypeField = None
    shape: ShapeField = None
    compact: BoolField = None

    @model_validator(mode="before")
    @classmethod
    def _read_value_by_dtype(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        value, name = data.get("value"), data.get("dtype")
        if _is_array(value):
            return _with_array(data)
        if isinstance(value, complex) and name is None:
            return data | {"dtype": "complex64"}
        dtype = dtypes.parse(name) if isinstance(name, str) else None
        if dtype and dtype.kind in ("string", "complex", "float", "bool"):
            return data | {"value": by_kind(value, dtype.kind)}
        return data

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [name for name in ("value", "file", "asset") if getattr(self, name) is not None]
        if not given:
            message = "a constant needs a value, a file or an asset"
            raise DiagnosticError("missing-field", message, key=True)
        if len(given) > 1:
            message = f"a constant cannot have both {given[0]} and {given[1]}"
            raise DiagnosticError("conflicting-fields", message, at=(given[1],), key=True)
        if self.key is not None and self.file is None:
            raise DiagnosticError("conflicting-fields", "a key needs a file", at=("key",), key=True)
        return self


def _with_array(data: dict[str, Any]) -> dict[str, Any]:
    """Fills in an array's dtype. Strings become lists, since a leading `$` must be escaped."""
    import numpy as np

    array = np.asarray(data["value"])
    dtype = arrays.natural_dtype(array)
    given = {name: value for name, value in data.items() if value is not None}
    found = {"dtype": dtype.name} | ({} if array.size else {"shape": list(array.shape)}) | given
    if dtype is dtypes.STRING:
        items = [_as_written(item) for item in array.flat]
        array = np.array(items, object).reshape(array.shape)
    return found | {"value": array.tolist() if array.dtype == object else array}


def _as_written(item: str | bytes) -> str | bytes:
    try:
        return scalars.escaped(as_bytes(item).decode())
    except UnicodeError:
        return bytes(item) if isinstance(item, bytes) else item


def by_kind(value: Any, kind: str) -> Any:
    """Reads strings by the dtype's kind: `010` as text, `1+2j` or `nan` a number, `yes` a bool."""
    if isinstance(value, list | tuple):
        return [by_kind(item, kind) for item in value]
    if not isinstance(value, str) or is_expression(value):
        return value
    if kind == "string":
        return str.__str__(value) if type(value) is Plain else value
    if type(value) is Plain:
        return value
    try:
        if kind != "bool" and scalars.NOT_TEXT.fullmatch(value):
            return Plain(value).value()
        if kind == "complex":
            return complex(value)
        return scalars.read_bool(value) if kind == "bool" else scalars.read_float(value)
    except ValueError:
        return value


def read_tensor(value: Any) -> Tensor:
    """Reads a constant that is written as a mapping or as a bare value."""
    if value is None:
        raise scalars.wrong("a value", value)
    if not isinstance(value, Mapping | Tensor):
        if hasattr(value, "__array__") and not _is_array(value):
            value = value.__array__()
        try:
            return read_part(Tensor, {"value": value})  # type: ignore[no-any-return]
        except scalars.DiagnosticErrors as error:
            for mistake in error.mistakes:
                mistake.at = mistake.at[1:]
            raise
    return read_part(Tensor, value)  # type: ignore[no-any-return]

"""Reading an op's attributes, by their declared kinds, and those under `attrs`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, model_validator

from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.ir.graph import AttrDeclaration
from graphdsl.schema import scalars, tensors
from graphdsl.schema.base import Part, Read, read_part
from graphdsl.schema.scalars import Reader

_LARGEST_FLOAT32 = 3.4028235677973366e38

# Undeclared attributes whose kind is known, so that it need not be written.
KNOWN_KINDS = {
    "_class": "list(string)",
    "_output_shapes": "list(shape)",
    "_input_shapes": "list(shape)",
    "_handle_shapes": "list(shape)",
    "_handle_dtypes": "list(type)",
    "_read_only_resource_inputs": "list(int)",
}


class Function(Part):
    """A subgraph used as a function. Any other field gives one of its params."""

    model_config = ConfigDict(extra="allow")
    noun: ClassVar[str] = "a function"

    use: Annotated[str, Read(scalars.read_text)]
    attrs: Annotated[dict[str, Any] | None, Read(lambda value: read_extra_attrs(value))] = None

    @model_validator(mode="before")
    @classmethod
    def _read_params(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        params = {name: value for name, value in data.items() if name not in cls.model_fields}
        return data | scalars.mapping_of(scalars.read_data)(params)


def read_function(value: Any) -> Any:
    return scalars.read_text(value) if isinstance(value, str) else read_part(Function, value)


def _read_float32(value: Any) -> Any:
    number = scalars.read_float(value)
    if isinstance(number, float) and _LARGEST_FLOAT32 <= abs(number) < math.inf:
        raise DiagnosticError("value-does-not-fit", f"{number} does not fit float32")
    return number


ITEM_READERS: dict[str, Reader] = {
    "string": scalars.read_text_or_bytes,
    "int": scalars.read_int,
    "float": _read_float32,
    "bool": scalars.read_bool,
    "type": scalars.read_dtype,
    "shape": tensors.read_shape,
    "tensor": tensors.read_tensor,
    "func": read_function,
}
KINDS = (*ITEM_READERS, *(f"list({kind})" for kind in ITEM_READERS))


def item_kind(kind: str) -> str:
    return kind.removeprefix("list(").removesuffix(")")


def choices(attr: AttrDeclaration) -> list[str]:
    return list(dict.fromkeys(getattr(item, "name", item) for item in attr.allowed))


def attr_reader(subject: str, attr: AttrDeclaration) -> Reader:
    kind = item_kind(attr.kind)
    read = ITEM_READERS[kind]
    if attr.allowed and kind in ("string", "type"):
        read = scalars.choice(subject, choices(attr), read if kind == "type" else scalars.read_text)
    if kind != attr.kind:
        return scalars.list_of(read, subject, attr.minimum or 0)
    return read if attr.minimum is None else scalars.at_least(subject, attr.minimum, read)


def read_extra_attrs(value: Any) -> Any:
    """Reads `attrs`. Each is a bare value, or `{kind: value}` where the value is ambiguous."""
    found = scalars.mapping_of(lambda item: item)(value)
    readers = ((name, (name, item)) for name, item in found.items())
    values = scalars.read_each(lambda pair: _read_extra_attr(*pair), readers)
    return dict(zip(found, values, strict=True)) or None


def _read_extra_attr(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        kind = next(iter(value)) if len(value) == 1 else None
        if kind not in KINDS:
            message = f"the attribute {quoted(name)} needs one key, which names its kind"
            raise DiagnosticError("wrong-type", message, suggest(str(kind), KINDS, "kinds"))
        return scalars.mapping_of(attr_reader(name, AttrDeclaration(kind)))(value)
    if name in KNOWN_KINDS and value is not None:
        return attr_reader(name, AttrDeclaration(KNOWN_KINDS[name]))(value)
    value = scalars.read_data(value)
    kind = None if value is None else kind_of(name, value)
    return None if kind is None else attr_reader(name, AttrDeclaration(kind))(value)


def kind_of(name: str, value: Any) -> str:
    """Returns the kind of an undeclared attribute that was written as a bare value."""
    if name in KNOWN_KINDS:
        return KNOWN_KINDS[name]
    names = {bool: "bool", int: "int", float: "float", bytes: "string"}
    items = value if isinstance(value, list) else [value]
    kinds = {"string" if isinstance(i, str) else names.get(type(i)) for i in items} or {"int"}
    kind = "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else None
    if kind is None:
        hint = "write its kind, as in {shape: [2, 3]} or {list(shape): [[2, 3]]}"
        message = f"cannot tell the kind of the attribute {quoted(name)}"
        raise DiagnosticError("wrong-type", message, hint)
    return f"list({kind})" if isinstance(value, list) else kind

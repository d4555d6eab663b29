"""Making an op's pydantic model from its signature."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, MinLen
from pydantic import AliasChoices, Field, create_model

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.ir.graph import AttrDeclaration
from graphdsl.registry import fields as op_fields
from graphdsl.schema import attributes, scalars
from graphdsl.schema.base import Part, Read
from graphdsl.schema.tensors import Dim, Tensor

P = TypeVar("P", bound=Part)

_PYTHON_TYPES: dict[str, Any] = {
    "string": str,
    "int": int,
    "float": float,
    "bool": bool,
    "type": str,
    "shape": list[Dim] | None,
    "tensor": Tensor,
    "func": str | attributes.Function,
}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def make_model(op: registry.Op, base: type[P], input_type: Any, arguments_type: Any) -> type[P]:
    def read_own_name(value: Any) -> str:
        if value != op.name and str(value).lower() != op.name.lower():
            message = f"the op of {op.name} cannot be {quoted(value)}"
            raise DiagnosticError("invalid-choice", message)
        return op.name

    own_name = Annotated[Literal[op.name], Read(read_own_name, {"const": op.name})]  # type: ignore[name-defined]
    definitions: dict[str, Any] = {"op": (own_name, op.name)}
    for field in op_fields.fields(op):
        if field.arg is None:
            annotation = _annotation(op, field)
        else:
            annotation = arguments_type if op_fields.takes_arguments(op, field.arg) else input_type
        definitions[field.name] = (annotation, _field_info(field))
    model: type[P] = create_model(op.name, __base__=base, __module__="graphdsl.ops", **definitions)
    model.noun = op.name
    return model


def _annotation(op: registry.Op, field: op_fields.Field) -> Any:
    attr = field.attr
    assert attr is not None
    read = attributes.attr_reader(f"{field.name} of {op.name}", attr)
    kind, choices = attributes.item_kind(attr.kind), tuple(attributes.choices(attr))
    item = Literal[choices] if choices else _PYTHON_TYPES[kind]
    is_list = kind != attr.kind
    bounds = [] if attr.minimum is None else [(MinLen if is_list else Ge)(attr.minimum)]
    mark = Read(read if field.required else scalars.optional(read), json_schema(attr))
    return Annotated[(list[item] if is_list else item, *bounds, mark)]  # type: ignore[valid-type]


def _field_info(field: op_fields.Field) -> Any:
    names: dict[str, Any] = {}
    if field.own_name != field.name:
        names["validation_alias"] = AliasChoices(field.name, field.own_name)
    return Field(**names) if field.required else Field(field.default, **names)


def json_schema(attr: AttrDeclaration) -> dict[str, Any]:
    """Returns the JSON Schema of an attribute's usual spelling."""
    kind = attributes.item_kind(attr.kind)
    json_type = _JSON_TYPES.get(_PYTHON_TYPES[kind])
    item: dict[str, Any] = {"type": json_type} if json_type else {}
    if attr.allowed:
        item["enum"] = attributes.choices(attr)
    if kind != attr.kind:
        bounds = {"minItems": attr.minimum} if attr.minimum else {}
        return {"type": "array", "items": item} | bounds
    return item | ({} if attr.minimum is None else {"minimum": attr.minimum})

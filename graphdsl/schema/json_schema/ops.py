"""The JSON Schemas of ops, made from the registry."""

from __future__ import annotations

import json

from graphdsl import registry
from graphdsl.ir.graph import AttrDeclaration
from graphdsl.registry import describing
from graphdsl.registry import fields as op_fields
from graphdsl.schema import attributes, nodes
from graphdsl.schema.json_schema import values
from graphdsl.schema.json_schema.dispatch import dispatch
from graphdsl.schema.json_schema.values import Schema, by_shape, ref

_BY_KIND = {"string": "text", "type": "dtype", "tensor": "constant"}


class _Shared:
    """Holds each distinct schema once: most fields are the same in many ops."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[str, str] = {}

    def __call__(self, schema: Schema) -> Schema:
        name = self._names.setdefault(json.dumps(schema), f"s{len(self._names)}")
        self.definitions[name] = schema
        return ref(name)


def definitions() -> dict[str, Schema]:
    """Returns the definitions for ops. `op_fields` applies to a node that has an `op`."""
    shared, public = _Shared(), registry.names()
    ops = {name: _op_schema(registry.get(name), shared) for name in public}
    internal = sorted({*registry.names(public=False)} - {*public})
    unknown = {
        "if": {"pattern": f"^{values.any_case(internal)}$"},
        "else": {"pattern": r"^\$", "errorMessage": "There is no such op; see `graphdsl ops`."},
    }
    kinds = {kind: _attr_schema(AttrDeclaration(kind), shared) for kind in attributes.KINDS}
    explicit = {"properties": kinds, "additionalProperties": False, "maxProperties": 1}
    return {
        "op_fields": dispatch("op", ops, ref("other_op")),
        "other_op": {"properties": {"op": unknown}},
        "func": by_shape(ref("Function"), ref("text")),
        "attrs": values.mapping_of(explicit)
        | {"properties": dict.fromkeys(attributes.KNOWN_KINDS, explicit)},
    } | shared.definitions


def _op_schema(op: registry.Op, shared: _Shared) -> Schema:
    properties: dict[str, Schema | bool] = dict.fromkeys(nodes.Op.model_fields, True)
    required, spellings = [], []
    for field in op_fields.fields(op):
        schema = _field_schema(op, field, shared)
        properties[field.name] = shared(schema)
        if field.own_name != field.name:
            properties[field.own_name] = shared(schema | {"doNotSuggest": True})
            spellings.append(_one_spelling(field))
        elif field.required:
            required.append(field.name)
    schema = {"title": op.name, "properties": properties, "additionalProperties": False}
    rules = {"required": required, "allOf": spellings}
    return schema | {key: value for key, value in rules.items() if value}


def _one_spelling(field: op_fields.Field) -> Schema:
    usual = {"required": [field.name]}
    rule = {"if": {"required": [field.own_name]}, "then": {"not": usual}}
    return rule | ({"else": usual} if field.required else {})


def _field_schema(op: registry.Op, field: op_fields.Field, shared: _Shared) -> Schema:
    if field.arg is not None:
        schema = ref("arguments" if op_fields.takes_arguments(op, field.arg) else "input")
        description = f"Input: {describing.arg_type(field.arg)}"
    else:
        assert field.attr is not None
        schema = _attr_schema(field.attr, shared)
        description = f"Attribute: {describing.attr_type(op, field)}"
    wrapped = {"allOf": [schema]} if field.required else values.optional(schema)
    return wrapped | {"description": description}


def _attr_schema(attr: AttrDeclaration, shared: _Shared) -> Schema:
    kind = attributes.item_kind(attr.kind)
    item = ref(_BY_KIND.get(kind, kind))
    if attr.allowed and kind in ("string", "type"):
        item = shared((values.dtype if kind == "type" else values.choice)(attributes.choices(attr)))
    if kind != attr.kind:
        return values.list_of(item, attr.minimum or 0)
    return item if attr.minimum is None else {"allOf": [item], "minimum": attr.minimum}

"""The JSON Schemas of a spec's models, made from their fields and those fields' types."""

from __future__ import annotations

from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import dtypes
from graphdsl.schema import attributes, existing, nodes, sections, tensors
from graphdsl.schema.base import Part, reader_of
from graphdsl.schema.json_schema import values
from graphdsl.schema.json_schema.descriptions import DESCRIPTIONS
from graphdsl.schema.json_schema.values import Schema, by_keys, by_shape, having, mapping_of, ref
from graphdsl.schema.scalars import DiagnosticErrors
from graphdsl.schema.spec import Spec

MODELS: tuple[type[Part], ...] = (
    Spec,
    tensors.Tensor,
    attributes.Function,
    nodes.Use,
    nodes.Call,
    nodes.Expression,
    *(
        value
        for module in (sections, existing)
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ),
)

# The types that can be written in more forms than their model shows.
_WRITTEN_AS: dict[Any, Schema] = {
    bool: ref("bool"),
    int: ref("int"),
    float: ref("float"),
    str: ref("text"),
    nodes.Node: ref("node"),
    tensors.Tensor: ref("constant"),
    sections.Input: ref("input_entry"),
    sections.Variable: ref("variable_entry"),
    sections.Weights: by_shape(ref("Weights"), ref("text")),
}

_BY_READER = {
    get_args(alias)[1].reader: schema
    for alias, schema in (
        (tensors.DTypeField, ref("dtype")),
        (tensors.ShapeField, ref("shape")),
        (tensors.WhenField, {"anyOf": [ref("bool"), ref("float")]}),
        (nodes.InputField, ref("input")),
        (nodes.OptionalInput, ref("input")),
    )
}

# The fields whose types do not tell what they take.
_BY_NAME: dict[tuple[type[Part], str], Schema] = {
    (Spec, "subgraphs"): mapping_of(ref("subgraph")),
    (Spec, "inputs"): by_shape(mapping_of(ref("input_entry")), ref("names")),
    (Spec, "outputs"): by_shape(mapping_of(ref("input")), ref("names")),
    (Spec, "signatures"): mapping_of(by_shape(ref("Signature"), ref("names") | {"minItems": 1})),
    (sections.Input, "default"): by_keys(nodes.NODE_KEYS, ref("node"), ref("constant")),
    (sections.Variable, "init"): ref("init"),
    (sections.Training, "optimizer"): values.choice(sections.OPTIMIZERS),
    (sections.Weights, "layer"): {"type": ["integer", "string"]},
    (existing.Generic, "kind"): values.choice(attributes.KINDS),
    (nodes.Call, "args"): ref("arguments"),
}


def model_schema(model: type[Part]) -> Schema:
    fields = model.__pydantic_fields__
    schema = {
        "type": "object",
        "properties": {name: _field_schema(model, name) for name in fields},
        "additionalProperties": model.model_config.get("extra") == "allow",
    }
    required = [name for name, field in fields.items() if field.is_required()]
    return schema | ({"required": required} if required else {})


def _field_schema(model: type[Part], name: str) -> Schema:
    read = reader_of(model, name)
    schema = _BY_NAME.get((model, name)) or _BY_READER.get(read)
    if name == "attrs":
        schema = ref("attrs")
    schema = schema or _type_schema(model.__pydantic_fields__[name].annotation)
    try:
        read(None)
    except (DiagnosticError, DiagnosticErrors):
        schema = {"allOf": [schema]}  # beside a bare $ref, the description would be ignored
    else:
        schema = schema if "null" in schema.get("type", ()) else values.optional(schema)
    owner = "Node" if issubclass(model, nodes.Node) else model.__name__
    description = DESCRIPTIONS[owner].get(name) if owner in DESCRIPTIONS else None
    return schema | ({"description": description} if description else {})


def _type_schema(annotation: Any) -> Schema:
    """Returns a type's schema. An unknown type takes anything, so no valid spec is refused."""
    if annotation in _WRITTEN_AS:
        return _WRITTEN_AS[annotation]
    if annotation in MODELS:
        return ref(annotation.__name__)
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is dict:
        return mapping_of(_type_schema(args[1]))
    if origin is list:
        return ref("names") if args[0] is str else values.list_of(_type_schema(args[0]))
    if origin is not UnionType:
        return {}
    # Beside another type, `str` stands for an expression, which each schema takes anyway.
    kinds = [kind for kind in args if kind not in (str, NoneType)] or [str]
    if [get_origin(kind) for kind in kinds] == [dict, list]:
        return by_shape(*map(_type_schema, kinds))
    return _type_schema(kinds[0]) if len(kinds) == 1 else {}


def _typed_entry(model: type[Part]) -> Schema:
    short_form = values.optional(ref("short_form"))
    return by_shape(ref(model.__name__), short_form) | values.suggesting(dtypes.NAMES)


def definitions() -> dict[str, Schema]:
    found = {model.__name__: model_schema(model) for model in MODELS}
    found["Tensor"] |= having("value", "file", "asset")
    found["Weights"] |= having("torch", "expr")
    drawn_or_given = by_keys(tensors.Tensor.model_fields, ref("Tensor"), ref("RandomInit"))
    named = {"anyOf": [values.choice(sections.INITIALIZERS), ref("float")]}
    named_or_given = {"if": {"type": "string"}, "then": named}
    return found | {
        "input_entry": _typed_entry(sections.Input),
        "variable_entry": _typed_entry(sections.Variable),
        "constant": by_shape(ref("Tensor"), {"not": {"type": "null"}}),
        "init": by_shape(drawn_or_given, named_or_given) | values.suggesting(sections.INITIALIZERS),
        "subgraph": by_keys(["file"], ref("GraphFile"), by_shape(ref("Spec"), ref("text"))),
    }

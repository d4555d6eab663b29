"""The whole JSON Schema, and the part of it that tells the kinds of node and input apart."""

from __future__ import annotations

import json
from importlib import resources
from typing import Any

import yaml

from graphdsl import registry
from graphdsl.schema import nodes
from graphdsl.schema.json_schema import ops, parts, values
from graphdsl.schema.json_schema.values import Schema, by_keys, by_shape, mapping_of, ref
from graphdsl.schema.spec import Spec
from graphdsl.version import __version__


def json_schema() -> Schema:
    """Returns the schema, with loaded op libraries, in draft 7, which editors support best."""
    definitions = values.definitions() | parts.definitions() | _inputs()
    definitions |= _nodes(definitions["Use"]) | ops.definitions()
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "graphdsl spec",
        "description": f"For graphdsl {__version__} and TensorFlow {registry.TENSORFLOW_VERSION}.",
        **definitions["Spec"],
        "type": ["object", "null"],
        "definitions": definitions,
    }


def _inputs() -> dict[str, Schema]:
    def node_or(otherwise: Schema) -> Schema:
        return by_keys(nodes.NODE_KEYS, ref("node"), otherwise)

    listed = {"not": {"type": "null"}, "items": ref("input")}
    nested = {"items": ref("argument"), "additionalProperties": ref("argument")}
    data = by_keys(("value", "file", "asset"), ref("Tensor"), nested)
    return {
        "input": by_shape(node_or({"anyOf": [ref("node"), ref("Tensor")]}), listed),
        "arguments": by_shape(node_or(mapping_of(ref("input"))), listed),
        "argument": node_or(data),
    }


def _nodes(use: Schema) -> dict[str, Schema]:
    op, shipped = parts.model_schema(nodes.Op), _shipped()
    op["properties"]["op"] |= values.suggesting(registry.names())
    use["properties"]["use"] |= values.suggesting(list(shipped))
    heads = {"op": op["properties"]["op"], "use": use["properties"]["use"]}
    heads["expr"] = parts.model_schema(nodes.Expression)["properties"]["expr"]
    # The language server lets a merged key override a node's own, the reverse of YAML's rule,
    # so it may have the wrong op. Under two `not`s that always pass, it completes and is quiet.
    op_fields = {
        "if": {"propertyNames": {"pattern": "^[^<]"}},
        "then": ref("op_fields"),
        "else": {"not": {"type": "null", "not": ref("op_fields")}},
    }
    is_named = {"properties": {"op": {"type": "string"}}}
    op_node = {"properties": op["properties"], "if": is_named, "then": op_fields, "else": is_named}
    layers = [
        {"if": {"properties": {"use": {"enum": [name]}}}, "then": {"title": name} | _layer(spec)}
        for name, spec in shipped.items()
    ]
    node: Schema = {"title": "node", "properties": heads, "required": ["op"]}
    node["errorMessage"] = "Expected op, expr or use."
    kinds = {"expr": "Expression", "call": "Call", "use": "use_node", "op": "op_node"}
    for key, kind in kinds.items():
        node = {"if": {"required": [key]}, "then": ref(kind), "else": node}
    return {
        "node": by_shape(node, ref("text")),
        "op_node": op_node,
        "use_node": {
            "properties": use["properties"],
            "additionalProperties": ref("argument"),
            "if": {"properties": {"use": {"type": "string", "pattern": r"^std\."}}},
            "then": {"allOf": layers},
        },
    }


def _shipped() -> dict[str, Spec]:
    files = {file.name: file for file in (resources.files("graphdsl") / "std").iterdir()}
    return {
        f"std.{name.removesuffix('.yaml')}": Spec(**yaml.safe_load(files[name].read_bytes()))
        for name in sorted(files)
        if name.endswith(".yaml")
    }


def _layer(spec: Spec) -> Schema:
    """Returns the schema of the inputs and params of a shipped subgraph."""
    given: dict[str, Any] = {
        "training": {"description": "Overrides $training inside."},
        "trainable": {"description": "If false, training leaves its variables as they are."},
        "share": {"description": "Another use, whose variables this one has too."},
    }
    for name, entry in spec.inputs.items():
        given[name] = {"description": "Input" if entry.is_required else "Input, optional"}
    for name, default in spec.params.items():
        note = "required" if default is None else f"default {json.dumps(default)}"
        given[name] = {"description": f"Param, {note}"}
        if choices := [True, False] if isinstance(default, bool) else _choices(spec, name):
            given[name] |= values.suggesting(choices)
    required = [name for name, entry in spec.inputs.items() if entry.is_required]
    return {
        "description": (spec.description or "").strip(),
        "properties": dict.fromkeys([*nodes.Use.model_fields, "allow"], True) | given,
        "required": required + [name for name, value in spec.params.items() if value is None],
        "additionalProperties": False,
    }


def _choices(spec: Spec, param: str) -> list[Any]:
    choices = spec.requires[param].choices if param in spec.requires else None
    return choices if isinstance(choices, list) else []

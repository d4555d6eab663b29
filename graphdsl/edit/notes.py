"""The attributes in which TensorFlow describes a node's ports. It trusts them, true or not."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import HANDLE_ATTRS, Graph, Node

_NOTES = frozenset({"_output_shapes", "_read_only_resource_inputs", *HANDLE_ATTRS})


def without_notes(node: Node, *more: str) -> Node:
    attrs = {key: value for key, value in node.attrs.items() if key not in (*_NOTES, *more)}
    return node if len(attrs) == len(node.attrs) else replace(node, attrs=attrs)


def without_stale_notes(old: Node, new: Node, graph: Graph) -> Node:
    """Drops the notes of a node whose op stays but whose ports changed in dtype or number."""
    if old.op == new.op:
        is_stale = any(
            isinstance(value[0] if value and type(value) is tuple else value, DType)
            for key, value in new.attrs.items()
            if value != old.attrs.get(key)
        )
    else:
        is_stale = old.op in graph.functions and new.op in graph.functions
    counts = ["_num_original_outputs"] if len(old.inputs) != len(new.inputs) else []
    return without_notes(new, *counts) if is_stale else new

"""The attributes in which TensorFlow describes a node's ports. It trusts them, true or not."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.ir.graph import HANDLE_ATTRS, Graph, Node

_NOTES = ("_output_shapes", "_read_only_resource_inputs", *HANDLE_ATTRS)


def without_notes(node: Node, notes: tuple[str, ...] = _NOTES) -> Node:
    attrs = {key: value for key, value in node.attrs.items() if key not in notes}
    return node if len(attrs) == len(node.attrs) else replace(node, attrs=attrs)


def without_stale_notes(old: Node, new: Node, graph: Graph) -> Node:
    """Drops the notes of a node that keeps its op, or calls another function, with other ports."""
    if old.op != new.op:
        return without_notes(new) if {old.op, new.op} <= graph.functions.keys() else new
    op = None if new.attrs is old.attrs else registry.find(new.op)
    changed = {key for key in op.attrs if new.attrs.get(key) != old.attrs.get(key)} if op else set()
    if op and changed & op.inferred:
        is_resized = len(old.inputs) != len(new.inputs)
        return without_notes(new, (*_NOTES, "_num_original_outputs") if is_resized else _NOTES)
    return without_notes(new, ("_output_shapes",)) if changed else new

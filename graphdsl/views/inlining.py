"""Function calls replaced by their bodies: a TensorFlow 2 model is otherwise one node."""

from __future__ import annotations

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Graph

# Each function may call another twice, so past these bounds a call stays one.
_MOST_ADDED_NODES = 50_000
_MOST_DEPTH = 12


def inlined(graph: Graph) -> Graph:
    """Returns a graph to draw, with each call's nodes under its name."""
    editor, most = GraphEditor(graph, keep_order=False), len(graph.nodes) + _MOST_ADDED_NODES
    level = list(graph.nodes.values()) if graph.functions else []
    for _ in range(_MOST_DEPTH):
        calls = (node for node in level if len(editor.body.nodes) < most)
        level = [n for call in calls for n in editor.inline(call, force=True, as_drawn=True)]
    return editor.finish()[0] if len(editor.body.nodes) > len(graph.nodes) else graph

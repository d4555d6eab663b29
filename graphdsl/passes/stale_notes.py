"""Dropping the `_output_shapes` notes that an edit has outdated, which TensorFlow would believe."""

from __future__ import annotations

from graphdsl.engine.shape_notes import NOTE, Trust, without_shape_notes
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext


def drop_stale_notes(model: Model, context: PassContext) -> Model:
    """Keeps a note that is merely unsure, so that a graph which was not edited builds as it was."""
    noted = (node for node in model.graph.nodes.values() if NOTE in node.attrs)
    # A subgraph's call has its note from the compiler.
    if not any(model.is_imported or not any(node.functions()) for node in noted):
        return model
    doubted = context.shapes().doubted_notes()
    stale = (name for name, trust in doubted.items() if trust is Trust.STALE)
    return model.with_graph(without_shape_notes(model.graph, stale))

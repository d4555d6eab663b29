"""Outputs for OpenCV, which removes every Identity and so forgets the name that one gives."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Model
from graphdsl.registry.traits import source_of


def as_layers(model: Model) -> Model:
    """Makes each output that is a copy compute its value: in its producer's place, or times 1."""
    editor, named = GraphEditor(model.graph), [tensor.node for tensor in model.results()]
    for name in dict.fromkeys(named):
        if (node := editor.body.nodes[name]).op != "Identity":
            continue
        source = source_of(editor.body.nodes, TensorId(name))
        producer = editor.body.nodes[source.node]
        is_single = producer.inputs and len(registry.output_types(producer, editor.body)) == 1
        if is_single:
            editor.update(replace(producer, name=name))
        elif node.attrs["T"].kind in ("float", "int"):
            editor.assembler(node).add("Mul", source, 1, name=name)
    graph, moved = editor.finish()
    return model.with_graph(prune_graph(graph, [*named, *model.preserved()]), moved)

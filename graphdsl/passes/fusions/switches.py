"""Sums of a tensor with itself in the true branch of a `Switch`.

Grappler turns `x + x` into `2 * x`, and makes the 2 wait for the producer of `x`. Of a Switch it
takes the false output, so the product is dead in both branches. An Identity that it keeps is
waited for instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.fusions.sites import KEPT
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import SWITCH_OPS, source_of

_SUM_OPS = ("Add", "AddV2", "AddN")


def anchor_sums(model: Model, context: PassContext) -> Model:
    if not any(n.op in SWITCH_OPS for body in model.graph.bodies() for n in body.nodes.values()):
        return model

    def edit(editor: GraphEditor) -> None:
        for node in (node for node in editor.nodes() if node.op in _SUM_OPS):
            switched = [_switched(editor.body.nodes, tensor) for tensor in node.inputs]
            counts, inputs = Counter(filter(None, switched)), list(node.inputs)
            for index in (
                index for index, data in enumerate(switched) if data and counts[data] > 1
            ):
                add = editor.assembler(node).add
                inputs[index] = add("Identity", inputs[index], name="", after=(), **{KEPT: True})
            if inputs != list(node.inputs):
                editor.update(replace(node, inputs=tuple(inputs)))

    return edit_bodies(model, edit)


def _switched(nodes: Mapping[str, Node], tensor: TensorId) -> TensorId | None:
    """Returns what a Switch was given, if the tensor is its true output or a copy that may go."""
    while (node := nodes[tensor.node]).op == "Identity" and KEPT not in node.attrs:
        tensor = node.inputs[0]
    return source_of(nodes, node.inputs[0]) if node.op in SWITCH_OPS and tensor.port else None

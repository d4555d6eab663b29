"""Keeping the TensorFlow.js converter from fusing a chain that other nodes or callers also read.

Its own fusions look at no other consumer, which then gets the fused value, and keep no name.
"""

from __future__ import annotations

import math
from dataclasses import replace

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext

_BIASES = ("Add", "AddV2", "BiasAdd")
_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid")
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def break_shared_chains(model: Model, context: PassContext) -> Model:
    """Puts a maximum with -inf after such a chain's first node: a copy would be optimised away."""
    editor, uses = GraphEditor(model.graph), context.uses()
    outputs = {tensor.node for tensor in model.results()}

    def readers(node: Node, ops: tuple[str, ...]) -> list[Node]:
        return [other for other in uses.consumers(node.name, control=False) if other.op in ops]

    def is_fused_wrongly(node: Node) -> bool:
        if node.op == "Neg":  # as a part of a PReLU
            return bool(readers(node, ("Relu",)))
        inner = [node, *readers(node, _BIASES)]
        if any(readers(part, _BATCH_NORMS) for part in inner):
            return True
        last = [activation for part in inner for activation in readers(part, _ACTIVATIONS)]
        is_shared = any(len(uses.of(TensorId(part.name))) > 1 for part in inner)
        is_named = any(part.name in outputs for part in inner + last)
        return node.op != "Conv2D" and len(inner + last) > 1 and (is_shared or is_named)

    for node in editor.nodes():
        is_first = node.op in ("Conv2D", "DepthwiseConv2dNative", "Neg")
        if is_first and node.attrs["T"].kind == "float" and is_fused_wrongly(node):
            assembler = editor.assembler(node)
            editor.add(first := replace(node, name=assembler.fresh_name(node.op)), node)
            lowest = assembler.constant(-math.inf, node.attrs["T"])
            assembler.add("Maximum", TensorId(first.name), lowest, name=node.name)
    return model.with_graph(*editor.finish())

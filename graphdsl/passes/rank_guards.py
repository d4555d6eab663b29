"""Checking, at run time, the ranks that the block RNN kernels abort on."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Shape
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext, edit_bodies

_CELLS = ("GRUBlockCell", "GRUBlockCellGrad", "LSTMBlockCell", "LSTMBlockCellGrad")
_SEQUENCES = ("BlockLSTM", "BlockLSTMV2", "BlockLSTMGrad", "BlockLSTMGradV2")
# Any other input has the axes batch and features, and in a sequence time before them.
_RANKS = {
    "seq_len_max": 0,
    **dict.fromkeys(("b", "b_c", "b_ru", "wcf", "wci", "wco"), 1),
    **dict.fromkeys(("cs_prev", "h_prev", "w", "w_c", "w_ru"), 2),
}


def guard_ranks(model: Model, context: PassContext) -> Model:
    """Puts an EnsureShape before each input whose rank is unknown, and so escaped the rules."""

    def edit(editor: GraphEditor) -> None:
        for node in editor.nodes():
            if node.op not in _CELLS and node.op not in _SEQUENCES:
                continue
            shapes, inputs = context.shapes(editor.name), list(node.inputs)
            for port, arg in enumerate(registry.get(node.op).inputs):
                if shapes.shape(inputs[port]) is None:
                    rank = _RANKS.get(arg.name, 2 if node.op in _CELLS else 3)
                    add, shape = editor.assembler(node).add, Shape((None,) * rank)
                    inputs[port] = add("EnsureShape", editor.inputs(node)[port], shape=shape)
            if tuple(inputs) != node.inputs:
                editor.update(replace(node, inputs=tuple(inputs)))

    return edit_bodies(model, edit)

"""Gradients of the block RNN ops, through their fused backward ops, for the autodiff worker."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from graphdsl.engine.autodiff.tf_core import tf


def _tensors(op: Any) -> dict[str, Any]:
    """Returns a node's inputs and outputs by name, which is how the backward ops take them."""
    args = [*op.op_def.input_arg, *op.op_def.output_arg]
    return {arg.name: tensor for arg, tensor in zip(args, [*op.inputs, *op.outputs], strict=True)}


def _outer(parts: list[Any], grad: Any) -> Any:
    """Returns the gradient of `w` in `concat(parts) @ w`."""
    return tf.matmul(tf.concat(parts, 1), grad, transpose_a=True)


def gru_cell(op: Any, *grads: Any) -> list[Any]:
    named = _tensors(op)
    del named["h"]
    d_x, d_h_prev, d_c, d_ru = tf.raw_ops.GRUBlockCellGrad(**named, d_h=grads[3])
    x, h_prev = named["x"], named["h_prev"]
    d_w_ru, d_w_c = _outer([x, h_prev], d_ru), _outer([x, named["r"] * h_prev], d_c)
    return [d_x, d_h_prev, d_w_ru, d_w_c, tf.reduce_sum(d_ru, 0), tf.reduce_sum(d_c, 0)]


def lstm_cell(op: Any, *grads: Any) -> list[Any]:
    # The backward op may clear the peepholes before reading them, so it is given zeros.
    named, peephole = _tensors(op), op.get_attr("use_peephole")
    del named["h"]
    cell = SimpleNamespace(**named)
    cs_grad, h_grad = tf.convert_to_tensor(grads[1]), tf.convert_to_tensor(grads[6])
    d_o, d_cs = _into_cell(cell, cs_grad, h_grad, peephole)
    if peephole:
        cs_grad += d_o * cell.wco
        named |= {name: tf.zeros_like(named[name]) for name in ("wci", "wcf", "wco")}
    if (clip := op.get_attr("cell_clip")) > 0:
        cs_grad -= _where_clipped(cell, clip, d_cs)
    d_cs_prev, d_gates, *d_peepholes = tf.raw_ops.LSTMBlockCellGrad(
        **named, cs_grad=cs_grad, h_grad=h_grad, use_peephole=peephole
    )
    if peephole:
        d_i, _, d_f, _ = tf.split(d_gates, 4, 1)
        d_cs_prev += d_i * cell.wci + d_f * cell.wcf
    widths = tf.stack([tf.shape(cell.x)[1], tf.shape(cell.h_prev)[1]])
    d_x, d_h_prev = tf.split(tf.matmul(d_gates, cell.w, transpose_b=True), widths, 1, num=2)
    d_w = _outer([cell.x, cell.h_prev], d_gates)
    return [d_x, d_cs_prev, d_h_prev, d_w, *d_peepholes, tf.reduce_sum(d_gates, 0)]


def lstm_sequence(op: Any, *grads: Any) -> list[Any]:
    # TensorFlow's gradient takes BlockLSTMV2's gates in BlockLSTM's order, and ignores `cell_clip`.
    named = _tensors(op)
    cs_grad, h_grad = tf.convert_to_tensor(grads[1]), tf.convert_to_tensor(grads[6])
    if (clip := op.get_attr("cell_clip")) > 0:
        cs_grad -= tf.cond(
            tf.reduce_any(tf.abs(named["cs"]) >= clip),
            lambda: _lost_to_clipping(op, cs_grad, h_grad),
            lambda: tf.zeros_like(cs_grad),
        )
    backward = tf.raw_ops.BlockLSTMGrad if op.type == "BlockLSTM" else tf.raw_ops.BlockLSTMGradV2
    peephole = op.get_attr("use_peephole")
    return [None, *backward(**named, cs_grad=cs_grad, h_grad=h_grad, use_peephole=peephole)]


def _into_cell(cell: Any, cs_grad: Any, h_grad: Any, peephole: bool) -> tuple[Any, Any]:
    """Returns the gradients of the output gate (before its sigmoid) and of the cell state."""
    d_o = h_grad * cell.co * cell.o * (1 - cell.o)
    d_cs = cs_grad + h_grad * cell.o * (1 - cell.co * cell.co)
    return d_o, d_cs + d_o * cell.wco if peephole else d_cs


def _where_clipped(cell: Any, clip: float, d_cs: Any) -> Any:
    """Returns what to subtract from the gradient given to a backward op, which ignores clipping."""
    return tf.where(tf.abs(cell.cs) >= clip, d_cs, tf.zeros_like(d_cs))


def _lost_to_clipping(op: Any, cs_grad: Any, h_grad: Any) -> Any:
    """Returns `_where_clipped` for every step, which takes a walk back through the sequence."""
    lstm, peephole = SimpleNamespace(**_tensors(op)), op.get_attr("use_peephole")
    recurrent = lstm.w[tf.shape(lstm.x)[2] :]
    cs_before = tf.concat([lstm.cs_prev[None], lstm.cs], 0)

    def step(t: Any, d_cs_later: Any, d_h_later: Any, lost: Any) -> tuple[Any, ...]:
        now = {name: getattr(lstm, name)[t] for name in ("i", "cs", "f", "o", "ci", "co")}
        cell = SimpleNamespace(**now, wco=lstm.wco)
        d_o, d_cs = _into_cell(cell, cs_grad[t] + d_cs_later, h_grad[t] + d_h_later, peephole)
        clipped = _where_clipped(cell, op.get_attr("cell_clip"), d_cs)
        d_cs -= clipped
        d_i = d_cs * cell.ci * cell.i * (1 - cell.i)
        d_f = d_cs * cs_before[t] * cell.f * (1 - cell.f)
        d_ci = d_cs * cell.i * (1 - cell.ci * cell.ci)
        gates = [d_i, d_ci, d_f, d_o] if op.type == "BlockLSTM" else [d_i, d_f, d_ci, d_o]
        d_h = tf.matmul(tf.concat(gates, 1), recurrent, transpose_b=True)
        d_cs = d_cs * cell.f + (d_i * lstm.wci + d_f * lstm.wcf if peephole else 0)
        return t - 1, d_cs, d_h, lost.write(t, clipped)

    zeros, last = tf.zeros_like(lstm.cs_prev), tf.cast(lstm.seq_len_max, tf.int32) - 1
    lost = tf.TensorArray(lstm.x.dtype, tf.shape(lstm.x)[0], infer_shape=False)
    start = (last, zeros, zeros, lost)
    any_shape = (last.shape, *[tf.TensorShape(None)] * 3)
    *_, lost = tf.while_loop(lambda t, *_: t >= 0, step, start, shape_invariants=any_shape)
    return lost.stack()

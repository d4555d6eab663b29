"""The fused recurrent cells, by their equations."""

from __future__ import annotations

from functools import partial

from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)


def _dense(w: Site, x: Value, h: Value, weights: Value, bias: Value) -> Value:
    return w.op("BiasAdd", w.op("MatMul", w.concat([x, h], 1), weights), bias)


@rewrite("GRUBlockCell")
def gru_cell(w: Site) -> list[Value]:
    x, h, w_ru, w_c, b_ru, b_c = w.args
    r, u = w.split(w.op("Sigmoid", _dense(w, x, h, w_ru, b_ru)), 2, 1)
    c = w.op("Tanh", _dense(w, x, h * r, w_c, b_c))
    return [r, u, c, u * (h - c) + c]


@rewrite("GRUBlockCellGrad")
def gru_cell_gradient(w: Site) -> list[Value]:
    dims = w.dims()
    x, h, w_ru, w_c, _, _, r, u, c, d_h = w.args
    widths = [w.sizes(x, dims)[1], -1]
    d_c = d_h * (1 - u) * (1 - c * c)
    d_u = d_h * (h - c) * u * (1 - u)
    d_x, d_reset = w.cut(w.op("MatMul", d_c, w_c, transpose_b=True), widths, 1)
    d_gates = w.concat([d_reset * h * r * (1 - r), d_u], 1)
    d_x_more, d_h_more = w.cut(w.op("MatMul", d_gates, w_ru, transpose_b=True), widths, 1)
    return [d_x + d_x_more, d_h_more + d_reset * r + d_h * u, d_c, d_gates]


@rewrite("LSTMBlockCell")
def lstm_cell(w: Site) -> list[Value]:
    x, state, h, weights, *peepholes, bias = w.args
    i, ci, f, o = w.split(_dense(w, x, h, weights, bias), 4, 1)

    def gate(value: Value, seen: Value, index: int) -> Value:
        return w.op(
            "Sigmoid", value + seen * peepholes[index] if w.attrs["use_peephole"] else value
        )

    i, ci, f = gate(i, state, 0), w.op("Tanh", ci), gate(f + w.attrs["forget_bias"], state, 1)
    state = ci * i + state * f
    if (clip := w.attrs["cell_clip"]) > 0:
        state = w.op("Maximum", w.op("Minimum", state, clip), -clip)
    o, co = gate(o, state, 2), w.op("Tanh", state)
    return [i, state, f, o, ci, co, co * o]

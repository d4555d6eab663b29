"""The fused GRU and LSTM cells and sequences. Several wrong shapes here abort the process."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.diagnostics import quoted
from graphdsl.ir.graph import TensorId
from graphdsl.rules import checks
from graphdsl.rules.checks import expect, expect_rank, first_known, product, total
from graphdsl.rules.context import RuleContext, Table

_FORWARD_OF = {
    "LSTMBlockCellGrad": "LSTMBlockCell",
    "BlockLSTMGrad": "BlockLSTM",
    "BlockLSTMGradV2": "BlockLSTMV2",
}
_SAVED = ("i", "cs", "f", "o", "ci", "co", "h")
_FROM_CLIPPED_CELLS = {"If", "StatelessIf", "SelectV2", "Squeeze", "Any", "GreaterEqual", "Abs"}
_PEEPHOLES = ("wci", "wcf", "wco")


def _gru_shapes(n: RuleContext) -> None:
    (batch, width), (rows, cell) = expect_rank(n, "x", 2), expect_rank(n, "h_prev", 2)
    for field in filter(n.has, ("h_prev", "r", "u", "c", "d_h")):
        expect(n, field, (first_known(batch, rows), cell), "batch, cell")
    expect(n, "w_ru", (total(width, cell), product(2, cell)), "input + cell, 2 × cell")
    expect(n, "w_c", (total(width, cell), cell), "input + cell, cell")
    expect(n, "b_ru", (product(2, cell),), "2 × cell")
    expect(n, "b_c", (cell,), "cell")


def _gru_pairing(n: RuleContext) -> None:
    checks.forward_op(n, ("r", "u", "c"), ["GRUBlockCell"])


def _lstm_shapes(n: RuleContext) -> None:
    is_sequence = n.has("seq_len_max")
    *steps, batch, width = expect_rank(n, "x", 3 if is_sequence else 2)
    state = expect_rank(n, "cs_prev", 2)
    batch = first_known(batch, state[0])
    cell = first_known(state[1], expect_rank(n, "h_prev", 2)[1])
    for field in ("cs_prev", "h_prev"):
        expect(n, field, (batch, cell), "batch, cell")
    expect(n, "w", (total(width, cell), product(4, cell)), "input + cell, 4 × cell")
    expect(n, "b", (product(4, cell),), "4 × cell")
    # Only the forward sequence kernels mind the length of peepholes that they do not use.
    is_read = n.attrs["use_peephole"] or n.op in ("BlockLSTM", "BlockLSTMV2")
    for field in _PEEPHOLES:
        expect(n, field, (cell if is_read else None,), "cell")
    legend = "time, batch, cell" if is_sequence else "batch, cell"
    for field in filter(n.has, (*_SAVED, "cs_grad", "h_grad")):
        is_gradient = is_sequence and field.endswith("_grad")
        hint = "give a gradient for every step: zeros where there is none" if is_gradient else None
        expect(n, field, (*steps, batch, cell), legend, hint)


def _sequence_length(n: RuleContext) -> None:
    length, steps = n.number("seq_len_max"), n.size("x", 0)
    if length > steps:
        message = f"{n.subject('seq_len_max')} is {length}, but x has only {steps} steps"
        raise n.error("out-of-range", "seq_len_max", message)


def _unwritten_steps(n: RuleContext) -> None:
    length = n.number("seq_len_max")
    if n.body.device is not None or not 0 <= length < n.size("x", 0):
        return
    for port, arg in enumerate(registry.get(n.op).outputs):
        output = TensorId(n.node.name, port)
        if arg.name not in ("h", "cs") and n.body.is_used(output, _FORWARD_OF):
            message = f"after step {length}, the output {arg.name} of {n.op} is never written"
            hint = "build with --device, which makes it zeros. A bare name means i, and not h"
            raise n.warning("unwritten-output", "seq_len_max", message, hint)


def _lstm_pairing(n: RuleContext) -> None:
    forward = checks.forward_op(n, _SAVED, _FORWARD_OF.values())
    name = quoted(forward.node.name)
    if (forward.op == "BlockLSTMV2") != (n.op == "BlockLSTMGradV2"):
        right = next(op for op, other in _FORWARD_OF.items() if other == forward.op)
        message = f"{n.op} assumes another order of gates than {name} ({forward.op}) has"
        raise n.error("wrong-pairing", "op", message, f"use {right}")
    checks.expect_same_attrs(n, forward, ["use_peephole"])
    if forward.attrs["cell_clip"] > 0 and not _makes_up_for_clipping(n, forward):
        message = f"{n.op} ignores the cell_clip of {name}, so it is wrong wherever that acts"
        hint = f"set `cell_clip: 0` on {name}, or derive the gradient under `gradients`"
        raise n.error("clipped-gradient", "op", message, hint)


def _makes_up_for_clipping(n: RuleContext, forward: RuleContext) -> bool:
    """True if something is taken from cs_grad where the cell is large, as derived gradients do."""
    difference = n.source("cs_grad")[0]
    if difference.op != "Sub":
        return False
    step = difference.source("y")[0]
    path = []
    while step.op in _FROM_CLIPPED_CELLS:
        path.append(step.op)
        step = step.source(step.node.inputs[0])[0]
    return step.node is forward.node and path[-2:] == ["GreaterEqual", "Abs"]


RULES: Table = {
    "GRUBlockCell GRUBlockCellGrad": [_gru_shapes],
    "GRUBlockCellGrad": [_gru_pairing],
    " ".join([*_FORWARD_OF, *_FORWARD_OF.values()]): [
        _lstm_shapes,
        checks.scalar("seq_len_max"),
        checks.within("seq_len_max", 0),
        _sequence_length,
    ],
    "BlockLSTM BlockLSTMV2": [_unwritten_steps],
    " ".join(_FORWARD_OF): [_lstm_pairing],
}

"""The gates of a block LSTM, which its kernels leave unwritten after `seq_len_max` steps."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import CORRECTING, Rewriter

_CLEARED_BY_THE_KERNEL = ("cs", "h")


def _zero_unwritten_steps(w: Rewriter) -> None:
    length, dims = w.input_value("seq_len_max"), w.input_shape("x")
    if w.is_corrected or (length is not None and dims and length.tolist() == dims[0]):
        return
    outputs = w.again([w.input(name) for name in w.inputs])
    steps = w.op("GatherV2", w.op("Shape", w.input("x"), out_type=dtypes.INT64), 0, 0)
    is_written = w.op("Less", w.op("Range", 0, steps, 1), w.input("seq_len_max"))
    is_written = w.reshape(is_written, -1, 1, 1)
    for port, arg in enumerate(registry.get(w.node.op).outputs):
        if arg.name not in _CLEARED_BY_THE_KERNEL:
            zeroed = w.op("SelectV2", is_written, outputs[port], 0, **CORRECTING)
            outputs[port] = w.with_output_shape(zeroed)
    w.finish(outputs)


ZEROED_GATES = Pattern(frozenset({"BlockLSTM", "BlockLSTMV2"}), _zero_unwritten_steps)

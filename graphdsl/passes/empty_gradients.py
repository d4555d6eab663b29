"""The filter gradient of a depthwise convolution, which is left unwritten for an empty batch."""

from __future__ import annotations

from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import CORRECTING, Rewriter


def _zeros_if_empty(w: Rewriter) -> None:
    if all(w.input_shape("out_backprop") or [None]) or w.is_corrected:
        return
    (gradient,) = w.again([w.input(name) for name in w.inputs])
    has_values = w.op("Greater", w.op("Size", w.input("out_backprop")), 0)
    w.finish([w.op("SelectV2", has_values, gradient, 0, **CORRECTING)])


DEPTHWISE_FILTER = Pattern(frozenset({"DepthwiseConv2dNativeBackpropFilter"}), _zeros_if_empty)

"""Sums of float16 or bfloat16 values, which many CPU kernels accumulate in that same type.

Such a sum of ones stops growing at 2,048 or at 256, and a mean overflows before it is divided.
"""

from __future__ import annotations

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node
from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import Rewriter

_BOTH = (
    "Cumsum Einsum AvgPool AvgPool3D UnsortedSegmentSum SegmentSum SegmentSumV2 SegmentMean "
    "SparseSegmentSum SparseSegmentMean"
)
_AFFECTED = {
    dtypes.BY_NAME["float16"]: frozenset(f"{_BOTH} Sum Mean EuclideanNorm".split()),
    dtypes.BY_NAME["bfloat16"]: frozenset(
        f"{_BOTH} BiasAddGrad Conv2DBackpropInput Conv2DBackpropFilter "
        "DepthwiseConv2dNativeBackpropFilter".split()
    ),
}


def _is_affected(node: Node) -> bool:
    return node.op in _AFFECTED.get(node.attrs["T"], ())


def _in_float32(w: Rewriter) -> None:
    inputs = []
    for arg in registry.get(w.node.op).inputs:
        values = [
            w.cast(x, dtypes.FLOAT32) if arg.type_attr == "T" else x for x in w.inputs[arg.name]
        ]
        inputs.append(values if arg.is_list else values[0])
    result = w.op(w.node.op, *inputs, **w.node.attrs | {"T": dtypes.FLOAT32})
    result = w.cast(result, w.node.attrs["T"])
    w.finish([w.with_output_shape(result) if w.is_gated else result])


IN_FLOAT32 = Pattern(frozenset().union(*_AFFECTED.values()), _in_float32, _is_affected)

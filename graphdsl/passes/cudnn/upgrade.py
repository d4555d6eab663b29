"""The first two versions of the RNN ops as the third, the only one that cuDNN 9 runs."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Shape
from graphdsl.passes.rewriter import Rewriter

SUCCESSORS = {
    "CudnnRNN": "CudnnRNNV3",
    "CudnnRNNV2": "CudnnRNNV3",
    "CudnnRNNBackprop": "CudnnRNNBackpropV3",
    "CudnnRNNBackpropV2": "CudnnRNNBackpropV3",
}


def to_v3(w: Rewriter) -> None:
    """Changes the node's op in place, which is safe as V3's outputs begin with the older ops'."""
    node, successor = w.node, registry.get(SUCCESSORS[w.node.op])
    inputs = {name: values[0] for name, values in w.inputs.items()}
    steps, batch, _ = w.ops("Unpack", w.op("Shape", inputs["input"]), num=3)
    inputs["sequence_lengths"] = w.op("Fill", w.vector([batch]), steps)
    if node.op == "CudnnRNNBackprop":
        inputs["host_reserved"] = w.constant(0, dtypes.INT8)
    attrs = successor.defaults | node.attrs
    if node.op == "CudnnRNN" and attrs.get("_output_shapes"):
        attrs["_output_shapes"] += (Shape(None),)
    tensors = tuple(inputs[arg.name].tensor for arg in successor.inputs)
    w.site.editor.update(replace(node, op=successor.name, inputs=tensors, attrs=attrs))

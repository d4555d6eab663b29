"""Letting a convolution pad by itself, where a Pad before it copies the tensor to do the same."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir.graph import Node
from graphdsl.passes.optimizer.body import Body


def fold_padding(body: Body) -> int:
    convolutions = body.free_nodes({"Conv2D", "DepthwiseConv2dNative"})
    return sum(_fold(node, body) for node in convolutions if node.attrs["padding"] == "VALID")


def _fold(node: Node, body: Body) -> bool:
    pad = body.nodes[node.inputs[0].node]
    if pad.op != "Pad" or not body.is_free(pad) or (sizes := body.value(pad.inputs[1])) is None:
        return False
    if body.worth_waiting_for((*pad.control_inputs, pad.inputs[1].node)):
        return False
    dims, kernel = body.shape(pad.inputs[0]), body.shape(node.inputs[1])
    if (
        dims is None
        or kernel is None
        or sizes.shape != (4, 2)
        or set(node.attrs["dilations"]) != {1}
    ):
        return False
    same, layout = [[0, 0]] * 4, node.attrs["data_format"]
    for window, axis in zip(kernel, map(layout.index, "HW"), strict=False):
        size, stride = dims[axis], node.attrs["strides"][axis]
        if window is None or (stride > 1 and not size):
            return False
        total = max(window - ((size or 0) % stride or stride), 0)
        same[axis] = [total // 2, total - total // 2]
    if sizes.tolist() != same:
        return False
    inputs = (pad.inputs[0], node.inputs[1])
    body.editor.update(replace(node, inputs=inputs, attrs=node.attrs | {"padding": "SAME"}))
    return True

"""The gradients of a Conv2D with groups, for which a CPU has no kernel."""

from __future__ import annotations

from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import Rewriter, Value

_DEPTHWISE_ATTRS = ("strides", "padding", "explicit_paddings")


def _by_group(w: Rewriter) -> None:
    is_for_input = w.node.op == "Conv2DBackpropInput"
    image = w.output_shape() if is_for_input else w.input_shape("input")
    kernel = w.input_shape("filter") if is_for_input else w.output_shape()
    if not image or not kernel or not image[-1] or None in kernel:
        return
    channels, (height, width, taken, made) = image[-1], (size or 0 for size in kernel)
    if not taken or channels == taken or channels % taken or made % (channels // taken):
        return
    groups, strides, upstream = channels // taken, w.node.attrs["strides"], w.input("out_backprop")
    if taken == 1 and strides[1] == strides[2] and max(w.node.attrs["dilations"]) == 1:
        attrs = {name: w.node.attrs[name] for name in _DEPTHWISE_ATTRS}
        sizes = [height, width, channels, made // groups]
        if is_for_input:
            op, inputs = "Input", [_image_sizes(w, channels), w.reshape(w.input("filter"), *sizes)]
        else:
            op, inputs = "Filter", [w.input("input"), w.vector(sizes)]
        result = w.op(f"DepthwiseConv2dNativeBackprop{op}", *inputs, upstream, **attrs)
        result = result if is_for_input else w.reshape(result, height, width, 1, made)
    else:
        if is_for_input:
            firsts = [_image_sizes(w, taken)] * groups
            seconds = w.split(w.input("filter"), groups, 3)
        else:
            firsts = w.split(w.input("input"), groups, 3)
            seconds = [w.vector([height, width, taken, made // groups])] * groups
        parts = zip(firsts, seconds, w.split(upstream, groups, 3), strict=True)
        result = w.concat([w.again(part)[0] for part in parts], 3)
    w.finish([w.with_output_shape(result)])


def _image_sizes(w: Rewriter, channels: int) -> Value:
    return w.concat([w.op("Slice", w.input("input_sizes"), [0], [3]), w.vector([channels])], 0)


GRADIENTS = Pattern(
    frozenset({"Conv2DBackpropInput", "Conv2DBackpropFilter"}),
    _by_group,
    lambda node: node.attrs["data_format"] == "NHWC",
)

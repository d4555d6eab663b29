"""Convolutions, their gradients, morphological dilation and patches."""

from __future__ import annotations

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks, devices, windows
from graphdsl.rules.context import RuleContext, Sizes, Table
from graphdsl.rules.windows import Layout

_FORWARD = "Conv Conv2D Conv3D"
_GRADIENTS = "Conv2DBackpropInput Conv2DBackpropFilter Conv3DBackpropInputV2 Conv3DBackpropFilterV2"
_DEPTHWISE_GRADIENTS = "DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter"
_DEPTHWISE = f"DepthwiseConv2dNative {_DEPTHWISE_GRADIENTS}"
_DILATION_GRADIENTS = "Dilation2DBackpropInput Dilation2DBackpropFilter"
_PATCHES = "ExtractImagePatches ExtractVolumePatches"
_SPACE_TO_BATCH = "dilate with SpaceToBatchND before it and BatchToSpaceND after it"


def _is_dilated(n: RuleContext) -> bool:
    layout = Layout.of(n)
    return max(layout.spatial(layout.per_axis(n, "dilations"))) > 1


def _no_dilation_on_cpu(n: RuleContext) -> None:
    if _is_dilated(n) and (n.op != "Conv" or Layout.of(n).rank == 5):
        raise devices.not_on("cpu", n, "dilations", "takes no dilations", _SPACE_TO_BATCH)


def _depthwise_window(n: RuleContext) -> None:
    layout = Layout.of(n)
    rows, columns = layout.spatial(layout.per_axis(n, "strides"))
    if rows != columns:
        message = f"{n.op} needs one stride for height and width, not {rows} and {columns}"
        raise n.error("invalid-window", "strides", message, "use stride 1, then StridedSlice")
    if _is_dilated(n):
        raise n.error("invalid-window", "dilations", f"{n.op} takes no dilations", _SPACE_TO_BATCH)


def _image_and_filter(n: RuleContext) -> tuple[Sizes, Sizes]:
    layout, field = Layout.of(n), n.first("input", "input_sizes")
    kernel = windows.shape_in(n, n.first("filter", "filter_sizes"), layout.rank)
    if n.op == "Conv2DBackpropInput" and n.known_dims(field) == (2,):
        spatial = windows.shape_in(n, field, 2)
        return layout.join(None, spatial, kernel[-2]), kernel
    return windows.shape_in(n, field, layout.rank), kernel


def _gradient_shapes(n: RuleContext) -> None:
    (image, kernel), field = _image_and_filter(n), n.first("filter", "filter_sizes")
    channels, (*window, taken, made) = image[Layout.of(n).channel], kernel
    is_depthwise = n.op.startswith("Depthwise")
    is_grouped = not is_depthwise and channels and taken and channels % taken == 0
    if channels and checks.differ(channels, taken) and not is_grouped:
        theirs = f"the filter {show_dims(kernel)} takes {taken}"
        last = "the multiplier" if is_depthwise else "those of out_backprop"
        hint = f"the filter ends in the image's channels, then {last}"
        raise n.error(
            "wrong-shape", field, f"the image has {channels} channels, but {theirs}", hint
        )
    expected = windows.slid(n, image, window, checks.product(taken, made) if is_depthwise else made)
    meaning = f"what convolving {show_dims(image)} with {show_dims(kernel)} gives"
    checks.expect(n, "out_backprop", expected, meaning)


def _no_groups_on_cpu(n: RuleContext) -> None:
    image, kernel = _image_and_filter(n)
    channels, taken = image[Layout.of(n).channel], kernel[-2]
    if channels and taken and channels != taken and channels % taken == 0:
        what = f"takes no groups (the image has {channels} channels, the filter takes {taken})"
        field = n.first("filter", "filter_sizes")
        raise devices.not_on("cpu", n, field, what, "use a node for each group")


def _one_group(n: RuleContext) -> None:
    if n.attrs["groups"] > 1:
        raise n.error("out-of-range", "groups", f"no kernel of {n.op} takes groups", "use Conv2D")


def _fixed_batch(n: RuleContext) -> None:
    sizes, source = n.partial("input_sizes"), n.tensor("out_backprop").node
    is_open = n.dims("out_backprop", len(sizes))[0] is None and source in n.body.of_open_size
    if is_open and (sizes[0] or 0) > 0:
        fault = f"fixes the batch at {sizes[0]}, and fails for any other"
        message = f"{n.subject('input_sizes')} {fault}"
        raise n.warning("fixed-size", "input_sizes", message, "name the size, as in $batch")


def _dilation_gradient_shapes(n: RuleContext) -> None:
    image = checks.expect_rank(n, "input", 4)
    checks.expect(n, "filter", (None, None, image[3]), "height, width, channels")
    expected = windows.slid(n, image, checks.expect_rank(n, "filter", 3)[:2], image[3])
    checks.expect(n, "out_backprop", expected, "what Dilation2D gives")


RULES: Table = {
    f"{_FORWARD} {_GRADIENTS} {_DEPTHWISE}": [
        windows.steps("strides dilations"),
        windows.explicit_padding,
        windows.channels_last_on_cpu,
    ],
    f"{_FORWARD} Conv2DBackpropInput": [checks.not_empty("filter", slice(-1))],
    f"Conv Conv3D {_GRADIENTS}": [_no_dilation_on_cpu],
    "Conv": [_one_group, checks.not_empty("filter")],
    _DEPTHWISE: [_depthwise_window],
    f"{_GRADIENTS} {_DEPTHWISE_GRADIENTS}": [
        checks.sizes("input_sizes filter_sizes"),
        _gradient_shapes,
        _fixed_batch,
    ],
    f"Conv3D {_GRADIENTS}": [_no_groups_on_cpu],
    f"Dilation2D {_DILATION_GRADIENTS} {_PATCHES}": [windows.steps("ksizes strides rates")],
    _DILATION_GRADIENTS: [_dilation_gradient_shapes],
    "FusedPadConv2D FusedResizeAndPadConv2D QuantizedConv2D": [windows.steps("strides")],
}

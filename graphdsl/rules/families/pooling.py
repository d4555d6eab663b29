"""Max, average and fractional pooling, with their first and second gradients."""

from __future__ import annotations

from graphdsl.rules import checks, devices, windows
from graphdsl.rules.context import RuleContext, Sizes, Table
from graphdsl.rules.windows import Layout

_OVER_CHANNELS = "MaxPool MaxPoolV2"
_SPATIAL = "AvgPool3D MaxPool3D QuantizedAvgPool QuantizedMaxPool"
_SECOND_GRADIENTS = "MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGradGrad"
_GRADIENTS = (
    "AvgPoolGrad AvgPool3DGrad MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad MaxPoolGradWithArgmax "
    f"{_SECOND_GRADIENTS}"
)


def _channel_pooling(n: RuleContext) -> None:
    layout = Layout.of(n)
    ksize, strides = layout.per_axis(n, "ksize"), layout.per_axis(n, "strides")
    window, stride = ksize[layout.channel], strides[layout.channel]
    hint = f"the order is {layout.legend()}"
    if window == 1:
        return
    if max(layout.spatial(ksize)) > 1:
        message = f"{n.subject('ksize')} is {ksize}, but cannot cover both space and channels"
        raise n.error("invalid-window", "ksize", message, hint)
    if window != stride:
        message = f"the stride of {n.op} must equal the window, which is {window}"
        raise n.error("invalid-window", "strides", f"over the channels, {message}", hint)
    channels = checks.expect_rank(n, "input", 4)[layout.channel]
    if channels and channels % window:
        message = f"a window of {window} does not divide the {channels} channels"
        raise n.error("invalid-window", "ksize", message, hint)
    raise devices.not_on("gpu", n, "ksize", "cannot pool channels", "pin it to /CPU:0")


def _channel_stride(n: RuleContext) -> None:
    layout = Layout.of(n)
    window, stride = (layout.per_axis(n, field)[layout.channel] for field in ("ksize", "strides"))
    if window == 1 and stride > 1:
        message = f"{n.op} ignores a stride over the channels, though its inferred shape does not"
        raise n.error("invalid-window", "strides", message, f"the order is {layout.legend()}")


def _padding_below_window(n: RuleContext) -> None:
    layout = Layout.of(n)
    window = layout.spatial(layout.per_axis(n, "ksize"))
    for pads, width in zip(windows.padding_pairs(n, layout), window, strict=True):
        if max(pads) >= width:
            message = f"{n.op} pads by {max(pads)}, which must be less than its window of {width}"
            raise n.error("invalid-window", "explicit_paddings", message)


def _before_and_after(n: RuleContext) -> tuple[Sizes, Sizes]:
    layout = Layout.of(n)
    image = windows.shape_in(n, n.first("orig_input", "orig_input_shape", "input"), layout.rank)
    window = layout.spatial(layout.per_axis(n, "ksize"))
    return image, windows.slid(n, image, window, image[layout.channel])


def _gradient_shapes(n: RuleContext) -> None:
    image, pooled = _before_and_after(n)
    for field in filter(n.has, ("orig_output", "argmax")):
        checks.expect(n, field, pooled, "what pooling gives")
    if "GradGrad" in n.op:
        hint = "a second gradient takes a tensor like the input, and gives one like the output"
        checks.expect(n, "grad", image, "like the input", hint)
    else:
        checks.expect(n, "grad", pooled, "what pooling gives")


def _same_window_as_forward(n: RuleContext) -> None:
    forward, layout = n.source("orig_output")[0], Layout.of(n)
    if forward.op in ("MaxPool", "MaxPoolV2", "MaxPool3D"):
        for field in ("ksize", "strides"):
            ours, theirs = layout.per_axis(n, field), forward.numbers(field)
            if ours != theirs:
                message = f"{n.subject(field)} is {ours}, but orig_output was pooled with {theirs}"
                raise n.error("wrong-pairing", field, message, "give both the same value")


def _silent_zeros(n: RuleContext) -> None:
    if n.body.device is not None or devices.target(n) == "gpu":
        return
    image, pooled = _before_and_after(n)
    is_held = n.source("grad")[0].op in ("Placeholder", "Const")
    if not is_held and checks.fits(image, pooled) and max(n.numbers("strides")) == 1:
        message = f"on a CPU, {n.op} can return all zeros when its result is as large as grad"
        raise n.warning("silent-zeros", "grad", message, "build with --device cpu, which avoids it")


def _fractional_ratio(n: RuleContext) -> None:
    field = "pooling_ratio"
    checks.expect_count(n, field, 4, Layout.of(n).legend())
    ratios = n.numbers(field)
    if ratios[0] != 1 or ratios[3] != 1:
        message = f"{n.subject(field)} must be 1 for the batch and the channels"
        raise n.error("invalid-window", field, message)
    if not n.attrs["deterministic"] and (n.attrs["seed"] or n.attrs["seed2"]):
        message = f"{n.op} takes a seed only with `deterministic: true`"
        raise n.error("conflicting-attributes", "seed" if n.attrs["seed"] else "seed2", message)
    for ratio, size in zip(ratios, n.dims("value", 4), strict=True):
        if size is not None and ratio > size:
            message = f"{n.subject(field)} holds {ratio:g}, but {n.shaped('value')}"
            raise n.error("invalid-window", field, message)


RULES: Table = {
    _OVER_CHANNELS: [windows.steps("ksize strides", over_channels=True), _channel_pooling],
    "AvgPool MaxPoolWithArgmax": [
        windows.steps("ksize"),
        windows.steps("strides", over_channels=True),
    ],
    f"{_OVER_CHANNELS} AvgPool MaxPoolWithArgmax": [_channel_stride],
    f"{_SPATIAL} {_GRADIENTS}": [windows.steps("ksize strides")],
    "MaxPool MaxPoolGrad": [windows.explicit_padding, _padding_below_window],
    f"{_OVER_CHANNELS} AvgPool {_SPATIAL} {_GRADIENTS}": [windows.channels_last_on_cpu],
    f"{_GRADIENTS} MaxPoolGradGradWithArgmax": [
        checks.sizes("orig_input_shape"),
        _same_window_as_forward,
        _gradient_shapes,
    ],
    _SECOND_GRADIENTS: [_silent_zeros],
    "MaxPoolWithArgmax": [checks.not_empty("input")],
    "FractionalMaxPool FractionalAvgPool": [checks.within("pooling_ratio", 1), _fractional_ratio],
}

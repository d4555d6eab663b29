"""Convolutions and pooling: their windows, padding and groups."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from graphdsl.consumers.opencv import NARROW_IMAGE
from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)

_MOST_GROUPS = 256


def _require_channels_last(w: Site) -> None:
    w.require(w.attrs["data_format"] in ("NHWC", "NDHWC", "CHANNELS_LAST"))


@rewrite("MaxPoolV2 MaxPoolGradV2 MaxPoolGradGradV2")
def window_as_attributes(w: Site) -> list[Value]:
    window = {name: w.numbers(name) for name in ("ksize", "strides")}
    return w.instead(w.node.op.removesuffix("V2"), w.args[:-2], **window)


@rewrite("Conv")
def of_its_own_rank(w: Site) -> list[Value]:
    _require_channels_last(w)
    rank = len(w.attrs["strides"])
    w.require(w.attrs["batch_dims"] == 1 and rank in (4, 5))
    w.require(rank == 4 or w.attrs["padding"] != "EXPLICIT")
    op, layout = ("Conv2D", "NHWC") if rank == 4 else ("Conv3D", "NDHWC")
    return w.instead(op, w.args, data_format=layout, dilations=w.attrs["dilations"] or [1] * rank)


@rewrite("Conv2D DepthwiseConv2dNative MaxPool")
def padded_beforehand(w: Site) -> list[Value]:
    w.require(w.attrs["padding"] == "EXPLICIT")
    return _on_padded(w, np.reshape(w.attrs["explicit_paddings"], (-1, 2)).tolist())


def _on_padded(w: Site, margins: list[list[int]]) -> list[Value]:
    x, *rest = w.args
    if w.node.op == "MaxPool":
        lowest = -math.inf if x.dtype.kind == "float" else np.iinfo(x.dtype.numpy).min
        x = w.op("PadV2", x, margins, lowest)
    else:
        x = w.op("Pad", x, margins)
    return w.same([x, *rest], padding="VALID", explicit_paddings=())


@rewrite("Conv2D Conv3D")
def one_group_at_a_time(w: Site) -> Value:
    _require_channels_last(w)
    channels, each, last = w.dims()[-1], w.dims(1)[-2], len(w.dims()) - 1
    w.require(channels and each and 1 < channels // each <= _MOST_GROUPS)
    assert channels and each
    groups = zip(*(w.split(value, channels // each, last) for value in w.args), strict=True)
    return w.concat([w.same(group)[0] for group in groups], last)


@rewrite("Conv2D DepthwiseConv2dNative")
def with_spread_filter(w: Site) -> list[Value]:
    """Puts zeros between the filter's items, in place of dilations."""
    _require_channels_last(w)
    (_, down, across, _), filters = w.attrs["dilations"], w.input_value("filter")
    w.require(down * across > 1 and filters is not None)
    assert filters is not None
    rows, columns, *rest = filters.shape
    spread = np.zeros(((rows - 1) * down + 1, (columns - 1) * across + 1, *rest), filters.dtype)
    spread[::down, ::across] = filters
    return w.same([w.args[0], w.like(spread, w.args[0])], dilations=[1] * 4)


@rewrite("Conv2D DepthwiseConv2dNative MaxPool")
def same_padding_beforehand(w: Site) -> list[Value]:
    _require_channels_last(w)
    w.require(w.attrs["padding"] == "SAME" and {"padding=SAME", NARROW_IMAGE} & {*w.limit.facts})
    window = w.attrs["ksize"][1:3] if w.node.op == "MaxPool" else w.dims(1)[:2]
    steps, dilations = w.attrs["strides"][1:3], w.attrs.get("dilations", (1,) * 4)[1:3]
    # Without a stride, the margins are the same for every size.
    sizes = [1 if step == 1 else size for size, step in zip(w.dims()[1:3], steps, strict=True)]
    w.require(None not in (*sizes, *window))
    margins = []
    for size, items, step, dilation in zip(sizes, window, steps, dilations, strict=True):
        assert size is not None and items is not None
        total = max(0, (size - 1) // step * step + (items - 1) * dilation + 1 - size)
        margins.append([total // 2, total - total // 2])
    return _on_padded(w, [[0, 0], *margins, [0, 0]])


@rewrite("ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def with_two_channels(w: Site) -> Value:
    w.require(w.dims()[-1] == 1)
    (resized,) = w.same([w.concat(w.args[:1] * 2, 3), w.args[1]])
    return w.op("Slice", resized, [0] * 4, [-1, -1, -1, 1])

"""The geometry that convolutions and pooling share: layouts, strides, padding, output sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks, devices
from graphdsl.rules.checks import T
from graphdsl.rules.context import NotStatic, Rule, RuleContext, Sizes

_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


class Layout(NamedTuple):
    rank: int
    channel: int

    @classmethod
    def of(cls, n: RuleContext) -> Layout:
        name = n.attrs.get("data_format")
        rank = 5 if "3D" in n.op or "Volume" in n.op else 4
        rank = len(n.attrs["strides"]) if n.op == "Conv" else rank
        if name == "NCHW_VECT_C" or n.attrs.get("batch_dims", 1) != 1 or rank < 3:
            raise NotStatic
        return cls(rank, 1 if name in _CHANNELS_FIRST else rank - 1)

    def spatial(self, items: Sequence[T]) -> list[T]:
        return [item for axis, item in enumerate(items) if axis not in (0, self.channel)]

    def join(self, batch: T, spatial: Sequence[T], channels: T) -> tuple[T, ...]:
        return (batch, channels, *spatial) if self.channel == 1 else (batch, *spatial, channels)

    def legend(self) -> str:
        spatial = ("depth", "height", "width")[2 - self.rank :]
        return ", ".join(self.join("batch", spatial, "channels"))

    def per_axis(self, n: RuleContext, field: str) -> list[int]:
        """Returns a stride, window or rate for each axis: ones where the op has no such field."""
        numbers = n.numbers(field) if n.has(field) else []
        numbers = numbers or [1] * self.rank
        if len(numbers) != self.rank or min(numbers) < 1:
            raise NotStatic
        return numbers


def steps(fields: str, over_channels: bool = False) -> Rule:
    """Requires a positive number per axis: 1 for the batch and, by default, for the channels."""

    def check(n: RuleContext, field: str) -> None:
        layout, numbers = Layout.of(n), n.numbers(field)
        if n.op == "Conv" and not numbers:
            return
        checks.expect_count(n, field, layout.rank, layout.legend())
        written = f"{n.subject(field)} is {numbers}"
        if min(numbers) < 1:
            raise n.error("invalid-window", field, f"{written}, but each number must be positive")
        for axis, name in ((0, "batch"), (layout.channel, "channels")):
            if numbers[axis] != 1 and not (over_channels and name == "channels"):
                message = f"{written}, but must be 1 for the {name}"
                raise n.error("invalid-window", field, message, f"the order is {layout.legend()}")

    return checks.each(fields, check)


def explicit_padding(n: RuleContext) -> None:
    layout, field = Layout.of(n), "explicit_paddings"
    pads = n.numbers(field)
    if n.attrs["padding"] != "EXPLICIT":
        if pads:
            message = f"{n.subject(field)} is given, but padding is {n.attrs['padding']}"
            raise n.error("conflicting-attributes", field, message, "write `padding: EXPLICIT`")
        return
    checks.expect_count(n, field, 2 * layout.rank, f"a pair for each of {layout.legend()}")
    if min(pads) < 0 or any(pads[:2] + pads[2 * layout.channel :][:2]):
        message = f"{n.subject(field)} cannot be negative, and must be 0 for batch and channels"
        raise n.error("invalid-window", field, message, f"the order is {layout.legend()}")


def channels_last_on_cpu(n: RuleContext) -> None:
    name = n.attrs.get("data_format")
    if name in _CHANNELS_FIRST or name == "NCHW_VECT_C":
        hint = "put the channels last, or run it on a GPU"
        raise devices.not_on("cpu", n, "data_format", f"does not take {name}", hint)


def padding_pairs(n: RuleContext, layout: Layout) -> list[tuple[int, int]]:
    """Returns the explicit padding before and after each spatial axis."""
    pads = n.numbers("explicit_paddings") if n.has("explicit_paddings") else []
    if len(pads) != (2 * layout.rank if n.attrs["padding"] == "EXPLICIT" else 0):
        raise NotStatic
    pads = pads or [0] * 2 * layout.rank
    return layout.spatial(list(zip(pads[::2], pads[1::2], strict=True)))


def slid(n: RuleContext, image: Sizes, window: Sequence[int | None], channels: int | None) -> Sizes:
    """Returns the shape that results from sliding a window over an image."""
    layout = Layout.of(n)
    strides = layout.spatial(layout.per_axis(n, "strides"))
    rates = layout.spatial(layout.per_axis(n, "rates" if n.has("rates") else "dilations"))
    axes = zip(layout.spatial(image), window, strides, rates, padding_pairs(n, layout), strict=True)
    sizes: list[int | None] = []
    for size, width, stride, rate, pads in axes:
        if size is not None and n.attrs["padding"] == "SAME":
            sizes.append(-(-size // stride))
        elif size is None or width is None:
            sizes.append(None)
        else:
            reach = (width - 1) * rate + 1
            if (room := size + sum(pads) - reach + stride) <= -stride:
                message = f"the window of {n.op} spans {reach}, in an image of {show_dims(image)}"
                raise n.error("invalid-window", "padding", message, "write `padding: SAME`")
            sizes.append(max(room // stride, 0))
    return layout.join(image[0], sizes, channels)


def shape_in(n: RuleContext, field: str, rank: int) -> Sizes:
    """Returns the shape of a tensor, or the value of a field such as `input_sizes` as a shape."""
    if not field.endswith(("_size", "_sizes", "_shape")):
        return checks.expect_rank(n, field, rank)
    checks.expect_rank(n, field, 1)
    checks.expect_count(n, field, rank, "a size for each axis")
    return n.spelled_shape(field)

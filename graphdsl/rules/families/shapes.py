"""Reshapes, slices, pads, splits, tiles and broadcasts."""

from __future__ import annotations

import math
from itertools import zip_longest

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import NotStatic, RuleContext, Sizes, Table


def _reshape(n: RuleContext) -> None:
    # A shape that is worked out at run time is costly to evaluate, and seldom fixed.
    if n.tensor("tensor").node not in n.body.of_open_size or n.source("shape")[0].op != "Const":
        return
    target = n.numbers("shape")
    if min(target, default=1) > 0 and None in (dims := n.dims("tensor")) and 0 not in dims:
        size = math.prod(target) // math.prod(filter(None, dims))
        fault = f"reshaping it to {show_dims(target)} succeeds only if the unknown size is {size}"
        message = f"{n.shaped('tensor')}, so {fault}"
        raise n.warning("fixed-size", "shape", message, "write -1 for the size that varies")


def _slice(n: RuleContext) -> None:
    begins = n.partial("begin")
    if (lowest := min((b for b in begins if b is not None), default=0)) < 0:
        message = f"{n.subject('begin')} holds {lowest}, but cannot be negative"
        hint = "Slice does not count from the end; StridedSlice does"
        raise n.error("index-out-of-range", "begin", message, hint)
    dims = n.dims("input", len(begins))
    for axis, (begin, size, limit) in enumerate(zip(begins, n.partial("size"), dims, strict=False)):
        end = (begin or 0) + max(size or 0, 0)
        if limit is not None and end > limit:
            field = "begin" if (begin or 0) > limit else "size"
            message = f"the slice reaches {end} on axis {axis}, but {n.shaped('input')}"
            hint = "size is a length; -1 takes the rest"
            raise n.error("index-out-of-range", field, message, hint)


def _sliced(n: RuleContext, dims: Sizes) -> Sizes:
    """Returns the shape that a strided slice takes from a tensor of this shape."""
    (count,) = checks.expect_rank(n, "begin", 1)
    for field in ("end", "strides"):
        checks.expect(n, field, (count,), "like begin")
    if count is None:
        raise NotStatic

    def is_set(mask: str, index: int) -> bool:
        return bool(n.attrs[f"{mask}_mask"] >> index & 1)

    if n.attrs["ellipsis_mask"] & (n.attrs["ellipsis_mask"] - 1):
        raise n.error("invalid-axis", "ellipsis_mask", f"{n.op} takes at most one ellipsis")
    taking = [i for i in range(count) if not is_set("ellipsis", i) and not is_set("new_axis", i)]
    if len(taking) > len(dims):
        message = f"{n.op} slices {len(taking)} axes of a tensor of the shape {show_dims(dims)}"
        raise n.error("invalid-axis", "begin", message)
    rest, found = list(dims), []
    bounds = zip(n.numbers("begin"), n.numbers("end"), n.numbers("strides"), strict=True)
    for index, (begin, end, stride) in enumerate(bounds):
        if is_set("ellipsis", index):
            found += [rest.pop(0) for _ in range(len(dims) - len(taking))]
            continue
        if index not in taking:
            found.append(1)
            continue
        size = rest.pop(0)
        if stride == 0 or (stride < 0 and is_set("shrink_axis", index)):
            message = f"{n.subject('strides')} cannot hold {stride} here"
            raise n.error("out-of-range", "strides", message)
        if not is_set("shrink_axis", index):
            start = None if is_set("begin", index) else begin
            stop = None if is_set("end", index) else end
            found.append(size and len(range(size)[start:stop:stride]))
        elif size is not None and not -size <= begin < size:
            message = f"{n.subject('begin')} holds {begin}, for an axis of {size}"
            raise n.error("index-out-of-range", "begin", message)
    return (*found, *rest)


def _slice_gradient(n: RuleContext) -> None:
    checks.expect(n, "dy", _sliced(n, n.spelled_shape("shape")), "like the slice")


def _slice_update(n: RuleContext) -> None:
    target = _sliced(n, n.dims(n.first("ref", "input")))
    if 0 not in target and not checks.broadcasts_to(n.dims("value"), target):
        raise checks.wrong_shape(n, "value", f"broadcast to the slice's {show_dims(target)}")


def _mirror_widths(n: RuleContext) -> None:
    mode, pads = n.attrs["mode"], n.value("paddings").tolist()
    dims = n.result_dims() if n.op == "MirrorPadGrad" else n.dims("input")
    for axis, (pair, size) in enumerate(zip(pads, dims, strict=False)):
        if size is not None and max(pair) > (limit := size - (mode == "REFLECT")):
            message = f"{mode} can pad an axis of {size} by at most {limit}, not by {max(pair)}"
            raise n.error("out-of-range", "paddings", f"{message} (axis {axis})")


def _broadcast_to(n: RuleContext) -> None:
    target = n.spelled_shape("shape")
    if not checks.broadcasts_to(n.dims("input"), target):
        raise checks.wrong_shape(n, "input", f"broadcast to {show_dims(target)}")


def _broadcast_shapes(n: RuleContext) -> None:
    first, second = n.numbers("s0"), n.numbers("s1")
    pairs = zip_longest(first[::-1], second[::-1], fillvalue=1)
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise n.error("wrong-shape", "s1", f"the shapes {first} and {second} do not broadcast")


RULES: Table = {
    "Reshape QuantizedReshape": [_reshape],
    "Slice": [_slice],
    "StridedSliceGrad": [checks.sizes("shape"), _slice_gradient],
    "StridedSliceAssign ResourceStridedSliceAssign TensorStridedSliceUpdate": [_slice_update],
    "PadV2": [checks.scalar("constant_values")],
    "MirrorPad MirrorPadGrad FusedPadConv2D": [checks.max_rank("input", 5), _mirror_widths],
    "Tile Fill Empty BroadcastTo": [checks.sizes("multiples dims shape")],
    "BroadcastTo": [_broadcast_to],
    "BroadcastArgs BroadcastGradientArgs": [_broadcast_shapes],
}

"""Ops that only make or rearrange a shape, by others."""

from __future__ import annotations

import math
from functools import partial

from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.ir import dtypes
from graphdsl.passes.rewriter import Size, Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)


def _nearly_known(w: Site) -> list[int]:
    """Returns the result's shape as Reshape takes it."""
    dims = w.result_dims()
    w.require(dims.count(None) < 2 and 0 not in dims)
    return [-1 if size is None else size for size in dims]


@rewrite("Squeeze ExpandDims")
def as_reshape(w: Site) -> Value:
    sizes = _nearly_known(w)
    return w.reshape(w.args[0], *sizes)


@rewrite("ShapeN")
def one_shape_each(w: Site) -> list[Value]:
    return [w.op("Shape", value, out_type=w.attrs["out_type"]) for value in w.args]


@rewrite("Size")
def product_of_shape(w: Site) -> Value:
    return w.op("Prod", w.op("Shape", w.args[0], out_type=w.attrs["out_type"]), [0])


@rewrite("Rank")
def known_rank(w: Site) -> Value:
    return w.constant(len(w.dims()))


@rewrite("ZerosLike OnesLike")
def filled_alike(w: Site) -> Value:
    w.require(w.dtype.kind in ("float", "int", "bool"))
    (x,) = w.args
    return w.op("Fill", w.op("Shape", x), w.like(w.node.op == "OnesLike", x))


@rewrite("Fill")
def broadcast_value(w: Site) -> Value:
    return w.op("BroadcastTo", w.args[1], w.args[0])


@rewrite("BroadcastTo")
def tiled(w: Site) -> Value:
    result, dims = w.result_dims(), w.dims()
    w.require(result)
    x, shape = w.args
    own = [1] * (len(result) - len(dims)) + w.sizes(x, dims)
    x = w.reshape(x, *own) if len(dims) < len(result) else x
    divisors = w.op("Maximum", w.vector(own), 1)
    multiples = w.op("FloorDiv", w.cast(shape, dtypes.INT32), divisors)
    return w.op("Tile", x, multiples)


@rewrite("Tile")
def concatenated(w: Site) -> Value:
    multiples = w.numbers("multiples")
    w.require(all(0 < count <= 64 for count in multiples))
    x = w.args[0]
    for axis, count in enumerate(multiples):
        x = w.concat([x] * count, axis)
    return x


@rewrite("Concat")
def axis_last(w: Site) -> Value:
    return w.op("ConcatV2", w.args[1:], w.args[0])


@rewrite("Pack")
def expanded_and_joined(w: Site) -> Value:
    axis = w.attrs["axis"]
    return w.concat([w.op("ExpandDims", value, axis) for value in w.args], axis)


@rewrite("Split SplitV Unpack")
def as_slices(w: Site) -> list[Value]:
    op, place = w.node.op, int(w.node.op == "Split")
    dims = w.dims(place)
    axis = w.numbers("axis" if op == "Unpack" else "split_dim")[0] % len(dims)
    whole, count = dims[axis], w.attrs["num" if op == "Unpack" else "num_split"]
    if op == "SplitV":
        sizes = w.numbers("size_splits")
        w.require(whole is not None or -1 not in sizes[:-1])
        sizes = [size if size >= 0 or whole is None else whole - sum(sizes) - 1 for size in sizes]
    else:
        w.require(whole is not None or op == "Unpack")
        sizes = [(whole or count) // count] * count
    parts = []
    for index, size in enumerate(sizes):
        begin, extent = [0] * len(dims), [-1] * len(dims)
        begin[axis], extent[axis] = sum(sizes[:index]), size
        part = w.op("Slice", w.args[place], begin, extent)
        parts.append(w.op("Squeeze", part, squeeze_dims=[axis]) if op == "Unpack" else part)
    return parts


@rewrite("SplitV")
def as_gathers(w: Site) -> list[Value]:
    """For sizes that are known only at run time, one of which may be -1."""
    w.require(not w.is_constant("size_splits"))
    dims, x = w.dims(), w.args[0]
    axis = w.numbers("split_dim")[0] % len(dims)
    given = w.cast(w.args[1], dtypes.INT32)
    rest = w.tensor(w.sizes(x, dims)[axis]) - w.op("Sum", given, [0])
    sizes = given + w.cast(w.op("Less", given, 0), dtypes.INT32) * rest
    start, parts = w.constant(0), []
    for size in w.ops("Unpack", sizes, num=w.attrs["num_split"]):
        parts.append(w.op("GatherV2", x, w.op("Range", start, start + size, 1), axis))
        start = start + size
    return parts


@rewrite("Transpose")
def with_fewer_axes(w: Site) -> Value:
    """Leaves out the axes of size 1, and merges those that stay side by side."""
    dims, sizes = w.dims(), _nearly_known(w)
    order = [axis % len(dims) for axis in w.numbers("perm")]
    kept = [axis for axis in range(len(dims)) if dims[axis] != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    w.require(len(runs) < len(dims))
    x = w.args[0]
    if len(runs) > 1:
        merged = [max(-1, math.prod(dims[axis] or -1 for axis in run)) for run in sorted(runs)]
        x = w.op("Transpose", w.reshape(x, *merged), list(map(sorted(runs).index, runs)))
    return w.reshape(x, *sizes)


@rewrite("DepthToSpace SpaceToDepth")
def by_transposing(w: Site) -> Value:
    w.require(w.attrs["data_format"] == "NHWC")
    sizes, block, (_, rows, columns, depth) = _nearly_known(w), w.attrs["block_size"], w.dims()
    w.require(rows and columns and depth)
    assert rows and columns and depth
    parts: list[Size]
    if w.node.op == "DepthToSpace":
        parts = [-1, columns, block, depth // block]
    else:
        parts = [-1, block, columns // block, block * depth]
    return w.reshape(w.op("Transpose", w.reshape(w.args[0], *parts), [0, 2, 1, 3]), *sizes)


@rewrite("PadV2")
def padded_with_zeros(w: Site) -> Value:
    """Pads with zeros, and then chooses the value wherever ones were padded with zeros."""
    w.require(w.dtype.kind in ("float", "int"))
    x, margins, value = w.args
    padded = w.op("Pad", x, margins)
    if (known := w.input_value("constant_values")) is not None and not known.any():
        return padded
    inside = w.op("Pad", w.op("Fill", w.op("Shape", x), 1.0), margins)
    return w.where(w.op("Greater", inside, 0), padded, value)


@rewrite("MirrorPad")
def mirrored(w: Site) -> Value:
    dims, margins = w.dims(), w.numbers("paddings")
    w.require(all(dims[index // 2] for index, margin in enumerate(margins) if margin))
    x, skip = w.args[0], int(w.attrs["mode"] == "REFLECT")
    for axis, size in enumerate(dims):
        before, after = margins[2 * axis : 2 * axis + 2]
        if size and (before or after):
            front, back = range(skip, before + skip), range(size - skip - after, size - skip)
            x = w.op("GatherV2", x, [*reversed(front), *range(size), *reversed(back)], axis)
    return x


@rewrite("LinSpace")
def evenly_spaced(w: Site) -> Value:
    (count,) = w.numbers("num")
    start, stop, _ = w.args
    shares = w.like([index / max(count - 1, 1) for index in range(count)], start)
    return start * (1 - shares) + stop * shares

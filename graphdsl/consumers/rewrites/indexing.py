"""Gathers and scatters by others."""

from __future__ import annotations

from functools import partial

import numpy as np

from graphdsl import registry
from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.ir import dtypes
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)


@rewrite("ReverseV2 Roll")
def gathered_in_order(w: Site) -> Value:
    dims, axes = w.dims(), w.numbers("axis")
    shifts = w.numbers("shift") if w.node.op == "Roll" else [None] * len(axes)
    x = w.args[0]
    sizes = w.sizes(x, dims)
    for axis, shift in zip(axes, shifts, strict=True):
        size = w.tensor(sizes[axis])
        places = w.op("Range", 0, size, 1)
        order = size - places - 1 if shift is None else w.op("FloorMod", places - shift, size)
        x = w.op("GatherV2", x, order, axis % len(dims))
    return x


@rewrite("Gather")
def along_the_first_axis(w: Site) -> Value:
    return w.op("GatherV2", *w.args, 0)


@rewrite("GatherNd")
def from_flat_table(w: Site) -> Value:
    dims, (*_, depth) = w.dims(), w.dims(1) or (None,)
    w.require(depth and None not in dims[1:] and 0 not in dims)
    assert depth
    table, indices = w.args
    steps = np.cumprod([1, *dims[depth - 1 : 0 : -1]])[::-1]
    places = w.op("Sum", indices * w.like(steps, indices), [len(w.dims(1)) - 1])
    return w.op("GatherV2", w.reshape(table, -1, *dims[depth:]), places, 0)  # type: ignore[arg-type]


@rewrite("OneHot")
def by_comparing(w: Site) -> Value:
    rank = len(w.dims()) + 1
    indices, depth, on, off = w.args
    axis = w.attrs["axis"] % rank
    classes = w.cast(w.op("Range", 0, depth, 1), indices.dtype)
    classes = w.reshape(classes, -1, *[1] * (rank - axis - 1))
    return w.where(w.op("Equal", w.op("ExpandDims", indices, axis), classes), on, off)


@rewrite("MatrixBandPart")
def masked_band(w: Site) -> Value:
    w.require(w.dtype.kind in ("float", "int", "bool"))
    dims, (lower,), (upper,) = w.dims(), w.numbers("num_lower"), w.numbers("num_upper")
    x = w.args[0]
    rows, columns = (w.op("Range", 0, w.tensor(size), 1) for size in w.sizes(x, dims)[-2:])
    below = w.reshape(rows, -1, 1) - columns
    for count, distance in ((lower, below), (upper, below * -1)):
        if count >= 0:
            x = w.where(w.op("LessEqual", distance, count), x, 0)
    return x


@rewrite("TensorScatterAdd TensorScatterSub")
def plus_scattered(w: Site) -> Value:
    x, indices, updates = w.args
    spread = w.op("ScatterNd", indices, updates, w.op("Shape", x, out_type=indices.dtype))
    return x + spread if w.node.op == "TensorScatterAdd" else x - spread


@rewrite("TensorScatterUpdate")
def chosen_where_scattered(w: Site) -> Value:
    """ScatterNd adds up what goes to one place, so the places must be known to differ."""
    *rows, _ = w.dims(1) or (None,)
    known = w.input_value("indices")
    places = None if known is None else known.reshape(-1, known.shape[-1])
    are_distinct = places is not None and len(np.unique(places, axis=0)) == len(places)
    w.require(w.dtype.kind in ("float", "int") and (are_distinct or set(rows) == {1}))
    x, indices, updates = w.args
    shape = w.op("Shape", x, out_type=indices.dtype)
    is_written = w.op("ScatterNd", indices, w.op("Fill", w.op("Shape", updates), 1.0), shape)
    return w.where(w.op("Greater", is_written, 0), w.op("ScatterNd", indices, updates, shape), x)


@rewrite("ScatterNd")
def added_to_zeros(w: Site) -> Value:
    w.require(w.attrs["T"].kind in ("float", "int"))
    indices, updates, shape = w.args
    return w.op("TensorScatterAdd", w.op("Fill", shape, w.like(0, updates)), indices, updates)


@rewrite("ReverseSequence")
def gathered_by_length(w: Site) -> Value:
    dims, batch, time = w.dims(), w.attrs["batch_dim"], w.attrs["seq_dim"]
    w.require({batch, time} == {0, 1})
    x, lengths = w.args
    order = [batch, time, *range(2, len(dims))]
    x = w.op("Transpose", x, order) if batch else x
    steps = w.op("Range", 0, w.tensor(w.sizes(x, [dims[axis] for axis in order])[1]), 1)
    lengths = w.reshape(w.cast(lengths, dtypes.INT32), -1, 1)
    places = w.where(w.op("Less", steps, lengths), lengths - steps - 1, steps)
    result = w.op("GatherV2", x, places, 1, batch_dims=1)
    return w.op("Transpose", result, order) if batch else result


@rewrite("SegmentSum")
def as_unsorted(w: Site) -> Value:
    x, ids = w.args
    return w.op("UnsortedSegmentSum", x, ids, w.cast(w.op("Max", ids, [0]), dtypes.INT32) + 1)


@rewrite("DenseBincount Bincount")
def by_summing_segments(w: Site) -> Value:
    w.require(len(w.dims()) == 1 and (0 in w.dims(2) or None not in w.dims(2)))
    values, size, weights = w.args
    if 0 in w.dims(2) or w.attrs.get("binary_output"):
        weights = w.op("Fill", w.op("Shape", values), w.like(1, weights))
    # One more segment takes the values that are too large to count.
    sums = w.op("UnsortedSegmentSum", weights, w.op("Minimum", values, size), size + 1)
    counts = w.op("Slice", sums, [0], w.reshape(w.cast(size, dtypes.INT32), 1))
    return w.op("Minimum", counts, 1) if w.attrs.get("binary_output") else counts


@rewrite("Bucketize")
def by_counting_boundaries(w: Site) -> Value:
    w.require(w.dtype is dtypes.FLOAT32 and w.attrs["boundaries"])
    rank, x = len(w.dims()), w.args[0]
    is_below = w.op("Less", w.op("ExpandDims", x, rank), w.like(w.attrs["boundaries"], x))
    return len(w.attrs["boundaries"]) - w.op("Sum", w.cast(is_below, dtypes.INT32), [rank])


@rewrite("LowerBound UpperBound")
def by_counting_items(w: Site) -> Value:
    items, values = w.op("ExpandDims", w.args[0], 1), w.op("ExpandDims", w.args[1], 2)
    is_before = w.op("Less" if w.node.op == "LowerBound" else "LessEqual", items, values)
    return w.op("Sum", w.cast(is_before, registry.output_types(w.node)[0]), [2])


@rewrite(
    "MatrixDiagV3 MatrixDiagV2 MatrixDiagPartV3 MatrixDiagPartV2 MatrixSetDiagV3 MatrixSetDiagV2"
)
def main_diagonal(w: Site) -> Value:
    """For the main diagonal alone, the first version of each op does the same."""
    w.require(not any(w.numbers("k")))
    older = w.node.op[:-2]
    if older == "MatrixDiag":
        padding = w.input_value("padding_value")
        w.require(w.numbers("num_rows") == w.numbers("num_cols") == [-1])
        w.require(padding is not None and not padding.any())
    return w.op(older, *w.args[: len(registry.get(older).inputs)])


@rewrite("MatrixDiag")
def masked_diagonal(w: Site) -> Value:
    w.require(w.dtype.kind in ("float", "int", "bool"))
    dims, (x,) = w.dims(), w.args
    places = w.op("Range", 0, w.tensor(w.sizes(x, dims)[-1]), 1)
    return w.where(
        w.op("Equal", w.reshape(places, -1, 1), places), w.op("ExpandDims", x, len(dims)), 0
    )


@rewrite("MatrixDiagPart")
def gathered_diagonal(w: Site) -> Value:
    *batch, rows, columns = dims = w.dims()
    w.require(rows and columns)
    assert rows and columns
    flat = w.reshape(w.args[0], *w.sizes(w.args[0], dims)[:-2], rows * columns)
    return w.op(
        "GatherV2", flat, [i * (columns + 1) for i in range(min(rows, columns))], len(batch)
    )

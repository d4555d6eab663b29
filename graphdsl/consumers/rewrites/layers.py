"""Matrix products, normalisation and losses, by their parts."""

from __future__ import annotations

from functools import partial

import numpy as np

from graphdsl import registry
from graphdsl.consumers.facts import is_of_attribute
from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.ir import dtypes
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)

_IMAGE_AXES = [0, 1, 2]


@rewrite("BatchMatMulV3")
def in_one_dtype(w: Site) -> list[Value]:
    return w.instead("BatchMatMulV2", [w.cast(value, w.attrs["Tout"]) for value in w.args])


@rewrite("MatMul BatchMatMul BatchMatMulV2")
def transposed_beforehand(w: Site) -> list[Value]:
    names = ("transpose_a", "transpose_b") if w.node.op == "MatMul" else ("adj_x", "adj_y")
    ranks = [len(w.dims(index)) for index in range(2)]
    w.require(any(map(w.attrs.get, names)) and w.dtype.kind != "complex")
    operands = [
        w.op("Transpose", value, [*range(rank - 2), rank - 1, rank - 2]) if w.attrs[name] else value
        for value, name, rank in zip(w.args, names, ranks, strict=True)
    ]
    return w.same(operands, **dict.fromkeys(names, False))


@rewrite("BatchMatMul BatchMatMulV2")
def as_one_matrix(w: Site) -> Value:
    """With the same right side for the whole batch, the left sides are rows of one matrix."""
    dims, (inner, columns, *more) = w.dims(), w.dims(1)
    w.require(not (more or w.attrs["adj_x"] or w.attrs["adj_y"]) and inner and columns)
    assert inner and columns
    x, y = w.args
    if len(dims) == 2:
        return w.op("MatMul", x, y)
    product = w.op("MatMul", w.reshape(x, -1, inner), y)
    known = dims[:-1].count(None) < 2 and 0 not in dims
    batch = [-1 if n is None else n for n in dims] if known else w.sizes(x, dims)
    return w.reshape(product, *batch[:-1], columns)


@rewrite("BatchMatMulV2")
def with_one_batch_axis(w: Site) -> Value:
    result, shapes = w.result_dims(), (w.dims(), w.dims(1))
    w.require(None not in (*shapes[0], *shapes[1]) and 0 not in result)
    w.require(len(result) != 3 or shapes[0][:-2] != shapes[1][:-2])
    operands = []
    for value, dims in zip(w.args, shapes, strict=True):
        whole = [*result[:-2], *dims[-2:]]
        spread = value if list(dims) == whole else w.op("BroadcastTo", value, whole)
        operands.append(w.op("Reshape", spread, [-1, *dims[-2:]]))
    return w.op("Reshape", w.same(operands)[0], list(result))


@rewrite("BiasAdd")
def as_sum(w: Site) -> Value:
    trailing = len(w.dims()) - 2 if w.attrs["data_format"] == "NCHW" else 0
    x, bias = w.args
    return x + (w.reshape(bias, -1, *[1] * trailing) if trailing else bias)


@rewrite("Add AddV2 BiasAdd Mul RealDiv Sub")
def as_batch_norm(w: Site) -> Value:
    """Shifts or scales the last axis by a constant, with a variance that comes to 1."""
    w.require(w.dtype is dtypes.FLOAT32 and w.attrs.get("data_format", "NHWC") == "NHWC")
    op, result, (first, second) = w.node.op, w.result_dims(), w.inputs
    is_second = w.is_constant(second)
    w.require(is_second or (w.is_constant(first) and op != "RealDiv"))
    numbers, x = w.input_value(second if is_second else first), w.args[not is_second]
    w.require(numbers is not None and result and w.dims(not is_second) == result)
    assert numbers is not None
    w.require(
        result[-1] and numbers.size in (1, result[-1]) and numbers.size == (1, *numbers.shape)[-1]
    )
    w.require(len(result) == 4 or result.count(None) < 2)
    ones = np.ones(result[-1] or 0, np.float32)
    numbers, zeros = numbers.ravel() * ones, ones * 0
    if op in ("Mul", "RealDiv"):
        w.require(op == "Mul" or numbers.all())
        scale, offset = numbers if op == "Mul" else 1 / numbers, zeros
    else:
        scale = -ones if op == "Sub" and not is_second else ones
        offset = -numbers if op == "Sub" and is_second else numbers
    image = x if len(result) == 4 else w.reshape(x, -1, 1, 1, len(ones))
    parts = (w.like(part, x) for part in (scale, offset, zeros, ones / 2))
    y = w.op("FusedBatchNormV3", image, *parts, epsilon=0.5, is_training=False)
    return y if len(result) == 4 else w.reshape(y, *(-1 if n is None else n for n in result))


@rewrite("Mul")
def factors_as_images(w: Site) -> Value:
    """Puts an image before its scales, and makes other factors of one shape images of one pixel."""
    result, shapes = w.result_dims(), (w.dims(), w.dims(1))
    w.require(
        not any(map(w.is_constant, w.inputs)) and not all(map(is_of_attribute, w.limit.facts))
    )
    if len(result) == 4:
        w.require(shapes[0] != result == shapes[1])
        return w.args[1] * w.args[0]
    w.require(result and set(shapes) == {result} and None not in result[1:] and result[-1])
    x, y = (w.op("Reshape", value, [-1, 1, 1, result[-1]]) for value in w.args)
    return w.op("Reshape", x * y, [-1 if size is None else size for size in result])


@rewrite("Add AddV2 Sub")
def pixel_resized(w: Site) -> list[Value]:
    """Spreads an image of one pixel over the other's height and width."""
    result, shapes = w.result_dims(), (w.dims(), w.dims(1))
    w.require(w.dtype is dtypes.FLOAT32 and len(result) == 4 and all(result[1:3]))
    w.require(set(shapes) == {result, (result[0], 1, 1, result[3])} and shapes[0] != shapes[1])
    size = list(result[1:3])
    pairs = zip(w.args, shapes, strict=True)
    return w.same([v if d == result else w.op("ResizeNearestNeighbor", v, size) for v, d in pairs])


@rewrite("BiasAddGrad")
def sum_by_channel(w: Site) -> Value:
    rank = len(w.dims())
    channels = 1 if w.attrs["data_format"] == "NCHW" else rank - 1
    return w.op("Sum", w.args[0], [axis for axis in range(rank) if axis != channels])


@rewrite("LogSoftmax Softmax")
def from_exponentials(w: Site) -> Value:
    last, (x,) = [len(w.dims()) - 1], w.args
    shifted = x - w.op("Max", x, last, keep_dims=True)
    powers = w.op("Exp", shifted)
    total = w.op("Sum", powers, last, keep_dims=True)
    return w.divide(powers, total) if w.node.op == "Softmax" else shifted - w.op("Log", total)


@rewrite("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def from_log_softmax(w: Site) -> list[Value]:
    dims = w.dims()
    logits, labels = w.args
    logarithms = w.op("LogSoftmax", logits)
    if w.node.op == "SoftmaxCrossEntropyWithLogits":
        terms = labels * logarithms
    else:
        classes = w.tensor(w.sizes(logits, dims)[1])
        labels = w.op("OneHot", labels, classes, w.like(1, logits), 0)
        terms = w.where(w.op("Greater", labels, 0), logarithms, 0)  # another class may be -inf
    return [w.op("Sum", terms, [1]) * -1, w.op("Softmax", logits) - labels]


def _require_plain_images(w: Site) -> None:
    w.require(w.attrs["data_format"] == "NHWC" and w.dtype.kind == "float")


@rewrite("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def normalised_by_hand(w: Site) -> list[Value]:
    """The reserve spaces hold the mean and the variance that were used, as on a CPU."""
    _require_plain_images(w)
    x, scale, offset, mean, variance = w.args
    wide = w.cast(x, scale.dtype)
    kept = [mean, variance]
    if w.attrs["is_training"]:
        mean = w.op("Mean", wide, _IMAGE_AXES)
        variance = w.op("Mean", w.op("SquaredDifference", wide, mean), _IMAGE_AXES)
        count = w.cast(w.op("Size", x) // w.op("Size", scale), scale.dtype)
        seen = [mean, variance * w.divide(count, w.op("Maximum", count - 1, 1))]
        share = w.attrs["exponential_avg_factor"]
        kept = [
            n if share == 1 else o * (1 - share) + n * share
            for o, n in zip(kept, seen, strict=True)
        ]
    y = (wide - mean) * (scale * w.op("Rsqrt", variance + w.attrs["epsilon"])) + offset
    outputs = [w.cast(y, x.dtype), *kept, mean, variance]
    return outputs + [w.like(0, scale)] * (w.node.op == "FusedBatchNormV3")


@rewrite("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def normalisation_gradient(w: Site) -> list[Value]:
    _require_plain_images(w)
    gradient, x, scale, mean, variance = (w.cast(v, dtypes.FLOAT32) for v in w.args[:5])
    inverse = w.op("Rsqrt", variance + w.attrs["epsilon"])
    unit = (x - mean) * inverse
    sums = [w.op("Sum", value, _IMAGE_AXES) for value in (gradient * unit, gradient)]
    if w.attrs["is_training"]:
        along = w.op("Mean", gradient * unit, _IMAGE_AXES)
        gradient = gradient - w.op("Mean", gradient, _IMAGE_AXES) - unit * along
    d_x = w.cast(gradient * (scale * inverse), registry.output_types(w.node)[0])
    return [d_x, *sums, *[w.like([], scale)] * 2]

"""Arithmetic, comparisons and reductions, by simpler ones."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.ir import dtypes
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)


def _require_signed(w: Site) -> None:
    w.require(w.dtype.kind == "float" or w.dtype.numpy.kind == "i")


@rewrite("Neg")
def negation(w: Site) -> Value:
    _require_signed(w)
    return w.args[0] * -1


@rewrite("Sub")
def difference(w: Site) -> Value:
    _require_signed(w)
    return w.args[0] + w.args[1] * -1


@rewrite("Invert")
def complement(w: Site) -> Value:
    _require_signed(w)
    return -1 - w.args[0]


@rewrite("Square SquaredDifference")
def square(w: Site) -> Value:
    w.require(w.dtype.kind != "complex")
    x = w.args[0] if w.node.op == "Square" else w.args[0] - w.args[1]
    return x * x


@rewrite("Abs")
def absolute(w: Site) -> Value:
    _require_signed(w)
    return w.op("Maximum", w.args[0], w.args[0] * -1)


@rewrite("Sign")
def sign(w: Site) -> Value:
    _require_signed(w)
    (x,) = w.args
    return w.where(w.op("Greater", x, 0), w.like(1, x), w.where(w.op("Less", x, 0), -1, x))


@rewrite("AddN")
def sum_of_several(w: Site) -> Value:
    w.require(w.dtype.kind in ("float", "int"))
    return reduce(Value.__add__, w.args)


@rewrite("ClipByValue")
def clip(w: Site) -> Value:
    x, low, high = w.args
    return w.op("Maximum", w.op("Minimum", x, high), low)


@rewrite("Maximum Minimum")
def clip_on_one_side(w: Site) -> Value:
    w.require(w.dtype is dtypes.FLOAT32)
    is_second = w.is_constant("y")
    w.require((is_second or w.is_constant("x")) and not w.dims(is_second))
    x, bound = w.args if is_second else reversed(w.args)
    low, high = (bound, math.inf) if w.node.op == "Maximum" else (-math.inf, bound)
    return w.op("ClipByValue", x, low, high)


@rewrite("Minimum")
def minimum(w: Site) -> Value:
    w.require_floats()
    return w.op("Maximum", w.args[0] * -1, w.args[1] * -1) * -1


@rewrite("Reciprocal Inv")
def reciprocal(w: Site) -> Value:
    w.require_floats()
    return w.divide(1, w.args[0])


@rewrite("RealDiv")
def times_reciprocal(w: Site) -> Value:
    w.require_floats()
    return w.args[0] * w.op("Reciprocal", w.args[1])


@rewrite("Div TruncateDiv")
def quotient_towards_zero(w: Site) -> Value:
    _require_signed(w)
    x, y = w.args
    if w.dtype.kind == "float":
        w.require(w.node.op == "Div")
        return w.divide(x, y)
    w.require(w.dtype.size >= 4)
    return w.op("FloorDiv", x - w.op("TruncateMod", x, y), y)


@rewrite("FloorDiv")
def floored_quotient(w: Site) -> Value:
    w.require(w.dtype.numpy.kind == "i")
    x, y = w.args
    near = w.op("Div", x, y)  # however this rounds, the remainder shows it
    rest = x - near * y
    is_above = w.where(w.op("Less", y, 0), w.op("Greater", rest, 0), w.op("Less", rest, 0))
    return near - w.cast(is_above, x.dtype)


@rewrite("FloorMod")
def floored_remainder(w: Site) -> Value:
    w.require(w.dtype.numpy.kind == "i")
    x, y = w.args
    return x - w.op("FloorDiv", x, y) * y


@rewrite("Mod TruncateMod")
def remainder_towards_zero(w: Site) -> Value:
    _require_signed(w)
    x, y = w.args
    rest = w.op("FloorMod", w.op("Abs", x), w.op("Abs", y))
    return w.where(w.op("Less", x, 0), rest * -1, rest)


@rewrite("DivNoNan MulNoNan Xdivy Xlogy Xlog1py")
def zero_where_one_is(w: Site) -> Value:
    w.require_floats()
    (x, y), op = w.args, w.node.op
    if op in ("Xlogy", "Xlog1py"):
        plain = x * w.op("Log" if op == "Xlogy" else "Log1p", y)
    else:
        plain = x * y if op == "MulNoNan" else w.divide(x, y)
    return w.where(w.op("Equal", y if op in ("DivNoNan", "MulNoNan") else x, 0), 0, plain)


@rewrite("Ceil")
def ceiling(w: Site) -> Value:
    return w.op("Floor", w.args[0] * -1) * -1


@rewrite("Round Rint")
def half_to_even(w: Site) -> Value:
    w.require(w.dtype.kind in ("float", "int"))
    (x,) = w.args
    if w.dtype.kind == "int":
        return x
    below = w.op("Floor", x)
    is_odd = w.op("NotEqual", w.op("Floor", below * 0.5) * 2, below)
    is_up = w.where(is_odd, w.op("GreaterEqual", x - below, 0.5), w.op("Greater", x - below, 0.5))
    return w.where(is_up, below + 1, below)


@rewrite("NotEqual")
def inequality(w: Site) -> Value:
    w.require(w.attrs["incompatible_shape_error"])
    return w.op("LogicalNot", w.op("Equal", *w.args))


@rewrite("IsNan IsInf IsFinite")
def not_finite(w: Site) -> Value:
    """Compares with the largest number, since TFLite makes that of any infinite constant."""
    w.require(w.dtype.numpy.kind == "f")
    size, largest = w.op("Abs", w.args[0]), float(np.finfo(w.dtype.numpy).max)
    is_finite, is_infinite = w.op("LessEqual", size, largest), w.op("Greater", size, largest)
    if w.node.op != "IsNan":
        return is_finite if w.node.op == "IsFinite" else is_infinite
    # Not by LogicalNot, which an optimiser would make a comparison that NaN fails too.
    return w.op("Less", w.cast(is_finite, dtypes.INT32) + w.cast(is_infinite, dtypes.INT32), 1)


@rewrite("Select")
def select_by_rows(w: Site) -> Value:
    """A condition of rank 1 picks whole rows here, where SelectV2 would pick columns."""
    rank, given = len(w.result_dims()), len(w.dims())
    condition, *branches = w.args
    if given == 1 < rank:
        condition = w.reshape(condition, -1, *[1] * (rank - 1))
    return w.op("SelectV2", condition, *branches)


@rewrite("L2Loss")
def half_sum_of_squares(w: Site) -> Value:
    x = w.reshape(w.args[0], -1)
    return w.op("Sum", x * x, [0]) * 0.5


@rewrite("EuclideanNorm")
def norm(w: Site) -> Value:
    w.require_floats()
    x, axes = w.args
    return w.op("Sqrt", w.op("Sum", x * x, axes, keep_dims=w.attrs["keep_dims"]))


_REDUCTIONS = "All Any Max Mean Min Prod Sum"


@rewrite(_REDUCTIONS)
def over_no_axis(w: Site) -> Value:
    w.require(0 in w.dims(1))
    return w.args[0]


@rewrite("All Any")
def by_counting(w: Site) -> Value:
    x, axes = w.args
    is_all = w.node.op == "All"
    counted = w.cast(w.op("LogicalNot", x) if is_all else x, dtypes.INT32)
    count = w.op("Sum", counted, axes, keep_dims=w.attrs["keep_dims"])
    return w.op("Equal" if is_all else "Greater", count, 0)


@rewrite("Max Mean Min Prod Sum")
def over_the_last_axis(w: Site) -> Value:
    """Moves the axes to the end, and reduces the rows of a matrix."""
    dims, result = w.dims(), w.result_dims()
    axes = sorted({axis % len(dims) for axis in w.numbers("reduction_indices")})
    w.require(w.limit.facts and result.count(None) < 2 and None not in map(dims.__getitem__, axes))
    order = [axis for axis in range(len(dims)) if axis not in axes] + axes
    w.require((len(dims), axes) != (2, [1]) and 0 not in dims)
    x = w.args[0] if order == sorted(order) else w.op("Transpose", w.args[0], order)
    rows = w.reshape(x, -1, math.prod(dims[axis] or 0 for axis in axes))
    return w.reshape(w.op(w.node.op, rows, [1]), *(-1 if n is None else n for n in result))


@rewrite("Min")
def negated_maximum(w: Site) -> Value:
    w.require_floats()
    return w.instead("Max", [w.args[0] * -1, w.args[1]])[0] * -1


@rewrite("Cumsum")
def reversed_running_sum(w: Site) -> Value:
    w.require(w.attrs["reverse"] and w.limit.facts)
    axis = w.numbers("axis")
    x = w.op("ReverseV2", w.args[0], axis)
    return w.op("ReverseV2", w.same([x, w.args[1]], reverse=False)[0], axis)

"""The range that arithmetic on sizes can reach, which says in which dtypes it is safe."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from graphdsl.ir.dtypes import DType

Bounds = tuple[float, float]

SIZE: Bounds = (0, 2**30)  # short of int32's end, so that the sum of two stays in that dtype
ANY: Bounds = (-math.inf, math.inf)

# These have their extremes where their operands do.
_MONOTONE: dict[Any, Callable[..., float]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: lambda x, y: x * y if x and y else 0,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.maximum: max,
    np.minimum: min,
}


def of(term: Any) -> Bounds:
    return (term, term) if isinstance(term, int | float) else getattr(term, "bounds", ANY)


def of_result(function: Any, terms: Sequence[Any]) -> Bounds:
    """Returns the range of a NumPy function of whole numbers and sizes."""
    ranges = list(map(of, terms))
    (low, high), (least, most) = ranges[0], ranges[-1]
    if function in _MONOTONE and ANY not in ranges:
        corners = [_MONOTONE[function](*corner) for corner in product(*ranges)]
        return ANY if any(map(math.isnan, corners)) else (min(corners), max(corners))
    if function is np.remainder and least >= 0:
        return 0, most - 1
    if function in (np.floor_divide, np.right_shift) and least >= 0:
        return min(low, 0), max(high, 0)
    if function in (np.power, np.left_shift) and low >= 0 and least >= 0:
        if most >= 64 or high >= 2**31:
            return 0, math.inf
        return 0, max(1, high**most) if function is np.power else high * 2**most
    return (0, math.inf) if function in (np.abs, np.square) else ANY


def fit(bounds: Bounds, dtype: DType) -> bool:
    """True if the integer dtype holds them. One of 64 bits is taken to hold any that are large."""
    limits = np.iinfo(dtype.name)
    high_fits = bounds[1] <= limits.max + (dtype.size >= 4) or dtype.size == 8
    return high_fits and (bounds[0] >= limits.min or dtype.name == "int64")

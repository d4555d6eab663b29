"""The specs that `doctor` runs, at sizes that are worth timing, and comparing their results."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdsl import pipeline
from graphdsl.diagnostics import Report
from graphdsl.engine.session import full_float32
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model

SPECS = Path(__file__).parent / "specs"
TOLERANCE = 1e-3
_TIMED_RUNS = 3
_WIDE = {"features": 64, "hidden": 128}
_IMAGES = {"batch": 16, "height": 64, "width": 64}


class Case(NamedTuple):
    params: Mapping[str, int]
    sizes: Mapping[str, int]  # of the named dimensions


CASES = {
    "cudnn_rnn_backprop_v2": Case(_WIDE, {"time": 50}),
    "cudnn_rnn_v3": Case(_WIDE, {"time": 50}),
    "fused_batch_norm_grad_v2": Case({}, _IMAGES),
    "gru_block_cell_grad": Case({}, {"batch": 16384}),
    "max_pool_grad_grad_v2": Case({}, {**_IMAGES, "channels": 8}),
    "ragged_lstm": Case(_WIDE, {"batch": 32, "time": 50}),
}


class Comparison(NamedTuple):
    """`verdict` is agrees or disagrees; or failed, crashed or timed out, with a `detail`."""

    verdict: str
    detail: str | None = None
    difference: float | None = None  # the largest, and None if it is not finite
    output: str | None = None  # where that is
    speed_up: float | None = None


def compare(name: str, device: Device) -> Comparison:
    """Runs a case on the CPU and on the device, with the same feeds and weights."""
    case, random = CASES[name], np.random.default_rng(0)
    model = pipeline.build(SPECS / f"{name}.yaml", case.params, None, Report())
    feeds = {}
    for key, item in model.inputs.items():
        shape = [dim if isinstance(dim, int) else case.sizes[str(dim)] for dim in item.dims or ()]
        if key == "lengths":
            feeds[key] = np.linspace(case.sizes["time"], 1, shape[0]).astype(np.int32)
        else:
            feeds[key] = _distinct(shape, random)
    with pipeline.open_session(model, "cpu") as runner:
        # Large weights would make a recurrent network magnify its rounding errors.
        weights = {k: _distinct(v.shape, random) / 10 for k, v in runner.variables().items()}
    expected, cpu_seconds = _run(model, "cpu", feeds, weights)
    with full_float32():
        found, seconds = _run(model, device, feeds, weights)
    return judge(found, expected)._replace(speed_up=cpu_seconds / seconds)


def judge(found: Mapping[str, Array], expected: Mapping[str, Array]) -> Comparison:
    """Finds the largest difference, as a share of its output's largest expected magnitude."""
    differences = {name: _difference(found[name], value) for name, value in expected.items()}
    output = max(differences, key=differences.__getitem__)
    if math.isinf(largest := differences[output]):
        return Comparison(
            "disagrees", f"{output} has another shape, or is not finite", None, output
        )
    return Comparison("agrees" if largest <= TOLERANCE else "disagrees", None, largest, output)


def _difference(found: Array, expected: Array) -> float:
    if found.shape != expected.shape or not np.isfinite([found, expected]).all():
        return math.inf
    gap = np.abs(found.astype(np.float64) - expected).max()
    return float(gap / (np.abs(expected).max() or 1))


def _distinct(shape: Sequence[int], random: np.random.Generator) -> Array:
    """Returns values from -1 to 1. No two are equal, since devices break a tie differently."""
    return random.permutation(np.linspace(-1, 1, math.prod(shape), dtype=np.float32)).reshape(shape)


def _run(
    model: Model, device: Device, feeds: Mapping[str, Array], weights: Mapping[str, Array]
) -> tuple[dict[str, Array], float]:
    """Returns the results, and the shortest time of a call after the first."""
    with pipeline.open_session(model, device, weights=weights or None) as runner:
        results, times = runner.run(feeds), []
        for _ in range(_TIMED_RUNS):
            start = time.perf_counter()
            runner.run(feeds)
            times.append(time.perf_counter() - start)
    return results, min(times)

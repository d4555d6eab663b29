"""The shape, range, mean and NaNs of tensors, over every time that each is computed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from graphdsl.debugging.probes import FIELDS, Probes, Summary, has_numbers, read_numbers
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.views.wording import show_type


@dataclass(frozen=True)
class Statistics:
    """One tensor, over the `runs` times that it was computed: once a turn, inside a loop.

    A size that changed between them is None. The figures leave NaNs out, and are None where
    there is no number to take. Those of complex numbers are of their magnitudes.
    """

    dtype: str
    shape: tuple[int | None, ...] | None
    minimum: float | None
    maximum: float | None
    mean: float | None
    nans: int
    runs: int


class Recorder:
    """Probes append a line to a file, since nothing can be fetched from inside a function."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._watched: list[tuple[str, dtypes.DType]] = []

    def add_probe(self, probes: Probes, name: str, tensor: TensorId) -> None:
        add, dtype = probes.assembler(tensor).add, probes.dtype(tensor).base
        summary = probes.summary(tensor) if has_numbers(dtype) else [0.0] * FIELDS
        shape = add("Cast", add("Shape", tensor, out_type=dtypes.INT64), DstT=dtypes.FLOAT64)
        record = probes.exact(tensor, [[float(len(self._watched))], summary, shape])
        line = add("StringFormat", [record], summarize=-1)
        probes.hold(tensor, add("PrintV2", line, output_stream=f"file://{self._file}"))
        self._watched.append((name, dtype))

    def clear(self) -> None:
        self._file.write_bytes(b"")

    def read(self) -> dict[str, Statistics]:
        totals = [_Total() for _ in self._watched]
        with self._file.open() as lines:
            for number, *fields in map(read_numbers, lines):
                shape = tuple(map(int, fields[FIELDS:]))
                totals[int(number)].add(Summary(*fields[:FIELDS]), shape)
        pairs = zip(self._watched, totals, strict=True)
        return {name: total.statistics(dtype) for (name, dtype), total in pairs}


class _Total:
    def __init__(self) -> None:
        self._runs, self._count, self._nans, self._sum = 0, 0.0, 0.0, 0.0
        self._minimum, self._maximum = math.inf, -math.inf
        self._shape: tuple[int | None, ...] | None = None

    def add(self, summary: Summary, shape: tuple[int, ...]) -> None:
        if not self._runs:
            self._shape = shape
        elif self._shape is None or len(self._shape) != len(shape):
            self._shape = None
        else:
            self._shape = tuple(
                a if a == b else None for a, b in zip(self._shape, shape, strict=True)
            )
        self._runs += 1
        self._count += summary.size - summary.nans
        self._nans += summary.nans
        self._sum += summary.total
        self._minimum = min(self._minimum, summary.minimum)
        self._maximum = max(self._maximum, summary.maximum)

    def statistics(self, dtype: dtypes.DType) -> Statistics:
        figures: tuple[float | None, float | None, float | None] = (None, None, None)
        if self._count:
            figures = self._minimum, self._maximum, self._sum / self._count
        return Statistics(dtype.name, self._shape, *figures, int(self._nans), self._runs)


def rows(found: Mapping[str, Statistics]) -> Iterator[tuple[str, ...]]:
    yield "NAME", "GIVES", "MIN", "MAX", "MEAN", "NANS"
    for name, item in found.items():
        figures = (item.minimum, item.maximum, item.mean)
        cells = ["" if figure is None else f"{figure:.6g}" for figure in figures]
        remark = {0: "did not run", 1: ""}.get(item.runs, f"ran {item.runs:,} times")
        kind = show_type(dtypes.BY_NAME[item.dtype], item.shape)
        yield name, kind, *cells, f"{item.nans:,}" if item.runs else "", remark

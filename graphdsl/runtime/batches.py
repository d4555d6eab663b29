"""Cutting arrays that are named after a model's inputs into shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Input

DEFAULT_SIZE = 32


class Batches:
    """Each iteration is one epoch, in a new order. The orders are the same in every run."""

    def __init__(
        self, data: Mapping[str, Any], inputs: Mapping[str, Input], size: int | None
    ) -> None:
        self._data = {
            name: _array(name, item, data)
            for name, item in inputs.items()
            if name in data or not item.optional
        }
        self._axes = _example_axes(self._data, inputs)
        self._count = _count(self._data, self._axes)
        declared = {name: (inputs[name].dims or [None])[axis] for name, axis in self._axes.items()}
        fixed = {name: dim for name, dim in declared.items() if isinstance(dim, int)}
        self._size = size or next(iter(fixed.values()), DEFAULT_SIZE)
        for name, dim in fixed.items():
            if dim != self._size or dim > self._count:
                given = min(self._size, self._count)
                message = f"input {quoted(name)} takes {dim} examples at a time, not {given}"
                raise DiagnosticError(
                    "invalid-data", message, "call that dimension batch to let it vary"
                )
        # A last, smaller batch is left out where it cannot be fed.
        self._starts = range(0, self._count - (self._size - 1 if fixed else 0), self._size)
        self._random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[tuple[dict[str, Array], int]]:
        """The feeds of each batch, and how many examples it has."""
        order = self._random.permutation(self._count)
        for start in self._starts:
            rows = order[start : start + self._size]
            cut = {name: self._data[name].take(rows, axis) for name, axis in self._axes.items()}
            yield self._data | cut, len(rows)


def _array(name: str, item: Input, data: Mapping[str, Any]) -> Array:
    subject = f"input {quoted(name)} ({item.dtype}{show_dims(item.dims)})"
    if name not in data:
        message = f"there is no array for {subject}"
        raise DiagnosticError("invalid-data", message, suggest(name, data, "arrays"))
    try:
        array = arrays.convert(data[name], item.dtype)
    except DiagnosticError as mistake:
        message = f"in the array for {subject}, {mistake.message}"
        raise DiagnosticError("invalid-data", message, mistake.hint) from None
    # One fixed size may differ: that of the examples, unless another dimension is there for them.
    dims = item.dims or ()
    is_open = "batch" in dims or dims[:1] == (None,)
    if item.dims is not None and (
        len(dims) != array.ndim or len(_misfits(array, item)) + is_open > 1
    ):
        raise DiagnosticError(
            "invalid-data", f"the array for {subject} is {show_dims(array.shape)}"
        )
    return array


def _misfits(array: Array, item: Input) -> list[int]:
    pairs = enumerate(zip(item.dims or (), array.shape, strict=False))
    return [axis for axis, (dim, size) in pairs if isinstance(dim, int) and dim != size]


def _example_axes(data: Mapping[str, Array], inputs: Mapping[str, Input]) -> dict[str, int]:
    """The axis that counts examples. An array without one, such as a rate, is fed whole."""
    dims = {name: inputs[name].dims or (None,) for name, array in data.items() if array.ndim}
    shared = (d for one in dims.values() for d in one if all(d in other for other in dims.values()))
    label = next((dim for dim in shared if isinstance(dim, str)), None) if len(dims) > 1 else None
    label = "batch" if any("batch" in found for found in dims.values()) else label
    counts = {
        data[name].shape[found.index(label)]
        for name, found in dims.items()
        if label and label in found
    }
    axes = {}
    for name, found in dims.items():
        if misfits := _misfits(data[name], inputs[name]):
            axes[name] = misfits[0]
        elif label and label in found:
            axes[name] = found.index(label)
        elif found[0] is None or (isinstance(found[0], str) and counts <= {len(data[name])}):
            axes[name] = 0
    return axes


def _count(data: Mapping[str, Array], axes: Mapping[str, int]) -> int:
    counts = {name: int(data[name].shape[axis]) for name, axis in axes.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} in {quoted(name)}" for name, count in counts.items())
        raise DiagnosticError(
            "invalid-data", f"the arrays differ in their number of examples: {listed}"
        )
    if 0 in counts.values():
        raise DiagnosticError("invalid-data", "the arrays hold no examples")
    return next(iter(counts.values()), 1)

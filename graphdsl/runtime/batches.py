"""Cutting arrays that are named after a model's inputs into shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, quoted, run_error, suggest
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Input

DEFAULT_SIZE = 32


def require_batch_size(size: int | None) -> None:
    if size is not None and size < 1:
        raise run_error("invalid-data", f"a batch has at least one row, not {size}")


class Batches:
    """The batches of each epoch, whose order follows from the epoch's number alone."""

    def __init__(
        self,
        data: Mapping[str, Any],
        inputs: Mapping[str, Input],
        size: int | None,
        axes: Mapping[str, int] | None = None,
    ) -> None:
        require_batch_size(size)
        self._data = {
            name: _array(name, item, data)
            for name, item in inputs.items()
            if name in data or not item.optional
        }
        self._axes = _example_axes(self._data, inputs) if axes is None else axes
        self._count = _count(self._data, self._axes)
        declared = {name: (inputs[name].dims or [None])[axis] for name, axis in self._axes.items()}
        fixed = {name: dim for name, dim in declared.items() if isinstance(dim, int)}
        self._size = size or next(iter(fixed.values()), DEFAULT_SIZE)
        for name, dim in fixed.items():
            if dim != self._size or dim > self._count:
                given = min(self._size, self._count)
                message = f"input {quoted(name)} takes {dim} examples at a time, not {given}"
                hint = "call that dimension batch to let it vary"
                raise DiagnosticError("invalid-data", message, hint)
        # A last, smaller batch is left out where it cannot be fed.
        self._starts = range(0, self._count - (self._size - 1 if fixed else 0), self._size)
        self._is_fixed = bool(fixed)

    def __len__(self) -> int:
        return len(self._starts)

    def rows(self, epoch: int | None) -> Iterator[Array]:
        """Yields the indices of each batch's examples: shuffled for an epoch, or else in order."""
        random = None if epoch is None else np.random.default_rng(epoch)
        order = random.permutation(self._count) if random else np.arange(self._count)
        return (order[start : start + self._size] for start in self._starts)

    def feeds(self, rows: Array) -> dict[str, Array]:
        cut = {name: self._data[name].take(rows, axis) for name, axis in self._axes.items()}
        return self._data | cut

    def cells(self, rows: Array) -> dict[str, Array]:
        """Returns each input that has examples, with those along its first axis."""
        feeds = self.feeds(rows)
        return {name: np.moveaxis(feeds[name], axis, 0) for name, axis in self._axes.items()}

    def feeds_of(self, cells: Mapping[str, Array]) -> dict[str, Array]:
        """The inverse of `cells`. Too few examples for a fixed batch size are repeated."""
        feeds = dict(self._data)
        for name, array in cells.items():
            array = array[np.arange(self._size) % len(array)] if self._is_fixed else array
            feeds[name] = np.moveaxis(array, 0, self._axes[name])
        return feeds


def _array(name: str, item: Input, data: Mapping[str, Any]) -> Array:
    subject = f"input {quoted(name)} ({item.dtype}{show_dims(item.dims)})"
    if name not in data:
        message = f"there is no array for {subject}"
        raise DiagnosticError("invalid-data", message, suggest(name, data, "arrays"))
    try:
        array = arrays.convert(data[name], item.dtype)
    except DiagnosticError as error:
        message = f"in the array for {subject}, {error.message}"
        raise DiagnosticError("invalid-data", message, error.hint) from None
    # One fixed size may differ: that of the examples, unless another dimension is there for them.
    dims = item.dims or ()
    is_open = "batch" in dims or dims[:1] == (None,)
    fits = len(dims) == array.ndim and len(_misfits(array, item)) <= (0 if is_open else 1)
    if item.dims is not None and not fits:
        message = f"the array for {subject} is {show_dims(array.shape)}"
        raise DiagnosticError("invalid-data", message)
    return array


def _misfits(array: Array, item: Input) -> list[int]:
    pairs = enumerate(zip(item.dims or (), array.shape, strict=False))
    return [axis for axis, (dim, size) in pairs if isinstance(dim, int) and dim != size]


def _example_axes(data: Mapping[str, Array], inputs: Mapping[str, Input]) -> dict[str, int]:
    """Returns each array's axis of examples. One without, such as a rate, is fed whole."""
    dims = {name: inputs[name].dims or (None,) for name, array in data.items() if array.ndim}
    shared = (d for one in dims.values() for d in one if all(d in other for other in dims.values()))
    label = next((dim for dim in shared if isinstance(dim, str)), None) if len(dims) > 1 else None
    label = "batch" if any("batch" in found for found in dims.values()) else label
    labelled = {name: own.index(label) for name, own in dims.items() if label and label in own}
    counts = {data[name].shape[axis] for name, axis in labelled.items()}
    axes = {}
    for name, found in dims.items():
        if misfits := _misfits(data[name], inputs[name]):
            axes[name] = misfits[0]
        elif name in labelled:
            axes[name] = labelled[name]
        elif found[0] is None or (isinstance(found[0], str) and counts <= {len(data[name])}):
            axes[name] = 0
    return axes


def _count(data: Mapping[str, Array], axes: Mapping[str, int]) -> int:
    counts = {name: int(data[name].shape[axis]) for name, axis in axes.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} in {quoted(name)}" for name, count in counts.items())
        message = f"the arrays differ in their number of examples: {listed}"
        raise DiagnosticError("invalid-data", message)
    if 0 in counts.values():
        raise DiagnosticError("invalid-data", "the arrays hold no examples")
    return next(iter(counts.values()), 1)

"""The examples that `train` learns from or validates on: all in memory, since they are shuffled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from graphdsl.diagnostics import (
    DiagnosticError,
    Origin,
    Report,
    RunError,
    file_origin,
    quoted,
    spec_error,
    suggest,
)
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Input, Model
from graphdsl.runtime import failing_rows
from graphdsl.runtime.batches import Batches
from graphdsl.runtime.running import Runner
from graphdsl.tables.in_memory import ArrayTable
from graphdsl.tables.opening import Data, open_table
from graphdsl.tables.table import Table, bad_cell


class Examples:
    """The table stays open as long as `cleanup`, to find the line of a row that fails."""

    def __init__(
        self,
        cleanup: ExitStack,
        data: Data,
        model: Model,
        roots: Sequence[str],
        columns: Mapping[str, Sequence[str]],
        size: int | None,
    ) -> None:
        inputs = model.inputs_for(roots)
        names = [*inputs, *(name for found in columns.values() for name in found)]
        self._table = table = cleanup.enter_context(open_table(data, inputs, names))
        self._sources = columns
        if isinstance(table, ArrayTable) and not columns:
            arrays, axes = table.arrays, None
        else:
            arrays, axes = _read_rows(table, model, inputs, columns)
        try:
            self.batches = Batches(arrays, inputs, size, axes)
        except DiagnosticError as error:
            raise spec_error(
                error.code, error.message, error.hint, file_origin(table.name)
            ) from None
        if axes is None:
            _refuse_unused(table, model, inputs)

    def run(
        self,
        runner: Runner,
        rows: Array,
        fetches: Sequence[str],
        steps: Sequence[str] = (),
        more: Mapping[str, Array] = {},
    ) -> dict[str, Array]:
        """Runs one batch. A kernel's failure is narrowed down to its row, without the steps."""

        def run(cells: Mapping[str, Array]) -> object:
            return runner.run({**self.batches.feeds_of(cells), **more}, fetches)

        def locate(index: int) -> tuple[str, Origin]:
            return self._table.describe(int(rows[index])), self._table.origin(int(rows[index]))

        try:
            return runner.run({**self.batches.feeds(rows), **more}, [*fetches, *steps])
        except RunError as error:
            cells = self.batches.cells(rows)
            raise failing_rows.blame(error, cells, run, locate, self._sources) from None

    def non_finite(self, rows: Array) -> str | None:
        """Returns where these examples hold a NaN or an infinity, if they do."""
        for name, cells in self.batches.cells(rows).items():
            if not cells.dtype.hasobject:
                for row in sorted(rows[~np.isfinite(cells).reshape(len(rows), -1).all(axis=1)]):
                    return (
                        f"{quoted(name)} is not finite in {self._table.describe(row)} of the data"
                    )
        return None


def _read_rows(
    table: Table, model: Model, inputs: Mapping[str, Input], columns: Mapping[str, Sequence[str]]
) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns an array for each input, and its axis of examples."""
    from graphdsl.tables.feeding import Feeding, require_inputs

    require_inputs(columns, model.inputs)
    whole = table.whole_arrays(inputs) if isinstance(table, ArrayTable) else {}
    feeding = Feeding(table, {n: item for n, item in inputs.items() if n not in whole}, columns)
    parts: dict[str, list[Array]] = {name: [] for name in feeding.sources}
    for chunk in table.chunks(feeding.columns):
        for name, cells in feeding.read(chunk).items():
            shapes = [row.shape for row in cells] if isinstance(cells, list) else [cells.shape[1:]]
            first = parts[name][0].shape[1:] if parts[name] else shapes[0]
            for row, shape in ((i, shape) for i, shape in enumerate(shapes) if shape != first):
                message = (
                    f"its list is {show_dims(shape)}, but the first row's is {show_dims(first)}"
                )
                hint = "pad the lists to one length, and give the model a mask or the lengths"
                cause = bad_cell(message, hint)
                raise table.cell_error(chunk.start + row, feeding.sources[name][0], cause)
            parts[name].append(np.asarray(cells))
    if not feeding.axes:
        raise table.error("the table has no rows")
    arrays, axes = dict(whole), {}
    for name, axis in feeding.axes.items():
        if axis is None:
            message = f"{feeding.subject(name)} has no dimension for the rows of a batch"
            raise table.error(message, "give it one, called batch")
        arrays[name], axes[name] = np.moveaxis(np.concatenate(parts.pop(name)), 0, axis), axis
    return arrays, axes


def _refuse_unused(table: Table, model: Model, inputs: Mapping[str, Input]) -> None:
    """Where every input is given, another array, such as the test set, can do no harm."""
    unfed, report = [name for name in inputs if name not in table.columns], Report()
    for name in [name for name in table.columns if name not in model.inputs and unfed][:1]:
        message = f"there is no input called {quoted(name)}, and {quoted(unfed[0])} would "
        message += "keep its default"
        hint = suggest(name, unfed) or "rename the array, or remove it"
        report.refuse(DiagnosticError("unused-data", message, hint), file_origin(table.name))
    report.raise_errors()

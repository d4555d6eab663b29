"""Which columns feed which inputs, and a chunk of rows as values for those inputs."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from graphdsl.diagnostics import (
    DiagnosticError,
    Report,
    RunError,
    file_origin,
    listed,
    quoted,
    run_error,
    suggest,
)
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Input
from graphdsl.tables.cells import Cells, is_text, read_cells
from graphdsl.tables.numerals import Numerals
from graphdsl.tables.table import Chunk, Table, bad_cell, first_failing

_NEARLY_THE_SAME = 0.8


class Feeding:
    """`sources` has the columns of each input that the table feeds.

    `axes` has each input's axis of rows, once a chunk has been read. It is None where one cell
    is the whole input, which then takes one row at a time.
    """

    def __init__(
        self,
        table: Table,
        inputs: Mapping[str, Input],
        columns: Mapping[str, Sequence[str]],
        keep: Collection[str] = (),
    ) -> None:
        self.table, self.inputs = table, inputs
        self.sources = {
            name: list(columns.get(name, [name]))
            for name, item in inputs.items()
            if name in columns or name in table.columns or not item.optional
        }
        self.axes: dict[str, int | None] = {}
        self._numerals = Numerals(table.groups_with_points)
        self._counts = Counter(table.columns)
        for name, sources in self.sources.items():
            for column in sources:
                self._require(column, None if name in columns else name)
        for column in keep:
            self._require(column, None)
        self.columns = list(dict.fromkeys(c for found in self.sources.values() for c in found))
        self._refuse_misspelt(sorted(self._counts.keys() - {*self.columns, *keep}))
        if not self.sources:
            hint = suggest("", inputs, "inputs")
            raise table.error("no column feeds an input that the results need", hint)

    def _require(self, column: str, own_input: str | None) -> None:
        found = self.table.columns
        if self._counts[column] > 1:
            raise self.table.error(f"several columns are called {quoted(column)}", "rename one")
        if column in self._counts:
            return
        message = f"there is no column called {quoted(column)}"
        hint = suggest(column, found) or ""
        hint += f"{' The' if hint else 'the'} columns are {listed(list(map(quoted, found)), 12)}"
        if own_input is not None:
            message += f", for {self.subject(own_input)}"
            hint += f". Name its columns with --columns {own_input}=A,B"
        raise self.table.error(message, self.table.why_missing(column) or hint)

    def _refuse_misspelt(self, unused: list[str]) -> None:
        report, by_lower = Report(), {column.lower(): column for column in unused}
        for name in (name for name in self.inputs if name not in self.sources):
            for near in difflib.get_close_matches(name.lower(), by_lower, 1, _NEARLY_THE_SAME):
                message = f"there is no input called {quoted(by_lower[near])}, and "
                message += f"{quoted(name)} would keep its default"
                hint = f"to feed it, give --columns {name}={by_lower[near]}"
                mistake = DiagnosticError("unused-data", message, hint)
                report.refuse(mistake, file_origin(self.table.name))
        if report.failed:
            raise RunError(report.diagnostics)

    def subject(self, name: str) -> str:
        item = self.inputs[name]
        return f"input {quoted(name)} ({item.dtype}{show_dims(item.dims)})"

    def read(self, chunk: Chunk) -> dict[str, Cells]:
        """Returns each input's cells. Raises for the first bad cell of a column."""
        numeric = (name for name in self.sources if self.inputs[name].dtype.kind != "string")
        columns = (chunk.columns[column] for name in numeric for column in self.sources[name])
        self._numerals.learn(filter(is_text, columns))
        return {name: self._read_input(name, chunk) for name in self.sources}

    def _read_input(self, name: str, chunk: Chunk) -> Cells:
        if (rows := self._read_together(name, chunk)) is not None:
            return self._fitted(name, rows, chunk.start)
        parts = [self._read_column(name, column, chunk) for column in self.sources[name]]
        if all(isinstance(part, np.ndarray) for part in parts):
            return self._fitted(name, self._stacked(name, parts, chunk.start), chunk.start)
        found = []
        for index, row in enumerate(range(chunk.start, chunk.start + chunk.size)):
            one = self._stacked(name, [part[index : index + 1] for part in parts], row)
            found.append(self._fitted(name, one, row)[0, ...])
        return found

    def _read_together(self, name: str, chunk: Chunk) -> Array | None:
        """Returns several columns of plain, sound cells at once: a table may have thousands."""
        columns = [chunk.columns[column] for column in self.sources[name]]
        if len(columns) > 1 and all(isinstance(column, pa.StringArray) for column in columns):
            dtype = self.inputs[name].dtype.base
            with suppress(DiagnosticError):
                cells = read_cells(pa.concat_arrays(columns), dtype, self._numerals)
                if isinstance(cells, np.ndarray) and cells.ndim == 1:
                    return np.ascontiguousarray(cells.reshape(len(columns), -1).T)
        return None

    def _read_column(self, name: str, column: str, chunk: Chunk) -> Cells:
        cells, dtype, causes = chunk.columns[column], self.inputs[name].dtype.base, []

        def fails(begin: int, end: int) -> bool:
            try:
                read_cells(cells[begin:end], dtype, self._numerals)
            except DiagnosticError as error:
                causes.append(error)
                return True
            return False

        try:
            return read_cells(cells, dtype, self._numerals)
        except DiagnosticError:
            if (row := first_failing(chunk.size, fails)) is None:  # as with true beside 1
                rows = (cells[i : i + 1] for i in range(chunk.size))
                return [np.asarray(read_cells(r, dtype, self._numerals))[0, ...] for r in rows]
            raise self.table.cell_error(chunk.start + row, column, causes[-1]) from None

    def _stacked(self, name: str, parts: list[Any], first_row: int) -> Array:
        parts, sources = [np.asarray(part) for part in parts], self.sources[name]
        for column, part in zip(sources, parts, strict=True):
            if part.shape != parts[0].shape:
                cause = bad_cell(f"its shape differs from that in {quoted(sources[0])}")
                raise self.table.cell_error(first_row, column, cause)
        return parts[0] if len(parts) == 1 else np.stack(parts, axis=1)

    def _fitted(self, name: str, rows: Array, first_row: int) -> Array:
        """Returns the rows, each in the shape that the input takes."""
        dims, shape, sources = self.inputs[name].dims, rows.shape[1:], self.sources[name]
        axes = [self.axes[name]] if name in self.axes else _possible_axes(dims)
        for may_reshape in (False, True):
            for axis in axes:
                wanted = dims and [dim for index, dim in enumerate(dims) if index != axis]
                if (fitted := _fit(shape, wanted, may_reshape)) is not None:
                    self.axes[name] = axis
                    return rows.reshape(len(rows), *fitted)
        given = f"a list of the shape {show_dims(shape)}" if shape else "one value"
        if len(sources) > 1:
            message = f"{len(sources)} columns, each of {'lists' if shape[1:] else 'one value'},"
            raise self.table.error(f"{message} do not fit {self.subject(name)}")
        hint = None if shape else f"write a list, or name several with --columns {name}=A,B"
        cause = bad_cell(f"{given} does not fit a row of {self.subject(name)}", hint)
        raise self.table.cell_error(first_row, sources[0], cause)


def require_inputs(
    columns: Collection[str], inputs: Collection[str], fed: Collection[str] = ()
) -> None:
    """Raises unless each name that `--columns` gives columns is an input, and not otherwise fed."""
    for name in columns:
        if name not in inputs:
            message = f"there is no input called {quoted(name)} to make of columns"
            raise run_error("invalid-feed", message, suggest(name, inputs, "inputs"))
        if name in fed:
            raise run_error("invalid-feed", f"{quoted(name)} is given both columns and a value")


def _possible_axes(dims: Sequence[int | str | None] | None) -> list[int | None]:
    if dims is None:
        return [0]
    return [dims.index("batch")] if "batch" in dims else [0, None] if dims else [None]


def _fit(shape: tuple[int, ...], dims: Sequence[Any] | None, may_reshape: bool) -> Any:
    """Returns the shape that a cell takes, or None. Flat values may fill a fixed shape."""
    if dims is None:
        return shape
    if may_reshape:
        is_fixed = all(isinstance(dim, int) for dim in dims)
        return dims if is_fixed and len(shape) < 2 and math.prod(dims) == math.prod(shape) else None
    pairs = zip(dims, shape, strict=False)
    fits = len(dims) == len(shape) and all(d == n or not isinstance(d, int) for d, n in pairs)
    return shape if fits else None

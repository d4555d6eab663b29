"""`run --data`: a table's rows through a model, batch by batch, with one row out for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, RunError, quoted, run_error
from graphdsl.engine.dimension_names import DimensionNames, NamedDims
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.runtime import failing_rows, running
from graphdsl.runtime.batches import require_batch_size
from graphdsl.runtime.running import Runner
from graphdsl.tables.cells import Cells
from graphdsl.tables.feeding import Feeding, require_inputs
from graphdsl.tables.in_memory import FILE_COLUMN, ArrayTable, FileTable
from graphdsl.tables.opening import Data, open_table
from graphdsl.tables.table import CHUNK_BYTES, Chunk
from graphdsl.tables.writers import Writer, open_writer

# Unless its size is given, a batch has at most this many rows, and as many values or bytes of text
# as this if every row were as long as its longest. A model may well pad them so.
_MOST_ROWS = 4096
_MOST_VALUES = 1 << 16

# Is told how many rows are done, and what share of the table has been read.
OnProgress = Callable[[int, float | None], None]


class Rows(NamedTuple):
    """What `--data`, `--columns`, `--keep` and `--batch-size` say."""

    data: Data
    columns: Mapping[str, Sequence[str]]
    keep: Sequence[str] = ()
    batch_size: int | None = None


class Scoring:
    """Made before the session opens, so that a table that does not suit is refused at once."""

    def __init__(
        self,
        cleanup: ExitStack,
        model: Model,
        rows: Rows,
        feeds: Mapping[str, Any],
        fetches: Sequence[str] | None,
    ) -> None:
        require_batch_size(rows.batch_size)
        self._model, self._fetches, self._size = model, fetches, rows.batch_size
        self._share: float | None = None  # of the table, up to the end of the last chunk
        self._wanted, targets = running.find_fetches(model, fetches)
        if not self._wanted:
            message = f"{quoted(targets[0])} has no output, so there is nothing to write"
            raise run_error("invalid-fetch", message, None, model.origin)
        roots = [*(tensor.node for tensor in self._wanted.values()), *targets]
        fed = {running.find_input(model, name).tensor.node for name in feeds}
        needed = upstream(model.graph.nodes, roots, fed) - fed
        inputs = {name: item for name, item in model.inputs.items() if item.tensor.node in needed}
        require_inputs(rows.columns, model.inputs, feeds)
        keep = [part for name in rows.keep for part in (name, *name.split(","))]
        names = [*inputs, *keep, *(name for found in rows.columns.values() for name in found)]
        self._table = table = cleanup.enter_context(open_table(rows.data, inputs, names))
        keep = [FILE_COLUMN] if isinstance(table, FileTable) else []
        for name in rows.keep:
            keep += [name] if name in table.columns else name.split(",")
        self._keep = list(dict.fromkeys(keep))
        for name in self._wanted.keys() & self._keep:
            message = f"the column {quoted(name)} cannot be kept, since a result has that name"
            raise table.error(message, "rename one, or --fetch the result under another name")
        self._feeds = dict(feeds)
        if isinstance(table, ArrayTable):
            self._feeds |= table.whole_arrays(inputs)
        inputs = {name: item for name, item in inputs.items() if name not in self._feeds}
        self._feeding = Feeding(table, inputs, rows.columns, self._keep)

    def write(self, runner: Runner, out: Path | None, progress: OnProgress | None = None) -> int:
        """Writes a file, or JSON lines to standard output. Returns the number of rows."""
        with open_writer(out, lambda: self._ragged) as writer:
            return self._run(runner, writer, progress)

    def gather(self, runner: Runner) -> dict[str, Array]:
        from graphdsl.tables.npz_writer import Gathered

        self._run(runner, gathered := Gathered(), None)
        gathered.finish()
        return gathered.arrays

    def _run(self, runner: Runner, writer: Writer, progress: OnProgress | None) -> int:
        done = 0
        names = list(dict.fromkeys([*self._feeding.columns, *self._keep]))
        for chunk in self._table.chunks(names, self._size or 1):
            for results in _merged(self._results(runner, chunk, progress)):
                begin = done - chunk.start
                done += len(next(iter(results.values())))
                kept = {
                    name: chunk.columns[name][begin : done - chunk.start] for name in self._keep
                }
                writer.write(kept, results)
        if not done:
            writer.write({name: [] for name in self._keep}, self._no_results())
        return done

    def _results(
        self, runner: Runner, chunk: Chunk, progress: OnProgress | None
    ) -> Iterator[dict[str, Array]]:
        cells, begin = self._feeding.read(chunk), 0
        before, self._share = self._share, self._table.share_read
        lengths = None if self._size or self._fixed_size else _lengths(cells, chunk.size)
        while begin < chunk.size:
            size = self._fixed_size or self._size or _MOST_ROWS
            if lengths is not None:
                padded = np.maximum.accumulate(lengths[begin : begin + size])
                size = max(1, int((padded * np.arange(1, len(padded) + 1) <= _MOST_VALUES).sum()))
            end = _end_of_same_shape(cells, begin, min(begin + size, chunk.size))
            batch = {name: np.asarray(rows[begin:end]) for name, rows in cells.items()}
            yield self._run_batch(runner, batch, chunk.start + begin, end - begin)
            begin = end
            if progress:
                left = 1 - end / chunk.size
                share = self._share and self._share - (self._share - (before or 0)) * left
                progress(chunk.start + end, share)

    def _run_batch(
        self, runner: Runner, batch: dict[str, Array], start: int, count: int
    ) -> dict[str, Array]:
        def run(rows: Mapping[str, Array]) -> dict[str, Array]:
            feeds = {name: self._as_feed(name, array) for name, array in rows.items()}
            return runner.run(self._repeated(feeds) | feeds, self._fetches)

        def locate(index: int) -> tuple[str, Any]:
            return self._table.describe(start + index), self._table.origin(start + index)

        try:
            results = run(batch)
        except RunError as error:
            raise failing_rows.blame(error, batch, run, locate, self._feeding.sources) from None
        fed = self._fixed_size or count
        return {name: self._by_rows(name, value, fed)[:count] for name, value in results.items()}

    def _repeated(self, batch: Mapping[str, Array]) -> dict[str, Any]:
        """Returns the plain feeds. One row's value, for an input with rows, serves every row."""
        found, axes = dict(self._feeds), self._feeding.axes
        sizes = {
            (self._feeding.inputs[name].dims or [None])[axis]: batch[name].shape[axis]
            for name, axis in axes.items()
            if axis is not None
        }
        for name, value in self._feeds.items():
            item = running.find_input(self._model, name)
            shared = [i for i, d in enumerate(item.dims or ()) if isinstance(d, str) and d in sizes]
            if item.dims and shared:
                with suppress(DiagnosticError):  # the run says what is wrong with it
                    axis, array = shared[0], arrays.convert(value, item.dtype)
                    array = (
                        np.expand_dims(array, axis) if array.ndim + 1 == len(item.dims) else array
                    )
                    if array.shape[axis : axis + 1] == (1,):
                        found[name] = np.repeat(array, sizes[item.dims[axis]], axis)
        return found

    def _as_feed(self, name: str, rows: Array) -> Array:
        if (axis := self._feeding.axes[name]) is None:
            return rows[0, ...]
        if self._fixed_size and len(rows) < self._fixed_size:
            rows = rows[np.minimum(np.arange(self._fixed_size), len(rows) - 1)]
        return np.moveaxis(rows, 0, axis) if axis else rows

    @cached_property
    def _row_dims(self) -> list[int | str | None]:
        """The dimension that holds the rows, in each input that has one."""
        inputs, axes = self._feeding.inputs, self._feeding.axes
        return [(inputs[n].dims or [None])[axis] for n, axis in axes.items() if axis is not None]

    @cached_property
    def _fixed_size(self) -> int | None:
        """How many rows every batch must have. A last, smaller one is filled up with a copy."""
        sizes = {dim for dim in self._row_dims if isinstance(dim, int)}
        sizes |= {1} if None in self._feeding.axes.values() else set()
        if len(sizes | {self._size} - {None}) > 1 and sizes:
            given = " or ".join(map(str, sorted(sizes)))
            message = f"the model's inputs take rows {given} at a time"
            message += f", not {self._size}" if self._size else ""
            hint = "give them a dimension called batch" + (
                ", or leave out --batch-size" * bool(self._size)
            )
            raise run_error("invalid-data", message, hint, self._model.origin)
        return next(iter(sizes), None)

    @cached_property
    def _shapes(self) -> dict[str, NamedDims]:
        names = DimensionNames(self._model, ShapeInference(self._model.graph))
        return {name: names.shape(tensor) for name, tensor in self._wanted.items()}

    def _axis_of(self, name: str) -> int | None:
        """Returns a result's axis of rows, or None if its static shape shows that it has none."""
        if (dims := self._shapes[name]) is None:
            return 0 if self._row_dims else None
        named = (i for i, dim in enumerate(dims) if isinstance(dim, str) and dim in self._row_dims)
        is_first = dims and self._row_dims and dims[0] in (None, self._fixed_size, *self._row_dims)
        return next(named, 0 if is_first else None)

    def _by_rows(self, name: str, value: Array, count: int) -> Array:
        axis = self._axis_of(name)
        if axis is not None and value.shape[axis : axis + 1] == (count,):
            return np.moveaxis(value, axis, 0) if axis else value
        if (self._fixed_size or self._size) == 1:
            return value[None]
        message = f"{quoted(name)} is {show_dims(value.shape)}, with no row for each row of a batch"
        hint = "choose other results with --fetch, or run each row alone with --batch-size 1"
        origin = self._model.graph.nodes[self._wanted[name].node].origin
        raise run_error("invalid-fetch", message, hint, origin)

    @cached_property
    def _ragged(self) -> set[str]:
        """The results whose shape may differ from row to row."""
        inputs = self._feeding.inputs
        may_vary = any(
            inputs[name].dtype.kind == "string" or _is_open(inputs[name].dims or (), axis)
            for name, axis in self._feeding.axes.items()
        )
        return {
            name
            for name, dims in self._shapes.items()
            if may_vary and dims is not None and _is_open(dims, self._axis_of(name))
        }

    def _no_results(self) -> dict[str, Array]:
        results = {}
        for name, tensor in self._wanted.items():
            dims = [dim if isinstance(dim, int) else 1 for dim in (self._shapes[name] or ())[1:]]
            dtype = registry.tensor_type(self._model.graph, tensor)
            results[name] = np.empty([0, *dims], dtype.numpy)
        return results


def _is_open(dims: Sequence[int | str | None], axis: int | None) -> bool:
    return any(not isinstance(dim, int) for index, dim in enumerate(dims) if index != axis)


def _lengths(cells: Mapping[str, Cells], count: int) -> Array:
    """Returns how many values, or bytes of text, each row has."""
    total = np.zeros(count, np.int64)
    for rows in cells.values():
        if isinstance(rows, list):
            total += [row.size for row in rows]
        elif rows.dtype.hasobject:
            total += np.fromiter(map(len, rows.flat), np.int64).reshape(count, -1).sum(axis=1)
        else:
            total += rows[0].size
    return total


def _end_of_same_shape(cells: Mapping[str, Cells], begin: int, end: int) -> int:
    """Ends a batch where the lists' lengths change, since padding could change a result."""
    for rows in (rows for rows in cells.values() if isinstance(rows, list)):
        end = next((i for i in range(begin, end) if rows[i].shape != rows[begin].shape), end)
    return end


def _merged(batches: Iterator[dict[str, Array]]) -> Iterator[dict[str, Array]]:
    """Joins neighbouring batches of one shape, since writing costs a little for each call."""
    for _, alike in groupby(batches, lambda batch: [array.shape[1:] for array in batch.values()]):
        parts, size = [], 0
        for batch in alike:
            parts.append(batch)
            size += sum(map(_size_of, batch.values()))
            if size > CHUNK_BYTES:
                yield _concatenated(parts)
                parts, size = [], 0
        if parts:
            yield _concatenated(parts)


def _size_of(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


def _concatenated(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

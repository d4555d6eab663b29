"""Writing rows as they come, as CSV, JSON lines or Parquet. A file is replaced only when whole."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error
from graphdsl.ir.graph import Array
from graphdsl.support import files, guard
from graphdsl.tables import rendering
from graphdsl.tables.cells import is_text
from graphdsl.tables.table import CHUNK_BYTES, Column, shape_changed

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".npz")
_ROW_GROUP_BYTES = 4 * CHUNK_BYTES


class Writer(Protocol):
    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        """Adds rows. Every call has the same names, and there is at least one call."""

    def finish(self) -> None: ...


@contextmanager
def open_writer(out: Path | None, ragged: Callable[[], Collection[str]]) -> Iterator[Writer]:
    """Without `out`, JSON lines go to standard output. `ragged` gives results of varying shape."""
    if out is None:
        yield _JsonLines(_print)
        return
    if (suffix := out.suffix.lower()) not in SUFFIXES:
        message = f"rows are not written as {quoted(suffix)}"
        hint = f"end the name in one of {', '.join(SUFFIXES)}"
        raise run_error("invalid-file", message, hint, file_origin(out))
    guard.require_replaceable(out)
    with files.replacing(out) as stream, ExitStack() as cleanup:
        writer: Writer
        if suffix == ".npz":
            from graphdsl.tables.npz_writer import NpzWriter

            writer = NpzWriter(stream, cleanup.enter_context(files.draft_in(out.parent)))
        elif suffix == ".parquet":
            writer = _Parquet(stream, cleanup)
        elif suffix == ".jsonl":
            writer = _JsonLines(stream.write)
        else:
            writer = _Delimited(stream, "," if suffix == ".csv" else "\t", ragged)
        try:
            yield writer
            writer.finish()
        except DiagnosticError as error:
            raise run_error(error.code, error.message, error.hint, file_origin(out)) from None


def _print(data: Any) -> None:
    """JSON is UTF-8, whatever the locale is."""
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    else:
        sys.stdout.write(data.to_pybytes().decode())


class _JsonLines:
    def __init__(self, write: Callable[[Any], object]) -> None:
        self._write = write

    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        pieces: list[Any] = []
        for name, column in {**kept, **results}.items():
            pieces += [f"{',' if pieces else '{'}{json.dumps(name)}:", rendering.as_json(column)]
        if len(lines := rendering.joined(*pieces, "}\n")):
            self._write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])

    def finish(self) -> None:
        pass


class _Delimited:
    """A result of several values has a column for each, unless their number may vary."""

    def __init__(
        self, stream: BinaryIO, separator: str, ragged: Callable[[], Collection[str]]
    ) -> None:
        self._stream, self._separator, self._ragged = stream, separator, ragged
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._has_header = False

    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        columns = list(kept.items())
        for name, array in results.items():
            shape = array.shape[1:]
            if shape and name in self._ragged():
                columns.append((name, array))
            elif self._shapes.setdefault(name, shape) != shape:
                raise shape_changed(name, self._shapes[name], shape)
            else:
                for index in np.ndindex(shape):
                    label = "_".join([name, *map(str, index)]) if np.prod(shape) > 1 else name
                    columns.append((label, array[(slice(None), *index)]))
        if not self._has_header:
            for name, count in Counter(name for name, _ in columns).most_common(1):
                if count > 1:
                    message = f"two columns would be called {quoted(name)}"
                    raise DiagnosticError("cannot-write", message, "write .jsonl or .parquet")
            self._write_rows([[name] for name, _ in columns])
            self._has_header = True
        self._write_rows([column for _, column in columns])

    def _write_rows(self, columns: list[Column]) -> None:
        import pyarrow.csv

        cells = [rendering.as_cells(column) for column in columns]
        # Arrow puts all text in quotes or none. An empty cell alone would be a blank line.
        special = f'["\r\n{self._separator}]' + ("|^$" if len(cells) == 1 else "")
        texts = filter(is_text, cells)
        is_quoted = any(pc.match_substring_regex(text, special).true_count for text in texts)
        options = pyarrow.csv.WriteOptions(
            include_header=False,
            delimiter=self._separator,
            quoting_style="needed" if is_quoted else "none",
        )
        pyarrow.csv.write_csv(pa.record_batch(cells, [""] * len(cells)), self._stream, options)

    def finish(self) -> None:
        pass


class _Parquet:
    """The first group of rows fixes each column's type."""

    def __init__(self, stream: BinaryIO, cleanup: ExitStack) -> None:
        self._stream, self._cleanup = stream, cleanup
        self._pending: list[Any] = []
        self._size = 0
        self._file: Any = None

    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        columns = {}
        for name, column in {**kept, **results}.items():
            with _typing(name):
                columns[name] = rendering.to_arrow(column)
        self._pending.append(pa.table(columns))
        self._size += self._pending[-1].nbytes + 1024
        if self._size > _ROW_GROUP_BYTES:
            self.finish()

    def finish(self) -> None:
        import pyarrow.parquet

        columns = {}
        for name in self._pending[0].column_names if self._pending else ():
            with _typing(name):
                parts = [table.select([name]) for table in self._pending]
                column = pa.concat_tables(parts, promote_options="permissive")[name]
                columns[name] = column if self._file is None else self._as_before(name, column)
        if columns:
            table = pa.table(columns)
            if self._file is None:
                self._file = pyarrow.parquet.ParquetWriter(self._stream, table.schema)
                self._cleanup.callback(self._file.close)
            self._file.write_table(table)
        self._pending, self._size = [], 0

    def _as_before(self, name: str, column: Any) -> Any:
        before = pa.schema([self._file.schema.field(name)])
        now = pa.schema([(name, column.type)])
        if pa.unify_schemas([before, now], promote_options="permissive") != before:
            raise pa.ArrowTypeError(f"{before[0].type} at first, and then {column.type}")
        return column.cast(before[0].type)


@contextmanager
def _typing(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        message = f"the values of {quoted(name)} have no one type: {files.reason(error)[:200]}"
        raise DiagnosticError("cannot-write", message, "write .jsonl or .csv") from None

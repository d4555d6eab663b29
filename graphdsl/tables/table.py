"""What every kind of table has: named columns, rows in chunks, and errors that name a row."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TextIO

import numpy as np

from graphdsl.diagnostics import (
    DiagnosticError,
    Origin,
    Path,
    RunError,
    file_origin,
    quoted,
    run_error,
)
from graphdsl.diagnostics.rendering import Span
from graphdsl.ir.graph import show_dims
from graphdsl.support import files, limits

# An Arrow array, a NumPy array, or a list of JSON's values, with one item for each row.
Column = Any

CHUNK_BYTES = 1 << 20


class Chunk(NamedTuple):
    """Consecutive rows, the first of which has the index `start` in its table."""

    start: int
    size: int
    columns: dict[str, Column]

    def part(self, begin: int, end: int) -> Chunk:
        columns = {name: column[begin:end] for name, column in self.columns.items()}
        return Chunk(self.start + begin, end - begin, columns)


class Line(NamedTuple):
    """A line of a table's file, as a source of diagnostics. 0 stands for the whole file."""

    file: str
    line: int

    def locate(self, path: Path, key: bool) -> Span:
        return Span(self.file, self.line, 1)


class Table:
    """An open table. Its rows can be read once."""

    name: str
    columns: list[str]
    share_read: float | None = None  # from 0 to 1, where the table's size is known
    groups_with_points = False  # its writer may have meant a thousand by 1.000

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        """Yields some rows at a time: how many, and these columns of them."""
        raise NotImplementedError

    def chunks(self, names: Sequence[str], multiple: int = 1) -> Iterator[Chunk]:
        """Yields the rows in chunks whose sizes, but for the last, are multiples of `multiple`."""
        rest = Chunk(0, 0, {})
        for size, columns in self.read(names):
            if rest.size:
                columns = {name: _joined(rest.columns[name], columns[name]) for name in columns}
            chunk = Chunk(rest.start, rest.size + size, columns)
            whole = chunk.size - chunk.size % multiple
            if whole:
                yield chunk.part(0, whole)
            rest = chunk.part(whole, chunk.size)
        if rest.size:
            yield rest

    def why_missing(self, column: str) -> str | None:
        """Returns a hint for a column that the table lacks. Its rows can then not be read."""
        return None

    def line_of(self, row: int) -> int:
        """Returns the line on which a row begins, or 0. This may read the file again."""
        return 0

    def describe(self, row: int) -> str:
        return f"row {row + 1}"

    def origin(self, row: int) -> Origin:
        return Origin(Line(self.name, self.line_of(row)))

    def error(self, message: str, hint: str | None = None, line: int = 0) -> RunError:
        return run_error("invalid-data", message, hint, Origin(Line(self.name, line)))

    def cell_error(self, row: int, column: str, cause: DiagnosticError) -> RunError:
        message = f"{self.describe(row)}, column {quoted(column)}: {cause.message}"
        return run_error("invalid-data", message, cause.hint, self.origin(row))

    def read_more(self, stream: TextIO, pending: int, line: int) -> str:
        """Returns more text, and the more of it the longer the row is that is not yet whole."""
        if pending > limits.ROW_BYTES:
            raise self.too_long(line)
        return stream.read(max(CHUNK_BYTES, pending))

    def too_long(self, line: int) -> RunError:
        message = f"this row is longer than the limit of {files.human_size(limits.ROW_BYTES)}"
        hint = "is a closing quote missing?"
        return run_error("limit", message, hint, Origin(Line(self.name, line)))


def _joined(first: Column, second: Column) -> Column:
    if isinstance(first, list):
        return first + second
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    import pyarrow as pa

    return pa.concat_arrays([first, second])


def bad_cell(message: str, hint: str | None = None) -> DiagnosticError:
    return DiagnosticError("invalid-data", message, hint)


def shape_changed(name: str, before: tuple[int, ...], now: tuple[int, ...]) -> DiagnosticError:
    message = f"{quoted(name)} is {show_dims(before)} in one row and {show_dims(now)} in another"
    hint = "write .jsonl or .parquet, whose lists may vary"
    return DiagnosticError("cannot-write", message, hint)


def first_failing(size: int, fails: Callable[[int, int], bool]) -> int | None:
    """Returns the first row that fails alone, by bisection, given that all of them together do."""
    begin, end = 0, size
    while end - begin > 1:
        middle = (begin + end) // 2
        begin, end = (begin, middle) if fails(begin, middle) else (middle, end)
    return begin if fails(begin, end) else None


def as_text(stream: io.BufferedReader) -> TextIO:
    """Decodes as `files.decode` does, a piece at a time."""
    head = stream.peek(len(codecs.BOM_UTF32))[: len(codecs.BOM_UTF32)]
    return io.TextIOWrapper(stream, json.detect_encoding(head), newline="")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a failure to read or decode a table's file into a diagnostic."""
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        message = f"the file's encoding is not {error.encoding.upper()}, near {quoted(near)}"
        hint = 'save it as UTF-8, which a spreadsheet calls "CSV UTF-8"'
        raise run_error("invalid-data", message, hint, file_origin(name)) from None
    except OSError as error:
        message = f"cannot read the file: {files.reason(error)}"
        raise run_error("cannot-read", message, None, file_origin(name)) from None

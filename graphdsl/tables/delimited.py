"""CSV and TSV files, whose cells Arrow reads as text.

The header is the row that has the model's column names, which also tells the separator. Nothing is
inferred from a sample of the rows, so a later row cannot contradict it.
"""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphdsl.diagnostics import counted, quoted
from graphdsl.tables.table import CHUNK_BYTES, Column, Table, bad_cell, reading

_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE = 50
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTING_HINT = 'put the whole cell in quotes, and write each quote inside it as ""'


class _Header(NamedTuple):
    cells: list[str]
    separator: str
    end: int
    has_data_above: bool


class DelimitedTable(Table):
    def __init__(self, name: str, stream: TextIO, wanted: Collection[str]) -> None:
        self.name, self._stream = name, stream
        self._size = os.fstat(stream.fileno()).st_size
        head = stream.read(CHUNK_BYTES)
        header = self._find_header(head, {name.casefold() for name in wanted})
        self._separator, self._body = header.separator, head[header.end :]
        self._start, self._line = header.end, 1 + _count_lines(head[: header.end])
        self.columns = [cell.strip() for cell in header.cells]
        self.groups_with_points = header.separator == ";"
        self._is_spaced = len(self.columns) > 1 and all(c[:1] == " " for c in header.cells[1:])

    def _find_header(self, head: str, wanted: set[str]) -> _Header:
        def known(header: _Header) -> int:
            return len(wanted & {cell.strip().casefold() for cell in header.cells})

        usual = "\t" if self.name.lower().endswith(".tsv") else ","
        rows = [row for separator in usual + _SEPARATORS for row in _first_rows(head, separator)]
        if not rows:
            raise self.error("the file is empty", "its first row names the columns")
        rows.sort(key=lambda row: (-known(row), row.end, -len(row.cells)))
        header = next(row for row in rows if not row.has_data_above)
        if known(rows[0]) > known(header):
            line = _count_lines(head[: rows[0].end].rstrip()) + 1
            self.missing_hint = f"if line {line} is the header, remove the lines above it"
        return header

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        rows = 0
        with reading(self.name):
            for text in self._blocks():
                cells = self._without_blank_rows(self._parse(text, rows))
                columns = {name: cells[self.columns.index(name)] for name in names}
                if self._is_spaced:
                    columns = {n: self._unspaced(n, column, rows) for n, column in columns.items()}
                self.share_read = self._stream.buffer.tell() / self._size if self._size else None
                yield len(cells[0]), columns
                rows += len(cells[0])

    def _blocks(self) -> Iterator[str]:
        """Yields whole rows. Arrow would take all that follows a stray quote for one cell."""
        inside = f"[^{re.escape(self._separator)}\r\n]"
        sound = re.compile(rf'(?:[^"]++|(?<={inside})"|{_QUOTED}(?!{inside}))*+')
        text, self._body = self._body + self._stream.readline(), ""
        while text:
            end = _match_end(sound, text)
            if end == len(text):
                yield text
                self._line, text = self._line + _count_lines(text), ""
            line = self._line + _count_lines(text[:end])
            if text and re.compile(_QUOTED).match(text, end):
                message = f"a cell goes on after its closing quote: {quoted(text[end : end + 40])}"
                raise self.error(message, _QUOTING_HINT, line)
            more = self.read_more(self._stream, len(text), line) + self._stream.readline()
            if text and not more:
                message = f"a quote is never closed: {quoted(text[end : end + 40])}"
                raise self.error(message, _QUOTING_HINT, line)
            text += more

    def _parse(self, text: str, rows_before: int) -> list[Any]:
        # Arrow would drop a U+FEFF that begins a block, and refuses a block without a line's end.
        data, names = f"\n{text}\n".encode(), [str(i) for i in range(len(self.columns))]
        uneven: list[Any] = []

        def judge(row: Any) -> str:
            if not row.text.strip(f" \t{self._separator}"):
                return "skip"
            uneven.append(row)
            return "error"

        try:
            table = pa.csv.read_csv(
                pa.BufferReader(data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
                pa.csv.ParseOptions(
                    delimiter=self._separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if not uneven:
                raise self.error(f"this is not CSV: {quoted(str(error), 200)}") from None
            raise self._uneven(text, rows_before, uneven[0]) from None
        return [column.combine_chunks() for column in table.columns]

    def _uneven(self, text: str, rows_before: int, row: Any) -> Exception:
        starts = enumerate(self._row_starts(text))
        index, start = next((i, match.start()) for i, match in starts if match[1] == row.text)
        message = f"row {rows_before + index + 1} has {counted(row.actual_columns, 'cell')}, but "
        message += f"the header has {len(self.columns)}: {quoted(row.text, 60)}"
        hint = f"the header's separator is {quoted(self._separator)}, and every row needs each cell"
        if row.actual_columns > len(self.columns):
            hint = f"a text or a number with {quoted(self._separator)} in it needs quotes"
            hint += ", with no space before them" if self._is_spaced else ""
        return self.error(message, hint, self._line + _count_lines(text[:start]))

    def _without_blank_rows(self, cells: list[Any]) -> list[Any]:
        """Drops rows such as `;;;`, which is how a spreadsheet saves a blank one."""
        if len(cells) == 1:
            return cells
        filled = None
        for column in cells:
            here = pc.binary_length(pc.ascii_trim(column, " \t")).cast(pa.bool_())
            filled = here if filled is None else pc.or_(filled, here)
            if not filled.false_count:
                return cells
        return [column.filter(filled) for column in cells]

    def _unspaced(self, name: str, column: Any, rows_before: int) -> Any:
        """Drops the space that follows each separator, as it does in the header."""
        if name == self.columns[0]:
            return column
        if (rows := pc.indices_nonzero(pc.starts_with(column, ' "'))).nbytes:
            cause = bad_cell("there is a space before its quote", "remove spaces after separators")
            raise self.cell_error(rows_before + rows[0].as_py(), name, cause)
        return pc.replace_substring_regex(column, "^ ", "", max_replacements=1)

    def _row_starts(self, text: str) -> Iterator[re.Match[str]]:
        filling = f' \t"{self._separator}' if len(self.columns) > 1 else ""
        return (row for row in _records(text, self._separator) if row[1].strip(filling))

    def line_of(self, row: int) -> int:
        if not self._stream.seekable():
            return 0
        self._stream.seek(0)
        self._line = 1 + _count_lines(self._stream.read(self._start))
        self._body = ""
        for text in self._blocks():
            for found in self._row_starts(text):
                if (row := row - 1) < 0:
                    return self._line + _count_lines(text[: found.start()])
        return 0


def _records(text: str, separator: str) -> Iterator[re.Match[str]]:
    """Yields each row, whose first group is its text without the line's end."""
    cell = rf"(?:{_QUOTED})?[^{re.escape(separator)}\r\n]*+"
    return re.finditer(rf"({cell}(?:{re.escape(separator)}{cell})*+)(?:\r\n|\r|\n|\Z)", text)


def _first_rows(head: str, separator: str) -> Iterator[_Header]:
    """Yields the rows that might be the header. A title is narrower than it, or set apart."""
    widest, is_apart = 0, True
    for record in islice(_records(head, separator), _MOST_ROWS_ABOVE):
        try:
            cells = next(csv.reader([record[1]], delimiter=separator))
        except csv.Error:  # a cell that is far too long to be a name
            return
        filled = sum(bool(cell.strip()) for cell in cells)
        if filled and "\0" not in record[1]:
            yield _Header(cells, separator, record.end(), widest >= filled and not is_apart)
        widest, is_apart = max(widest, filled), not filled


def _match_end(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    assert match is not None
    return match.end()


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)

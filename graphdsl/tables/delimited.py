"""CSV and TSV files. The first row names the columns, and Arrow reads every cell as text."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphdsl.diagnostics import counted, quoted
from graphdsl.support import files, limits
from graphdsl.tables.table import Column, Table, bad_cell, reading

_SEPARATORS = "\t;,|"  # a column's name is likelier to hold a later one
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTING_HINT = 'put the whole cell in quotes, and write each quote inside it as ""'


class DelimitedTable(Table):
    def __init__(self, name: str, stream: TextIO) -> None:
        self.name, self._stream = name, stream
        self._size = os.fstat(stream.fileno()).st_size
        self._read_header()
        self.groups_with_points = self._separator == ";"

    def _read_header(self) -> None:
        self.columns = []
        self._line, first = 1, self._stream.readline(limits.ROW_BYTES)
        while first and not first.strip(f' "\r\n{_SEPARATORS}'):
            self._line, first = self._line + 1, self._stream.readline(limits.ROW_BYTES)
        if not first:
            raise self.error("the file is empty", "its first row names the columns")
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_SEPARATORS)
        try:
            dialect = sniffer.sniff(first[:4096].rstrip("\r\n"), _SEPARATORS)
        except csv.Error:  # there is one column
            dialect = csv.excel_tab if self.name.lower().endswith(".tsv") else csv.excel
        self._separator, self._is_spaced = dialect.delimiter, dialect.skipinitialspace
        text = self._whole_rows(first)
        header = next(self._records(text))
        try:
            (names,) = csv.reader([header[1]], delimiter=self._separator, skipinitialspace=True)
        except csv.Error as error:
            message = f"the first row does not name the columns: {files.reason(error)}"
            raise self.error(message, None, self._line) from None
        self.columns = [name.strip() for name in names]
        self._line, self._rest = self._line + _count_lines(header[0]), text[header.end() :]

    def why_missing(self, column: str) -> str | None:
        with reading(self.name):
            lines = (self._rest + self.read_more(self._stream, 0, self._line)).splitlines()
        for number, line in enumerate(lines[:50], self._line):
            if column in (cell.strip(' "') for cell in re.split(f"[{_SEPARATORS}]", line)):
                return f"the header must come first: if it is line {number}, remove those above"
        return None

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        rows, places = 0, {name: self.columns.index(name) for name in names}
        with reading(self.name):
            for text in self._blocks():
                cells = self._without_blank_rows(self._parse(text, rows))
                columns = {name: cells.column(place) for name, place in places.items()}
                if self._is_spaced:
                    columns = {n: self._unspaced(n, column, rows) for n, column in columns.items()}
                self.share_read = self._stream.buffer.tell() / self._size if self._size else None
                yield cells.num_rows, columns
                rows += cells.num_rows

    def _blocks(self) -> Iterator[str]:
        """Yields the text of some rows at a time, which begins on the line `self._line`."""
        while text := self._whole_rows(self._rest + self._more(0, self._line)):
            yield text
            self._line, self._rest = self._line + _count_lines(text), ""

    def _more(self, pending: int, line: int) -> str:
        text = self.read_more(self._stream, pending, line)
        end = self._stream.readline(limits.ROW_BYTES)
        if len(end) == limits.ROW_BYTES:
            raise self.too_long(line + _count_lines(text))
        return text + end

    def _whole_rows(self, text: str) -> str:
        """Reads on until no quote is open. Arrow silently joins the rows after a stray one."""
        inside = f"[^{re.escape(self._separator)}\r\n]"
        sound = re.compile(rf'(?:[^"]++|(?<={inside})"|{_QUOTED}(?!{inside}))*+')
        while '"' in text and (end := next(sound.finditer(text)).end()) < len(text):
            line, shown = self._line + _count_lines(text[:end]), quoted(text[end : end + 40])
            if re.compile(_QUOTED).match(text, end):
                message = f"a cell goes on after its closing quote: {shown}"
                raise self.error(message, _QUOTING_HINT, line)
            if not (more := self._more(len(text), line)):
                raise self.error(f"a quote is never closed: {shown}", _QUOTING_HINT, line)
            text += more
        if self._separator == "\t" and '"' in text and len(self.columns) > 1:
            self._refuse_joined_rows(text)
        return text

    def _refuse_joined_rows(self, text: str) -> None:
        """Many programs write tabs and no quoting. Then two texts' own quotes can enclose rows."""
        for row in self._records(text):
            lines = re.split(r"\r\n|\r|\n", row[1])
            if lines[1:] and all(line.count("\t") == len(self.columns) - 1 for line in lines):
                message = f"quotes make one row of {len(lines)} lines, each of which could be a row"
                line = self._line + _count_lines(text[: row.start()])
                raise self.error(message, _QUOTING_HINT, line)

    def _parse(self, text: str, rows_before: int) -> Any:
        # Arrow would drop a U+FEFF that begins a block, and refuses a block without a line's end.
        data, names = f"\n{text}\n".encode(), [str(i) for i in range(len(self.columns))]
        uneven: list[Any] = []

        def judge(row: Any) -> str:
            if self._is_blank(row.text):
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
        return pa.record_batch([column.combine_chunks() for column in table.columns], names)

    def _uneven(self, text: str, rows_before: int, row: Any) -> Exception:
        index, found = next((i, r) for i, r in enumerate(self._records(text)) if r[1] == row.text)
        message = f"row {rows_before + index + 1} has {counted(row.actual_columns, 'cell')}, but "
        message += f"the header has {len(self.columns)}: {quoted(row.text, 60)}"
        hint = f"the header's separator is {quoted(self._separator)}, and every row needs each cell"
        if row.actual_columns > len(self.columns):
            hint = f"a text or a number with {quoted(self._separator)} in it needs quotes"
            hint += ", with no space before them" if ' "' in row.text else ""
        return self.error(message, hint, self._line + _count_lines(text[: found.start()]))

    def _is_blank(self, row: str) -> bool:
        return not row.strip(f' \t"{self._separator}')

    def _without_blank_rows(self, cells: Any) -> Any:
        """Drops rows such as `;;;`, which is how a spreadsheet saves a blank one."""
        if cells.num_columns == 1:
            return cells
        filled = None
        for column in cells.columns:
            here = pc.binary_length(pc.ascii_trim(column, " \t")).cast(pa.bool_())
            filled = here if filled is None else pc.or_(filled, here)
            if not filled.false_count:
                return cells
        return cells.filter(filled)

    def _unspaced(self, name: str, column: Any, rows_before: int) -> Any:
        """Drops the space that follows each separator, as it does in the header."""
        if name == self.columns[0]:
            return column
        if len(rows := pc.indices_nonzero(pc.starts_with(column, ' "'))):
            cause = bad_cell("there is a space before its quote", "remove spaces after separators")
            raise self.cell_error(rows_before + rows[0].as_py(), name, cause)
        return pc.replace_substring_regex(column, "^ ", "", max_replacements=1)

    def line_of(self, row: int) -> int:
        if not self._stream.seekable():
            return 0
        self._stream.seek(0)
        self._read_header()
        for text in self._blocks():
            starts = [found.start() for found in islice(self._records(text), row + 1)]
            if row < len(starts):
                return self._line + _count_lines(text[: starts[row]])
            row -= len(starts)
        return 0

    def _records(self, text: str) -> Iterator[re.Match[str]]:
        """Yields each row that is not blank, since Arrow does not tell where a row lies."""
        separator, is_narrow = re.escape(self._separator), len(self.columns) == 1
        cell = rf"(?:{_QUOTED})?[^{separator}\r\n]*+"
        rows = re.finditer(rf"({cell}(?:{separator}{cell})*+)(?:\r\n|\r|\n|\Z)", text)
        return (row for row in rows if (row[1] if is_narrow else not self._is_blank(row[1])))


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)

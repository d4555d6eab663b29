"""Rows that are JSON objects: one after another, as in JSON lines, or in one list.

Python's parser reads them, since Arrow's gives each key one type, and takes some text for a date.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, TextIO

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.tables.table import CHUNK_BYTES, Column, Table, bad_cell, reading

_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_TOKEN = 16  # a mistake this near the end of what has been read may be only the cut
_CSV_HINT = 'each row is an object, as in {"x": 1}. A CSV is read only from a file named .csv'
_JSON_HINT = "JSON has straight double quotes, no comments, and no comma before ] or }"


class Constant(float):
    """`NaN` or `Infinity` as written. Any other infinite float was a number too large."""

    __slots__ = ()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise bad_cell(f"{quoted(key)} is given twice")
    return found


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=Constant)


def _by_column(rows: list[dict[str, Any]], names: Sequence[str]) -> dict[str, Column]:
    try:
        return {name: list(map(itemgetter(name), rows)) for name in names}
    except KeyError:
        return {name: [row.get(name) for row in rows] for name in names}


class JsonTable(Table):
    """Its columns are the keys of the first rows. A key that a row lacks is null there."""

    def __init__(self, name: str, stream: TextIO, wanted: Collection[str]) -> None:
        self.name, self._stream, self._wanted = name, stream, wanted
        self._size = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(parse_constant=Constant)
        self._groups = self._grouped()
        self._first = next(self._groups, [])
        self.columns = list(
            dict.fromkeys(chain.from_iterable(self._first) if self._first else wanted)
        )

    def only_object(self) -> dict[str, Any] | None:
        """Returns the file's one value, if that is an object rather than a list."""
        is_alone = len(self._first) == 1 and not self._is_list and not self._skip_space()
        return self._first[0] if is_alone else None

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        absent, count = [name for name in self._wanted if name not in self.columns], 0
        with reading(self.name):
            for rows in chain([self._first], self._groups):
                for name in absent:
                    for index in (i for i, row in enumerate(rows) if name in row):
                        cause = bad_cell("the first rows lack it", "give it in every row")
                        raise self.cell_error(count + index, name, cause)
                self.share_read = self._stream.buffer.tell() / self._size if self._size else None
                yield len(rows), _by_column(rows, names)
                count += len(rows)

    def line_of(self, row: int) -> int:
        if not self._size:
            return 0
        self._stream.seek(0)
        self._text, self._at, self._line = "", 0, 1
        lengths = (length for index, (_, length) in enumerate(self._rows()) if index == row)
        return self._line_at(-next(lengths, 0) + self._at)

    def _grouped(self) -> Iterator[list[dict[str, Any]]]:
        rows, size, count = [], 0, 0
        self._is_list = self._skip_space() == "["
        while not self._is_list and (lines := self._whole_lines()):
            yield lines
            count += len(lines)
        for row, length in self._rows(count):
            rows.append(row)
            if (size := size + length) > CHUNK_BYTES:
                yield rows
                rows, size = [], 0
        if rows:
            yield rows

    def _whole_lines(self) -> list[dict[str, Any]]:
        """Returns the next lines if each is one row, since one call parses them twice as fast."""
        if self._text.find("\n", self._at) < 0:
            self._refill()
        end = self._text.rfind("\n", self._at) + 1
        lines = [line for line in self._text[self._at : end].split("\n") if line.strip(" \t\r")]
        with suppress(ValueError, RecursionError, DiagnosticError):
            text = f"[{','.join(lines)}]"
            rows: list[dict[str, Any]] = self._decoder.decode(text)
            if len(rows) == len(lines) and set(map(type, rows)) == {dict}:
                # With a key for each colon none was repeated, which is slow to check row by row.
                if self._decoder is not DECODER and text.count(":") != sum(map(len, rows)):
                    self._decoder, rows = DECODER, DECODER.decode(text)
                self._at = end
                return rows
        return []

    def _rows(self, count: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
        """Yields each row after the first `count`, and how many characters it took."""
        self._at += self._skip_space() == "[" and self._is_list
        ending = "]" if self._is_list else ""
        while (following := self._skip_space()) != ending:
            if self._is_list and count:
                if following != ",":
                    raise self._not_json(self._at, f"a comma or ] must follow row {count}")
                self._at += 1
                self._skip_space()
            row, length = self._value(count := count + 1)
            if type(row) is not dict:
                message = f"row {count} is {quoted(row)}, where an object is needed"
                hint = 'name each value after its input, as in {"x": [1, 2]}'
                raise self.error(message, hint, self._line_at(self._at - length))
            yield row, length
        self._at += self._is_list
        if self._skip_space():
            raise self._not_json(self._at, "there is more after the list of rows")

    def _value(self, number: int) -> tuple[Any, int]:
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                offset = error.pos - self._at
                is_cut = len(self._text) - error.pos < _LONGEST_TOKEN or "Unterm" in error.msg
                if is_cut and self._refill():
                    continue
                cause = error.msg.removesuffix(" at").lower()
                message = f"row {number} is not JSON: {cause}"
                raise self._not_json(self._at + offset, message) from None
            except (ValueError, RecursionError) as error:
                cause = error.message if isinstance(error, DiagnosticError) else "it is too large"
                raise self.error(f"row {number}: {cause}", None, self._line_at(self._at)) from None
            length, self._at = end - self._at, end
            return value, length

    def _skip_space(self) -> str:
        """Returns the next character that is not a space, or nothing at the file's end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def _refill(self) -> bool:
        self._line, self._text, self._at = self._line_at(self._at), self._text[self._at :], 0
        self._text += (more := self.read_more(self._stream, len(self._text), self._line))
        return bool(more)

    def _line_at(self, position: int) -> int:
        return self._line + self._text.count("\n", 0, position)

    def _not_json(self, position: int, message: str) -> Exception:
        hint = (
            _JSON_HINT
            if self._text.lstrip().startswith(("{", "[")) or self._line > 1
            else _CSV_HINT
        )
        return self.error(message, hint, self._line_at(position))

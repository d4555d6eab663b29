"""Cells of text as numbers and booleans. What could be read in two ways is refused."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.diagnostics import quoted
from graphdsl.ir import arrays
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array
from graphdsl.tables.table import bad_cell

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MAY_BE_GROUPED = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_MARKS = {".": "point", ",": "comma"}
_MOST_DIGITS = 20
_SHORTENED_FROM = 11  # the power of ten from which spreadsheets write an exponent


class Numerals:
    """Reads the numbers of one table, all of which have the same decimal mark."""

    def __init__(self, groups_with_points: bool) -> None:
        self._doubtful = ".," if groups_with_points else ","
        self._mark: str | None = None

    def learn(self, columns: Iterable[Any]) -> None:
        """Takes the decimal mark from the first number that shows it: `1,5` does, `1,234` not."""
        found = []
        for column in () if self._mark else columns:
            content = bytes(column.buffers()[2] or b"")
            for mark in (mark for mark in _MARKS if mark.encode() in content):
                shows = pc.match_substring_regex(column, rf"^\s*[-+]?\d*\{mark}\d+([eE].*)?\s*$")
                if mark in self._doubtful:
                    shows = pc.and_not(shows, pc.match_substring_regex(column, _MAY_BE_GROUPED))
                found += [(row, mark) for row in pc.indices_nonzero(shows)[:1].to_pylist()]
        self._mark = min(found)[1] if found else self._mark

    def read(self, written: Any, dtype: DType) -> Array:
        """Returns an Arrow array of text as values that `dtype` may hold. Errors name the first."""
        if dtype.kind == "float" and "." in (self._mark or _MARKS.keys() - set(self._doubtful)):
            with suppress(pa.ArrowInvalid):  # nearly always, nothing needs doing first
                return _floats(written, dtype)
        cells = pc.utf8_trim_whitespace(written)
        if not len(cells):
            return np.empty(0, dtype.numpy)
        first = written[0].as_py()
        if not cells[0].as_py():
            hint = "give it a value" + (", or write NaN" if dtype.kind == "float" else "")
            raise bad_cell(f"the cell is empty, where {dtype} is needed", hint)
        try:
            if dtype.kind == "bool":
                return np.array([_BOOLEANS[text.lower()] for text in cells.to_pylist()])
            if dtype.kind == "complex":
                return np.array([complex(text) for text in cells.to_pylist()])
            cells = self._with_points(cells, first)
            return _floats(cells, dtype) if dtype.kind == "float" else _integers(cells, dtype)
        except (KeyError, InvalidOperation, pa.ArrowInvalid):
            what = "true or false" if dtype.kind == "bool" else "a number"
            raise bad_cell(f"{quoted(first)} is not {what}") from None

    def _with_points(self, cells: Any, first: str) -> Any:
        others = [mark for mark in (_MARKS if self._mark else self._doubtful) if mark != self._mark]
        for mark in (mark for mark in others if pc.match_substring(cells, mark).true_count):
            if not re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", first.strip()):
                raise InvalidOperation
            hint = "write numbers with a decimal point and no separator of thousands"
            if self._mark:
                cause = f"other numbers have a decimal {_MARKS[self._mark]}"
            else:
                cause = "that may mark decimals or thousands"
                hint += ", and commas between the cells" if mark == "." else ""
            raise bad_cell(f"{quoted(first)} has a {_MARKS[mark]}, but {cause}", hint)
        return pc.replace_substring(cells, ",", ".") if self._mark == "," else cells


def _floats(cells: Any, dtype: DType) -> Array:
    values = np.from_dlpack(cells.cast(pa.float64()))
    for index in np.flatnonzero(np.isinf(values)):
        if "inf" not in (text := cells[index].as_py()).lower():
            raise bad_cell(f"{text[:40]} does not fit {dtype}")
    return values


def _integers(cells: Any, dtype: DType) -> Array:
    """Reads `3.0` and `1e3` too, exactly. Arrow's cast would not, and would take `0x10`."""
    if not pc.match_substring_regex(cells, r"^-?[0-9]{1,18}$").false_count:
        return np.from_dlpack(cells.cast(pa.int64()))
    values = []
    for text in cells.to_pylist():
        if not _NUMBER.fullmatch(text):
            raise InvalidOperation
        number = Decimal(text)
        if number.adjusted() > _MOST_DIGITS or number != int(number):
            raise bad_cell(f"{text[:40]} does not fit {dtype}", f"{dtype} holds whole numbers")
        _, digits, zeros = number.as_tuple()
        if len(digits) > 1 and int(zeros) > 0 and number.adjusted() >= _SHORTENED_FROM:
            hint = "a spreadsheet shortens long numbers so: save that column as text"
            raise bad_cell(f"{text[:40]} may have lost its last digits", hint)
        values.append(int(number))
    return arrays.convert(values, dtype)

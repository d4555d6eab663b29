"""Rows of text, set in columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from graphdsl.diagnostics import counted
from graphdsl.diagnostics.rendering import printable

Row = Sequence[str]

PAGE = 40
_WIDEST_COLUMN = 60  # a longer cell is shown in full, but does not push the other rows aside


def table(rows: Iterable[Row]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths: Counter[int] = Counter()
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            if widths[column] < len(cell) <= _WIDEST_COLUMN:
                widths[column] = len(cell)
    return [
        "".join(f"  {cell:{widths[column] or 1}}" for column, cell in enumerate(row)).rstrip()
        for row in cells
    ]


def shortened(rows: Sequence[Row], noun: str, most: int = PAGE) -> Sequence[Row]:
    """Returns the first rows and the last few, if there are too many."""
    if len(rows) <= most:
        return rows
    tail = most // 4
    gap = (f"... {counted(len(rows) - most + 1, f'more {noun}')}",)
    return [*rows[: most - 1 - tail], gap, *rows[-tail:]]

"""Narrowing a batch that TensorFlow failed on down to its row, and to that row's column."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphdsl.diagnostics import Origin, RunError, listed, quoted
from graphdsl.diagnostics.rendering import Note
from graphdsl.ir.graph import Array
from graphdsl.tables.table import first_failing

_MOST_ROWS_TO_COMPARE = 8


def blame(
    error: RunError,
    cells: Mapping[str, Array],
    run: Callable[[Mapping[str, Array]], object],
    locate: Callable[[int], tuple[str, Origin]],
    sources: Mapping[str, Sequence[str]],
) -> RunError:
    """Returns the error of the first row that fails alone, or else that of the whole batch.

    `cells` has each input's rows along its first axis, and `run` computes some such rows without
    changing a variable. `locate` describes the row at an index.
    """
    if not cells or any(d.code not in ("run-failed", "not-finite") for d in error.diagnostics):
        return error
    size, errors = len(next(iter(cells.values()))), []

    def fails(some: Mapping[str, Array]) -> bool:
        try:
            run(some)
        except RunError as failure:
            errors.append(failure)
            return True
        return False

    def rows(begin: int, end: int) -> dict[str, Array]:
        return {name: array[begin:end] for name, array in cells.items()}

    if (row := first_failing(size, lambda begin, end: fails(rows(begin, end)))) is None:
        hint = f"no row fails alone, but the batch of {size} that has {locate(0)[0]} does"
        return RunError(replace(d, hint=d.hint or hint) for d in error.diagnostics)
    (found,), bad = errors[-1].diagnostics, rows(row, row + 1)
    # A column is at fault if a good row's cell in its place cures the row.
    others = (rows(i, i + 1) for i in range(min(size, _MOST_ROWS_TO_COMPARE)) if i != row)
    good = next((other for other in others if not fails(other)), None)
    guilty = [name for name in cells if good and not fails(bad | {name: good[name]})]
    place, origin = locate(row)
    if len(guilty) == 1 or len(cells) == 1:
        name = guilty[0] if guilty else next(iter(cells))
        columns = sources.get(name, [name])
        place += f", column{'s' if columns[1:] else ''} {listed(list(map(quoted, columns)))}"
        place += _shown(bad[name])
    span = origin.span()
    return RunError(
        [
            replace(
                found,
                file=span.file,
                line=span.line or 1,
                column=1,
                message=f"{place}: {found.message}",
                _span=span,
                _notes=(Note("the node is in", found._span), *found._notes) if found._span else (),
            )
        ]
    )


def _shown(cell: Array) -> str:
    """Returns the value of a cell that is one number or one readable text."""
    value = np.asarray(cell).item() if cell.size == 1 else None
    if isinstance(value, bytes):
        value = value[:200].decode(errors="replace")
        value = value if value.isprintable() and "\ufffd" not in value else None
    return "" if value is None else f", which is {quoted(value, 40)}"

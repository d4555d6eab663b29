"""What a consumer takes, read from the files that `tools/consumers` generates from the real one.

A file has a line for each op, parsed when it is first asked for, and one about the file itself.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent / "data"
ABOUT = "."


class Limit(NamedTuple):
    """A consumer does not take a node of which all these facts hold."""

    facts: tuple[str, ...] = ()
    outcome: str = "fails"  # or `wrong`, `unreliable` or `untried`
    witness: tuple[str, int] | None = None  # the dtype and number of a case that showed it


class Table:
    def __init__(self, name: str) -> None:
        lines = (FOLDER / f"{name}.tsv").read_text(encoding="utf-8").splitlines()
        self._lines = dict(line.split("\t", 1) for line in lines)
        self.about: dict[str, Any] = json.loads(self._lines.pop(ABOUT))
        self.row = cache(self._row)
        self.limits = cache(self._limits)

    def ops(self) -> list[str]:
        return list(self._lines)

    def __contains__(self, op: str) -> bool:
        return op in self._lines

    def _row(self, op: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self._lines.get(op, "{}"))
        return found

    def _limits(self, op: str) -> list[Limit]:
        row = self.row(op)
        declared = [Limit(tuple(facts.split())) for facts in row.get("lacks", ())]
        tried = [Limit(tuple(f), outcome, (d, n)) for f, outcome, d, n in row.get("limits", ())]
        return declared + tried


table = cache(Table)

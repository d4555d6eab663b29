"""The options of `run` and `train` that concern a table, and `run --data` itself."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, progress
from graphdsl.diagnostics import counted

if TYPE_CHECKING:
    from graphdsl.runtime.running import Runner
    from graphdsl.runtime.scoring import Scoring

DATA_HELP = "Rows: .csv, .tsv, .jsonl, .json, .parquet, .npz, - or 'INPUT=photos/*.jpg'."
Columns = Annotated[
    list[str] | None,
    typer.Option("--columns", metavar="INPUT=A,B", help="Make an input of these columns."),
]


def columns(items: list[str] | None) -> dict[str, list[str]]:
    found = options.pairs(items, "--columns")
    if len(found) < len(items or ()):
        message = "an input is named twice: give all its columns at once, as in x=a,b"
        raise typer.BadParameter(message, param_hint="--columns")
    return {name: [part.strip() for part in text.split(",")] for name, text in found.items()}


def one_table(given: list[str] | None, flag: str) -> str | None:
    if given and given[1:]:
        raise typer.BadParameter("it takes one table, and was given several", param_hint=flag)
    return given[0] if given else None


def require_usage(
    data: str | None, with_data: Mapping[str, object], without: Mapping[str, object]
) -> None:
    """Refuses a flag that has a meaning only with `--data`, or only without it."""
    for flag, value in (with_data if data is None else without).items():
        if value:
            message = "this needs --data" if data is None else "this does not go with --data"
            raise typer.BadParameter(message, param_hint=flag)


def score(scoring: Scoring, runner: Runner, out: Path | None) -> str:
    """Writes the results, and returns how many rows that was."""
    gc.enable()  # other runs are too short to need it
    with progress.bar(out is not None or not sys.stdout.isatty()) as show:
        count = scoring.write(runner, out, lambda rows, share: show(counted(rows, "row"), share))
    sys.stdout.flush()
    return counted(count, "row")

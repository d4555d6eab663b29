"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from graphdsl.cli import output

_SECONDS_BETWEEN_LINES = 10

# Takes a label, and the share that is done where that is known.
Show = Callable[[str, float | None], None]


def _lines() -> Show:
    last = time.monotonic()

    def show(label: str, share: float | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            with suppress(OSError):
                output.note(label + ("" if share is None else f" ({share:.0%})"))

    return show


@contextmanager
def bar(wanted: bool = True) -> Iterator[Show]:
    if not (wanted and sys.stderr.isatty()):
        yield _lines() if wanted else lambda label, share: None
        return
    from rich import console, progress

    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    screen = console.Console(stderr=True)
    shown = progress.Progress(
        label, *columns, console=screen, transient=True, redirect_stdout=False
    )
    task = shown.add_task("", total=None)

    def update(label: str, share: float | None) -> None:
        shown.update(task, description=label, total=None if share is None else 1, completed=share)

    try:
        with suppress(OSError):
            shown.start()
        yield update
    finally:
        with suppress(OSError, SystemExit):  # rich exits at a broken pipe
            shown.stop()

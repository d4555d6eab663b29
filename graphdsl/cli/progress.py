"""A progress bar on standard error, where that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def bar(wanted: bool = True) -> Iterator[Callable[[str, float | None], None]]:
    """Yields a function that takes a label, and the share that is done where that is known."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda label, share: None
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

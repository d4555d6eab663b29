"""Writing to standard error: diagnostics and notes. Results go to standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from graphdsl.diagnostics import Diagnostic, rendering


def note(text: str) -> None:
    _write(rendering.printable(text))


def show(diagnostics: Sequence[Diagnostic]) -> None:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    colour = sys.stderr.isatty() and not is_plain
    if diagnostics:
        _write("\n\n".join(diagnostic._as_text(colour) for diagnostic in diagnostics))


def _write(text: str) -> None:
    if loader := sys.modules.get("graphdsl.engine.loader"):
        loader.finish_opening()
    print(text, file=sys.stderr, flush=True)

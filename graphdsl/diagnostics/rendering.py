"""Drawing a diagnostic as text, with an excerpt of each line that it points at."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

_COLOURS = {"error": "1;31", "warning": "1;33", "margin": "1;34"}
_EXCERPT_WIDTH = 160


class Span(NamedTuple):
    """A stretch of one line. Lines and columns count from 1; 0 means that there is none."""

    file: str
    line: int = 0
    column: int = 0
    width: int = 0
    text: str = ""
    callers: tuple[Any, ...] = ()  # in a Python program, the Span of each call that led here
    file_text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Note(NamedTuple):
    """A second place that explains a diagnostic: the other side of a conflict, or a `use`."""

    message: str
    span: Span


def printable(text: str) -> str:
    """Escapes control characters, so that the text cannot send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(
    span: Span,
    severity: str,
    code: str,
    message: str,
    hint: str | None,
    notes: Iterable[Note],
    colour: bool,
) -> str:
    def paint(text: str, role: str) -> str:
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text

    place = f"{printable(str(span))}: " if span.file else ""
    label = paint(f"{severity}[{code}]", severity)
    lines = [f"{place}{label}: {printable(message)}"]
    margin = max(5, len(str(span.line)))
    blank = " " * margin

    def excerpt(span: Span, mark: str, role: str) -> None:
        if span.text:
            text, offset, width = _visible_part(span)
            lines.append(f"{paint(f'{span.line:>{margin}} |', 'margin')} {text}")
            underline = " " * offset + paint(mark * width, role)
            lines.append(f"{blank} {paint('|', 'margin')} {underline}")

    excerpt(span, "^", severity)
    for note in notes:
        lines.append(f"{blank} {paint('=', 'margin')} {printable(f'{note.message} {note.span}')}")
        excerpt(note.span, "-", "margin")
    if hint:
        lines.append(f"{blank} {paint('=', 'margin')} {printable(hint)}")
    return "\n".join(lines)


def _visible_part(span: Span) -> tuple[str, int, int]:
    """Returns the line, cut to a readable length round the span, and its offset and width."""
    from rich.cells import cell_len

    start = span.column - 1
    first = max(0, start - _EXCERPT_WIDTH // 2) if len(span.text) > _EXCERPT_WIDTH else 0
    last = first + _EXCERPT_WIDTH
    line = span.text[first:last].replace("\t", " ")
    before = ("..." if first else "") + printable(line[: start - first])
    marked = printable(line[start - first : start - first + span.width])
    after = printable(line[start - first + span.width :]) + ("..." if span.text[last:] else "")
    return before + marked + after, cell_len(before), max(1, cell_len(marked))

"""Diagnostics as text, as JSON and as GitHub annotations."""

from __future__ import annotations

import json
from collections.abc import Iterable

from graphdsl.diagnostics import Diagnostic, Span

_COLOURS = {"error": "1;31", "warning": "1;33", "margin": "1;34"}
_EXCERPT_WIDTH = 160


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(diagnostic: Diagnostic, colour: bool = False) -> str:
    def paint(text: str, role: str) -> str:
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text

    severity = diagnostic.severity
    span = diagnostic._span or Span(diagnostic.file, diagnostic.line, diagnostic.column)
    place = f"{printable(str(span))}: " if span.file else ""
    label = paint(f"{severity}[{diagnostic.code}]", severity)
    lines = [f"{place}{label}: {printable(diagnostic.message)}"]
    margin = max(5, len(str(span.line)))
    blank = " " * margin

    def excerpt(span: Span, mark: str, role: str) -> None:
        if span.text:
            text, offset, width = _visible_part(span)
            lines.append(f"{paint(f'{span.line:>{margin}} |', 'margin')} {text}")
            lines.append(
                f"{blank} {paint('|', 'margin')} {' ' * offset}{paint(mark * width, role)}"
            )

    excerpt(span, "^", severity)
    for note in diagnostic._notes:
        lines.append(f"{blank} {paint('=', 'margin')} {printable(f'{note.message} {note.span}')}")
        excerpt(note.span, "-", "margin")
    if diagnostic.hint:
        lines.append(f"{blank} {paint('=', 'margin')} {printable(diagnostic.hint)}")
    return "\n".join(lines)


def _visible_part(span: Span) -> tuple[str, int, int]:
    """The line, cut to a readable length round the span, with the span's offset and width."""
    from rich.cells import cell_len

    start = span.column - 1
    first = max(0, start - _EXCERPT_WIDTH // 2) if len(span.text) > _EXCERPT_WIDTH else 0
    last = first + _EXCERPT_WIDTH
    line = span.text[first:last].replace("\t", " ")
    before = ("..." if first else "") + printable(line[: start - first])
    marked = printable(line[start - first : start - first + span.width])
    after = printable(line[start - first + span.width :]) + ("..." if span.text[last:] else "")
    return before + marked + after, cell_len(before), max(1, cell_len(marked))


def as_json(diagnostics: Iterable[Diagnostic]) -> str:
    keys = ("file", "line", "column", "severity", "code", "message", "hint")
    return json.dumps([{key: getattr(d, key) for key in keys} for d in diagnostics], indent=2)


def as_github(diagnostic: Diagnostic) -> str:
    def data(text: str) -> str:
        return printable(text).replace("%", "%25")

    def value(text: str) -> str:
        return data(text).replace(":", "%3A").replace(",", "%2C")

    place = f"file={value(diagnostic.file)}"
    if diagnostic.line:
        place += f",line={diagnostic.line},col={diagnostic.column}"
    notes = [f"{note.message} {note.span}" for note in diagnostic._notes]
    body = "%0A".join(data(part) for part in (diagnostic.message, *notes, diagnostic.hint) if part)
    return f"::{diagnostic.severity} {place},title={value(diagnostic.code)}::{body}"

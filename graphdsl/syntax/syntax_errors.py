"""libyaml's errors, reworded to name the likely cause."""

from __future__ import annotations

import re
from typing import Any

from graphdsl.diagnostics import SpecError, spec_error
from graphdsl.schema.scalars import COLON_HINT, FLOW_HINT, typing_hint
from graphdsl.support import limits
from graphdsl.syntax.document import Document

_PATH_HINT = "put a path with \\ in 'single quotes'"
# Maps a part of libyaml's message to graphdsl's message and hint.
_CAUSES = {
    "expected ',' or '}'": ("expected , or } here", "is a comma or a closing brace missing?"),
    "expected ',' or ']'": ("expected , or ] here", "is a comma or a closing bracket missing?"),
    "mapping values are not allowed": (
        "a colon cannot stand here",
        "line up a mapping's keys, end each with a colon, and quote text that holds `: `",
    ),
    "expected ':'": ("this key has no colon", "write `key: value`, with a space after the colon"),
    "expected key": (
        "this does not line up with the keys above it",
        "check the indentation and any quotes",
    ),
    "expected '-'": ("this does not line up with the items above it", "check the indentation"),
    "unexpected end of stream": ("this quoted text never ends", "add the closing quote"),
    "unknown escape": ("this is not an escape that YAML knows", _PATH_HINT),
    "hexdecimal": ("this escape needs hexadecimal digits", _PATH_HINT),
    "cannot start any token": ("a value cannot start with this character", "put it in quotes"),
    "expected node content": ("a value is missing here", None),
}
_CONTROL = "[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"
_NEEDS_QUOTES = re.compile(r"[\w$)]\[|[\[,]\s*\?")

_OPEN_BRACKET = re.compile(r"[\[({][^\])}]*$|lambda")
_GOES_ON = re.compile(r"""\s*[\w/.-]+: +(?:\[.*\]|".*"|'.*') *[-+*/@%<>=!&|^]""")


def explain(document: Document, error: Any) -> SpecError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        found = re.search(_CONTROL, document.readable)
        origin = document.origin_of_offset(found.start() if found else 0)
        message = "the file holds a control character"
        return spec_error("encoding", message, "is it a text file?", origin)
    problem = error.problem or "this is not YAML"
    if "nesting depth" in problem:  # libyaml looks ahead, so it may be the first to notice
        origin = document.origin(document.span(mark.line, mark.column))
        return spec_error("limit", f"this is nested more than {limits.NESTING} deep", None, origin)
    message, hint = next((v for part, v in _CAUSES.items() if part in problem), (problem, None))
    span = document.span(mark.line, mark.column)
    start = error.context_mark or mark
    in_flow = "flow" in str(error.context)
    if "tab character" in problem or (re.match(r"\s*\t", span.text) and not in_flow):
        span = document.span(span.line - 1, max(0, span.text.find("\t")))
        message, hint = "YAML does not allow a tab here", "indent with spaces"
    elif in_flow and _NEEDS_QUOTES.search(span.text[: span.column + 1]):
        hint = FLOW_HINT
    elif "mapping values" in problem and _OPEN_BRACKET.search(span.text[: span.column - 1]):
        hint = COLON_HINT
    elif not in_flow and _GOES_ON.match(span.text):
        message = "YAML ends the value at the closing bracket or quote"
        hint = "put the whole expression in quotes"
    elif start.line < mark.line and _was_left_open(error, document.lines[start.line]):
        span = document.span(start.line, start.column)
        message = message.replace("expected , or", "this is never closed with")
        message = message.removesuffix(" here")
    # A key whose colon has no plain space after it runs on into the next line.
    above = document.lines[span.line - 2] if span.line > 1 else ""
    if found := re.search(r":[\u00a0\u202f\u3000]|\w\uff1a", above):
        span = document.span(span.line - 2, found.end() - 1)
        message = "this key does not end with a plain colon and space"
    if not span.text.isascii():
        hint = typing_hint(span.text) or hint
    # A marker can also be read as the start of some text, which goes wrong only further down.
    markers = (
        n for n, text in enumerate(document.lines[: span.line - 1]) if text[:8] == "<<<<<<< "
    )
    if (line := next(markers, None)) is not None:
        span = document.span(line, 0)
    if span.text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        message, hint = "this is a marker of a merge conflict", "finish the merge"
    elif span.text.startswith("```"):
        message, hint = "this is a Markdown fence, not YAML", "remove the lines with ```"
    return spec_error("yaml-syntax", message, hint, document.origin(span))


def _was_left_open(error: Any, first_line: str) -> bool:
    """True if a bracket, a quote or a key was not finished, which libyaml notices only later."""
    if "flow" in str(error.context):
        return not first_line.rstrip().endswith(("{", "["))
    return "':'" in error.problem or "stream" in error.problem

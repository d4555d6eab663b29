"""The edit that a diagnostic's hint asks for: one source for `--fix`, the JSON and the editor.

A fix is read off the hint and the marked text, so a new "did you mean" has one with no more work.
It is certain only where the user can have meant nothing else.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphdsl.diagnostics.rendering import Span

_WORD = r"[\w./-]+"
_DID_YOU_MEAN = re.compile(rf'did you mean (?:"({_WORD})"|\.([\w.]+))\?')
_TYPE = re.compile(r"(?<=: )[\w$]+\[[^\]\"'#]*\](?= *[,}])")

# Part of a hint; what to replace in the marked text, and by what; and whether that is certain.
_CURES = (
    ("type straight ones", r"^[\u201c\u201e]([^\"\\]*)[\u201c\u201d]$", r'"\1"', True),
    ("type straight ones", r"^\u2018([^']*)\u2019$", r"'\1'", True),
    ("not a minus sign", r"^[\u2212\u2013\u2014]([\d.]\S*)$", r"-\1", True),
    ("a decimal comma? Write", r"^([-+]?\d+),(\d+\S*)$", r"\1.\2", False),
    ("write $", r"^([^\W\d]\w*)$", r"$\1", False),
    ("space after the colon", r"^(\w+):(\S+)$", r"\1: \2", True),
)


class Fix(NamedTuple):
    """Replaces part of one line by `text`. Lines and columns count from 1; the end is exclusive."""

    line: int
    column: int
    end_column: int
    text: str
    certain: bool
    title: str


class Suggestion(str):
    """A choice, or the hint that offers it. `typo` is the word that can have meant only that."""

    typo: str | None = None

    @classmethod
    def of(cls, text: str, typo: str | None) -> Suggestion:
        found = cls(text)
        found.typo = typo
        return found


def is_typo(word: str, meant: str, choices: Iterable[str]) -> bool:
    """True if `word` is a slip of the fingers for `meant`, and is as close to no other choice.

    Some words are close and still mean something else: `nadam`, `h2` beside `h1`, `prelu`, `silu`.
    """
    typed, wanted = _plain(word), _plain(meant)
    others = [_plain(choice) for choice in choices if choice != meant]
    if typed == wanted:
        return wanted not in others
    edit = _one_edit(typed, wanted)
    if edit is None or len(wanted) < 4 or any(_one_edit(typed, other) for other in others):
        return False
    at, extra, lacking = edit
    if not (extra + lacking).isalpha():
        return False
    is_doubled = not lacking and at > 0 and extra == typed[at - 1]
    is_plural = extra + lacking == "s" and at == min(len(typed), len(wanted))
    if len(extra) == 2 or is_doubled or is_plural:
        return True
    if extra:
        return _is_inside_word(word, extra)
    return at > 0 and len(wanted) > 4 and not re.search(f"(?i)_{lacking}(_|$)", meant)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _is_inside_word(word: str, letter: str) -> bool:
    """True if the letter is only ever inside long words, where it can hardly be a label."""
    parts = [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]", word)]
    return all(len(p) >= 6 and letter not in (p[0], p[-1]) for p in parts if letter in p)


def _one_edit(typed: str, wanted: str) -> tuple[int, str, str] | None:
    """Returns where the two differ and what each has there, if that is one letter or a swap."""
    if abs(len(typed) - len(wanted)) > 1:
        return None
    start, shorter = 0, min(len(typed), len(wanted))
    while start < shorter and typed[start] == wanted[start]:
        start += 1
    extra, lacking = typed[start:], wanted[start:]
    while extra and lacking and extra[-1] == lacking[-1]:
        extra, lacking = extra[:-1], lacking[:-1]
    is_swap = len(extra) == 2 and extra == lacking[::-1]
    return (start, extra, lacking) if is_swap or max(len(extra), len(lacking)) <= 1 else None


def derive(span: Span, code: str, message: str, hint: str | None) -> Fix | None:
    """Returns the fix for a diagnostic, if its hint names one that fits the text at its span."""
    if not hint or not span.text:
        return None
    for start, end, text, certain in _edits(span, code, message, hint):
        old = span.text[start:end]
        if old != text:
            return Fix(span.line, start + 1, end + 1, text, certain, f"Change {old} to {text}")
    return None


def _edits(span: Span, code: str, message: str, hint: str) -> Iterator[tuple[int, int, str, bool]]:
    line, start = span.text, span.column - 1
    if code == "yaml-syntax" and "no colon" in message:
        span = span._replace(width=len(line[start:].rstrip()))
    marked = line[start : start + span.width]
    end = start + len(marked)
    if offer := _DID_YOU_MEAN.search(hint):
        typo = getattr(hint, "typo", None)
        named = [word for word in re.findall(rf'"({_WORD})"', message) if word != offer[1]]
        for word in [typo] if typo else reversed(named):
            found = list(re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", marked))
            if len(found) == 1:
                place = start + found[0].start(), start + found[0].end()
                yield *place, offer[1] or offer[2], bool(typo)
        if typo:  # the helper was given another spelling than the one that is written
            yield from _edits(span, code, message, hint[:])
    for words, pattern, template, certain in _CURES:
        is_meant = words in hint and (words != "write $" or hint.endswith(f"${marked}"))
        if is_meant and (match := re.match(pattern, marked)):
            yield start, end, match.expand(template), certain
    layer = re.search(rf"write `(use: {_WORD})`", hint)
    if layer and (key := re.search(r"\bop: +$", line[:start])):
        yield key.start(), end, layer[1], False
    written = re.search(r"bare text is a reference; .*write (\{(?:expr|file): .*\})$", hint)
    if written and json.dumps(marked.strip("\"'"), ensure_ascii=False) in message:
        yield start, end, written[1], False
    if code == "yaml-syntax" and "needs quotes" in hint:
        for kind in _TYPE.finditer(line):
            if kind.start() <= start < kind.end():
                yield *kind.span(), f'"{kind[0]}"', True

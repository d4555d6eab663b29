"""Applying the fixes that are certain, and changing no other byte of a file."""

from __future__ import annotations

import codecs
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from graphdsl.diagnostics import Diagnostic, file_origin, spec_error
from graphdsl.support import files, guard, limits
from graphdsl.syntax.document import Document

Check = Callable[[], list[Diagnostic]]
Contents = dict[Path, bytes]

_MOST_ROUNDS = 100  # an error hides those in all that reads its node
_SIGNS_OF_A_WRONG_FIX = ("cycle", "duplicate-key", "name-clash", "ambiguous-name")
_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def fix(
    check: Check, only: Path | None = None
) -> tuple[list[Diagnostic], list[Diagnostic], Contents]:
    """Returns what was fixed, what remains, and each changed file's content. Nothing is written."""
    contents: Contents = {}
    fixed: list[Diagnostic] = []
    refused: set[Diagnostic] = set()
    found = check()
    for _ in range(_MOST_ROUNDS):
        wanted = [d for d in found if d.fix and d.fix.certain and d not in refused]
        wanted = [d for d in wanted if only is None or files.real(d.file) == files.real(only)]
        for batch in ([wanted] if len(wanted) > 1 else []) + [[d] for d in wanted]:
            with files.unsaved(contents):
                applied, changed = _applied(batch)
            with files.unsaved(contents | changed):
                after = check() if applied else found
            if applied and not _signs(after) - _signs(found):
                fixed, found, contents = fixed + applied, after, contents | changed
                break
            refused.update(batch if len(batch) == 1 else ())
        else:
            break
    return fixed, found, contents


def fix_files(check: Check) -> tuple[list[Diagnostic], list[Diagnostic]]:
    """Fixes the files in place, all or none. Returns what was fixed, and what remains."""
    fixed, found, contents = fix(check)
    with guard.guarding(guard.Guard(force=True)), files.together() as drafts:
        for path, data in contents.items():
            if not os.access(path, os.W_OK):
                message = "cannot write: the file is read-only"
                raise spec_error("cannot-write", message, None, file_origin(path))
            with drafts.open(path) as stream:
                stream.write(data)
    return fixed, found


def _signs(diagnostics: Iterable[Diagnostic]) -> Counter[str]:
    return Counter(d.code for d in diagnostics if d.code in _SIGNS_OF_A_WRONG_FIX)


def _applied(diagnostics: list[Diagnostic]) -> tuple[list[Diagnostic], Contents]:
    applied: list[Diagnostic] = []
    contents = {}
    for name in dict.fromkeys(d.file for d in diagnostics):
        if not files.exists(name):
            continue  # a pipe
        data = files.read_bytes(name, limits.FILE_BYTES)
        marked = (codec for mark, codec in _BY_MARK.items() if data.startswith(mark))
        codec = next(marked, json.detect_encoding(data))
        text, limit = data.decode(codec), len(data)
        document = Document(name, text, Path())
        edits = [(found, d) for d in diagnostics if d.file == name and (found := edit(document, d))]
        for (start, end, new), diagnostic in sorted(edits, key=lambda pair: pair[0], reverse=True):
            if end <= limit:
                text, limit = text[:start] + new + text[end:], start
                applied.append(diagnostic)
                contents[files.real(name)] = text.encode(codec)
    return sorted(applied, key=lambda d: (d.file, d.line, d.column)), contents


def edit(document: Document, diagnostic: Diagnostic) -> tuple[int, int, str] | None:
    """Returns the offsets and the text of a fix, unless its line is no longer as it was checked."""
    found, span = diagnostic.fix, diagnostic._span
    if found is None or span is None or found.line > len(document.lines):
        return None
    if document.lines[found.line - 1].removeprefix("\ufeff") != span.text:
        return None
    start = document.offset(found.line - 1, found.column - 1)
    return start, start + found.end_column - found.column, found.text

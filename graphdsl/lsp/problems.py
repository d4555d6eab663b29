"""The compiler's diagnostics as the protocol has them, with their quick fixes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types

from graphdsl.diagnostics import Diagnostic
from graphdsl.diagnostics.rendering import Span
from graphdsl.lsp.requests import Checked
from graphdsl.lsp.sources import Source, Sources
from graphdsl.syntax import fixing

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}
_UNUSED = ("unused-input", "unused-node", "unused-param")


class Problem(NamedTuple):
    shown: types.Diagnostic
    found: Diagnostic


def by_file(
    results: Mapping[Path, Checked], sources: Sources, uri: Callable[[Path], str]
) -> dict[Path, list[Problem]]:
    problems: dict[Path, list[Problem]] = {}
    seen = set()
    for root, result in results.items():
        for found in result.diagnostics:
            for path, shown in _Converter(root, sources, uri).convert(found):
                if (key := (path, str(shown.range), shown.code, shown.message)) not in seen:
                    seen.add(key)
                    problems.setdefault(path, []).append(Problem(shown, found))
    return problems


class _Converter(NamedTuple):
    root: Path
    sources: Sources
    uri: Callable[[Path], str]

    def convert(self, found: Diagnostic) -> Iterator[tuple[Path, types.Diagnostic]]:
        """Yields the diagnostic in its file and, if that is not open, in the root too."""
        span = Span(found.file, found.line, found.column, found.end_column - found.column)
        places = [(note.message, self._place(note.span)) for note in found._notes]
        related = [(text, place) for text, place in places if place]
        if own := self._place(span):
            yield own[0], self._shown(found, found.message, own[1], related)
        if not own or (own[0] != self.root and own[0] not in self.sources.open):
            in_root = (place for _, place in related if place[0] == self.root)
            start = types.Range(types.Position(0, 0), types.Position(1, 0))
            _, where = next(in_root, (self.root, start))
            message = (
                f"in {Path(found.file).name}: {found.message}" if found.file else found.message
            )
            notes = [("the mistake is at", own)] if own else []
            yield self.root, self._shown(found, message, where, notes)

    def _shown(
        self,
        found: Diagnostic,
        message: str,
        where: types.Range,
        related: list[tuple[str, tuple[Path, types.Range]]],
    ) -> types.Diagnostic:
        notes = [
            types.DiagnosticRelatedInformation(
                types.Location(self.uri(path), at), _standing_alone(text)
            )
            for text, (path, at) in related
        ]
        return types.Diagnostic(
            range=where,
            message=f"{message}\n{found.hint}" if found.hint else message,
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source="graphdsl",
            tags=[types.DiagnosticTag.Unnecessary] if found.code in _UNUSED else None,
            related_information=notes or None,
        )

    def _place(self, span: Span) -> tuple[Path, types.Range] | None:
        path = Path(span.file)
        known = self.sources.open.get(path)
        source = known or (span.file and self.sources.get(path, self.sources.project(self.root)))
        if not source:
            return None
        start = source.document.offset(max(span.line - 1, 0), max(span.column - 1, 0))
        end = source.line_at(start)[1]
        return path, source.range(
            start, max(start, min(start + span.width, end) if span.width else end)
        )


def _standing_alone(note: str) -> str:
    """Returns a note that leads up to a place, such as `the other is at`, to stand without it."""
    return note.removesuffix(" at") + " here"


def quick_fixes(
    source: Source, uri: str, problems: list[Problem], asked: types.Range
) -> Iterator[types.CodeAction]:
    """Yields the fixes for the lines that are asked about, unless a line has changed since."""
    for shown, found in problems:
        is_asked = asked.start.line <= shown.range.start.line <= asked.end.line
        edit = Path(found.file) == source.path and fixing.edit(source.document, found)
        if is_asked and edit and found.fix:
            start, end, text = edit
            yield types.CodeAction(
                title=found.fix.title,
                kind=types.CodeActionKind.QuickFix,
                diagnostics=[shown],
                is_preferred=found.fix.certain,
                edit=types.WorkspaceEdit({uri: [types.TextEdit(source.range(start, end), text)]}),
            )

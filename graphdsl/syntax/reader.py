"""Reading a spec from a file, and one value from the command line."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from graphdsl.diagnostics import SHIPPED, DiagnosticError, Origin, Report, SpecError
from graphdsl.schema.base import traced
from graphdsl.schema.spec import Spec, read_spec
from graphdsl.support import files, limits
from graphdsl.syntax.document import Document
from graphdsl.syntax.parser import parse


def read_file(path: files.StrPath, report: Report, name: str | None = None) -> Spec | None:
    """Returns as much of the spec as can be read. Its errors go to the report."""
    if name and name.startswith(f"{SHIPPED}/") and not files.is_unsaved(path):
        return _read_shipped(Path(path), name)
    return _read(path, report, name)


@cache
def _read_shipped(path: Path, name: str) -> Spec | None:
    """Reads a layer once for all checks in a process, such as an editor's."""
    spec = _read(path, report := Report(), name)
    report.raise_errors()
    return spec


def _read(path: files.StrPath, report: Report, name: str | None) -> Spec | None:
    try:
        data = files.read_bytes(path, limits.FILE_BYTES)
        document = Document.decode(name or str(path), data, Path(path).absolute().parent)
        content = parse(document, report)
    except SpecError as error:
        report.extend(error.diagnostics)
        return None
    if content is None:
        report.refuse(DiagnosticError("empty-file", "the file is empty"), Origin(document))
    spec, mistakes = read_spec({} if content is None else content)
    for mistake in mistakes:
        report.add(mistake, Origin(document))
    return None if spec is None else traced(spec, document)


def read_value(text: str) -> Any:
    """Parses a scalar, list or mapping in YAML's one-line form. Other text is returned as is."""
    is_collection = text.lstrip()[:1] in ("[", "{", '"', "'")
    report = Report()
    try:
        value = parse(Document("", f"- {text}", Path()), report)[0]
    except SpecError:
        if is_collection:
            raise
        return text
    report.raise_errors()
    is_null = value is None and text in ("null", "~")
    return value if is_collection or is_null or value == text else text

"""The texts that the server knows: those open in the editor, and the project's saved specs."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from graphdsl.support import files
from graphdsl.support.project import Project
from graphdsl.syntax import discovery
from graphdsl.syntax.document import Document
from graphdsl.syntax.tree import Item, read_tree

_LINE_END = re.compile("\r\n|\r|\n")  # fewer than YAML has


class Source:
    """One version of a file. A place in it is an offset; the protocol's are converted here."""

    def __init__(self, path: Path, text: str, codec: PositionCodec) -> None:
        self.path, self.text, self._codec = path, text, codec
        self.document = Document(str(path), text, path.parent)

    @cached_property
    def _parsed(self) -> tuple[Item, bool]:
        return read_tree(self.text)

    @property
    def tree(self) -> Item:
        return self._parsed[0]

    @property
    def is_yaml(self) -> bool:
        return self._parsed[1]

    def edited(self, text: str) -> Source:
        return Source(self.path, text, self._codec)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in _LINE_END.finditer(self.text))]

    def line_at(self, offset: int) -> tuple[int, int]:
        """Returns where the line starts and ends, without its line break."""
        start = self._starts[bisect_right(self._starts, offset) - 1]
        end = _LINE_END.search(self.text, start)
        return start, end.start() if end else len(self.text)

    def position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        before = self.text[self._starts[line] : offset]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)
        return types.Position(line, units)

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self._starts):
            return len(self.text)
        (offset, end), units = self.line_at(self._starts[position.line]), position.character
        while units > 0 and offset < end:
            units -= self._codec.client_num_units(self.text[offset])
            offset += 1
        return offset


_read = lru_cache(maxsize=256)(Source)


class Sources:
    """Finds a file's text by its real path. Nothing outside a spec's project is read."""

    def __init__(self, codec: PositionCodec, folders: Sequence[Path]) -> None:
        self.codec, self.folders = codec, list(folders)
        self.open: dict[Path, Source] = {}

    def working_folder(self, path: Path) -> Path:
        """Returns the folder in which the file counts as being checked."""
        holding = [folder for folder in self.folders if path.is_relative_to(folder)]
        return max(holding, default=path.parent)

    def project(self, path: Path) -> Project:
        return Project.around(path.parent, self.working_folder(path))

    def get(self, path: Path, project: Project) -> Source | None:
        if path in self.open:
            return self.open[path] if project.holds(path) else None
        text = discovery.read_text(path, project)
        return None if text is None else _read(path, text, self.codec)

    def unsaved(self) -> dict[Path, str]:
        return {path: source.text for path, source in self.open.items()}

    def with_callers(self, source: Source) -> list[Source]:
        """Returns the source, and then each spec of its project that uses it, however remotely."""
        others = list(self._with_subgraphs(self.project(source.path)))
        found = {source.path: source}
        while more := {
            s.path: s for s, named in others if s.path not in found and named & {*found}
        }:
            found |= more
        return list(found.values())

    def roots(self, source: Source) -> list[Path]:
        """Returns what to check for a source: itself or, if it needs a caller, its callers."""
        if not discovery.needs_caller(source.tree):
            return [source.path]
        whole = [s.path for s in self.with_callers(source) if not discovery.needs_caller(s.tree)]
        return whole or [source.path]

    def _with_subgraphs(self, project: Project) -> Iterator[tuple[Source, set[Path]]]:
        saved = (path for root in set(project.roots) for path in discovery.walk(root))
        paths = {files.real(path) for path in saved if path.suffix.lower() in discovery.SUFFIXES}
        for path in sorted(filter(project.holds, paths | self.open.keys())):
            known = self.open.get(path)
            text = known.text if known else discovery.read_text(path, project)
            if text and "subgraphs" in text:
                source = known or _read(path, text, self.codec)
                yield source, discovery.subgraph_files(source.tree, path.parent)

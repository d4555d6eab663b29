"""A YAML file's text, and where each key and value stands in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import yaml

from graphdsl.diagnostics import Excerpt, Origin, Path, excerpt_of, follow_step, spec_error
from graphdsl.diagnostics.rendering import Span
from graphdsl.support import files

_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")

# By a scalar's style, what is written for one character of its value.
_CHARACTER = {"'": r"''|\S", '"': r"\\(?:x\w{2}|u\w{4}|U\w{8}|.|$)|\S"}


class _Fixed(NamedTuple):
    span: Span

    def locate(self, path: Path, key: bool) -> Span:
        return self.span


class Document:
    """A spec's text. Positions are found on demand: keeping them doubles the cost of reading."""

    def __init__(self, name: str, text: str, folder: FilePath) -> None:
        self.name, self.text, self.folder = name, text, folder
        self._entries: dict[int, dict[Any, tuple[Any, Any]]] = {}

    @classmethod
    def decode(cls, name: str, data: bytes, folder: FilePath) -> Document:
        try:
            return cls(name, files.decode(data), folder)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace").lstrip("\ufeff")
            shown = cls(name, files.decode(data, "replace"), folder)
            message = f"the file is not {error.encoding.upper()} text"
            origin = shown.origin_of_offset(len(before))
            raise spec_error("encoding", message, "save it as UTF-8", origin) from None

    @cached_property
    def lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)

    @cached_property
    def _starts(self) -> list[int]:
        first = int(self.text.startswith("\ufeff"))  # libyaml does not count it
        return [first, *(found.end() for found in _LINE_BREAK.finditer(self.text))]

    def offset(self, line: int, column: int) -> int:
        """Returns where in the text libyaml's position is."""
        starts, size = self._starts, len(self.text)
        return min(starts[line] + column, size) if line < len(starts) else size

    def span(self, line: int, column: int, width: int = 1) -> Span:
        """Converts libyaml's position, which counts from 0 and may lie past the last line."""
        last = len(self.lines) - 1 - (len(self.lines) > 1 and not self.lines[-1])
        if line > last:
            line, column = last, len(self.lines[last])
        return Span(self.name, line + 1, column + 1, width, self.lines[line])

    def span_of(self, item: Any) -> Span:
        start, end = item.start_mark, item.end_mark
        stop = end.column if end.line == start.line else len(self.lines[start.line].rstrip())
        return self.span(start.line, start.column, stop - start.column)

    def origin(self, span: Span) -> Origin:
        return Origin(_Fixed(span))

    def origin_of_offset(self, offset: int) -> Origin:
        before = _LINE_BREAK.split(self.text[:offset])
        return self.origin(self.span(len(before) - 1, len(before[-1])))

    def locate(self, path: Path, key: bool) -> Span:
        """Returns the span of the value or key at `path`, or of the last step that exists."""
        name, value, wants_key = None, self._tree, key
        if value is None:
            return self.span(0, 0)
        for step in path:
            found = follow_step(self._children(value), step)
            if found is None:
                key = False
                break
            name, value = found
        if isinstance(value, yaml.ScalarNode) and (excerpt := excerpt_of(path, wants_key)):
            return self._span_within(value, excerpt)
        is_block = isinstance(value, yaml.CollectionNode) and not value.flow_style
        is_empty = value.start_mark.index == value.end_mark.index
        prefer_key = key or is_block or is_empty or isinstance(value, yaml.MappingNode)
        return self.span_of(name if prefer_key and name is not None else value)

    def _span_within(self, scalar: Any, excerpt: Excerpt) -> Span:
        """Returns the span of a part of a scalar's value, or of its first line."""
        pairs = self.places(scalar)
        inside = [place for index, place in pairs if excerpt.start <= index < excerpt.end]
        if not inside:
            return self.span_of(scalar)
        line, start, _ = inside[-1]
        return self.span(line, start, max(end for at, _, end in inside if at == line) - start)

    def places(self, scalar: Any) -> Iterator[tuple[int, tuple[int, int, int]]]:
        """Yields, last first, each index into a scalar's value with its line, start and end.

        Folding changes only white space, so the other characters are paired off. That starts from
        the end, since an anchor, a tag or a block's header may come first.
        """
        shown = [index for index, character in enumerate(scalar.value) if not character.isspace()]
        return zip(reversed(shown), reversed(self._characters(scalar)), strict=False)

    def _characters(self, scalar: Any) -> list[tuple[int, int, int]]:
        """Returns the line, start and end of each character of a scalar but its white space."""
        start, end, found = scalar.start_mark, scalar.end_mark, []
        pattern = re.compile(_CHARACTER.get(scalar.style, r"\S"))
        for line in range(start.line, min(end.line + 1, len(self.lines))):
            text = self.lines[line].removeprefix("" if line else "\ufeff")
            quote = int(scalar.style in _CHARACTER)
            first = start.column + quote if line == start.line else 0
            last = end.column - quote if line == end.line else len(text)
            for match in pattern.finditer(text, first, last):
                if scalar.style != '"' or not _is_escaped_space(match[0]):
                    found.append((line, *match.span()))
        return found

    @cached_property
    def _tree(self) -> Any:
        try:
            trees = yaml.compose_all(self.text, yaml.CSafeLoader)
            return next((tree for tree in trees if not tree.tag.endswith(":null")), None)
        except yaml.YAMLError:
            return None

    def _children(self, node: Any) -> dict[Any, tuple[Any, Any]]:
        if id(node) not in self._entries:
            found: dict[Any, tuple[Any, Any]] = {}
            if isinstance(node, yaml.SequenceNode):
                found = {index: (None, item) for index, item in enumerate(node.value)}
            elif isinstance(node, yaml.MappingNode):
                for name, value in reversed(node.value):
                    found[name.value] = (name, value)
                for name, value in node.value:
                    if name.tag.endswith(":merge"):
                        is_list = isinstance(value, yaml.SequenceNode)
                        for other in value.value if is_list else [value]:
                            found = self._children(other) | found
            self._entries[id(node)] = found
        return self._entries[id(node)]


def _is_escaped_space(written: str) -> bool:
    return written[0] == "\\" and (written == "\\" or yaml.safe_load(f'"{written}"').isspace())

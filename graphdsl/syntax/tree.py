"""A YAML text as a tree that knows where each part stands. It takes half-typed text too."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from yaml import events

from graphdsl.schema.scalars import NULLS
from graphdsl.support import limits
from graphdsl.syntax.document import Document

_MOST_REPAIRS = 8


@dataclass(eq=False, slots=True)
class Item:
    """A scalar, a list or a mapping, between two offsets. An alias is its anchor's item."""

    start: int
    end: int
    text: str | None = None  # of a scalar
    items: list[Item] | None = None  # of a list
    pairs: dict[str, tuple[Item, Item]] | None = None  # of a mapping, with what it merges in
    is_plain: bool = True  # a scalar without quotes, or a collection without brackets
    _places: list[tuple[int, int]] | None = field(default=None, repr=False)

    def __getitem__(self, key: str) -> Item:
        return self.pairs[key][1] if self.pairs and key in self.pairs else ABSENT

    @property
    def is_null(self) -> bool:
        return self is ABSENT or (self.is_plain and self.text in NULLS)

    def entries(self) -> dict[str, tuple[Item, Item]]:
        """Returns a mapping's keys and values. In a list of names, each is a key with no value."""
        listed = self.items or ([self] if self.text and not self.is_null else [])
        return self.pairs or {item.text: (item, ABSENT) for item in listed if item.text}

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Returns the offsets of a part of a scalar's value."""
        if self._places is not None:
            return self._places[start][0], self._places[end - 1][1]
        first = self.end - len(self.text or "") - (not self.is_plain)
        return first + start, first + end


ABSENT = Item(0, 0)


def read_tree(text: str) -> tuple[Item, bool]:
    """Returns the tree, and whether the text is YAML. Lines that are not are passed over."""
    first = None
    for attempt in range(_MOST_REPAIRS):
        document = Document("", text, Path())
        root, error = parse_tree(document)
        if error is None:
            return root, not attempt
        first = first or root
        if getattr(error, "problem_mark", None) is None:
            break
        problem, context = error.problem_mark, error.context_mark
        # An open bracket, quote or key is noticed only on a later line.
        is_late = context and "block" not in error.context
        line = min((context if is_late else problem).line, len(document.lines) - 1)
        start, old = document.offset(line, 0), document.lines[line].removeprefix("\ufeff")
        key, colon, value = old.partition(": ")
        kept = key + colon if value.strip() and (is_late or problem.column > len(key)) else ""
        text = text[:start] + kept.ljust(len(old)) + text[start + len(old) :]
    return first or ABSENT, False


def parse_tree(document: Document) -> tuple[Item, Any]:
    """Returns as much as stands before the first error, and that error."""
    stack: list[tuple[Item, list[Item]]] = [(ABSENT, [])]
    anchors: dict[str, Item] = {}
    names: dict[Item, str] = {}
    error = None

    def close(end: int | None) -> None:
        item, children = stack.pop()
        last = max((child.end for child in children), default=item.start)
        item.end = max(last, item.start) if item.is_plain or end is None else end
        if item.pairs is None:
            item.items = children
        for key, value in zip(children[::2], children[1::2], strict=False):
            if item.pairs is not None and key.text == "<<":
                for other in value.items or [value]:
                    item.pairs = (other.pairs or {}) | item.pairs
            elif item.pairs is not None and key.text is not None:
                item.pairs[key.text] = (key, value)
        if item in names:  # only now, so that no item holds itself
            anchors[names[item]] = item

    try:
        for event in yaml.parse(document.text, yaml.CSafeLoader):
            start, end = (document.offset(m.line, m.column) for m in _marks(event))
            if isinstance(event, events.ScalarEvent):
                stack[-1][1].append(item := _scalar(document, event, start, end))
                anchors[event.anchor or ""] = item
            elif isinstance(event, events.AliasEvent):
                stack[-1][1].append(anchors.get(event.anchor or "", ABSENT))
            elif isinstance(event, events.CollectionStartEvent):
                if len(stack) > limits.NESTING:
                    raise yaml.YAMLError
                item = Item(start, end, is_plain=not event.flow_style)
                item.pairs = {} if isinstance(event, events.MappingStartEvent) else None
                if event.anchor:
                    names[item] = event.anchor
                stack[-1][1].append(item)
                stack.append((item, []))
            elif isinstance(event, events.CollectionEndEvent):
                close(end)
    except (yaml.YAMLError, UnicodeError) as found:
        error = found
    while len(stack) > 1:
        close(None)
    return next((item for item in stack[0][1] if not item.is_null), ABSENT), error


def _marks(event: Any) -> tuple[Any, Any]:
    return event.start_mark, event.end_mark


def _scalar(document: Document, event: Any, start: int, end: int) -> Item:
    item = Item(start, end, event.value, is_plain=not event.style)
    last = end - bool(event.style)
    if event.style in ("|", ">") or not document.text.endswith(event.value, start, last):
        item._places = [(start, start)] * len(event.value)
        for index, (line, first, stop) in document.places(event):
            item._places[index] = (document.offset(line, first), document.offset(line, stop))
        if event.style in ("|", ">"):  # less the line ends that follow it
            item.end = max((stop for _, stop in item._places), default=end)
    return item

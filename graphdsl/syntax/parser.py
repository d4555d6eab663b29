"""YAML events to plain data. Keys are text, and a scalar's type is left to its field."""

from __future__ import annotations

import base64
import binascii
import re
from typing import Any, NamedTuple

import yaml
from yaml import events

from graphdsl.diagnostics import DiagnosticError, Origin, Report, SpecError, quoted, spec_error
from graphdsl.schema.scalars import CURLY_QUOTES, FLOW_HINT, NOT_TEXT, NULLS, Plain
from graphdsl.support import limits
from graphdsl.syntax.document import Document
from graphdsl.syntax.syntax_errors import explain

_TAG = "tag:yaml.org,2002:"
_MAY_NOT_BE_TEXT = frozenset("0123456789+-.~tTfFnN" + CURLY_QUOTES)
_NO_KEY, _MERGE, _DROPPED = object(), object(), object()
_IDLE_TABS = re.compile(r"(?m)^ *+\t[ \t]*+(?=[#\r\n]|\Z)")


class _Anchored(NamedTuple):
    value: Any
    size: int
    depth: int


def parse(document: Document, report: Report) -> Any:
    """Returns the data, or None. Recoverable errors go to the report; others raise SpecError."""
    parser = _Parser(document)
    try:
        data = parser.run()
    except yaml.YAMLError as error:
        # YAML allows tabs before a comment or on an empty line, but libyaml does not.
        text, count = _IDLE_TABS.subn(lambda found: " " * len(found[0]), document.readable)
        if count:
            document.readable = text
            return parse(document, report)
        raise explain(document, error) from None
    # Only now is the text known to be within the limits, and so safe to search for positions.
    for mistake, origin in parser.mistakes:
        report.add(mistake, origin)
    return data


class _Parser:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.mistakes: list[tuple[DiagnosticError, Origin]] = []
        self._anchors: dict[str, _Anchored | None] = {}
        self._expanded = 0

    def run(self) -> Any:
        """Returns the data. It is one loop with few calls, being the hottest code in a build."""
        next_event = self._document.events()
        scalar = events.ScalarEvent
        mapping, mapping_end = events.MappingStartEvent, events.MappingEndEvent
        sequence, sequence_end = events.SequenceStartEvent, events.SequenceEndEvent
        shared: dict[str, Any] = {}  # one object for each distinct text
        stack: list[tuple[Any, Any, Any]] = []
        documents: list[Any] = []
        top: Any = documents
        key: Any = None  # None in a list, _NO_KEY where a mapping expects one
        while True:
            event = next_event()
            kind = type(event)
            if kind is scalar:
                value = event.value
                value = shared.setdefault(value, value)
                if key is _NO_KEY:
                    key = value
                    if value in top or not value or value == "<<" or event.anchor or event.tag:
                        key = self._unusual_key(event, top, stack)
                    continue
                if event.tag:
                    value = self._tagged(event)
                elif not event.style and (not value or value[0] in _MAY_NOT_BE_TEXT):
                    if value in NULLS:
                        value = None
                    elif NOT_TEXT.fullmatch(value):
                        value = Plain(value)
                    elif not value.isascii() and key != "description":
                        value = self._without_curly_quotes(event)
                if event.anchor:
                    self._anchor(event, value)
            elif kind is mapping or kind is sequence:
                if key is _NO_KEY or event.tag or event.anchor or len(stack) >= limits.NESTING:
                    self._check_collection(event, key, len(stack))
                stack.append((top, key, event))
                top, key = ({}, _NO_KEY) if kind is mapping else ([], None)
                continue
            elif kind is mapping_end or kind is sequence_end:
                has_merge = key is not None and _MERGE in top
                value = self._merged(top, stack[-1][2]) if has_merge else top
                top, key, start = stack.pop()
                if start.anchor:
                    self._anchors[start.anchor] = _measured(value)
            elif kind is events.AliasEvent:
                value = self._alias(event, key, len(stack))
            elif kind is events.StreamEndEvent:
                return next((data for data in documents if data is not None), None)
            else:
                if kind is events.DocumentStartEvent:
                    document_start = event
                elif sum(data is not None for data in documents) > 1:
                    hint = "keep one spec in a file, or remove this ---"
                    message = "the file holds more than one document"
                    raise self._error("yaml-syntax", message, hint, document_start)
                continue
            if key is None:
                top.append(value)
            else:
                if key is not _DROPPED:
                    top[key] = value
                key = _NO_KEY

    def _unusual_key(self, event: Any, mapping: dict[Any, Any], stack: list[Any]) -> Any:
        if event.anchor:
            self._anchor(event, event.value)
        if not event.value and not event.style:
            raise self._error("yaml-syntax", "a key is missing here", FLOW_HINT, stack[-1][2])
        key = _MERGE if event.value == "<<" and not event.style else event.value
        if key not in mapping:
            return key
        path = tuple(len(top) if step is None else step for top, step, _ in stack[1:])
        first = ("the first is at", Origin(self._document, (*path, event.value)))
        message = f"{quoted(event.value)} is given twice"
        hint = "remove or rename one; YAML tools would silently keep the last"
        self._note(DiagnosticError("duplicate-key", message, hint, see=(first,)), event)
        return _DROPPED

    def _without_curly_quotes(self, event: Any) -> Any:
        """Reports and strips curly quotes. To YAML they are text, which is hardly ever meant."""
        text = event.value
        if len(text) < 2 or text[0] not in CURLY_QUOTES or text[-1] not in CURLY_QUOTES:
            return text
        hint = "type straight ones, \" or '; to keep these in the text, put straight ones round it"
        self._note(DiagnosticError("yaml-syntax", "these are curly quotes", hint), event)
        return text[1:-1]

    def _note(self, mistake: DiagnosticError, event: Any) -> None:
        self.mistakes.append((mistake, self._document.origin(self._document.span_of(event))))

    def _tagged(self, event: Any) -> Any:
        tag, text = event.tag.removeprefix(_TAG), event.value
        if tag == "binary":
            try:
                return base64.b64decode("".join(text.split()), validate=True)
            except (binascii.Error, ValueError):
                raise self._error("yaml-syntax", "this is not base64", None, event) from None
        if tag in ("int", "float", "bool") and NOT_TEXT.fullmatch(text):
            return Plain(text + ".0" if tag == "float" and text.lstrip("+-").isdigit() else text)
        if tag in ("str", "!", "null"):
            return None if tag == "null" else text
        raise self._unknown_tag(event)

    def _check_collection(self, event: Any, key: Any, depth: int) -> None:
        if key is _NO_KEY:
            raise self._error("yaml-syntax", "a key must be text", FLOW_HINT, event)
        if event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
            raise self._unknown_tag(event)
        self._check_depth(depth + 1, event)
        if event.anchor:
            self._anchor(event, None)
            self._anchors[event.anchor] = None

    def _check_depth(self, depth: int, event: Any) -> None:
        if depth > limits.NESTING:
            message = f"this is nested more than {limits.NESTING} deep"
            raise self._error("limit", message, None, event)

    def _anchor(self, event: Any, value: Any) -> None:
        if event.anchor in self._anchors:
            message = f"the anchor &{event.anchor} is defined twice"
            raise self._error("yaml-syntax", message, "give each its own name", event)
        self._anchors[event.anchor] = _measured(value)

    def _alias(self, event: Any, key: Any, depth: int) -> Any:
        anchored = self._anchors.get(event.anchor)
        if key is _NO_KEY:
            raise self._error("yaml-syntax", "a key must be text, not an alias", None, event)
        if anchored is None:
            why = "contains itself" if event.anchor in self._anchors else "has no anchor above it"
            raise self._error("yaml-syntax", f"*{event.anchor} {why}", None, event)
        self._check_depth(depth + anchored.depth, event)
        self._expanded += anchored.size
        if self._expanded > limits.ALIAS_EXPANSION:
            message = f"aliases expand to more than {limits.ALIAS_EXPANSION:,} values"
            raise self._error("limit", message, "use a subgraph with `repeat`", event)
        return anchored.value

    def _merged(self, mapping: dict[Any, Any], start: Any) -> dict[str, Any]:
        others = mapping.pop(_MERGE)
        for other in others if isinstance(others, list) else [others]:
            if not isinstance(other, dict):
                message = "<< takes a mapping, or a list of them"
                raise self._error("yaml-syntax", message, None, start)
            mapping = other | mapping
        return mapping

    def _unknown_tag(self, event: Any) -> SpecError:
        message = f"cannot read this as {event.tag.replace(_TAG, '!!')}"
        return self._error("yaml-syntax", message, "a spec needs no tag but !!binary", event)

    def _error(self, code: str, message: str, hint: str | None, event: Any) -> SpecError:
        return spec_error(code, message, hint, self._document.origin(self._document.span_of(event)))


def _measured(value: Any) -> _Anchored:
    """Measures how much an alias of the value adds. A long text counts as many values."""
    size, depth, level = 0, 0, [value]
    while level:
        size += sum(1 + len(item) // 100 if isinstance(item, str | bytes) else 1 for item in level)
        nested = [item for item in level if isinstance(item, dict | list)]
        depth += 1 if nested else 0
        level = [item for c in nested for item in (c.values() if isinstance(c, dict) else c)]
    return _Anchored(value, size, depth)

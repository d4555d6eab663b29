"""Completion: a marker is typed at the cursor, and the index says what could stand in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lsprotocol import types

from graphdsl.lsp import describing
from graphdsl.lsp.index import mentions_at
from graphdsl.lsp.mentions import Mention
from graphdsl.lsp.sources import Source, Sources
from graphdsl.lsp.symbols import Kind, Symbol, Units

_MARKER = "CursorIsHere"
_CLOSERS = {"(": ")", "[": "]", "{": "}", '"': '"', "'": "'"}
_ICONS = {
    Kind.ENTRY: types.CompletionItemKind.Variable,
    Kind.PARAM: types.CompletionItemKind.Constant,
    Kind.DIMENSION: types.CompletionItemKind.TypeParameter,
    Kind.OUTPUT: types.CompletionItemKind.Property,
    Kind.OP_OUTPUT: types.CompletionItemKind.Property,
    Kind.SUBGRAPH: types.CompletionItemKind.Module,
    Kind.LAYER: types.CompletionItemKind.Module,
    Kind.FIELD: types.CompletionItemKind.Field,
    Kind.KEY: types.CompletionItemKind.Keyword,
    Kind.OP: types.CompletionItemKind.Class,
    Kind.FUNCTION: types.CompletionItemKind.Function,
    Kind.WORD: types.CompletionItemKind.EnumMember,
}


def complete(
    sources: Sources, source: Source, offset: int, known: describing.Types
) -> list[tuple[types.CompletionItem, Symbol]]:
    """Returns what could stand at the offset, the likeliest first. The editor filters them."""
    found: dict[str, tuple[types.CompletionItem, Symbol]] = {}
    line_end = source.line_at(offset)[1]
    for text in _with_marker(source, offset):
        main = Units(sources, source.edited(text)).main
        for mention in mentions_at(main, offset + 1):
            end = min(max(mention.end - len(_MARKER), offset), line_end)
            has_suffix = source.text[end:line_end].lstrip("\"' ").startswith(":")
            where = source.range(min(mention.start, offset), end)
            for label, symbol in _choices(mention, main.source, offset):
                new = label + ("" if has_suffix else mention.suffix)
                if label not in found:
                    item = types.CompletionItem(
                        label=label,
                        kind=_ICONS.get(symbol.kind),
                        detail=describing.detail(symbol, known),
                        sort_text=f"{len(found):05}",
                        text_edit=types.TextEdit(where, new),
                    )
                    found[label] = item, symbol
    return list(found.values())


def _choices(mention: Mention, marked: Source, offset: int) -> Iterator[tuple[str, Symbol]]:
    for names in mention.choices:
        for name, symbol in names.items():
            declared = symbol.declaration if symbol.kind is Kind.ENTRY else None
            is_around = declared and declared.value.start <= offset <= declared.value.end
            if _MARKER not in name and not (is_around and symbol.owner.source is marked):
                is_code = mention.in_expression and symbol.kind is not Kind.LAYER
                yield _in_expression(name) if is_code else name, symbol


def _in_expression(name: str) -> str:
    is_plain = all(word.isidentifier() for word in re.split("[/.]", name.removesuffix("=")))
    return name.replace("/", ".") if is_plain else f'ref("{name}")'


def _with_marker(source: Source, offset: int) -> Iterator[str]:
    """Yields the text with the marker in it, and its line finished in each way that it may be."""
    start, end = source.line_at(offset)
    before, after = source.text[start:offset], source.text[offset:end]
    line = before + _MARKER + after
    endings = [""]
    if re.fullmatch(r"\s*[\w/.-]*\s*", line):
        endings = [":", ""]
    elif closers := _closers(line):
        is_closed = source.edited(source.text[:start] + line + source.text[end:]).is_yaml
        endings = [""] if is_closed else [closers]
    for ending in endings:
        yield source.text[:start] + line + ending + source.text[end:]


def _closers(line: str) -> str:
    pending: list[str] = []
    for character in line:
        if pending and character == pending[-1]:
            pending.pop()
        elif character in _CLOSERS and not (pending and pending[-1] in "\"'"):
            pending.append(_CLOSERS[character])
    return "".join(reversed(pending))

"""Whether a rename keeps what the text means, for any params.

The compiler sees only what the present params leave in, and no subgraph that lacks a caller.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest

from graphdsl.diagnostics import quoted
from graphdsl.lsp.index import Index, index
from graphdsl.lsp.mentions import Mention
from graphdsl.lsp.navigation import Uses
from graphdsl.lsp.sources import Source
from graphdsl.lsp.symbols import Kind, Symbol, Unit, Units, node_target

_BY_NUMBER = re.compile(r":\d")


def objections(before: Units, after: Units, uses: Uses, old: str, new: str) -> Iterator[str]:
    """Yields each reason against a rename. `after` has the edited texts."""
    for symbol in uses.symbols:
        unit, is_used = symbol.owner, bool(symbol.owner.path) or len(uses.sources) > 1
        steps = unit.item["training"].entries()
        if symbol.kind is Kind.ENTRY and _reorders([*steps], old, new):
            yield "steps run in the order of their names, which would change"
        if is_used and unit.outputs.get("x") == symbol and len(unit.outputs) > 1:
            yield "of several outputs, the one called x is what a subgraph's bare name means"
    indexed = [{s: _index(units, s) for s in uses.sources} for units in (before, after)]
    for source, found in indexed[0].items():
        for offset, reason in _in_file(source, found, indexed[1][source], uses, old, new):
            yield f"on line {source.position(offset).line + 1} of {source.path.name}, {reason}"


def _index(units: Units, source: Source) -> Index:
    unit = units.of_file(source.path)
    assert unit is not None
    return index(unit)


def _in_file(
    source: Source, before: Index, after: Index, uses: Uses, old: str, new: str
) -> Iterator[tuple[int, str]]:
    meanings = (_meanings(found.mentions) for found in (before, after))
    for mention, was, becomes in zip_longest(before.mentions, *meanings):
        if was != becomes:
            yield (mention or before.mentions[-1]).start, f"{quoted(new)} has another meaning"
    if all(symbol.kind in (Kind.PARAM, Kind.DIMENSION) for symbol in uses.symbols):
        return
    for offset, text, is_piece in before.texts:
        if re.search(rf"(?<![\w-]){re.escape(old)}(?![\w-])", text) or (is_piece and text in old):
            yield offset, f"the text {quoted(text)} may name it through a param"
    for mention in before.mentions:
        written, symbol = source.text[mention.start : mention.end], mention.symbol
        if symbol is None and "{" in written:
            pattern = ".+".join(map(re.escape, re.split(r"\{\w+\}", written)))
            meant = (s for names in mention.choices for s in names.values() if s in uses.symbols)
            is_matched = re.fullmatch(pattern, old) or re.fullmatch(pattern, new)
            if is_matched and any(map(_may_have_variables, meant)):
                yield mention.start, f"the pattern {quoted(written)} would give it other weights"
        elif symbol and symbol.declaration and _BY_NUMBER.match(source.text, mention.end):
            target = node_target(symbol.owner, symbol.declaration.value)
            names = {**target.arguments, **target.outputs}
            if names.get(old) in uses.symbols and _reorders([*names], old, new):
                yield mention.start, "an output is read by its number, which would change"


def _meanings(mentions: list[Mention]) -> Iterator[tuple[Kind, int] | None]:
    """Yields what each mention means without its name: the kind, and its first mention."""
    first: dict[Symbol, int] = {}
    for number, mention in enumerate(mentions):
        symbol = mention.symbol
        yield (symbol.kind, first.setdefault(symbol, number)) if symbol else None


def _reorders(names: list[str], old: str, new: str) -> bool:
    return sorted(names) != sorted(names, key=lambda name: new if name == old else name)


def _may_have_variables(symbol: Symbol) -> bool:
    unit: Unit = symbol.owner
    declared = symbol.declaration
    assert declared is not None
    words = re.findall(r"[\w./-]+", unit.source.text[declared.value.start : declared.value.end])
    has_subgraph = declared.value["use"].text or not unit.subgraphs.keys().isdisjoint(words)
    return declared.section == "variables" or bool(has_subgraph)

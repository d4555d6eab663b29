"""Where a name is declared, and everywhere that it stands in the project."""

from __future__ import annotations

from typing import NamedTuple

from graphdsl.lsp.index import index, mentions_at
from graphdsl.lsp.mentions import Mention
from graphdsl.lsp.sources import Source, Sources
from graphdsl.lsp.symbols import Kind, Symbol, Unit, Units, unit_of


class Uses(NamedTuple):
    """A name's mentions. Several declarations may share it, as a loop's input and output do."""

    symbols: set[Symbol]
    mentions: list[tuple[Source, Mention]]
    sources: list[Source]  # every spec that the name can reach


def mention_at(main: Unit, offset: int) -> Mention | None:
    """Returns the name at the offset. In `outputs: [y]`, that is the node's."""
    found = [mention for mention in mentions_at(main, offset) if mention.symbol]
    same = [mention for mention in found if mention[:2] == found[0][:2]]
    return (
        next((m for m in same if m.symbol and m.symbol.kind is Kind.ENTRY), same and same[0])
        or None
    )


def definition(symbol: Symbol) -> tuple[Source, int, int] | None:
    declared, inner = symbol.declaration, unit_of(symbol)
    if inner and not inner.path:
        return inner.source, 0, 0
    return (symbol.owner.source, declared.start, declared.end) if declared else None


def uses(sources: Sources, units: Units, symbol: Symbol) -> Uses:
    symbols, indexed = {symbol}, {units.main: index(units.main)}
    searched: set[Source] = set()
    while True:
        homes = {s.owner.source for s in symbols if isinstance(s.owner, Unit)} | {units.main.source}
        for home in homes - searched:
            searched.add(home)
            for source in [] if units.is_shipped(home) else sources.with_callers(home):
                if (unit := units.of_file(source.path)) and unit not in indexed:
                    indexed[unit] = index(unit)
        links = (pair for found in indexed.values() for pair in found.links)
        tied = {one for pair in links if not symbols.isdisjoint(pair) for one in pair}
        if tied <= symbols:
            break
        symbols |= tied
    found = {
        (unit.source.path, mention.start): (unit.source, mention)
        for unit, (mentions, _) in indexed.items()
        for mention in mentions
        if mention.symbol in symbols
    }
    return Uses(symbols, [found[key] for key in sorted(found)], [unit.source for unit in indexed])

"""Renaming. The edits are given out only if neither the text nor the graph changes its meaning."""

from __future__ import annotations

import keyword
from typing import NamedTuple

from graphdsl.diagnostics import SpecError, counted, listed, quoted
from graphdsl.frontend.tensor_expressions.names import VALUES
from graphdsl.ir.names import NODE_NAME
from graphdsl.lsp import meanings, navigation
from graphdsl.lsp.checker import Checker
from graphdsl.lsp.mentions import Mention
from graphdsl.lsp.requests import Compare, Comparison
from graphdsl.lsp.sources import Source, Sources
from graphdsl.lsp.symbols import Kind, Symbol, Units
from graphdsl.schema.scalars import NOT_TEXT, NULLS

_ONE_NAMESPACE = (Kind.PARAM, Kind.DIMENSION)


class Refusal(Exception):
    """Says why a name cannot be changed."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Renaming(NamedTuple):
    edits: dict[Source, list[Edit]]
    remark: str | None  # on what follows from the name


def require_renamable(units: Units, symbol: Symbol | None) -> Symbol:
    if symbol is None or symbol.declaration is None:
        raise Refusal("only a name that a spec declares can be renamed")
    if units.is_shipped(symbol.owner.source):
        raise Refusal(
            f"{quoted(symbol.name)} is a name of the layer {symbol.owner.source.path.stem}"
        )
    return symbol


async def rename(
    sources: Sources, checker: Checker, units: Units, symbol: Symbol, new: str
) -> Renaming:
    old, uses = symbol.name, navigation.uses(sources, units, symbol)
    if new == old:
        return Renaming({}, None)
    for one in uses.symbols:
        _check_name(require_renamable(units, one), new)
    for source in uses.sources:
        if not source.is_yaml:
            raise Refusal(f"{source.path.name} is not valid YAML, so a use could be missed")
    edits: dict[Source, list[Edit]] = {}
    for source, mention in uses.mentions:
        edits.setdefault(source, []).append(_edit(source, mention, old, new))
    changed = {source.path: _applied(source.text, found) for source, found in edits.items()}
    edited = Sources(sources.codec, sources.folders)
    edited.open = sources.open | {s.path: s.edited(changed[s.path]) for s in edits}
    after = Units(edited, edited.open[units.main.source.path])
    if objection := next(meanings.objections(units, after, uses, old, new), None):
        raise Refusal(f"{quoted(old)} cannot become {quoted(new)}: {objection}")
    unsaved, comparisons = sources.unsaved(), []
    for root in sorted({root for source in uses.sources for root in sources.roots(source)}):
        before = checker.request(root)
        request = Compare(before, before._replace(unsaved=unsaved | changed), (old, new))
        try:
            comparisons.append(await checker.compare(request))
        except SpecError as error:
            raise Refusal(error.diagnostics[0].message) from None
        if objection := comparisons[-1].objection:
            raise Refusal(f"{quoted(old)} cannot become {quoted(new)}: {objection}")
    if sources.unsaved() != unsaved:
        raise Refusal("the text changed meanwhile")
    return Renaming(edits, _remark(comparisons))


def _check_name(symbol: Symbol, new: str) -> None:
    is_word = symbol.kind in _ONE_NAMESPACE
    if is_word and not _is_word(new):
        raise Refusal(f"{quoted(new)} could not stand after a $, or inside $(...)")
    if not is_word and not NODE_NAME.fullmatch(new):
        raise Refusal("a name starts with a letter, a digit or a dot; the rest may also use _ - /")
    if NOT_TEXT.fullmatch(new) or new in NULLS:
        raise Refusal(f"without quotes, YAML would not read {quoted(new)} as a name")
    unit = symbol.owner
    taken = {*unit.params, *unit.inputs} if is_word else {*unit.declared[symbol.kind]}
    taken |= {*unit.subgraphs, "ref"} if symbol.kind is Kind.SUBGRAPH else set()
    if new in taken:
        raise Refusal(f"{quoted(new)} is taken")


def _is_word(name: str) -> bool:
    is_value = name in VALUES or name in NULLS or NOT_TEXT.fullmatch(name)
    return name.isidentifier() and not keyword.iskeyword(name) and not is_value


def _edit(source: Source, mention: Mention, old: str, new: str) -> Edit:
    if mention.in_expression:
        new = new.replace("/", ".")
        if not all(map(_is_word, new.split("."))):
            line = source.position(mention.start).line + 1
            raise Refusal(f"{quoted(new)} cannot stand in the expression on line {line}")
    # The second copy of `block` in an expression is called `block_1`.
    is_copy = mention.symbol and mention.symbol.kind is Kind.SUBGRAPH
    has_number = is_copy and source.text.startswith(f"{old}_", mention.start, mention.end)
    return Edit(mention.start, mention.start + len(old) if has_number else mention.end, new)


def _applied(text: str, edits: list[Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _remark(comparisons: list[Comparison]) -> str | None:
    names, parts = sorted({name for found in comparisons for name in found.variables}), []
    if names:
        count = counted(len(names), "variable")
        parts.append(
            f"This renames {count} ({listed(names, 3)}). Saved weights keep the old names."
        )
    if any(found.is_reseeded for found in comparisons):
        parts.append("Random values without a seed follow from the name, and will differ.")
    return " ".join(parts) or None

"""A name in a spec's text, and the collector that the readers of YAML and of expressions share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.lsp.references import Reference, Word
from graphdsl.lsp.symbols import Kind, Names, Symbol, Target, Unit, named, op_fields
from graphdsl.schema import attributes
from graphdsl.syntax.tree import Item

DTYPES = named(Kind.WORD, dtypes.NAMES)
BOOLS = named(Kind.WORD, ("true", "false"))


class Mention(NamedTuple):
    """A place where a name stands: what it means, if anything, and what else could stand there."""

    start: int
    end: int
    symbol: Symbol | None
    choices: tuple[Names, ...] = ()
    node: Symbol | None = None  # the entry that it is an output of
    in_expression: bool = False
    suffix: str = ""  # what follows it once it is completed, such as a key's colon


@cache
def op_symbols() -> Names:
    return named(Kind.OP, registry.names())


def words_for(target: Target, key: str) -> Names:
    """Returns the words that a field of an op or a subgraph can be."""
    if target.unit:
        default = target.unit.item["params"][key].text
        choices = target.unit.item["requires"][key]["choices"].entries()
        return BOOLS if default in BOOLS else named(Kind.WORD, choices)
    field = op_fields(target.op).get(key) if target.op else None
    if not field or not field.attr:
        return {}
    if field.attr.allowed:
        return named(Kind.WORD, filter(None, map(str, attributes.choices(field.attr))))
    return {"bool": BOOLS, "type": DTYPES}.get(attributes.item_kind(field.attr.kind), {})


class Collector:
    """Gathers one unit's mentions, and the pairs of symbols that must keep one name."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.mentions: list[Mention] = []
        self.links: list[tuple[Symbol, Symbol]] = []

    def add(
        self,
        item: Item,
        text: str,
        start: int,
        *choices: Names,
        symbol: Symbol | None = None,
        in_expression: bool = False,
        suffix: str = "",
    ) -> None:
        """Notes a part of a scalar. Unless `symbol` is given, it is the first that has its name."""
        if text:
            symbol = symbol or next((names[text] for names in choices if text in names), None)
            span = item.span(start, start + len(text))
            self.mentions.append(Mention(*span, symbol, choices, None, in_expression, suffix))

    def add_words(
        self, item: Item, words: Iterable[Word], start: int, dotted: bool, *more: Names
    ) -> None:
        """Notes the words of a reference. The first could also be one of `more`."""
        for word in words:
            if word.end > word.start:
                span = item.span(start + word.start, start + word.end)
                choices = (word.choices, *more)
                self.mentions.append(Mention(*span, word.symbol, choices, word.node, dotted))
            more = ()

    def add_reference(self, item: Item, text: str, start: int = 0) -> None:
        self.add_words(item, Reference(text).words(self.unit), start, False)

    def add_argument(self, item: Item, text: str, start: int, target: Target, suffix: str) -> None:
        """Notes the name of an argument, which each function of the node may declare."""
        self.add(item, text, start, target.arguments, suffix=suffix)
        units = (unit for units in target.functions.values() for unit in units)
        self.links += [(target.arguments[text], u.inputs[text]) for u in units if text in u.inputs]

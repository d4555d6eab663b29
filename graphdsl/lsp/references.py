"""Following a reference such as `tower/1/mixed.x`, word by word, into the subgraphs it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from graphdsl.lsp import tokens
from graphdsl.lsp.symbols import (
    Kind,
    Names,
    Symbol,
    Target,
    Unit,
    named,
    node_target,
    unit_of,
)
from graphdsl.support import limits

_COPY = re.compile(r"/(?:\d+|\{\w+\})(?=[./]|$)")


class Word(NamedTuple):
    """A part of a reference. `node` is the entry that it is an output of, if it is one."""

    start: int
    end: int
    symbol: Symbol | None
    choices: Names
    node: Symbol | None = None


class Reference:
    """One reference. In an expression it is `dotted`: a dot may stand for a slash."""

    def __init__(self, text: str, dotted: bool = False) -> None:
        self._text = re.sub(r":\d+$", "", text)[: limits.EXPRESSION_LENGTH]
        self._dotted = dotted

    def words(self, unit: Unit, names: Names | None = None, start: int = 0) -> Iterator[Word]:
        """Yields the words from `start` on, the first of which is one of `names`, or an entry."""
        word: Word | None = self._word(unit.entries if names is None else names, start)
        for _ in range(limits.SUBGRAPH_DEPTH):
            if word is None:
                return
            yield word
            word = self._next(word)

    def outputs(self, target: Target, start: int) -> Iterator[Word]:
        yield self._word(target.outputs, start)

    def _word(self, names: Names, start: int, node: Symbol | None = None) -> Word:
        """Returns the longest name that stands here, or else the first word with no symbol."""
        rest = self._text[start:]
        ends = [found.start() for found in re.finditer(r"[./]|$", rest)][: limits.NESTING]
        for end in reversed(ends):
            for name in (rest[:end], *([rest[:end].replace(".", "/")] if self._dotted else ())):
                if name in names:
                    return Word(start, start + end, names[name], names, node)
        return Word(start, start + ends[0], None, names, node)

    def _next(self, word: Word) -> Word | None:
        symbol, at = word.symbol, word.end
        if symbol is None or at == len(self._text):
            return None
        if symbol.kind is Kind.FIELD and word.node:  # as in loop/body/w
            units = self._target(word.node).functions.get(symbol.name, [])
            copy = _COPY.match(self._text, at)
            index = int(copy[0][1:]) if copy and copy[0][1:].isdecimal() else 0
            return self._within(units[index], at) if index < len(units) else None
        if inner := unit_of(symbol):  # as in h/dense/kernel
            return self._within(inner, at)
        if symbol.kind is not Kind.ENTRY or not (declared := symbol.declaration):
            return None
        if declared.section == "gradients":
            wrt = declared.value["wrt"].entries()
            choices = {name: Symbol(Kind.WORD, name) for name in wrt}
            return self._word(symbol.owner.entries, at + 1, symbol)._replace(choices=choices)
        if declared.section == "training":
            return self._word(named(Kind.WORD, ["iterations"]) | symbol.owner.entries, at + 1)
        return self._under_node(symbol, at) if declared.section == "nodes" else None

    def _under_node(self, node: Symbol, at: int) -> Word | None:
        target = self._target(node)
        if target.unit and (copy := _COPY.match(self._text, at)):
            at = copy.end()
        if at == len(self._text):
            return None
        names: dict[str, Symbol] = {}
        if self._dotted or self._text[at] == "/":
            names |= self._calls(node) | {key: target.fields[key] for key in target.functions}
            names |= target.unit.entries if target.unit else {}
        if self._text[at] == ".":
            names |= target.outputs
        return self._word(names, at + 1, node)

    def _within(self, unit: Unit, at: int) -> Word | None:
        if copy := _COPY.match(self._text, at):
            at = copy.end()
        if at == len(self._text):
            return None
        is_output = self._text[at] == "."
        entries = unit.entries if self._dotted or not is_output else {}
        return self._word({**entries, **(unit.outputs if is_output else {})}, at + 1)

    def _target(self, node: Symbol) -> Target:
        declared = node.declaration
        return node_target(node.owner, declared.value) if declared else Target()

    def _calls(self, node: Symbol) -> dict[str, Symbol]:
        """Returns the subgraphs that an expression calls, by the names of their copies."""
        assert node.declaration
        item, unit, found = node.declaration.value, node.owner, dict[str, Symbol]()
        written = tokens.tokenize(item.text or item["expr"].text or "")
        for name, _ in tokens.calls(written):
            is_inner = name is not written[0] or len(written) > 2
            if is_inner and name.text in unit.subgraphs:
                label = name.text.removeprefix("std.")
                count = sum(symbol.name == name.text for symbol in found.values())
                found[f"{label}_{count}" if count else label] = unit.subgraphs[name.text]
        return found

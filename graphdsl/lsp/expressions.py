"""Finding the names in a scalar: in an expression on tensors, in `$(...)`, or in a type."""

from __future__ import annotations

import keyword
from functools import cache

from graphdsl.frontend.tensor_expressions import functions, names
from graphdsl.lsp import tokens
from graphdsl.lsp.mentions import DTYPES, Collector, op_symbols, words_for
from graphdsl.lsp.references import Reference
from graphdsl.lsp.symbols import (
    Kind,
    Names,
    Symbol,
    Target,
    call_target,
    named,
    op_fields,
    takes_function,
)
from graphdsl.lsp.tokens import Token
from graphdsl.syntax.tree import Item

_ATTRIBUTES = named(Kind.WORD, names.ATTRIBUTES)
_OF_ANY_USE = named(Kind.KEY, ("repeat", "share", "training"), "Node")


@cache
def _functions() -> Names:
    return named(Kind.FUNCTION, functions.FUNCTIONS)


class Scalar:
    def __init__(self, found: Collector, item: Item) -> None:
        self._found, self._unit, self._item = found, found.unit, item
        self._tokens = tokens.tokenize(item.text or "")

    def as_expression(self) -> None:
        self._expression(self._tokens)

    def as_setting(self, is_reference: bool = False) -> None:
        """Reads `$name` or `$(...)`. Where that `is_reference`, so is each text that it gives."""
        for token in self._tokens:
            self._dollar(token, is_reference)

    def as_type(self, is_dimension: bool = False) -> None:
        """Reads `float32[batch, $width]`, or one of its dimensions."""
        dims = list(self._tokens) if is_dimension else []
        for token in () if is_dimension else self._tokens:
            dims += [dim for item in token.items for dim in item] if token.text == "[" else []
            if not self._dollar(token) and token.kind == "name":
                self._add(token, DTYPES)
        sizes = {n: s for n, s in self._unit.params.items() if s.kind is not Kind.WORD}
        for token in dims:
            if not self._dollar(token) and token.kind == "name":
                self._add(token, sizes)

    def _add(self, token: Token, *choices: Names, suffix: str = "") -> None:
        is_code = token.kind != "text"
        self._found.add(
            self._item, token.text, token.start, *choices, in_expression=is_code, suffix=suffix
        )

    def _dollar(self, token: Token, is_reference: bool = False) -> bool:
        if token.kind == "param":
            self._add(Token("name", token.text[1:], token.start + 1), self._unit.params)
        elif token.text == "$(":
            self._build_time(token, is_reference)
        return token.kind == "param" or token.text == "$("

    def _build_time(self, bracket: Token, is_reference: bool) -> None:
        for item in bracket.items:
            is_value = is_reference
            for index, token in enumerate(item):
                after = item[index + 1].text if index + 1 < len(item) else ""
                is_value = {"if": False, "else": is_reference}.get(token.text, is_value)
                if token.kind == "name" and not keyword.iskeyword(token.text):
                    if after != "(":
                        self._add(token, self._unit.params)
                elif token.kind == "text" and is_value and after in ("", "if"):
                    inner = tokens.unquoted(token)
                    self._found.add_reference(self._item, inner.text, inner.start)
                elif token.items:
                    is_call = index > 0 and not keyword.iskeyword(item[index - 1].text)
                    self._build_time(token, is_value and not is_call)

    def _expression(self, item: list[Token], *more: Names) -> None:
        """Reads an expression. If it is one word, that could also be one of `more`."""
        target, more = Target(), more if len(item) == 1 else ()
        for index, token in enumerate(item):
            before = item[index - 1] if index else Token("", "", 0)
            is_called = index + 1 < len(item) and item[index + 1].text == "("
            is_name = token.kind == "name" and not keyword.iskeyword(token.text)
            if token.text == "(" and before.kind in ("name", "attribute"):
                target = call_target(self._unit, before.text, token)
                self._call(before, token, target)
                continue
            if self._dollar(token, is_reference=True):
                pass
            elif token.kind == "attribute" and not is_called:
                words = Reference(token.text, True).outputs(target, 1)
                self._found.add_words(self._item, words, token.start, True, _ATTRIBUTES)
            elif is_name and not is_called:
                self._reference(token, *more)
            for inner in tokens.arguments(token, ":" if token.text == "{" else "="):
                if token.text != "$(":
                    self._expression(inner.value)
            target = Target()

    def _reference(self, token: Token, *more: Names) -> None:
        unit, found = self._unit, self._found
        words = list(Reference(token.text, True).words(unit))
        if token.text.startswith("std.") and words[0].symbol is None:
            self._add(token, unit.subgraphs)
            return
        others = (*more, _functions(), unit.subgraphs, op_symbols())
        found.add_words(self._item, words[:1], token.start, True, *others)
        for word in words[1:]:
            found.add_words(self._item, [word], token.start, True, _ATTRIBUTES)
        if words[0].symbol and words[-1].end < len(token.text):
            start = token.text.rindex(".") + 1
            self._add(Token("name", token.text[start:], token.start + start), _ATTRIBUTES)

    def _call(self, name: Token, parenthesis: Token, target: Target) -> None:
        given = list(tokens.arguments(parenthesis))
        if name.text == "ref" and given and given[0].value[:1]:
            inner = tokens.unquoted(given[0].value[0])
            if not self._dollar(inner, is_reference=True):
                self._found.add_reference(self._item, inner.text, inner.start)
            return
        function = self._callee(name, target)
        keys = {**target.fields, **(_OF_ANY_USE if target.unit else {}), **target.fields}
        if function:
            keys = named(Kind.WORD, functions.positional_names(function))
        written = {key.text for key, _ in given if key}
        self._found.links += target.links("repeat" in written)
        positions = iter(target.positions)
        free = {f"{key}=": symbol for key, symbol in keys.items() if key not in written}
        for key, value in given:
            if key:
                self._add(key, keys)
            field = key.text if key else next(positions, "")
            self._argument(target, field, value, {} if key else free)

    def _callee(self, name: Token, target: Target) -> str | None:
        """Notes what is called. Returns its name, if it is one of the functions."""
        unit, (receiver, _, last) = self._unit, name.text.rpartition(".")
        choices = (unit.subgraphs, _functions(), op_symbols())
        if name.text in unit.subgraphs or receiver == "std":
            self._add(name, *choices)
            return None
        if receiver and name.kind == "name":
            words = Reference(receiver, True).words(unit)
            self._found.add_words(self._item, words, name.start, True)
        symbol = Symbol(Kind.OP, target.op.name) if target.op else _functions().get(last)
        start = name.start + len(name.text) - len(last)
        self._found.add(self._item, last, start, *choices, symbol=symbol)
        return last if last in _functions() else None

    def _argument(self, target: Target, field: str, value: list[Token], free: Names) -> None:
        first = value[0] if len(value) == 1 else Token("", "", 0)
        words = words_for(target, field)
        if target.op and takes_function(op_fields(target.op).get(field)):
            for item in first.items or [value]:
                if item and not self._dollar(item[0]):
                    self._add(tokens.unquoted(item[0]), self._unit.subgraphs)
        elif first.text == "{" and target.functions:
            for key, inner in tokens.arguments(first, ":"):
                if key:
                    key = tokens.unquoted(key)
                    self._found.add_argument(self._item, key.text, key.start, target, "")
                self._expression(inner)
        elif first.kind == "text" and field == "share":
            inner_name = tokens.unquoted(first)
            self._found.add_reference(self._item, inner_name.text, inner_name.start)
        elif first.kind in ("name", "text") and words:
            self._add(tokens.unquoted(first), words, free)
        else:
            self._expression(value, free, DTYPES if field in ("", "dtype") else {})

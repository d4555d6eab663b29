"""Splitting an expression into words and brackets. Unlike Python's parser, it takes any text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from graphdsl.support import limits

_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?)"""
    r"|(?P<comment>#[^\n]*)"
    r"|(?P<open>\$?\(|[\[{])|(?P<close>[)\]}])|(?P<comma>,)"
    r"|(?P<param>\$\w*)"
    r"|(?P<number>\d[\w.]*)"
    r"|(?P<name>[^\W\d]\w*(?:\.\w+)*)"
    r"|(?P<sign>\.\.\.|[=!<>]=)"
    r"|(?P<attribute>(?:\.[^\W\d]\w*)+)"
    r"|(?P<other>\S)"
)


class Token(NamedTuple):
    """A word, or an opening bracket with the items inside it, which commas separate."""

    kind: str
    text: str
    start: int
    items: tuple[list[Token], ...] = ()


class Argument(NamedTuple):
    key: Token | None
    value: list[Token]


def tokenize(text: str) -> list[Token]:
    """Returns the outermost tokens. Brackets that are open at the end are closed there."""
    if len(text) > 2 * limits.EXPRESSION_LENGTH:
        return []
    stack: list[tuple[Token, list[list[Token]]]] = [(Token("open", "", 0), [[]])]

    def close() -> None:
        bracket, items = stack.pop()
        stack[-1][1][-1].append(bracket._replace(items=tuple(items)))

    for found in _TOKEN.finditer(text):
        token = Token(found.lastgroup or "", found[0], found.start())
        if token.kind == "open":
            if len(stack) > limits.NESTING:
                return []
            stack.append((token, [[]]))
        elif token.kind == "close" and len(stack) > 1:
            close()
        elif token.kind == "comma" and len(stack) > 1:
            stack[-1][1].append([])
        elif token.kind != "comment":
            stack[-1][1][-1].append(token)
    while len(stack) > 1:
        close()
    return stack[0][1][0]


def arguments(bracket: Token, separator: str = "=") -> Iterator[Argument]:
    """Yields the items of a call or, with a colon for `separator`, of a mapping."""
    for item in bracket.items:
        if len(item) > 1 and item[1].text == separator:
            yield Argument(item[0], item[2:])
        elif item:
            yield Argument(None, item)


def calls(tokens: list[Token]) -> Iterator[tuple[Token, Token]]:
    """Yields the name and the parenthesis of each call, inner ones first."""
    for index, token in enumerate(tokens):
        for item in token.items:
            yield from calls(item)
        if index and token.text == "(" and tokens[index - 1].kind == "name":
            yield tokens[index - 1], token


def unquoted(token: Token) -> Token:
    """Returns a string's content, or any other token as it is."""
    if token.kind != "text":
        return token
    return Token("text", token.text[1:].removesuffix(token.text[0]), token.start + 1)

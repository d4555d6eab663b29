"""Parsing a tensor expression with Python's parser. Nothing is evaluated by Python."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache
from typing import Any

from graphdsl.diagnostics import DiagnosticError, Excerpt
from graphdsl.schema.scalars import FLOW_HINT, typing_hint
from graphdsl.support import limits

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_SPECIAL = re.compile(rf"{_STRING}|#[^\n]*|(?<![\w.])\$(?:\(|[^\W\d]\w*)")
_STRING_OR_PARENTHESIS = re.compile(rf"{_STRING}|[()]")
_FORMS = (
    ast.Constant, ast.Name, ast.Attribute, ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.BinOp,
    ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Subscript,
    ast.Slice,
)  # fmt: skip
_LOOP_HINT = "work on whole tensors, or use `repeat` or the op While"
_REFUSED = {
    ast.Lambda: ("a lambda", "define a subgraph, and call that"),
    ast.NamedExpr: ("an assignment", "give the value an entry of its own under `nodes`"),
    ast.JoinedStr: ("an f-string", "join text with +, and make text of a number with str"),
    **dict.fromkeys(
        (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp), ("a loop", _LOOP_HINT)
    ),
}
# What is written in other languages, or elsewhere in a spec, and how it is written here.
_HABITS = (
    (r"&&|\|\|", "write & or |, with each comparison in parentheses"),
    (r"!(?!=)", "write ~ for not"),
    (r"(?<![\w)\]])\.(?i:inf|nan)\b", "write inf or nan, without YAML's dot"),
    (r"\?", "write where(condition, a, b)"),
    (r"^\s*[\w.]+\s*=(?!=)", "the entry's key is its name: write only what follows the ="),
    (r"\w/\d+[./]|^[^\[]*\w:\d", 'write such a reference as ref("tower/1.x") or ref("split:1")'),
    (r"\w\.\d", 'write a name with a number in it as ref("tower/1.x")'),
    (r"\w: ", "name an argument with =, as in axis=1"),
    (r"\$", "write $name or $(...)"),
    (r"\b(?:lambda|in|from|class|def|pass|global|del|with)\b", 'for a name, write ref("name")'),
    (r"\d[a-df-z(]|\) *[\w(]|\w +\w", "is an operator or a comma missing?"),
)


class Parsed:
    """An expression's tree, and where each of its parts stands in the text.

    `$name` and `$(...)` are Name nodes, for which `source` gives text that starts with `$`.
    """

    def __init__(self, text: str) -> None:
        self.text, self._masked = text, _masked(text)
        self._indent = len(self._masked) - len(self._masked.lstrip(" "))
        self._excerpts: dict[ast.AST, Excerpt] = {}
        self.tree = self._parse()
        self._measure()
        self._refuse_stray_comma()
        self.code = re.sub(_STRING, lambda found: " " * len(found[0]), self._masked)  # no strings

    def excerpt(self, node: ast.AST) -> Excerpt:
        return self._excerpts[node]

    def source(self, node: ast.AST) -> str:
        excerpt = self._excerpts[node]
        return self.text[excerpt.start : excerpt.end]

    def is_param(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and self.text[self._excerpts[node].start] == "$"

    def dotted(self, node: ast.AST) -> list[str] | None:
        """Returns the words of `a.b.c`, or None for anything else."""
        words = []
        while isinstance(node, ast.Attribute):
            words.append(node.attr)
            node = node.value
        is_name = isinstance(node, ast.Name) and not self.is_param(node)
        return [node.id, *reversed(words)] if is_name else None  # type: ignore[attr-defined]

    def _parse(self) -> ast.expr:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(self._masked[self._indent :], mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (RecursionError, MemoryError):
            raise _too_deep() from None
        except ValueError:
            raise DiagnosticError("invalid-expression", "this holds a NUL character") from None

    def _syntax_error(self, error: SyntaxError) -> DiagnosticError:
        text, reason = self.text, error.msg.partition(" (detected")[0].partition(". ")[0]
        if "too many nested" in reason:
            return _too_deep()
        if not self._masked.strip():
            return DiagnosticError("invalid-expression", "this expression is empty")
        last = len(self._masked.rstrip()) - 1
        start = min(self._indent + error.offset - 1, last) if error.offset else last
        end = max(start + 1, self._indent + (error.end_offset or 0) - 1)
        code = re.sub(_STRING, '""', self._masked)
        hint = next((cure for pattern, cure in _HABITS if re.search(pattern, code)), None)
        if "never closed" in reason:
            hint = f"close it. Also, {FLOW_HINT}"
        elif not text.isascii():
            hint = typing_hint(text) or hint
        message = f"this expression cannot be read: {reason}"
        return DiagnosticError("invalid-expression", message, hint, at=(Excerpt(start, end),))

    def _refuse_stray_comma(self) -> None:
        """Python would make a tuple of `x * 0,5`, which would then be stacked."""
        if not isinstance(self.tree, ast.Tuple):
            return
        whole = self._excerpts[self.tree]
        if self._masked[whole.start] != "(" or _closing(self._masked, whole.start) < whole.end:
            comma = self._masked.index(",", self._excerpts[self.tree.elts[0]].end)
            hint = "remove it, or write a decimal point; to stack tensors, write stack([a, b])"
            message, at = "this comma stands outside all brackets", (Excerpt(comma, comma + 1),)
            raise DiagnosticError("invalid-expression", message, hint, at=at)

    def _measure(self) -> None:
        """Notes each part's excerpt, and refuses the forms that an expression may not have."""
        encoded = self._masked[self._indent :].encode()  # Python counts columns in bytes
        pending: list[tuple[Any, int]] = [(self.tree, 1)]
        while pending:
            node, depth = pending.pop()
            ends = (node.col_offset, node.end_col_offset)
            start, end = (self._indent + len(encoded[:index].decode()) for index in ends)
            self._excerpts[node] = excerpt = Excerpt(start, end)
            if depth > limits.NESTING:
                raise _too_deep()
            if not isinstance(node, _FORMS):
                what, hint = _REFUSED.get(type(node), ("this", None))
                message = f"{what} cannot stand in an expression"
                raise DiagnosticError("invalid-expression", message, hint, at=(excerpt,))
            for child in ast.iter_child_nodes(node):
                # A sum of many terms is long, and not deep.
                is_chain = isinstance(node, ast.BinOp) and child is node.left
                if isinstance(child, ast.expr | ast.keyword):
                    pending.append((child, depth + (not is_chain)))


@lru_cache(maxsize=4096)
def parse(text: str) -> Parsed:
    """Returns the tree, which must not be changed. An error's path is an excerpt of the text."""
    if len(text) > limits.EXPRESSION_LENGTH:
        message = f"an expression has more than {limits.EXPRESSION_LENGTH} characters"
        raise DiagnosticError("limit", message, "give some of its parts names of their own")
    return Parsed(text)


def _masked(text: str) -> str:
    """Returns one line of Python as long as the text: each `$` form a name, comments spaces."""
    pieces, position = [], 0
    while found := _SPECIAL.search(text, position):
        start, end, first = found.start(), found.end(), found[0][0]
        end = _closing(text, start) if found[0] == "$(" else end
        filler = {"$": "_", "#": " "}.get(first)
        pieces += [text[position:start], filler * (end - start) if filler else found[0]]
        position = end
    return re.sub(r"[\t\n\r\f]", " ", "".join(pieces) + text[position:])


def _closing(text: str, start: int) -> int:
    depth = 0
    for found in _STRING_OR_PARENTHESIS.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    message, at = "this is never closed", (Excerpt(start, start + 2),)
    raise DiagnosticError("invalid-expression", message, FLOW_HINT, at=at)


def _too_deep() -> DiagnosticError:
    message = f"this expression is nested more than {limits.NESTING} deep"
    return DiagnosticError("limit", message, "give some of its parts names of their own")

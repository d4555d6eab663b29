"""Evaluating `$(...)`. Python's parser reads it, and only the forms listed here are allowed."""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.schema.scalars import BOOL_WORDS, FLOW_HINT, read_text, typing_hint
from graphdsl.support import limits

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: lambda value: not as_bool(value),
    ast.Eq: lambda left, right: _equal(left, right),
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "len": len,
    "pair": lambda value: _pair(value),
    "is_text": lambda value: isinstance(value, str),
    "str": lambda value: as_text(value),
    "lower": lambda text: read_text(text).lower(),
}
_WORDS = {"true": True, "false": False, "null": None}
_CONSTANT_TYPES = (int, float, str, bool, type(None))
_FORMS = (
    ast.Constant, ast.Name, ast.List, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp,
    ast.Call, ast.Subscript, ast.Slice, ast.Load, ast.And, ast.Or, *OPERATORS,
)  # fmt: skip
_WHAT_IS_ALLOWED = (
    "it may use arithmetic, comparisons, and, or, not, `a if c else b`, min, max, len, lower, "
    "str, is_text, pair and indexing"
)


def evaluate(text: str, look_up: Callable[[str], Any]) -> Any:
    """Returns the value of `$name` or `$(...)`."""
    if text[1:].isidentifier():
        return look_up(text[1:])
    try:
        return _Evaluator(look_up).value(_parse(text))
    except DiagnosticError:
        raise
    except RecursionError:
        raise DiagnosticError("limit", "this expression is nested too deeply") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        reason = f"there is no key {error}" if isinstance(error, KeyError) else str(error.args[-1])
        message = f"cannot work out {quoted(text)}: {reason}"
        raise DiagnosticError("invalid-expression", message) from None


@lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    def invalid(why: str, hint: str | None) -> DiagnosticError:
        message = f"{quoted(text)} {why}"
        return DiagnosticError("invalid-expression", message, typing_hint(text) or hint)

    if len(text) > limits.EXPRESSION_LENGTH:
        message = f"an expression has more than {limits.EXPRESSION_LENGTH} characters"
        raise DiagnosticError("limit", message)
    if text.count("(") > text.count(")"):
        raise invalid("lacks a closing parenthesis", FLOW_HINT)
    if not (text.startswith("$(") and text.endswith(")")):
        raise invalid("is not an expression", "write $name or $(...), or $$ for a literal $")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text[1:], mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        hint = "inside $(...), a param has no $" if "$" in text[1:] else _WHAT_IS_ALLOWED
        raise invalid("cannot be read as an expression", hint) from None
    for node in ast.walk(tree):
        is_unknown = isinstance(node, ast.Call) and getattr(node.func, "id", "") not in _FUNCTIONS
        if is_unknown or not isinstance(node, _FORMS):
            raise invalid("is more than an expression may be", _WHAT_IS_ALLOWED)
        if isinstance(node, ast.Constant) and type(node.value) not in _CONSTANT_TYPES:
            raise invalid("holds a value that a spec cannot", _WHAT_IS_ALLOWED)
    return tree


class _Evaluator:
    def __init__(self, look_up: Callable[[str], Any]) -> None:
        self._look_up = look_up

    def value(self, node: Any) -> Any:
        value = self.value
        match node:
            case ast.Constant():
                return bounded(node.value)
            case ast.Name(id=name):
                return _WORDS[name] if name in _WORDS else self._look_up(name)
            case ast.List():
                return bounded([value(item) for item in node.elts])
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp():
                return arithmetic(type(node.op), value(node.left), value(node.right))
            case ast.BoolOp():
                for item in node.values:
                    if bool(as_bool(result := value(item))) == isinstance(node.op, ast.Or):
                        break
                return result
            case ast.Compare():
                left = value(node.left)
                for comparison, right in zip(node.ops, map(value, node.comparators), strict=True):
                    if not OPERATORS[type(comparison)](left, right):
                        return False
                    left = right
                return True
            case ast.IfExp():
                return value(node.body if as_bool(value(node.test)) else node.orelse)
            case ast.Call(func=ast.Name(id=name)):
                return _FUNCTIONS[name](*map(value, node.args))
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(part and value(part) for part in parts))
        return value(node.value)[value(node.slice)]


def _pair(value: Any) -> list[Any]:
    """Returns a list of two as it is, and anything else twice."""
    if isinstance(value, list) and len(value) != 2:
        raise ValueError(f"a pair has two items, not {len(value)}")
    return value if isinstance(value, list) else bounded([value, value])


def as_text(value: Any) -> str:
    if not isinstance(value, int | float | str):
        raise TypeError("str takes a number or text")
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_bool(value: Any) -> Any:
    """Reads `no` or `off` as a bool. A param has no type, so until now such a word is text."""
    return BOOL_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def _equal(left: Any, right: Any) -> Any:
    if isinstance(left, bool) or isinstance(right, bool):
        left, right = as_bool(left), as_bool(right)
    return left == right


def arithmetic(kind: type, left: Any, right: Any) -> Any:
    """Applies a binary operator. A result that would be huge is refused before it is made."""
    if kind is ast.Mod and isinstance(left, str):
        raise TypeError("text has no remainder")
    if kind is ast.Pow and isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
        _check_bits(right)
    for items, count in ((left, right), (right, left)):
        if kind is ast.Mult and isinstance(items, list | str) and isinstance(count, int):
            _check_items((_size(items) - isinstance(items, list)) * count)
    try:
        result = OPERATORS[kind](left, right)
    except TypeError:
        raise TypeError(f"{quoted(left)} and {quoted(right)} cannot be combined so") from None
    if isinstance(result, complex) and complex not in (type(left), type(right)):
        raise ValueError("the result is not a real number")
    return bounded(result)


def bounded(value: Any) -> Any:
    if isinstance(value, int):
        _check_bits(value.bit_length())
    elif isinstance(value, list | dict | str):
        _check_items(_size(value))
    return value


def _size(value: Any, depth: int = 0) -> int:
    if depth > limits.NESTING:
        raise DiagnosticError("limit", f"a value here is nested more than {limits.NESTING} deep")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + sum(_size(item, depth + 1) for item in value)
    return max(1, len(value)) if isinstance(value, str) else 1


def _check_bits(bits: int) -> None:
    if bits > limits.EXPRESSION_NUMBER_BITS:
        message = f"a number here has more than {limits.EXPRESSION_NUMBER_BITS} bits"
        raise DiagnosticError("limit", message)


def _check_items(count: int) -> None:
    if count > limits.EXPRESSION_ITEMS:
        message = f"a value here has more than {limits.EXPRESSION_ITEMS:,} items"
        raise DiagnosticError("limit", message)

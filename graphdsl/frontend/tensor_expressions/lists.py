"""Operators on lists, which Python joins and repeats where NumPy would work on the elements."""

from __future__ import annotations

import ast
from functools import reduce

import numpy as np

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend.program import Literal
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.functions import FUNCTIONS
from graphdsl.frontend.tensor_expressions.terms import (
    Flexible,
    ParamList,
    Term,
    is_number,
    is_size,
    is_static,
)
from graphdsl.ir import dtypes

_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def refuse_ambiguous(e: Emitter, kind: type, x: Term, y: Term) -> None:
    """Raises where the reader may have meant either, and the two readings differ."""
    if kind is ast.Mult and (_may_repeat(x, y) or _may_repeat(y, x)):
        hint = "to multiply, write multiply(items, n). To repeat, write "
        hint += "$(items * n)" if is_static([x, y]) else "full([n], item) or Tile(items, [n])"
        raise _ambiguous("repeat the list or multiply its items", hint)
    if kind is ast.Add and (_may_join(e, x, y) or _may_join(e, y, x)):
        join = "[*a, *b]" if isinstance(x, list) and isinstance(y, list) else "concat([a, b])"
        hint = f"to join them, write {join}. To add their items, write add(a, b)"
        raise _ambiguous("join the two or add their items", hint)
    is_equality = kind in (ast.Eq, ast.NotEq)
    if (is_equality or kind in _ORDERS) and _is_list(x) and _is_list(y) and not is_static([x, y]):
        if is_equality and are_shapes(x, y):
            return
        hint = "compare asarray(a) for each item, and put all(...) round that for one answer"
        raise _ambiguous("compare the lists or each of their items", hint)


def are_shapes(*terms: Term) -> bool:
    return all(isinstance(t, list) and all(is_number(n) or is_size(n) for n in t) for t in terms)


def same_shape(e: Emitter, x: list[Term], y: list[Term]) -> Term:
    """Returns one truth value, whether or not the sizes are known at build time."""
    pairs = list(zip(x, y, strict=False))
    if len(x) != len(y) or any(is_static([a, b]) and a != b for a, b in pairs):
        return False
    found = [FUNCTIONS["equal"](e, a, b) for a, b in pairs if not is_static([a, b])]
    return reduce(lambda a, b: FUNCTIONS["logical_and"](e, a, b), found)


def _ambiguous(readings: str, hint: str) -> DiagnosticError:
    return DiagnosticError("invalid-expression", f"this could {readings}", hint)


def _is_list(term: Term) -> bool:
    return isinstance(term, list) or (isinstance(term, Flexible) and term.is_shape)


def _has_floats(term: Term) -> bool:
    return any(map(_has_floats, term)) if isinstance(term, list) else isinstance(term, float)


def _is_named_list(term: Term) -> bool:
    return isinstance(term, Literal) and bool(term.declared) and np.ndim(term.value) > 0


def _may_repeat(items: Term, count: Term) -> bool:
    if not _is_list(items) or not (type(count) is int or (is_size(count) and not count.is_float)):
        return False
    is_plain = type(items) is list and type(count) is int
    return not is_plain or (len(items) > 1 and _has_floats(items))


def _may_join(e: Emitter, items: Term, other: Term) -> bool:
    if isinstance(items, list) and isinstance(other, list):
        is_data = isinstance(other, ParamList) or _has_floats([items, other])
        return isinstance(items, ParamList) and is_data and not all(map(_is_text, items))
    if _is_list(items) and (_is_list(other) or _is_named_list(other)):
        return True
    if is_static(other) or not (isinstance(items, list) or _is_named_list(items)):
        return False
    is_vector = _is_named_list(other) or (isinstance(items, list) and e.dims(other) != ())
    return is_vector and e.own_dtype(other) is dtypes.STRING


def _is_text(term: Term) -> bool:
    return isinstance(term, str)

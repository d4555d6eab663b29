"""Python's operators: on values that are known at build time as in `$(...)`, else as in NumPy."""

from __future__ import annotations

import ast

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend import expressions
from graphdsl.frontend.tensor_expressions import lists
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.functions import FUNCTIONS
from graphdsl.frontend.tensor_expressions.terms import Term, described, is_static
from graphdsl.ir import dtypes

# Each operator's symbol, and the function that it stands for.
OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "add"),
    ast.Sub: ("-", "subtract"),
    ast.Mult: ("*", "multiply"),
    ast.Div: ("/", "divide"),
    ast.FloorDiv: ("//", "floor_divide"),
    ast.Mod: ("%", "remainder"),
    ast.Pow: ("**", "pow"),
    ast.MatMult: ("@", "matmul"),
    ast.BitAnd: ("&", "bitwise_and"),
    ast.BitOr: ("|", "bitwise_or"),
    ast.BitXor: ("^", "bitwise_xor"),
    ast.LShift: ("<<", "bitwise_left_shift"),
    ast.RShift: (">>", "bitwise_right_shift"),
    ast.USub: ("-", "negative"),
    ast.UAdd: ("+", "positive"),
    ast.Invert: ("~", "bitwise_invert"),
    ast.Not: ("not", "logical_not"),
    ast.And: ("and", "logical_and"),
    ast.Or: ("or", "logical_or"),
    ast.Eq: ("==", "equal"),
    ast.NotEq: ("!=", "not_equal"),
    ast.Lt: ("<", "less"),
    ast.LtE: ("<=", "less_equal"),
    ast.Gt: (">", "greater"),
    ast.GtE: (">=", "greater_equal"),
    ast.In: ("in", ""),
    ast.NotIn: ("not in", ""),
    ast.Is: ("is", ""),
    ast.IsNot: ("is not", ""),
}


def apply(e: Emitter, kind: type, *terms: Term) -> Term:
    symbol, function = OPERATORS[kind]
    if kind in (ast.Is, ast.IsNot) and any(term is None for term in terms):
        return (terms[0] is terms[1]) == (kind is ast.Is)
    if len(terms) == 2:
        lists.refuse_ambiguous(e, kind, *terms)
    if kind in (ast.Eq, ast.NotEq) and lists.are_shapes(*terms) and not is_static([*terms]):
        same = lists.same_shape(e, *terms)
        return same if kind is ast.Eq else apply(e, ast.Not, same)
    listed = [term for term in terms if isinstance(term, list)]
    is_joined = kind is ast.Add and len(listed) == 2
    is_repeated = kind is ast.Mult and listed and any(type(term) is int for term in terms)
    is_known = all(map(is_static, terms)) and not any(map(e.is_reference, terms[: _operands(kind)]))
    if is_joined or is_repeated or (is_known and kind in expressions.OPERATORS):
        return _worked_out(kind, terms)
    if not function:
        hint = "write == to compare elements, and any(...) to look for one"
        raise DiagnosticError("invalid-expression", f"`{symbol}` does not take these", hint)
    if function.startswith("logical"):
        for term in terms:
            _require_bools(e, symbol, term)
    return FUNCTIONS[function](e, *terms)


def _operands(kind: type) -> int:
    """Returns how many operands may be references. Text that is compared is just text."""
    return 0 if issubclass(kind, ast.cmpop) or kind is ast.Not else 2


def _worked_out(kind: type, terms: tuple[Term, ...]) -> Term:
    try:
        if issubclass(kind, ast.operator):
            return expressions.arithmetic(kind, *terms)
        return expressions.OPERATORS[kind](*terms)
    except DiagnosticError:
        raise
    except (ArithmeticError, ValueError) as error:
        reason = str(error.args[-1])
    except TypeError:
        reason = f"{OPERATORS[kind][0]} does not take {' and '.join(map(described, terms))}"
    has_list = any(isinstance(term, list) for term in terms)
    hint = "asarray(...) makes a tensor of a list" if has_list else None
    raise DiagnosticError("invalid-expression", f"this cannot be worked out: {reason}", hint)


def _require_bools(e: Emitter, symbol: str, term: Term) -> None:
    if (dtype := e.own_dtype(term)) is not dtypes.BOOL:
        message = f"`{symbol}` takes tensors of bools, not of {dtype}"
        raise DiagnosticError("dtype-not-allowed", message, "compare first, as in x != 0")

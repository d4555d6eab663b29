"""The table of functions, and how a call's arguments are matched to a function's parameters.

A function takes an Emitter and terms, and returns a term. An argument whose annotation is in
`_READERS` must be known at build time. An error's path may name the parameter at fault.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from graphdsl.diagnostics import DiagnosticError, counted, quoted, suggest
from graphdsl.frontend.tensor_expressions import (
    elementwise,
    indexing,
    products,
    reductions,
    shaping,
)
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import Term, described
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.schema import scalars

Function = Callable[..., Term]


def _with_signature(row: elementwise.Elementwise) -> Function:
    return (lambda e, x: row(e, x)) if row.arity == 1 else (lambda e, x, y: row(e, x, y))


FUNCTIONS: dict[str, Function] = {
    **{name: _with_signature(row) for name, row in elementwise.TABLE.items()},
    **elementwise.FUNCTIONS,
    **reductions.FUNCTIONS,
    **shaping.FUNCTIONS,
    **products.FUNCTIONS,
    **indexing.FUNCTIONS,
}
ALIASES = elementwise.ALIASES | reductions.ALIASES | shaping.ALIASES
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in ALIASES.items()}

# Other libraries' names for functions and for parameters. Not all mean quite the same.
FOREIGN = {
    "cast": "astype", "cat": "concat", "clamp": "clip", "clip_by_value": "clip", "dot": "matmul",
    "float": "astype", "gather": "take", "int": "astype", "permute": "transpose", "range": "arange",
    "swish": "silu", "to": "astype", "unsqueeze": "expand_dims", "view": "reshape",
    "dim": "axis", "keep_dims": "keepdims", "keepdim": "keepdims", "perm": "axes",
}  # fmt: skip
_SAME_PARAMETER = {"a_min": "min", "a_max": "max", "correction": "ddof", "newshape": "shape"}


def _wrong(expected: str, term: Term, hint: str | None = None) -> DiagnosticError:
    return DiagnosticError("wrong-type", f"expected {expected}, found {described(term)}", hint)


def _integer(term: Term) -> int:
    if type(term) is not int or abs(term) >= 2**31:
        raise _wrong("a whole number that is known at build time", term)
    return term


def _integers(term: Term) -> int | list[int]:
    return list(map(_integer, term)) if isinstance(term, list) else _integer(term)


def _number(term: Term) -> Any:
    if type(term) not in (int, float):
        raise _wrong("a number that is known at build time", term)
    return term


def _flag(term: Term) -> bool:
    if not isinstance(term, bool | str):
        raise _wrong("true or false", term)
    word = {"tanh": True, "none": False}.get(str(term), term)  # PyTorch's words, for gelu
    return bool(scalars.read_bool(scalars.Verbatim(word) if isinstance(word, str) else word))


def read_dtype(term: Term) -> DType:
    if not isinstance(term, str):
        raise _wrong("a dtype such as float32", term)
    return dtypes.BY_NAME[scalars.read_dtype(scalars.Verbatim(term))].base


_READERS: dict[str, Callable[[Term], Any]] = {
    "Axes": scalars.optional(_integers),
    "DType": read_dtype,
    "DType | None": scalars.optional(read_dtype),
    "bool": _flag,
    "float": _number,
    "int": _integer,
    "int | None": scalars.optional(_integer),
    "int | list[int]": _integers,
}


@cache
def parameters(name: str) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(FUNCTIONS[name]).parameters.items())[1:])


def usage(name: str) -> str:
    """Returns how the function is called, such as `stack(arrays, axis=0)`."""
    shown = (str(p.replace(annotation=p.empty)) for p in parameters(name).values())
    return f"{name}({', '.join(shown)})".replace("=False", "=false")


def positional_names(name: str) -> list[str]:
    return [key for key, p in parameters(name).items() if p.kind is not p.VAR_POSITIONAL]


def call(e: Emitter, name: str, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
    if not keywords and (number := reductions.extreme_of_numbers(e, name, list(args))) is not None:
        return number
    declared, names = parameters(name), positional_names(name)
    given, rest = dict(zip(names, args, strict=False)), args[len(names) :]
    if rest and len(names) == len(declared):
        message = f"{name} takes {counted(len(names), 'argument')} at most, not {len(args)}"
        raise DiagnosticError("wrong-count", message, _usage_hint(name), at=(len(names),))
    for written, term in keywords.items():
        key = _SAME_PARAMETER.get(written, written)
        if key not in names:
            message = f"{name} has no argument called {quoted(written)}"
            hint = f"{suggest(FOREIGN.get(key, key), names) or ''} It is {usage(name)}".strip()
            raise DiagnosticError("unknown-field", message, hint, at=(f"{written}=",))
        if key in given:
            raise DiagnosticError("duplicate-key", f"{key} is given twice", at=(f"{written}=",))
        given[key] = term
    if missing := [k for k in names if k not in given and declared[k].default is declared[k].empty]:
        message = f"{name} needs {' and '.join(missing)}"
        raise DiagnosticError("missing-field", message, _usage_hint(name))
    for key in given:
        if read := _READERS.get(declared[key].annotation):
            try:
                given[key] = read(given[key])
            except DiagnosticError as mistake:
                mistake.hint = mistake.hint or _usage_hint(name)
                raise mistake.under(key) from None
    return FUNCTIONS[name](e, *(given.get(key, declared[key].default) for key in names), *rest)


def _usage_hint(name: str) -> str:
    other = f"; to compare two tensors, write {name}imum(a, b)" if name in ("max", "min") else ""
    return f"it is {usage(name)}{other}"

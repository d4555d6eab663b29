"""The terms that the parts of an expression evaluate to.

A term is a Python value that is known at build time, a compiled operand, a node that is still
`Pending`, a `Flexible` value, or a list of terms.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.frontend.params import RuntimeSize
from graphdsl.frontend.program import (
    Binding,
    Literal,
    Stack,
    Value,
    VariableValue,
)
from graphdsl.frontend.tensor_expressions.bounds import SIZE, Bounds
from graphdsl.ir import arrays
from graphdsl.ir.dtypes import DType
from graphdsl.schema import nodes

Term = Any
OPERANDS = (Value, VariableValue, Literal, Stack)


@dataclass(eq=False)
class Pending:
    """A node that is added when something reads it. The last one can so take the entry's name."""

    node: nodes.Node
    stem: str
    origin: Origin
    subject: str | None = None  # the operator or function that needs it, if the user wrote no op
    binding: Binding | None = None
    transposes: Term = None  # the matrices that it transposes, which a product can do itself


@dataclass(eq=False)
class Flexible:
    """Computed at run time from sizes and numbers alone. Like a number, it has no dtype yet."""

    make: Callable[[DType], Term]  # computes it in the dtype given, or else in int32
    is_float: bool = False
    is_scalar: bool = False
    size: RuntimeSize | None = None  # if it is just a named dimension
    bounds: Bounds = SIZE  # of its values, if they are whole numbers
    is_shape: bool = False  # it would be a list, if the rank were known

    def __post_init__(self) -> None:
        self.make = cache(self.make)


class ParamText(str):
    """Text that `$` gave. Where a tensor is wanted it is a reference, as it is in an input."""

    __slots__ = ()


class ParamList(list[Any]):
    """A list that `$` gave. Where it is used, nothing shows that it is no tensor."""


class DTypeText(str):
    """The name of a dtype, written bare. It is no tensor."""

    __slots__ = ()


def is_number(term: Term) -> bool:
    return isinstance(term, int | float | complex)


def is_size(term: Term) -> bool:
    return isinstance(term, Flexible) and term.is_scalar


def is_static(term: Term) -> bool:
    """True if the term's value is known at build time."""
    if isinstance(term, list):
        return all(map(is_static, term))
    return not isinstance(term, (*OPERANDS, Pending, Flexible))


def described(term: Term) -> str:
    if not is_static(term):
        return "a list of tensors" if isinstance(term, list) else "a tensor"
    if isinstance(term, DTypeText):
        return f"the dtype {term}"
    return {slice: "a slice", type(...): "..."}.get(type(term)) or quoted(term)


def is_constant(term: Term) -> bool:
    if isinstance(term, list):
        return all(map(is_constant, term))
    return isinstance(term, int | float | complex | str | bytes) and not isinstance(
        term, ParamText | DTypeText
    )


def beside(value: Any, dtype: DType) -> Any:
    """Returns a number as it counts beside a tensor: rounded for a float, but never cut short."""
    if isinstance(value, list):
        return [beside(item, dtype) for item in value]
    if isinstance(value, int) and dtype.kind in ("float", "int", "complex"):
        return int(value) if dtype.kind == "int" else float(value)
    is_fraction = isinstance(value, float) and not value.is_integer()
    is_misfit = is_fraction if dtype.kind == "int" else dtype.kind == "bool"
    if is_misfit and isinstance(value, int | float) and not isinstance(value, bool):
        message = f"a number takes the dtype of the tensor beside it, but {value} is not {dtype}"
        hint = f"convert the tensor with astype(..., {arrays.natural_dtype(value)})"
        raise DiagnosticError("dtype-mismatch", message, hint)
    return value

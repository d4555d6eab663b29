"""Params and named dimensions in Python: text, whose arithmetic is that of what it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphdsl.builder import formulas
from graphdsl.builder.operators import Output, step
from graphdsl.schema import nodes
from graphdsl.schema.scalars import Expr

Binary = Callable[[Any, Any], Any]


def _binary(symbol: str) -> tuple[Binary, Binary]:
    template = f"{{}} {symbol} {{}}"

    def combined(left: Any, right: Any) -> Any:
        if isinstance(left, Output) or isinstance(right, Output):
            return NotImplemented
        if any(isinstance(v, str) and not isinstance(v, Expr | Dimension) for v in (left, right)):
            return str.__add__(left, right) if symbol == "+" else NotImplemented  # just text
        return _worked_out(template, left, right)

    return combined, lambda self, other: combined(other, self)


def _worked_out(template: str, *operands: Any) -> Any:
    """Returns a Param if the result is known at build time, and otherwise a handle."""
    operands = tuple(v.item() if getattr(v, "ndim", None) == 0 else v for v in operands)
    if not all(isinstance(item, Expr | int | float) for item in operands):
        return step("size", template, *operands)
    inner = (item[1:] if isinstance(item, Expr) else f"({item!r})" for item in operands)
    found = Param(f"$({template.format(*inner)})")
    found.formula = f"({template.format(*(formulas.written(item, None) for item in operands))})"
    return found


class _Arithmetic:
    __array_ufunc__ = None

    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __floordiv__, __rfloordiv__ = _binary("//")
    __mod__, __rmod__ = _binary("%")
    __pow__, __rpow__ = _binary("**")

    def __neg__(self) -> Any:
        return _worked_out("-{}", self)


class Param(_Arithmetic, Expr):
    """`$name`, or arithmetic on params."""

    formula: str | None = None  # the same as part of a tensor expression, which checks lists


class Dimension(_Arithmetic, nodes.Referable, str):
    """The name of a dimension. Given to an op or a function, it is `$name`."""

    def _reference(self) -> str:
        return f"${self}"

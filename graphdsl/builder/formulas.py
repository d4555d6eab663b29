"""Writing Python values as the text of an expression."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Mapping
from typing import Any

from graphdsl.frontend.tensor_expressions.names import VALUES
from graphdsl.ir import arrays
from graphdsl.schema import nodes, scalars

_MOST_ITEMS = 32  # a longer list of numbers becomes a constant of its own


class DTypeName(str):
    """A dtype's name, which also equals NumPy's and TensorFlow's objects for that dtype."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        try:
            return str.__eq__(self, scalars.read_dtype(other))
        except ValueError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


def written(value: Any, name: Callable[[Any], str] | None) -> str:
    """Returns a value as an operand. `name` gives a node or a constant an entry, if it can."""
    if isinstance(value, nodes.Referable):
        if isinstance(value._node, nodes.Expression):
            return f"({value._node.expr})"
        return _reference(value._reference())
    if isinstance(value, scalars.Expr):
        return getattr(value, "formula", None) or str(value)
    if isinstance(value, slice):
        parts = (value.start, value.stop, value.step)[: 2 if value.step is None else 3]
        return ":".join("" if part is None else written(part, name) for part in parts)
    if getattr(value, "ndim", None) == 0 and not hasattr(value, "__len__"):  # a NumPy scalar
        value = value.item()
    if value is None or value is ... or isinstance(value, bool | bytes):
        return "..." if value is ... else repr(value)
    if isinstance(value, int | float | complex):
        return f"({value!r})" if repr(value)[0] == "-" else repr(value)
    if isinstance(value, str):
        return ascii(str.__str__(value))
    if isinstance(value, list | tuple | range):
        if name is None or not _count(value) > _MOST_ITEMS:
            return f"[{', '.join(written(item, name) for item in value)}]"
    elif hasattr(value, "__array__") and not isinstance(value, type):
        if name is None:
            array = value.__array__()
            return (
                f"asarray({written(arrays.to_lists(array), None)}, {arrays.natural_dtype(array)})"
            )
    elif not isinstance(value, nodes.Node | Mapping):
        return repr(scalars.read_dtype(value))
    if name is None:
        raise TypeError("a node can only be an operand beside a handle: add it to a Builder first")
    return _reference(name(value))


def _count(value: Any) -> float:
    """Returns how many numbers or strings are in nested lists, or NaN if anything else is."""
    if isinstance(value, list | tuple | range):
        return sum(map(_count, value))
    return 1 if type(value) in (int, float, bool, str) else float("nan")


def _reference(text: str) -> str:
    is_plain = text.isidentifier() and text not in VALUES and not keyword.iskeyword(text)
    return text if is_plain or scalars.is_expression(text) else f"ref({text!r})"

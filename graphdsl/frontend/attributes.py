"""A node's attributes, from how they are written to their values in the graph."""

from __future__ import annotations

from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend import literals
from graphdsl.frontend.params import RuntimeSize
from graphdsl.frontend.program import under
from graphdsl.frontend.scope import Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Attrs, Shape, as_text
from graphdsl.schema import attributes, scalars
from graphdsl.schema.base import Part
from graphdsl.schema.tensors import ANY_DIMS


def attr_value(scope: Scope, kind: str, value: Any, owner: str, dtype: DType | None = None) -> Any:
    """Converts a value that has no expressions left. An untyped tensor takes `dtype`."""
    if kind in ("int", "bool", "float"):
        return value
    if kind == "string":
        return as_text(value) if isinstance(value, bytes) else str.__str__(value)
    if kind == "type":
        return dtypes.BY_NAME[value]
    if kind == "shape":
        sizes = scalars.read_each(lambda dim: _size(scope, dim), enumerate(value or ()))
        return Shape(None if value is None else tuple(sizes))
    if kind == "tensor":
        literal = literals.read_literal(scope, value, owner)
        dtype = literal.dtype or dtype or literals.choose_dtype(scope.body, [literal])
        return literals.to_tensor(literal, dtype)
    if kind == "func":
        return scope.compiler.function_ref(scope, value, owner)
    item = attributes.item_kind(kind)
    items = scalars.read_each(lambda one: attr_value(scope, item, one, owner), enumerate(value))
    return tuple(items)


def _size(scope: Scope, dim: int | str | None) -> int | None:
    if not isinstance(dim, str):
        return dim
    if dim.startswith(ANY_DIMS):
        message = "... is only for a subgraph's inputs"
        raise DiagnosticError("invalid-shape", message, "null is an unknown rank")
    size = scope.params.look_up(dim, "")
    return None if isinstance(size, RuntimeSize) else int(scalars.at_least(dim, 0)(size))


def extra_attrs(scope: Scope, node: Part, owner: str, op: registry.Op | None = None) -> Attrs:
    """Returns the attributes written under `attrs`, none of which `op` may declare."""

    def read(name: str) -> Any:
        value = written[name]
        if op and name in op.attrs:
            message = f"{op.name} declares the attribute {quoted(name)}"
            raise DiagnosticError("conflicting-fields", message, "write it beside `op`", key=True)
        if value is None:
            return None
        if isinstance(value, dict):
            ((kind, value),) = value.items()
            return attr_value(scope, kind, value, owner)
        return attr_value(scope, attributes.kind_of(name, value), value, owner)

    written = scope.params.field(node, "attrs", owner) or {}
    with under("attrs"):
        return dict(zip(written, scalars.read_each(read, ((n, n) for n in written)), strict=True))

"""Compiling a plain node by copying an earlier one with the same op, attributes and input dtypes.

Large graphs are mostly such nodes, and nothing else goes into the attributes that they get.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from graphdsl import registry
from graphdsl.frontend.program import Binding, OperandSite, Value
from graphdsl.frontend.scope import Scope
from graphdsl.ir.graph import Node, TensorId
from graphdsl.registry import fields as op_fields
from graphdsl.schema import nodes

_PLAIN_KINDS = ("int", "float", "bool", "string", "type", "list(int)")


@cache
def input_fields(name: str) -> tuple[str, ...]:
    """Returns an op's input fields, or () if its attributes depend on more than their dtypes."""
    op = registry.get(name)
    is_plain = (
        op.removed_in is None
        and "frame_name" not in op.attrs
        and all(attr.kind in _PLAIN_KINDS for attr in op.attrs.values())
        and not any(a.is_list or a.by_reference or "handle" in a.name for a in op.inputs)
        and not any(arg.dtype and arg.dtype.kind == "handle" for arg in op.inputs)
        and not any(arg.is_list for arg in op.outputs)
    )
    return tuple(field.name for field in op_fields.fields(op) if field.arg) if is_plain else ()


def describe(scope: Scope, node: nodes.Op) -> tuple[Any, tuple[TensorId, ...]] | None:
    """Returns the node's cache key and its inputs, or None if the node is not plain."""
    values, plain, fields = node.__dict__, scope.plain, input_fields(node.op)
    if not fields or node.attrs or node.allow:
        return None
    key: list[Any] = [node.op]
    tensors = []
    for field in fields:
        text = values[field]
        if type(text) is not str or text not in plain:
            return None
        tensor, dtype = plain[text]
        tensors.append(tensor)
        key.append(dtype)
    for field in node.__pydantic_fields_set__:
        if field not in fields and field not in node.common_fields:
            key.append(f"{field}={values[field]!r}")
            if "$" in key[-1]:
                return None
    return tuple(key), tuple(tensors)


def copy(
    scope: Scope, earlier: tuple[Node, Binding], tensors: tuple[TensorId, ...], site: OperandSite
) -> Binding:
    (cached, binding), (name, origin, (device, after)) = earlier, site
    scope.body.add(Node(name, cached.op, tensors, cached.attrs.copy(), after, device, origin))
    kinds: Any = binding.tensors
    return Binding([Value(TensorId(name, tensor.port), dtype) for tensor, dtype in kinds], (name,))

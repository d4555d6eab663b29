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
    """Empty for an op whose attributes can follow from more than the dtypes of its inputs."""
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
    """What the node shares with its lookalikes, and its inputs; or None if it is not plain."""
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
    (model, binding), (name, origin, (device, after)) = earlier, site
    scope.body.add(Node(name, model.op, tensors, model.attrs.copy(), after, device, origin))
    kinds: Any = binding.tensors
    return Binding([Value(TensorId(name, tensor.port), dtype) for tensor, dtype in kinds], (name,))

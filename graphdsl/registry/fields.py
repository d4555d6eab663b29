"""An op's inputs and attributes as the fields of a node: which there are, and which are needed."""

from __future__ import annotations

import keyword
from typing import Any, NamedTuple

from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrDeclaration, FunctionRef, Shape, Tensor
from graphdsl.registry.signature import Arg, Op

# Attributes that follow from a function's results.
RESULT_ATTRS = ("Tout", "output_types", "output_shapes")

# Attributes that follow from the variable or table that a handle belongs to.
HANDLE_ATTRS = ("dtype",)

_FILLED_IN = (("Const", "dtype"), ("VarHandleOp", "shared_name"))


class Field(NamedTuple):
    name: str  # as `tf.raw_ops` spells it
    own_name: str  # as the OpDef does
    required: bool
    arg: Arg | None = None
    attr: AttrDeclaration | None = None
    default: Any = None  # as a spec would write it; None also where it is inferred


def fields(op: Op) -> list[Field]:
    found = [
        Field(_spelled(op, arg.name), arg.name, not takes_arguments(op, arg), arg=arg)
        for arg in op.inputs
    ]
    for name, attr in op.attrs.items():
        inferred = is_inferred(op, name)
        default = None if inferred else written(attr.default)
        required = not inferred and attr.default is None
        found.append(Field(_spelled(op, name), name, required, attr=attr, default=default))
    return found


def _spelled(op: Op, name: str) -> str:
    name = op.spelling(name)
    # Only a custom op can have such a name.
    return f"{name}_" if keyword.iskeyword(name) else name


def has_functions(op: Op) -> bool:
    return any("func" in attr.kind for attr in op.attrs.values())


def takes_arguments(op: Op, arg: Arg) -> bool:
    """True if the input is passed on to the op's functions, and so may be given by name."""
    return bool(arg.types_attr) and has_functions(op)


def is_inferred(op: Op, name: str) -> bool:
    if name in op.inferred or (op.name, name) in _FILLED_IN:
        return True
    if name in RESULT_ATTRS and has_functions(op):
        return True
    reads_handle = any(arg.dtype is dtypes.RESOURCE and arg.name == "resource" for arg in op.inputs)
    return name in HANDLE_ATTRS and reads_handle and op.attrs[name].default is None


def written(value: Any) -> Any:
    """Returns an attribute's default value as plain data."""
    if isinstance(value, tuple):
        return [written(item) for item in value]
    if isinstance(value, DType):
        return value.name
    if isinstance(value, Shape):
        return None if value.dims is None else list(value.dims)
    return None if isinstance(value, Tensor | FunctionRef) else value

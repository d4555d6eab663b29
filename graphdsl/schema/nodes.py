"""Nodes as they are written: an op, an expression or a subgraph's use, and their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, model_validator

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, closest, quoted
from graphdsl.registry.familiar_names import unknown_op
from graphdsl.schema import scalars
from graphdsl.schema.attributes import read_extra_attrs
from graphdsl.schema.base import Part, Read, read_part
from graphdsl.schema.scalars import Plain, is_expression, optional
from graphdsl.schema.tensors import Tensor, TextField, WhenField, read_tensor

RESERVED = ("op", "device", "after", "when", "attrs", "use", "repeat")
NODE_KEYS = ("op", "use", "expr")  # a mapping with one of these is a node written in place
_TENSOR_KEYS = ("value", "file", "asset")


class Referable:
    """An object that can be used as a reference, such as what `Builder.add` returns."""

    __slots__ = ()
    _node: Node | None = None  # set if it has no name, and so stands for this node in place

    def _reference(self) -> str:
        raise NotImplementedError


class Resolved:
    """An input that is compiled already. Expressions give these to the nodes that they make."""

    __slots__ = ("operand",)

    def __init__(self, operand: Any) -> None:
        self.operand = operand


def read_reference(value: Any) -> Any:
    if isinstance(value, Referable):
        return value._reference()
    if not isinstance(value, str):
        raise scalars.wrong("a name", value)
    return scalars.read_text(value)


def read_input(value: Any) -> Any:
    """Reads a reference, a number, a list of inputs, a constant, or a node written in place."""
    kind = type(value)
    if kind is str and value.isascii():
        return value
    if kind is Plain:
        return value.value()
    if kind in (int, float, bool) or isinstance(value, Node | Tensor | Resolved):
        return value
    if isinstance(value, Referable) and value._node is not None:
        return value._node
    if isinstance(value, str | Referable):
        return read_reference(value)
    if isinstance(value, list | tuple | range):
        return scalars.read_each(read_input, enumerate(value))
    if isinstance(value, Mapping) and not _is_constant(value):
        if not value or (None in value.values() and len(value) == 1):
            raise scalars.wrong("a reference, a constant or a node", value, scalars.FLOW_HINT)
        return read_node(value)
    if value is None:
        raise scalars.wrong("a reference or a value", value, "give one; in a shape, -1 is unknown")
    return read_tensor(value)


def is_written_node(value: Any) -> bool:
    """True for a node written in place. Beside other names, `expr` is one of them."""
    if not isinstance(value, Mapping):
        return False
    is_expression = "expr" in value and value.keys() <= Expression.model_fields.keys()
    return is_expression or "op" in value or "use" in value


def _is_data(value: Any) -> bool:
    return isinstance(value, Mapping) and not is_written_node(value)


def _is_constant(value: Mapping[str, Any]) -> bool:
    return _is_data(value) and any(key in Tensor.model_fields for key in value)


def read_arguments(value: Any) -> Any:
    """Reads a function's arguments, given by name or by position."""
    return scalars.mapping_of(read_input)(value) if _is_data(value) else read_input(value)


def _read_argument(value: Any) -> Any:
    """Reads a value that is an input or a param of a subgraph: only the subgraph knows which."""
    if _is_data(value):
        if any(key in value for key in _TENSOR_KEYS):
            return read_tensor(value)
        return scalars.mapping_of(_read_argument)(value)
    if isinstance(value, list | tuple):
        return scalars.read_each(_read_argument, enumerate(value))
    if isinstance(value, Referable):
        return read_input(value)
    if value is None or isinstance(value, type) or hasattr(value, "as_numpy_dtype"):
        return scalars.read_data(value)
    return read_input(value)


read_names = optional(scalars.list_of(read_reference, or_one=True))

Names = Annotated[list[str] | str | None, Read(read_names)]
InputField = Annotated[Any, Read(read_input)]
Arguments = Annotated[Any, Read(optional(read_arguments))]
OptionalInput = Annotated[Any, Read(optional(read_input))]


class Node(Part):
    """What every node takes."""

    noun: ClassVar[str] = "a node"
    common_fields: ClassVar[tuple[str, ...]] = (*RESERVED, "allow")

    device: TextField = None
    after: Names = None
    when: WhenField = None


class Op(Node):
    """The base of the model of each op."""

    op: Annotated[str, Read(scalars.read_text)]
    attrs: Annotated[dict[str, Any] | None, Read(read_extra_attrs)] = None
    allow: Names = None


class _Open(Node):
    """A node whose fields are known only once params are."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _read_other_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        others = {name: value for name, value in data.items() if name not in cls.model_fields}
        return data | scalars.mapping_of(_read_argument)(others)


class Use(_Open):
    """A copy of a subgraph. Any other field gives one of its inputs or params."""

    use: Annotated[str, Read(scalars.read_text)]
    repeat: Annotated[int | str | None, Read(optional(scalars.at_least("repeat", 0)))] = None


class Call(Node):
    """A node whose op is a subgraph with a `function` section."""

    noun: ClassVar[str] = "a call"

    call: Annotated[str, Read(scalars.read_text)]
    args: Arguments = None
    attrs: Annotated[dict[str, Any] | None, Read(read_extra_attrs)] = None
    allow: Names = None


class Expression(Node):
    """A node that is written as arithmetic on tensors, such as `x - mean(x)`."""

    noun: ClassVar[str] = "an expression"

    expr: Annotated[str, Read(scalars.read_text)]
    allow: Names = None


class ChosenOp(_Open):
    """A node whose `op` is an expression."""

    op: Annotated[str, Read(scalars.read_text)]


def read_node(value: Any) -> Any:
    name = value.get("op") if type(value) is dict else None
    if type(name) is str and name in _models:  # the fast path, for a node from a document
        return read_part(_models[name], value)
    if isinstance(value, Node):
        return value
    if isinstance(value, Referable):
        return value._node or read_node(f"ref({value._reference()!r})")
    if isinstance(value, str):
        return read_part(Expression, {"expr": value})
    if not isinstance(value, Mapping):
        hint = "write an expression such as relu(x), or a mapping such as {op: Relu, features: x}"
        raise scalars.wrong("a node", value, hint)
    if "op" not in value:
        if "use" in value:
            return read_part(Use, value)
        if "call" in value:
            return read_part(Call, value)
        if "expr" in value:
            return read_part(Expression, value)
        raise _no_op(value)
    name = scalars.read_each(scalars.read_text, [("op", value["op"])])[0]
    if is_expression(name):
        return read_part(ChosenOp, value)
    op = registry.find_any_case(name)
    if op is None:
        mistake = unknown_op(name).under("op")
        mistake.hint = scalars.typing_hint(name) or mistake.hint
        raise mistake
    return read_part(op_model(op.name), value)


def _no_op(value: Mapping[Any, Any]) -> DiagnosticError:
    for key in map(str, value):
        meant = "op" if key.lower() in ("type", "op_type") else closest(key, NODE_KEYS)
        if meant or key.startswith(("op:", "use:", "expr:")):
            hint = "put a space after the colon" if ":" in key else f'did you mean "{meant}"?'
            message = f"a node has no field called {quoted(key)}"
            return DiagnosticError("unknown-field", message, hint, at=(key,), key=True)
    message = "a node needs op, expr for an expression, or use for a subgraph"
    is_split = any(str(key).count("[") > str(key).count("]") for key in value)
    return DiagnosticError(
        "missing-field", message, scalars.COLON_HINT if is_split else None, key=True
    )


_models: dict[str, type[Op]] = {}


def op_model(name: str) -> type[Op]:
    """Returns the pydantic model of a known op, which is created on first use."""
    if name not in _models:
        from graphdsl.schema.op_models import make_model

        _models.setdefault(name, make_model(registry.get(name), Op, InputField, Arguments))
    return _models[name]

"""The entries of a spec's sections, other than nodes and constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from graphdsl.diagnostics import DiagnosticError
from graphdsl.schema import scalars, tensors
from graphdsl.schema.attributes import read_extra_attrs
from graphdsl.schema.base import Part, Read, empty, read_part
from graphdsl.schema.nodes import (
    NODE_KEYS,
    InputField,
    Names,
    Node,
    OptionalInput,
    Referable,
    read_node,
    read_reference,
)
from graphdsl.schema.scalars import DiagnosticErrors, Plain, optional
from graphdsl.schema.tensors import BoolField, DTypeField, ShapeField, Tensor, TextField, WhenField

INITIALIZERS = ("zeros", "ones", "glorot_uniform", "he_normal")
OPTIMIZERS = ("sgd", "momentum", "adam", "adamw", "rmsprop")

IntField = Annotated[int | str | None, Read(optional(scalars.read_int))]


def read_typed(kind: type[Part], value: Any) -> Any:
    """Reads an input or a variable from a mapping, or the short form `float32[batch, 3]`."""
    if isinstance(value, str):
        try:
            return read_part(kind, tensors.split_type(value))
        except DiagnosticErrors as error:
            for mistake in error.mistakes:
                mistake.at = ()
            raise
    return read_part(kind, {} if value is None else value)


def _read_flag(value: Any) -> Any:
    return scalars.read_bool(scalars.Verbatim(value) if scalars.is_expression(value) else value)


def _read_default(value: Any) -> Any:
    is_node = isinstance(value, Mapping) and any(key in value for key in NODE_KEYS)
    if is_node or isinstance(value, Node | Referable):
        return read_node(value)
    return tensors.read_tensor(value)


class Input(Part):
    """Something to feed. Without a shape, its rank is unknown."""

    noun: ClassVar[str] = "an input"

    dtype: DTypeField = None
    shape: ShapeField = None
    default: Annotated[Tensor | Node | None, Read(scalars.optional(_read_default))] = None
    optional: Annotated[bool | None, Read(scalars.optional(_read_flag))] = None
    attrs: Annotated[dict[str, Any] | None, Read(read_extra_attrs)] = None
    device: TextField = None
    allow: Names = None

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.optional


def _read_pair(value: Any) -> Any:
    def read_bound(item: Any) -> Any:
        number = scalars.read_float(item)
        is_large = isinstance(number, float) and 2**53 <= abs(number) < 2**64
        return scalars.read_data(item) if is_large else number  # an int64's must stay whole

    pair = scalars.list_of(read_bound)(value)
    if isinstance(pair, list) and len(pair) != 2:
        raise DiagnosticError("wrong-type", f"expected two numbers, found {len(pair)}")
    return pair


class RandomInit(Part):
    """A variable's initial value, drawn at random."""

    noun: ClassVar[str] = "init"

    uniform: Annotated[list[float] | str | None, Read(optional(_read_pair))] = None
    normal: Annotated[list[float] | str | None, Read(optional(_read_pair))] = None
    glorot_uniform: BoolField = None
    he_normal: BoolField = None
    fans: Annotated[list[float] | str | None, Read(optional(_read_pair))] = None
    seed: IntField = None

    def distributions(self) -> list[str]:
        return [n for n in ("uniform", "normal", "glorot_uniform", "he_normal") if getattr(self, n)]

    @model_validator(mode="after")
    def _names_a_distribution(self) -> Self:
        if not self.distributions():
            message = "init needs one of uniform, normal, glorot_uniform and he_normal"
            raise DiagnosticError("missing-field", message, key=True)
        return self


def read_init(value: Any) -> Any:
    if isinstance(value, str) and type(value) is not Plain:
        return scalars.choice("init", INITIALIZERS)(value)
    is_mapping = isinstance(value, Mapping)
    if isinstance(value, Node | Referable) or (is_mapping and value.keys() & NODE_KEYS):
        hint = "give a name such as zeros, a distribution such as {normal: [0, 1]}, or a constant: "
        hint += "{value: ...} or {file: ..., key: ...}. To compute it, assign to it under `init`"
        raise DiagnosticError("wrong-type", "a variable's init cannot be a node", hint)
    if isinstance(value, RandomInit) or (is_mapping and not value.keys() & Tensor.model_fields):
        return read_part(RandomInit, value)
    return tensors.read_tensor(value)


class Variable(Part):
    """A resource variable. Its shape may be left to an `init` that is a tensor."""

    noun: ClassVar[str] = "a variable"

    dtype: DTypeField = None
    shape: ShapeField = None
    init: Annotated[str | RandomInit | Tensor | None, Read(optional(read_init))] = None
    trainable: BoolField = None
    when: WhenField = None
    device: TextField = None
    allow: Names = None


def _read_layer(value: Any) -> Any:
    is_pattern = isinstance(value, str) and "{" in value
    return scalars.read_text(value) if is_pattern else scalars.at_least("layer", 0)(value)


class Weights(Part):
    """Where values lie in someone else's file: in a PyTorch module, or in an expression."""

    noun: ClassVar[str] = "an entry of weights"

    torch: TextField = None
    layer: Annotated[int | str | None, Read(optional(_read_layer))] = None
    expr: TextField = None
    when: WhenField = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.torch is None and self.expr is None:
            hint = 'write {torch: PREFIX}, or an expression such as array("name").T'
            raise DiagnosticError("missing-field", "this needs torch or expr", hint, key=True)
        for name in ("torch", "layer") if self.expr is not None else ():
            if getattr(self, name) is not None:
                message = f"an entry cannot have both expr and {name}"
                raise DiagnosticError("conflicting-fields", message, at=(name,), key=True)
        return self


def read_weights(value: Any) -> Any:
    return read_part(Weights, {"expr": value} if isinstance(value, str) else value)


class Requirement(Part):
    """What a param must be: one of the `choices`, in any letter case, or such that `test` holds."""

    noun: ClassVar[str] = "a requirement"

    choices: Annotated[
        list[str] | str | None, Read(optional(scalars.list_of(scalars.read_text)))
    ] = None
    test: WhenField = None
    expected: TextField = None

    @model_validator(mode="after")
    def _requires_something(self) -> Self:
        if self.choices is None and self.test is None:
            raise DiagnosticError(
                "missing-field", "a requirement needs choices or a test", key=True
            )
        return self


class Gradients(Part):
    """The gradient of one tensor with respect to others."""

    noun: ClassVar[str] = "a gradient"

    of: InputField
    wrt: Annotated[list[str] | str, Read(scalars.list_of(read_reference, "wrt", 1, or_one=True))]
    upstream: OptionalInput = None


_read_decay = scalars.at_least("weight_decay", 0, scalars.read_float)


class Training(Part):
    """One step of an optimiser. Without `wrt`, it trains each trainable variable in the loss."""

    noun: ClassVar[str] = "a training step"

    minimize: InputField
    optimizer: Annotated[str, Read(scalars.choice("optimizer", OPTIMIZERS))] = "sgd"
    learning_rate: OptionalInput = None
    wrt: Names = None
    clip_norm: Annotated[float | str | None, Read(optional(scalars.read_float))] = None
    weight_decay: Annotated[float | str | None, Read(optional(_read_decay))] = None
    after: Names = None


_Tensors = Annotated[
    dict[str, Tensor], Read(scalars.mapping_of(tensors.read_tensor, read_reference))
]
_read_tolerance = scalars.at_least("tolerance", 0, scalars.read_float)


class Test(Part):
    """Feeds, and the values that they should give."""

    noun: ClassVar[str] = "a test"

    feed: _Tensors = empty()
    expect: _Tensors
    tolerance: Annotated[float | str | None, Read(optional(_read_tolerance))] = None


def _read_version(value: Any) -> Any:
    number = scalars.at_least("a version", 0)(value)
    if isinstance(number, int) and number >= 2**31:
        raise DiagnosticError("value-does-not-fit", f"{number} does not fit int32")
    return number


class Versions(Part):
    """The GraphDef's version numbers."""

    noun: ClassVar[str] = "versions"

    producer: Annotated[int | str | None, Read(optional(_read_version))] = None
    min_consumer: Annotated[int | str | None, Read(optional(_read_version))] = None
    bad_consumers: Annotated[
        list[int] | str | None, Read(optional(scalars.list_of(_read_version)))
    ] = None

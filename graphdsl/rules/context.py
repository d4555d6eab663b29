"""The context that a rule gets for one node, and the findings that it can raise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import Severity
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.dtypes import RESOURCE, DType
from graphdsl.ir.graph import Array, Dims, Node, TensorId, show_dims
from graphdsl.ir.model import Model
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import source_of

Sizes = tuple[int | None, ...]

# True if building for the device rewrites a node. The passes supply it, from a higher layer.
WillRewrite = Callable[[Node, Device | None], bool]


class Finding(NamedTuple):
    """What a rule found. `field` is an input or attribute, or empty for the node as a whole."""

    node: Node
    severity: Severity
    code: str
    field: str
    message: str
    hint: str | None


class RuleViolation(Exception):
    """Raised by a rule to report a finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class NotStatic(Exception):
    """Ends a rule, without a finding, when it asks for something not known at build time."""


@dataclasses.dataclass(eq=False)
class BodyContext:
    """The graph, or one function's body, and the device that it is checked for."""

    model: Model
    inference: ShapeInference
    device: Device | None
    will_rewrite: WillRewrite
    callers: tuple[str, ...] = ()  # the functions entered, if checking for one call's arguments
    # What fails in a function for some arguments. Every body of one check shares it.
    calls_checked: dict[Hashable, list[Finding]] = dataclasses.field(default_factory=dict)

    @property
    def nodes(self) -> dict[str, Node]:
        return self.inference.graph.nodes

    @cached_property
    def of_open_size(self) -> set[str]:
        """Returns the model's inputs that have an unknown size, and the nodes downstream."""
        if self.nodes is not self.model.graph.nodes:
            return set()
        inputs = self.model.inputs.values()
        roots = {i.tensor.node for i in inputs if any(type(d) is not int for d in i.dims or ())}
        return roots | self.uses.downstream(roots, control=False)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.nodes)

    @cached_property
    def call_results(self) -> dict[str, Callable[[int], Dims]]:
        """For each call that has been checked, the shape that it gives at a port."""
        return {}

    def is_used(self, tensor: TensorId, apart_from: Container[str]) -> bool:
        """True if the tensor is a model output, or has a consumer other than these ops."""
        is_read = any(use.node.op not in apart_from for use in self.uses.of(tensor))
        return is_read or tensor in self.model.outputs.values()


class RuleContext:
    """A node's inputs and attributes, by the OpDef's names. An unknown one raises `NotStatic`.

    One tensor of a list is named as in `values[1]`.
    """

    __slots__ = ("_inputs", "attrs", "body", "node", "op")

    def __init__(self, node: Node, body: BodyContext) -> None:
        self.node, self.op, self.attrs, self.body = node, node.op, node.attrs, body
        self._inputs: dict[str, tuple[TensorId, ...]] = {}

    @property
    def inputs(self) -> dict[str, tuple[TensorId, ...]]:
        self._inputs = self._inputs or registry.named_inputs(self.node)
        return self._inputs

    def apply(self, rules: list[Rule]) -> Iterator[Finding]:
        for rule in rules:
            try:
                rule(self)
            except NotStatic:
                pass
            except RuleViolation as raised:
                yield raised.finding

    def has(self, name: str) -> bool:
        if self.op in self.body.model.graph.functions:
            return name in self.attrs
        return name in self.attrs or name.partition("[")[0] in self.inputs

    def items(self, name: str) -> list[str]:
        """Returns a name for each tensor of a list."""
        return [f"{name}[{index}]" for index in range(len(self.inputs[name]))]

    def first(self, *names: str) -> str:
        """Returns the first of these names that the op has: a family's members differ."""
        for name in names:
            if self.has(name):
                return name
        raise NotStatic

    def tensor(self, name: str | TensorId) -> TensorId:
        if isinstance(name, TensorId):
            return name
        field, _, index = name.partition("[")
        if field not in self.inputs:
            raise NotStatic
        return self.inputs[field][int(index[:-1] or 0)]

    def dtype(self, name: str | TensorId) -> DType:
        return self.body.inference.dtype(self.tensor(name))

    def source(self, name: str | TensorId) -> tuple[RuleContext, int]:
        """Returns the producer and port of an input, looking through Identity nodes."""
        producer, port = source_of(self.body.nodes, self.tensor(name))
        return RuleContext(self.body.nodes[producer], self.body), port

    def known_dims(self, name: str | TensorId) -> Sizes | None:
        """Returns the shape of a tensor, or of the variable that it is a handle to."""
        tensor = self.tensor(name)
        dims = self.body.inference.shape(tensor)
        if not dims and self.dtype(tensor) is RESOURCE:
            attrs = self.source(tensor)[0].attrs
            held = attrs["shape"] if "shared_name" in attrs and "shape" in attrs else None
            held = held or next(iter(attrs.get("_handle_shapes", ())), None)
            return held.dims if held else None
        return dims

    def dims(self, name: str | TensorId, rank: int | None = None) -> Sizes:
        dims = self.known_dims(name)
        if dims is None or rank not in (None, len(dims)):
            raise NotStatic
        return dims

    def size(self, name: str, axis: int) -> int:
        dims = self.dims(name)
        size = dims[axis] if -len(dims) <= axis < len(dims) else None
        if size is None:
            raise NotStatic
        return size

    def result_dims(self, port: int = 0) -> Sizes:
        return self.dims(TensorId(self.node.name, port))

    def value(self, name: str | TensorId) -> Array:
        value = self.body.inference.value(self.tensor(name))
        if value is None:
            raise NotStatic
        return value

    def numbers(self, name: str) -> list[int]:
        """Returns the items of a list or a constant tensor, flattened. Floats stay floats."""
        if name in self.attrs:
            value = self.attrs[name]
            return list(value) if isinstance(value, tuple) else [value]
        return self.value(name).reshape(-1).tolist()

    def number(self, name: str) -> int:
        numbers = self.numbers(name)
        if len(numbers) != 1:
            raise NotStatic
        return numbers[0]

    def partial(self, name: str) -> Sizes:
        """Returns `numbers`, with None for run-time items such as `$batch` in `[$batch, 3]`."""
        if name not in self.attrs:
            source, port = self.source(name)
            inputs = source.node.inputs
            if source.op in ("Shape", "ShapeN") and self.dtype(inputs[port]).kind != "handle":
                return self.dims(inputs[port])
            if source.op == "Pack" and self.known_dims(inputs[0]) == ():
                values = map(self.body.inference.value, inputs)
                return tuple(None if value is None else value.item() for value in values)
        return tuple(self.numbers(name))

    def spelled_shape(self, name: str) -> Sizes:
        """Returns an input's value as a shape. A negative size is None, for another rule."""
        return tuple(None if size is None or size < 0 else size for size in self.partial(name))

    def label(self, name: str) -> str:
        """Returns the field's name as users write it."""
        field, bracket, index = name.partition("[")
        return registry.get(self.op).spelling(field) + bracket + index

    def subject(self, name: str) -> str:
        return f"{self.label(name)} of {self.op}"

    def shaped(self, name: str) -> str:
        return f"{self.label(name)} has the shape {self.shown_dims(name)}"

    def shown_dims(self, name: str) -> str:
        """Returns the shape for a message, with the names of its dimensions."""
        dims, body = self.known_dims(name), self.body
        if dims and None in dims and body.nodes is body.model.graph.nodes:
            return show_dims(
                DimensionNames(body.model, body.inference).shape(self.tensor(name)) or dims
            )
        return show_dims(dims)

    def error(self, code: str, field: str, message: str, hint: str | None = None) -> RuleViolation:
        return RuleViolation(Finding(self.node, "error", code, field.split("[")[0], message, hint))

    def warning(
        self, code: str, field: str, message: str, hint: str | None = None
    ) -> RuleViolation:
        return RuleViolation(Finding(self.node, "warning", code, field, message, hint))


Rule = Callable[[RuleContext], object]

# The rules of a family. A key names several ops, with spaces between them.
Table = dict[str, list[Rule]]

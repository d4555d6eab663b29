"""A node that its consumer does not take, and the table of what can stand in for one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.facts import Operands
from graphdsl.consumers.tables import Limit
from graphdsl.ir.dtypes import INT32, DType
from graphdsl.ir.graph import Dims
from graphdsl.passes.rewriter import Rewriter, Size, Value


class Declined(Exception):
    """A rewrite does not hold for this node. What it has added is thrown away."""


class Site(Rewriter):
    def __init__(self, rewriter: Rewriter, consumer: Consumer, limit: Limit) -> None:
        super().__init__(rewriter.site, rewriter.node)
        self.consumer, self.limit, self.attrs = consumer, limit, self.node.attrs
        self._operands = Operands(self.node, self.site.inference)

    @cached_property
    def args(self) -> list[Value]:
        """Every input, in order."""
        return [value for values in self.inputs.values() for value in values]

    @property
    def dtype(self) -> DType:
        """The dtype of the first input."""
        return self.site.inference.dtype(self.node.inputs[0])

    def require(self, holds: object) -> None:
        if not holds:
            raise Declined

    def require_ops(self, *ops: str) -> None:
        self.require(all(map(self.consumer.has, ops)))

    def require_floats(self) -> None:
        self.require(self.dtype.kind == "float")

    def dims(self, index: int = 0) -> tuple[int | None, ...]:
        """Returns the shape of an input, whose rank must be known."""
        return self._ranked(self.site.inference.shape(self.node.inputs[index]))

    def result_dims(self) -> tuple[int | None, ...]:
        return self._ranked(self.output_shape())

    def numbers(self, name: str) -> list[int]:
        """Returns the whole numbers of an attribute, or of an input that must be constant."""
        if (found := self._operands.numbers(name)) is None:
            raise Declined
        return list(found)

    def is_constant(self, name: str) -> bool:
        return self._operands.is_constant(self._operands.named[name][0])

    def sizes(self, value: Value, dims: Sequence[int | None]) -> list[Size]:
        """Returns a tensor's sizes: as numbers where they are known, and else as they turn out."""
        if None not in dims:
            return [size for size in dims if size is not None]
        shape = self.op("Shape", value)
        return [
            self.op("StridedSlice", shape, [axis], [axis + 1], [1], shrink_axis_mask=1)
            if size is None
            else size
            for axis, size in enumerate(dims)
        ]

    def vector(self, sizes: Sequence[Size]) -> Value:
        return super().vector(sizes) if sizes else self.constant([], INT32)

    def like(self, value: Any, other: Value) -> Value:
        return self.constant(value, other.dtype)

    def where(self, condition: Value, yes: Value | float, no: Value | float) -> Value:
        return self.op("SelectV2", condition, yes, no)

    def divide(self, x: Value | float, y: Value | float) -> Value:
        return self.op("RealDiv", x, y)

    def same(self, inputs: Sequence[Value], **changes: Any) -> list[Value]:
        """Adds the node's own op, with every input in order, whose dtypes may be other ones."""
        return self.instead(self.node.op, inputs, **changes)

    def instead(self, op: str, inputs: Sequence[Value], **changes: Any) -> list[Value]:
        """Adds an op of like inputs, with those of the node's attributes that it has too."""
        signature, rest = registry.get(op), list(inputs)
        own = signature.attrs.keys() - signature.inferred
        attrs = {name: value for name, value in self.attrs.items() if name in own} | changes
        listed = len(rest) - len(signature.inputs) + 1
        grouped = [
            [rest.pop(0) for _ in range(listed)] if arg.is_list else rest.pop(0)
            for arg in signature.inputs
        ]
        return self.ops(op, *grouped, **attrs)

    def _ranked(self, dims: Dims) -> tuple[int | None, ...]:
        if dims is None:
            raise Declined
        return dims


Write = Callable[[Site], Value | Sequence[Value]]


class Rewrite(NamedTuple):
    ops: frozenset[str] | None  # None for any op
    write: Write


def rewrites(table: list[Rewrite], ops: str | None) -> Callable[[Write], Write]:
    """Returns a decorator that enters a function in the table, for the ops that the text lists."""

    def enter(write: Write) -> Write:
        table.append(Rewrite(None if ops is None else frozenset(ops.split()), write))
        return write

    return enter

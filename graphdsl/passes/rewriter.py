"""Writing the nodes that replace one node, as arithmetic on values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Dims, Node, Shape, TensorId
from graphdsl.ir.uses import Uses

# For the node that corrects a kernel's output, so that lowering again leaves that kernel alone.
CORRECTING = {"_corrects_input": True}


@dataclass(eq=False)
class InsertionPoint:
    """The graph that holds the replaced node, or the body of a loop within it."""

    assembler: Assembler
    captured: dict[Value, TensorId] = field(default_factory=dict)  # each outer value's argument


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Arithmetic on it adds nodes to the scope that is being written."""

    rewriter: Rewriter
    scope: InsertionPoint
    tensor: TensorId

    @property
    def dtype(self) -> DType:
        return self.scope.assembler.dtype(self.tensor)

    def __add__(self, other: Value | float) -> Value:
        return self if other == 0 else self.rewriter.op("AddV2", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return self if other == 1 else self.rewriter.op("Mul", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self if other == 0 else self.rewriter.op("Sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.rewriter.op("Sub", other, self)

    def __floordiv__(self, other: Size) -> Value:
        return self if other == 1 else self.rewriter.op("FloorDiv", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


# A number that is known at build time, or else an int32 scalar.
Size = int | Value


class RewriteContext(NamedTuple):
    """One body under rewriting. `inference` and `uses` describe it as it was before."""

    editor: GraphEditor
    inference: ShapeInference
    uses: Uses
    shared: dict[str, Any]  # what one node's rewrite leaves for another's


class Rewriter:
    """Adds nodes under the name of `node`, and at last puts them in its place."""

    def __init__(self, site: RewriteContext, node: Node) -> None:
        self.site, self.node = site, node
        self.scopes = [InsertionPoint(site.editor.assembler(node))]
        self._tensors = registry.named_inputs(node)

    @property
    def is_gated(self) -> bool:
        """True if the inputs pass through one node, which hides their values from inference."""
        return bool(self.node.control_inputs) or self.site.editor.has_frames

    @property
    def is_corrected(self) -> bool:
        """True if a consumer has the attributes `CORRECTING`."""
        consumers = self.site.uses.consumers(self.node.name, control=False)
        return any(CORRECTING.keys() <= node.attrs.keys() for node in consumers)

    @cached_property
    def inputs(self) -> dict[str, list[Value]]:
        """The node's inputs, by the OpDef's names. None is read before the node could have run."""
        top, node = self.scopes[0], self.node
        tensors = self.site.editor.inputs(node)
        ports = registry.get(node.op).input_ports(node.attrs)
        return {name: [Value(self, top, tensors[i]) for i in span] for name, span in ports.items()}

    def input(self, name: str) -> Value:
        return self.inputs[name][0]

    def input_shape(self, name: str) -> Dims:
        return self.site.inference.shape(self._tensors[name][0])

    def input_value(self, name: str) -> Array | None:
        return self.site.inference.value(self._tensors[name][0])

    def output_shape(self) -> Dims:
        return self.site.inference.shape(TensorId(self.node.name))

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Value:
        """Adds a node as `Assembler.add` does, with values for inputs."""
        scope = self.scopes[-1]
        return Value(self, scope, scope.assembler.add(op, *map(self.local, inputs), **attrs))

    def ops(self, op: str, /, *inputs: Any, **attrs: Any) -> list[Value]:
        """Adds a node as `op` does, and returns every output."""
        first = self.op(op, *inputs, **attrs)
        return [
            replace(first, tensor=tensor) for tensor in first.scope.assembler.outputs(first.tensor)
        ]

    def local(self, item: Any) -> Any:
        """Returns a value's tensor here. One from outside a loop becomes an argument of it."""
        if isinstance(item, list):
            return [self.local(part) for part in item]
        if not isinstance(item, Value):
            return item
        scope = self.scopes[-1]
        if len(self.scopes) == 1 or item.scope is scope:
            return item.tensor
        if item not in scope.captured:
            name = f"outer_{len(scope.captured)}"
            scope.captured[item] = scope.assembler.placeholder(item.dtype, None, name)
        return scope.captured[item]

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        return Value(self, self.scopes[-1], self.scopes[-1].assembler.constant(value, dtype))

    def tensor(self, size: Size) -> Value:
        return self.constant(size) if isinstance(size, int) else size

    def vector(self, sizes: Sequence[Size]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(list(sizes))
        return self.op("Pack", list(sizes))

    def reshape(self, value: Value, *sizes: Size) -> Value:
        return self.op("Reshape", value, self.vector(sizes))

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.op("Cast", value, DstT=dtype)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op("ConcatV2", list(values), axis)

    def split(self, value: Value, count: int, axis: int) -> list[Value]:
        return [value] if count == 1 else self.ops("Split", axis, value, num_split=count)

    def cut(self, value: Value, sizes: Sequence[Size], axis: int = 0) -> list[Value]:
        return self.ops("SplitV", value, self.vector(sizes), axis, num_split=len(sizes))

    def continue_as(self, other: Rewriter) -> None:
        """Makes `other`'s node the owner of whatever is computed from this one's values."""
        self.node, self.scopes = other.node, other.scopes

    def with_output_shape(self, value: Value) -> Value:
        """Gives a result the node's static shape, where TensorFlow can no longer infer it."""
        dims = self.output_shape()
        return self.op("EnsureShape", value, shape=Shape(dims)) if dims else value

    def again(self, inputs: Sequence[Value], **changes: Any) -> list[Value]:
        """Adds the node's own op with other inputs or attributes, and returns its outputs."""
        return self.ops(self.node.op, *inputs, **self.node.attrs | changes)

    def finish(self, outputs: Sequence[Value], *, wait: bool = True) -> None:
        """Replaces the node by one of its name that passes on `outputs`."""
        self.site.editor.replace_node(self.node, [value.tensor for value in outputs], wait=wait)

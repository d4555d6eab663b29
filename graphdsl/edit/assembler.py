"""Adding the nodes that graphdsl itself generates, with dtypes and defaults filled in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.ir import arrays
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Attrs, Dims, Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.names import NameGenerator


class Assembler:
    """Adds nodes to a graph under one owner's name, origin and device.

    An input is a tensor, a Python value (which becomes a constant of the dtype needed there), or a
    list of these for a list input. Nothing is checked: TensorFlow judges the finished graph.
    """

    def __init__(self, graph: Graph, prefix: str, origin: Origin, device: str = "") -> None:
        self.graph, self.prefix, self.origin, self.device = graph, prefix, origin, device
        self._names = NameGenerator(graph.nodes)
        self.insert: Callable[[Node], None] = partial(insert, graph)  # an editor puts its own here

    def add(
        self, op: str, /, *inputs: Any, name: str = "", after: Iterable[str] = (), **attrs: Any
    ) -> TensorId:
        """Adds a node and returns its first output. `name`, if given, is the full name."""
        name = name or self.fresh_name(op)
        signature = registry.get(op)
        attrs = {key: tuple(v) if isinstance(v, list) else v for key, v in attrs.items()}
        groups = [
            (arg, list(given) if arg.is_list else [given])
            for arg, given in zip(signature.inputs, inputs, strict=True)
        ]
        for arg, items in groups:
            for item in items:
                if arg.type_attr and isinstance(item, TensorId) and arg.type_attr not in attrs:
                    attrs[arg.type_attr] = self.dtype(item)
        tensors: list[TensorId] = []
        for arg, items in groups:
            start = len(tensors)
            for index, item in enumerate(items):
                if not isinstance(item, TensorId):
                    dtype = arg.dtype or attrs.get(arg.type_attr)
                    label = signature.spelling(arg.name) + (f"/{index}" if arg.is_list else "")
                    item = self.constant(item, dtype, f"{name}/{label}")
                if arg.type_attr and arg.type_attr not in attrs:
                    attrs[arg.type_attr] = self.dtype(item)
                tensors.append(item)
            if arg.count_attr:
                attrs[arg.count_attr] = len(items)
            if arg.types_attr:
                attrs[arg.types_attr] = tuple(map(self.dtype, tensors[start:]))
        return self._put(name, op, tuple(tensors), signature.defaults | attrs, tuple(after))

    def outputs(self, tensor: TensorId) -> list[TensorId]:
        """Returns every output of the tensor's producer."""
        count = len(registry.output_types(self.graph.nodes[tensor.node], self.graph))
        return [TensorId(tensor.node, port) for port in range(count)]

    def constant(self, value: Any, dtype: DType | None = None, name: str = "") -> TensorId:
        if not isinstance(value, Tensor):
            value = Tensor.of(value, dtype or arrays.natural_dtype(value))
        attrs = {"dtype": value.dtype, "value": value}
        return self._put(name or self.fresh_name("Const"), "Const", (), attrs)

    def placeholder(self, dtype: DType, dims: Dims, name: str = "") -> TensorId:
        return self.add("Placeholder", name=name, dtype=dtype, shape=Shape(dims))

    def dtype(self, tensor: TensorId) -> DType:
        return registry.tensor_type(self.graph, tensor)

    def fresh_name(self, stem: str) -> str:
        """Returns `prefix/stem`, numbered if that is taken."""
        return self._names.fresh(f"{self.prefix}/{stem}".lstrip("/"))

    def _put(
        self,
        name: str,
        op: str,
        inputs: tuple[TensorId, ...],
        attrs: Attrs,
        after: tuple[str, ...] = (),
    ) -> TensorId:
        self.insert(Node(name, op, inputs, attrs, after, self.device, self.origin))
        return TensorId(name)


def insert(graph: Graph, node: Node) -> None:
    """Adds a node whose name must be free."""
    if (existing := graph.nodes.setdefault(node.name, node)) is not node:
        message = f"two nodes would be called {quoted(node.name)}"
        hint = "rename one. Nodes that graphdsl adds are named after their owner, as in mean/axis."
        see = (("the other comes from", existing.origin),)
        raise DiagnosticError("name-clash", message, hint, key=True, see=see)

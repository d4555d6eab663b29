"""The dtype and shape of each tensor, as far as they can be known in a graph that may be broken."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Shape, TensorId, show_dims


class TensorTypes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inference = ShapeInference(graph)
        self.rejections = self.inference.verify()

    def dtypes(self, node: Node) -> tuple[DType, ...] | None:
        """None for an unknown op, or one whose attributes are missing or of the wrong kind."""
        try:
            found = registry.output_types(node, self.graph)
        except (LookupError, TypeError, ValueError, AttributeError, MemoryError, OverflowError):
            return None
        return found if all(isinstance(dtype, DType) for dtype in found) else None

    def dtype(self, tensor: TensorId) -> DType | None:
        node = self.graph.nodes.get(tensor.node)
        found = node and self.dtypes(node)
        return found[tensor.port].base if found and tensor.port < len(found) else None

    def dims(self, tensor: TensorId) -> Dims:
        """From TensorFlow; or, past a node that it refuses, as recorded in the graph."""
        if self.dtype(tensor) and self.inference.accepts(tensor.node):
            return self.inference.shape(tensor)
        node = self.graph.nodes.get(tensor.node)
        recorded = node and node.attrs.get("_output_shapes")
        if isinstance(recorded, tuple) and tensor.port < len(recorded):
            shape = recorded[tensor.port]
            return shape.dims if isinstance(shape, Shape) else None
        return None

    def show(self, tensor: TensorId) -> str:
        """As a spec writes it: `float32[?, 3]`, or `float32` where the rank is unknown."""
        return show_type(self.dtype(tensor), self.dims(tensor))


def show_type(dtype: DType | None, dims: tuple[int | str | None, ...] | None) -> str:
    return f"{dtype or '?'}{'' if dims is None else show_dims(dims)}"

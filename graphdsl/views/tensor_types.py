"""The dtype and shape of each tensor, as far as they can be known in a graph that may be broken."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.engine.shape_inference import Inference
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Ref, Shape, show_dims


class TensorTypes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inference = Inference(graph)
        self.refusals = self.inference.verify()

    def dtypes(self, node: Node) -> tuple[DType, ...] | None:
        """None for an unknown op, or one whose attributes are missing or of the wrong kind."""
        try:
            found = registry.output_types(node, self.graph)
        except (LookupError, TypeError, ValueError, AttributeError, MemoryError, OverflowError):
            return None
        return found if all(isinstance(dtype, DType) for dtype in found) else None

    def dtype(self, ref: Ref) -> DType | None:
        node = self.graph.nodes.get(ref.node)
        found = node and self.dtypes(node)
        return found[ref.port].base if found and ref.port < len(found) else None

    def dims(self, ref: Ref) -> Dims:
        """From TensorFlow; or, past a node that it refuses, as recorded in the graph."""
        if self.dtype(ref) and self.inference.accepts(ref.node):
            return self.inference.shape(ref)
        node = self.graph.nodes.get(ref.node)
        recorded = node and node.attrs.get("_output_shapes")
        if isinstance(recorded, tuple) and ref.port < len(recorded):
            shape = recorded[ref.port]
            return shape.dims if isinstance(shape, Shape) else None
        return None

    def show(self, ref: Ref) -> str:
        """As a spec writes it: `float32[?, 3]`, or `float32` where the rank is unknown."""
        return show_type(self.dtype(ref), self.dims(ref))


def show_type(dtype: DType | None, dims: tuple[int | str | None, ...] | None) -> str:
    return f"{dtype or '?'}{'' if dims is None else show_dims(dims)}"

"""A model's weights: its variables, and the constants that stand for them in a frozen graph."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Dims, Graph, Shape, Tensor, show_dims
from graphdsl.ir.model import Model
from graphdsl.registry.traits import VARIABLE_OPS
from graphdsl.views.node_roles import ASSIGN_OPS, OPTIMIZER_OP, TRAINING


class Weight(NamedTuple):
    kind: Literal["variable", "constant", "optimizer"]
    dims: Dims

    @property
    def size(self) -> int | None:
        if self.dims is None or None in self.dims:
            return None
        return math.prod(size or 0 for size in self.dims)

    def describe(self, name: str) -> str:
        return f"{name.rpartition('/')[2]} {show_dims(self.dims)}"


def find_weights(
    model: Model, graph: Graph, inference: ShapeInference, roles: dict[str, str]
) -> dict[str, Weight]:
    """Returns the weights by node. A constant counts if it has no role and holds several reals."""
    state = _optimizer_state(model, graph, roles)
    assignments = (n.inputs for n in graph.nodes.values() if n.op in ASSIGN_OPS and n.inputs)
    assigned = {inputs[0].node: inputs[-1] for inputs in reversed(list(assignments))}
    weights = {}
    for name, node in graph.nodes.items():
        if node.op in VARIABLE_OPS:
            shape = node.attrs.get("shape")
            dims = shape.dims if isinstance(shape, Shape) else None
            if dims is None and name in assigned:
                dims = inference.known_shape(assigned[name])
            weights[name] = Weight("optimizer" if name in state else "variable", dims)
        elif node.op == "Const" and name not in roles and _is_weight(node.attrs.get("value")):
            weights[name] = Weight("constant", node.attrs["value"].shape)
    return weights


def _is_weight(value: object) -> bool:
    kinds = ("float", "complex", "quantized")
    return isinstance(value, Tensor) and value.dtype.kind in kinds and value.size > 1


def _optimizer_state(model: Model, graph: Graph, roles: dict[str, str]) -> set[str]:
    """Returns the variables that training reads and the model's own computation does not."""
    if model.variables:
        return {name for name, variable in model.variables.items() if variable.optimizer_state}
    state = set()
    for node in graph.nodes.values():
        if roles.get(node.name) == TRAINING:
            trained = 1 if OPTIMIZER_OP.match(node.op) else 0
            state |= {tensor.node for tensor in node.inputs[trained:] if tensor.node in roles}
    return state

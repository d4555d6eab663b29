"""How much the optimiser may add to a graph's constants, over all its steps."""

from __future__ import annotations

from graphdsl.ir.graph import Graph, Tensor

_SHARE, _SLACK = 0.25, 256 << 10


class Budget:
    """A weight that several nodes share needs a copy for each that changes it."""

    def __init__(self, graph: Graph) -> None:
        nodes = (node for body in graph.bodies() for node in body.nodes.values())
        total = sum(stored_bytes(node.attrs["value"]) for node in nodes if node.op == "Const")
        self._left = _SHARE * total + _SLACK

    def spend(self, size: int) -> bool:
        """Takes this many bytes, if so many are left."""
        is_affordable = size <= self._left
        self._left -= max(size, 0) if is_affordable else 0
        return is_affordable


def stored_bytes(value: Tensor) -> int:
    """Returns about what a constant takes in a GraphDef, where a compact one is written short."""
    return value.nbytes * value.values.size // max(value.size, 1) if value.compact else value.nbytes

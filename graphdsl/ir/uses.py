"""The consumers of each tensor and node in one graph or function body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.traversal import reachable


class Use(NamedTuple):
    node: Node
    input_index: int


class Uses:
    """An index that is built at the first question, so a build that asks none pays nothing."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes
        self._is_built = False
        self._uses: dict[TensorId, dict[tuple[str, int], None]] = {}
        self._consumers: dict[str, dict[str, bool]] = {}  # True for a data edge

    def of(self, tensor: TensorId) -> list[Use]:
        """Returns each input, of any node, that is this tensor."""
        self._build()
        return [Use(self.nodes[name], index) for name, index in self._uses.get(tensor, ())]

    def consumers(self, node: str, *, control: bool) -> list[Node]:
        """Returns the nodes that read an output of `node` or, if `control`, run after it."""
        return [self.nodes[name] for name in self._names(node, control)]

    def downstream(self, roots: Iterable[str], *, control: bool) -> set[str]:
        """Returns the direct and indirect consumers of the roots."""
        first = (name for root in roots for name in self._names(root, control))
        return set(reachable(first, lambda name: self._names(name, control)))

    def update(self, old: Node | None, new: Node | None) -> None:
        """Keeps the index current when a node is added, replaced or removed."""
        if old and self._is_built:
            for name in old.predecessors():
                self._consumers[name].pop(old.name, None)
            for index, tensor in enumerate(old.inputs):
                del self._uses[tensor][old.name, index]
        if new and self._is_built:
            for name in new.control_inputs:
                self._consumers.setdefault(name, {})[new.name] = False
            for index, tensor in enumerate(new.inputs):
                self._consumers.setdefault(tensor.node, {})[new.name] = True
                self._uses.setdefault(tensor, {})[new.name, index] = None

    def _names(self, node: str, control: bool) -> list[str]:
        self._build()
        return [n for n, is_data in self._consumers.get(node, {}).items() if is_data or control]

    def _build(self) -> None:
        if not self._is_built:
            self._is_built = True
            for node in self.nodes.values():
                self.update(None, node)

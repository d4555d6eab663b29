"""A session's large constants, which reach TensorFlow as variables and not in the GraphDef."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from graphdsl import registry
from graphdsl.analysis.calls import is_pure
from graphdsl.edit import large_constants
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.session import Prepared, Session
from graphdsl.engine.substitutes import SHAPE_OPS
from graphdsl.engine.tensors import Kept
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Graph, TensorId
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.registry.traits import source_of


class LargeConstants:
    """`graph` is the one to open a session on, and `prepare` stands in for that session's own."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._moved = large_constants.as_variables(graph)
        self._lock = threading.Lock()
        self._folded: dict[TensorId, Kept] = {}
        self._unloaded: dict[str, tuple[TensorId, str]] = {}  # what to feed, and what to run
        for name, (handle, value) in self._moved.items():
            assembler = Assembler(self.graph, handle.name, handle.origin)
            fed = assembler.placeholder(value.dtype, value.shape)
            assign = assembler.add("AssignVariableOp", TensorId(handle.name), fed)
            self._unloaded[name] = fed, assign.node

    def prepare(
        self,
        session: Session,
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str],
        fold: bool = False,
    ) -> Prepared:
        """Loads the constants that the call needs.

        With `fold`, what follows from them alone is computed now, as TensorFlow would for a Const.
        """
        if not self._moved:
            return session.prepare(feeds, fetches, targets)
        roots, fed = {*(t.node for t in fetches), *targets}, {tensor.node for tensor, _ in feeds}
        nodes = self.graph.nodes
        # A fed node still runs if it has other outputs, or if something waits for it.
        needed = upstream(nodes, roots)
        replaced = fed.difference(roots, *(nodes[name].control_inputs for name in needed))
        foldable = self._foldable(upstream(nodes, roots, fed), roots | fed) if fold else []
        with self._lock:
            self._load(session, sorted(self._unloaded.keys() & (needed - replaced)))
            if new := [tensor for tensor in foldable if tensor not in self._folded]:
                self._folded |= zip(new, session.evaluate(new), strict=True)
            kept = {tensor: self._folded[tensor] for tensor in foldable}
        return session.prepare_with(kept, feeds, fetches, targets)

    def _load(self, session: Session, names: list[str]) -> None:
        if names:
            values = [self._moved[name].value for name in names]
            tensors, assigns = zip(*map(self._unloaded.__getitem__, names), strict=True)
            feeds = [(tensor, value.dtype) for tensor, value in zip(tensors, values, strict=True)]
            session.prepare(feeds, [], assigns)([value.array() for value in values])
            for name in names:
                del self._unloaded[name]

    def _foldable(self, live: set[str], named: set[str]) -> list[TensorId]:
        """Returns the last tensors that are computed from large constants and no feed or state."""
        graph, constant, large, found = self.graph, set[str](), set[str](), set[TensorId]()
        for node in topological_order({name: graph.nodes[name] for name in live}):
            producers = {tensor.node for tensor in node.inputs}
            is_free = node.name not in named and not node.control_inputs
            if is_free and node.name in self._moved:
                constant.add(node.name)
                large.add(node.name)
            elif is_free and producers <= constant and is_pure(node, graph):
                constant.add(node.name)
                if producers & large and node.op not in SHAPE_OPS:
                    large.add(node.name)
            else:
                found.update(tensor for tensor in node.inputs if tensor.node in large)
        computed = (t for t in found if source_of(graph.nodes, t).node not in self._moved)
        return sorted(t for t in computed if registry.tensor_type(graph, t).size)

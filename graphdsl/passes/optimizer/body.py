"""One body under optimisation, and what a step may assume of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from graphdsl import registry
from graphdsl.analysis.calls import callees, effects, having_effects
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.inlining import forwarding
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.engine.substitutes import MOST_ELEMENTS
from graphdsl.ir.graph import Array, Attrs, Dims, Node, Tensor, TensorId
from graphdsl.ir.names import NameGenerator
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes.fusions.sites import KEPT
from graphdsl.passes.optimizer.boundary import Boundary
from graphdsl.passes.optimizer.budget import Budget
from graphdsl.passes.rewriter import CORRECTING
from graphdsl.registry.traits import ENTER_OPS, IN_PLACE_OPS, SWITCH_OPS, Trait

# No rewrite hands on more control inputs than this, since a chain would pile them up.
MOST_CONTROL_INPUTS = 8

_MARKS = frozenset({KEPT, *CORRECTING})


class Body:
    """The analyses describe the body as the step found it. What it strands is pruned later."""

    def __init__(
        self,
        editor: GraphEditor,
        boundary: Boundary,
        shapes: Callable[[], ShapeInference],
        budget: Budget,
    ) -> None:
        self.budget = budget
        self.editor, self._shapes, function = editor, shapes, editor.function
        if function:
            args = frozenset(function.args)
            results = frozenset(result.tensor for result in function.results)
            boundary = Boundary(args, args.union(function.roots()), results)
        self.fed, self.kept, self.fetched, self.weights = boundary

    @property
    def nodes(self) -> dict[str, Node]:
        return self.editor.body.nodes

    @cached_property
    def inference(self) -> ShapeInference:
        return self._shapes()

    @cached_property
    def ordered(self) -> set[str]:
        """The nodes worth waiting for: those after an effect, a check, a branch or an argument."""
        graph = self.editor.original
        gates = SWITCH_OPS | ENTER_OPS | {"EnsureShape"}
        roots = having_effects(graph, Trait.EFFECTS) + [n.name for n in self.find(gates)]
        roots += self.editor.function.args if self.editor.function else ()
        return Uses(graph.nodes).downstream(roots, control=True).union(roots) if roots else set()

    @cached_property
    def volatile(self) -> set[str]:
        """The nodes that may share a buffer which is written in place: `v * 1` is not `v` there."""
        nodes = self.editor.original.nodes
        ops = set(filter(_gives_reference, {node.op for node in nodes.values()}))
        roots = upstream(nodes, (node.name for node in self.find(IN_PLACE_OPS)))
        roots.update(node.name for node in self.find(ops))
        return Uses(nodes).downstream(roots, control=False) | roots if roots else roots

    @cached_property
    def _names(self) -> NameGenerator:
        return NameGenerator(self.editor.original.nodes)

    def find(self, ops: Collection[str]) -> list[Node]:
        return [node for node in self.editor.original.nodes.values() if node.op in ops]

    def free_nodes(self, ops: Collection[str]) -> Iterator[Node]:
        """Yields the free nodes of these ops, producers first, each as it is by then."""
        names = [node.name for node in self.find(ops)]
        for old in list(topological_order(self.editor.original.nodes, names)):
            if old.op in ops and (node := self.nodes[old.name]).op in ops and self.is_free(node):
                yield node

    def is_free(self, node: Node) -> bool:
        """True if the node is just what its op says, so that it may be computed in another way."""
        is_marked = not _MARKS.isdisjoint(node.attrs)
        return not (is_marked or node.name in self.fed or node.name in self.volatile)

    def must_be_read(self, name: str) -> bool:
        """True if waiting for the node is not the same as reading one of its outputs.

        One output of a Switch is dead. And of a function, TensorFlow runs its control outputs for
        whoever waits, and what leads to a result for whoever reads that.
        """
        node = self.nodes[name]
        is_call = name in self.ordered and bool(callees(node, self.editor.body))
        return node.op in SWITCH_OPS or (is_call and bool(effects([node], self.editor.body)))

    def only_consumer(self, node: Node) -> Node | None:
        """Returns the one node that sees this one's value, so that the two may change together."""
        consumers = self.editor.uses.consumers(node.name, control=True)
        uses = self.editor.uses.of(TensorId(node.name))
        if node.name in self.kept or len(consumers) != 1 or len(uses) != 1:
            return None
        is_once = sum(tensor.node == node.name for tensor in consumers[0].inputs) == 1
        return consumers[0] if is_once and self.is_free(consumers[0]) else None

    def shape(self, tensor: TensorId) -> Dims:
        return self.inference.shape(tensor) if tensor.node in self.inference.graph.nodes else None

    def value(self, tensor: TensorId) -> Array | None:
        """Returns a constant's value, unless it is a huge one that is written short."""
        node = self.nodes[tensor.node]
        if node.op != "Const" or not self.is_free(node):
            return None
        value: Tensor = node.attrs["value"]
        return value.array() if value.size <= max(value.values.size, MOST_ELEMENTS) else None

    def waits_of(self, tensors: Iterable[TensorId]) -> tuple[str, ...]:
        """Returns the control inputs of the tensors' producers."""
        return tuple(dict.fromkeys(n for t in tensors for n in self.nodes[t.node].control_inputs))

    def worth_waiting_for(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self.ordered)

    def add(self, owner: Node, op: str, inputs: tuple[TensorId, ...], attrs: Attrs) -> TensorId:
        name = self._names.fresh(f"{owner.name}/{op}")
        node = replace(owner, name=name, op=op, inputs=inputs, attrs=attrs, control_inputs=())
        self.editor.insert(node, owner)
        return TensorId(name)

    def add_constant(
        self, owner: Node, label: str, value: Tensor, after: tuple[str, ...]
    ) -> TensorId:
        """Adds a constant. Inside a loop or a branch, `after` has to put it there."""
        name = self._names.fresh(f"{owner.name}/{label}")
        self.editor.insert(as_constant(replace(owner, name=name), value, after), owner)
        return TensorId(name)

    def become_copy(self, node: Node, tensor: TensorId, after: Iterable[str] = ()) -> None:
        """Makes a node of one output an Identity, which a later step drops."""
        copy = forwarding(node, [tensor], [registry.tensor_type(self.editor.body, tensor)])
        copy.control_inputs = tuple(dict.fromkeys((*node.control_inputs, *after)))
        self.editor.update(copy)


def as_constant(node: Node, value: Tensor, after: tuple[str, ...]) -> Node:
    attrs = {"dtype": value.dtype, "value": value}
    return replace(node, op="Const", inputs=(), attrs=attrs, control_inputs=after)


def _gives_reference(op: str) -> bool:
    found = registry.find(op)
    return found is not None and any(arg.by_reference for arg in found.outputs)

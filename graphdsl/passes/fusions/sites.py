"""A graph as Grappler's remapper meets it: with calls inlined, and needless nodes removed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from graphdsl.analysis.calls import Callers, arguments, is_pure, result_functions
from graphdsl.ir.graph import Array, Dims, Node, TensorId
from graphdsl.ir.traversal import reachable, topological_order
from graphdsl.ir.uses import Uses
from graphdsl.passes.manager import PassContext
from graphdsl.registry.traits import forwarded_inputs, source_of

# Grappler neither removes nor fuses a node that has this attribute.
KEPT = "_grappler_do_not_remove"

ADDS = frozenset({"Add", "AddV2"})
SUMS = ADDS | {"AddN"}
BIASES = ADDS | {"BiasAdd", "BiasAddV1"}
BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
CONVOLUTIONS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative"})
_COPIES = frozenset({"StopGradient", "PreventGradient", "Snapshot"})
_RESHAPES = frozenset({"Reshape", "Squeeze", "BroadcastTo", "Slice", "StridedSlice", "Tile"})
_SELF_CANCELLING = frozenset({"Transpose", "Neg", "Reciprocal"})


class Bodies:
    """What is known about each body of one graph, worked out when it is first asked for."""

    def __init__(self, context: PassContext) -> None:
        self.context, self.graph = context, context.graph
        self.nodes = {name: body.nodes for name, body in self.graph.named_bodies()}
        self.uses = {name: Uses(nodes) for name, nodes in self.nodes.items()}
        self.callers = Callers(self.graph)
        self.arguments = cache(partial(arguments, graph=self.graph))
        self.constants = cache(self._constants)

    def sites(self, ops: Collection[str]) -> Iterator[Site]:
        """Yields the nodes of these ops, but for those in a generic function."""
        for name, nodes in self.nodes.items():
            if not self.is_generic(name):
                yield from (Site(self, name, node) for node in nodes.values() if node.op in ops)

    def is_generic(self, body: str) -> bool:
        return body in self.graph.functions and bool(self.graph.functions[body].generics)

    def _constants(self, body: str) -> set[str]:
        found: set[str] = set()
        for node in topological_order(self.nodes[body]):
            is_folded = node.inputs and found.issuperset(tensor.node for tensor in node.inputs)
            if node.op == "Const" or (is_folded and is_pure(node, self.graph)):
                found.add(node.name)
        return found


@dataclass(frozen=True)
class Site:
    """One output of a node, in the main graph or in a function."""

    bodies: Bodies = field(repr=False)
    body: str
    node: Node
    port: int = 0

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def tensor(self) -> TensorId:
        return TensorId(self.node.name, self.port)

    @property
    def is_kept(self) -> bool:
        return bool(self.node.attrs.get(KEPT))

    @property
    def has_control_edges(self) -> bool:
        waiting = self.bodies.uses[self.body].consumers(self.node.name, control=True)
        return bool(self.node.control_inputs) or any(
            self.node.name in node.control_inputs for node in waiting
        )

    @property
    def is_constant(self) -> bool:
        """True if Grappler folds the tensor into a constant."""
        return self.node.name in self.bodies.constants(self.body)

    @property
    def is_first_output(self) -> bool:
        """True if the tensor is output 0 of its node, however Grappler simplifies the graph."""
        return all(site.port == 0 for site in self.sources)

    @property
    def dims(self) -> Dims:
        producer = self.source
        if producer.op == "ReadVariableOp" and (handle := producer.input(0)).op == "VarHandleOp":
            return handle.node.attrs["shape"].dims  # type: ignore[no-any-return]
        if producer.op == "Const":
            return producer.node.attrs["value"].shape  # type: ignore[no-any-return]
        return self.bodies.context.shapes(self.body).shape(self.tensor)

    def size(self, axis: int) -> int | None:
        dims = self.dims or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    @property
    def value(self) -> Array | None:
        shapes = self.bodies.context.shapes(self.body)
        return shapes.value(self.tensor) if self.is_constant else None

    @property
    def number(self) -> float | None:
        """The value of a real constant that has one element."""
        value = self.value if self.is_constant and set(self.dims or ()) <= {1} else None
        is_number = value is not None and value.size == 1 and value.dtype.kind not in "cO"
        return float(value.item()) if value is not None and is_number else None

    @property
    def is_zeros(self) -> bool:
        node = self.source.node
        return node.op == "Const" and not node.attrs["value"].values.any()

    @property
    def source(self) -> Site:
        """The tensor in the same body that this is a copy of."""
        return self._at(self.body, source_of(self.bodies.nodes[self.body], self.tensor))

    @property
    def sources(self) -> list[Site]:
        """This tensor, and each that may take its place once the graph is simplified."""
        return reachable([self], Site._stands_for)

    @property
    def inputs(self) -> list[Site]:
        return [self._at(self.body, tensor) for tensor in self.node.inputs]

    def input(self, index: int) -> Site:
        return self._at(self.body, self.node.inputs[index])

    @property
    def consumers(self) -> list[Site]:
        """The nodes in the same body that read the tensor, once for each time that they do."""
        uses = self.bodies.uses[self.body].of(self.tensor)
        return [Site(self.bodies, self.body, use.node) for use in uses]

    def made_by(self, ops: Collection[str]) -> list[Site]:
        """Returns the nodes of these ops that the remapper may see as the tensor's producer."""
        return [site for site in self.sources if site.op in ops and not site.is_kept]

    def operands_made_by(self, ops: Collection[str]) -> list[tuple[Site, Site]]:
        """For a binary op, pairs each such producer of an operand with the other operand."""
        if len(operands := self.inputs) != 2:
            return []
        pairs = (operands, operands[::-1])
        return [(producer, other) for operand, other in pairs for producer in operand.made_by(ops)]

    def _at(self, body: str, tensor: TensorId) -> Site:
        return Site(self.bodies, body, self.bodies.nodes[body][tensor.node], tensor.port)

    def _stands_for(self) -> list[Site]:
        """Returns the tensors that consumers read instead, if Grappler does away with the node."""
        op, bodies = self.op, self.bodies
        if self.is_kept:
            return []
        if self.body and op == "Placeholder":
            return [
                self._at(body, call.inputs[index])
                for body, call in bodies.callers.of(self.body)
                for index, name in bodies.arguments(call)[self.body].items()
                if name == self.node.name and not bodies.is_generic(body)
            ]
        if functions := result_functions(self.node, bodies.graph):
            plain = (function for function in functions if not function.generics)
            return [self._at(f.name, f.results[self.port].tensor) for f in plain]
        if indices := forwarded_inputs(self.node, self.port):
            return [self.input(index) for index in indices]
        if op in _SELF_CANCELLING:
            first = self.input(0).source
            return [first.input(0)] if first.op == op else []
        if op in ("Mul", "RealDiv"):  # a factor may be one, or be folded into a filter
            x, y = self.inputs
            return [x] if y.is_constant else [y] if x.is_constant else []
        if op in BIASES or op == "Sub":
            x, y = self.inputs
            return [x] if y.is_zeros else [y] if x.is_zeros else []
        is_idle = (op in _RESHAPES and self.dims == self.input(0).dims) or (
            op == "Cast" and self.node.attrs["SrcT"] is self.node.attrs["DstT"]
        )
        return [self.input(0)] if is_idle or op in _COPIES else []


_ELEMENTWISE = ADDS | {
    *("Identity", "Relu", "Relu6", "Elu", "LeakyRelu", "Sigmoid", "Softplus", "Tanh"),
    *("Erf", "Erfc", "Neg", "Square", "Pow", "Mul", "RealDiv", "Maximum"),
}


def activation_of(start: Site) -> list[Site]:
    """Returns the nodes that follow from `start` and numbers alone, element-wise and in order."""
    found, pending = {start: None}, start.consumers
    while pending:
        site = pending.pop()
        if site.op not in _ELEMENTWISE or site.is_kept or site in found:
            continue
        if all(x in found or (x.is_constant and x.dims == ()) for x in site.inputs):
            found[site] = None
            pending += site.consumers
    return list(found)[1:]

"""What is worth showing: the model's own ops, with literals and variables written inside them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphdsl import registry
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.engine.substitutes import SHAPE_OPS
from graphdsl.ir.graph import Node, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable, topological_order, upstream
from graphdsl.registry.traits import ENTER_OPS, PLACEHOLDER_OPS, VARIABLE_OPS
from graphdsl.views.inlining import inlined
from graphdsl.views.node_roles import brings_data, declared_results, find_roles, outputs_are_guessed
from graphdsl.views.parameters import Weight, find_weights
from graphdsl.views.wording import show_tensor, show_type, show_type_of

# About how many boxes a picture holds before it stops being readable.
COMFORTABLE = 40

_IDLE = "unconnected to the inputs"
_MOST_TERMINALS = 16
_PASSING_OPS = frozenset({"Identity", "IdentityN", "RefIdentity", "ReadVariableOp"})
_STORED_OPS = (*VARIABLE_OPS, "Const")


class Link(NamedTuple):
    """An edge into a box: for a tensor, only for that tensor's shape, or a control input."""

    source: Box
    tensor: TensorId
    kind: Literal["data", "shape", "after"] = "data"


@dataclass(eq=False)
class Box:
    name: str
    op: str
    role: Literal["op", "input", "output", "call", "refused"] = "op"
    details: list[str] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    is_terminal: bool = False  # an input or output that stands outside every scope

    def mark_as_output(self, kind: str) -> None:
        if self.role == "op":
            self.role = "output"
            self.details.append(kind)


class Sketch:
    """The `boxes` to draw, in topological order. `roles` counts the nodes left out, by role."""

    def __init__(self, model: Model) -> None:
        self._model = model
        graph = inlined(model.graph)
        self.inference = ShapeInference(graph)
        self.rejections = self.inference.verify()
        self.names = DimensionNames(model, self.inference)
        self.nodes = graph.nodes
        roles = find_roles(model, graph)
        self.weights = find_weights(model, graph, self.inference, roles)
        if all(name in roles or n.op in _STORED_OPS for name, n in graph.nodes.items()):
            roles = {}
        self._sources: dict[TensorId, TensorId] = {}  # looking through Identity and such
        self._measured: dict[str, TensorId | None] = {}  # shape arithmetic -> the tensor measured
        own = [node for node in topological_order(graph.nodes) if node.name not in roles]
        work = self._without_plumbing(own)
        outputs = self._outputs(roles)
        drawn = self._drawn(work, {tensor.node for tensor in outputs.values()})
        self.roles = Counter(roles.values())
        if len(drawn) > COMFORTABLE and (idle := self._idle(drawn)):
            self.roles[_IDLE] = len(idle)
            drawn = [node for node in drawn if node.name not in idle]
        self._boxes = {node.name: Box(node.name, node.op) for node in drawn}
        for node in drawn:
            self._fill(self._boxes[node.name], node)
        for rejected, _ in self.rejections:
            if rejected and rejected.name in self._boxes:
                self._boxes[rejected.name].role = "refused"
        self._mark_inputs()
        self.boxes = [*self._boxes.values(), *self._output_boxes(outputs)]

    def _source(self, tensor: TensorId) -> TensorId:
        return self._sources.get(tensor, tensor)

    def _op(self, tensor: TensorId) -> str:
        return self.nodes[tensor.node].op if tensor.node in self.nodes else ""

    def _outputs(self, roles: dict[str, str]) -> dict[str, TensorId]:
        named = {name: t for name, t in _named_outputs(self._model).items() if t.node not in roles}
        if not outputs_are_guessed(self._model):
            return {name: self._source(tensor) for name, tensor in named.items()}
        # The guess leaves out a call's later results, and takes in each variable's idle read.
        for node in [self.nodes[tensor.node] for tensor in named.values()]:
            ports = range(1, len(node.inputs)) if node.op == "IdentityN" else ()
            named |= {f"{node.name}:{port}": TensorId(node.name, port) for port in ports}
        found = {name: self._source(tensor) for name, tensor in named.items()}
        return {name: t for name, t in found.items() if self._op(t) not in VARIABLE_OPS}

    def _without_plumbing(self, nodes: list[Node]) -> list[Node]:
        work = []
        for node in nodes:
            sources = [self._source(tensor) for tensor in node.inputs]
            is_stored = all(self._op(tensor) in _STORED_OPS for tensor in sources)
            if sources and (node.op in _PASSING_OPS or (node.op in ENTER_OPS and is_stored)):
                self._sources |= {TensorId(node.name, port): t for port, t in enumerate(sources)}
            else:
                work.append(node)
        return work

    def _drawn(self, work: list[Node], results: set[str]) -> list[Node]:
        ops = [n for n in work if n.name in results or n.op not in (*_STORED_OPS, "NoOp")]
        if len(ops) > COMFORTABLE:
            read = {self._source(tensor).node for node in ops for tensor in node.inputs}
            for node in ops:
                if node.name in read and node.name not in results:
                    self._note_if_measuring(node)
        return [node for node in ops if node.name not in self._measured] or work

    def _idle(self, drawn: list[Node]) -> set[str]:
        """Returns the nodes that no result needs and that are unconnected to the inputs' values."""
        readers: dict[str, list[str]] = {}
        for node in drawn:
            for tensor in node.inputs:
                readers.setdefault(self._source(tensor).node, []).append(node.name)
        fed = reachable((n.name for n in drawn if brings_data(n)), lambda n: readers.get(n, ()))
        used = upstream(self.nodes, [*fed, *declared_results(self._model)])
        idle = {node.name for node in drawn} - used
        return idle if any(not brings_data(self.nodes[name]) for name in fed) else set()

    def _note_if_measuring(self, node: Node) -> None:
        sources = [s for tensor in node.inputs if self._op(s := self._source(tensor)) != "Const"]
        output = TensorId(node.name)
        dtype, dims = self.inference.known_dtype(output), self.inference.known_shape(output)
        if not node.inputs or dtype is None or dtype.kind != "int" or len(dims or ()) > 1:
            return
        if node.op in SHAPE_OPS or all(tensor.node in self._measured for tensor in sources):
            measured = (self._measured.get(tensor.node, tensor) for tensor in sources)
            self._measured[node.name] = next(filter(None, measured), None)

    def _fill(self, box: Box, node: Node) -> None:
        shapes = []
        for label, given in zip(_input_names(node), node.inputs, strict=True):
            tensor = self._source(given)
            if tensor.node in self._boxes:
                box.links.append(Link(self._boxes[tensor.node], tensor))
            elif measured := self._measured.get(tensor.node):
                shapes.append(measured)
            elif self._op(tensor) in _STORED_OPS:
                self._write_in(box, label, self.nodes[tensor.node])
        if not box.links:
            drawn = (tensor for tensor in shapes if tensor.node in self._boxes)
            box.links += [Link(self._boxes[tensor.node], tensor, "shape") for tensor in drawn]
        for name in node.control_inputs:
            if (tensor := self._source(TensorId(name))).node in self._boxes:
                box.links.append(Link(self._boxes[tensor.node], tensor, "after"))
        if node.op in _STORED_OPS:
            self._write_in(box, "value", node)
        if functions := sorted(set(node.functions())):
            box.role = "call"
            box.details += [f"runs {name}" for name in functions]

    def _write_in(self, box: Box, label: str, stored: Node) -> None:
        value, weight = stored.attrs.get("value"), self.weights.get(stored.name)
        if weight:
            box.weights[stored.name] = weight
        if weight and (weight.kind != "constant" or (weight.size or 0) > 4):
            box.details.append(weight.describe(stored.name))
        elif isinstance(value, Tensor):
            box.details.append(f"{label} = {show_tensor(value)}")

    def _mark_inputs(self) -> None:
        groups = [*(s.inputs for s in self._model.signatures.values()), self._model.inputs]
        declared = {item.tensor.node: (key, item) for g in groups for key, item in g.items()}
        boxes = [box for box in self._boxes.values() if box.op in PLACEHOLDER_OPS]
        for box in boxes:
            box.role, box.op = "input", show_type_of(TensorId(box.name), self.names)
            box.is_terminal = _stands_out(box.name, len(boxes)) and not box.links
            if box.is_terminal and box.name in declared:
                box.name, item = declared[box.name]
                box.op = show_type(item.dtype, item.dims)

    def _output_boxes(self, outputs: dict[str, TensorId]) -> list[Box]:
        outputs = {name: tensor for name, tensor in outputs.items() if tensor.node in self._boxes}
        boxes = []
        for name, tensor in outputs.items():
            source, kind = self._boxes[tensor.node], show_type_of(tensor, self.names)
            if _stands_out(name, len(outputs)):
                links = [Link(source, tensor)]
                boxes.append(Box(name, kind, "output", links=links, is_terminal=True))
            else:
                source.mark_as_output(kind)
        return boxes


def _stands_out(name: str, count: int) -> bool:
    """True if one of `count` inputs or outputs is drawn on its own, outside every scope."""
    return count <= (_MOST_TERMINALS // 2 if "/" in name else _MOST_TERMINALS)


def _named_outputs(model: Model) -> dict[str, TensorId]:
    outputs = dict(model.outputs)
    known = set(outputs.values())
    for title, signature in model.signatures.items():
        for name, tensor in signature.outputs.items():
            if tensor not in known:
                outputs[f"{title}: {name}"] = tensor
                known.add(tensor)
    losses = (step.loss for step in model.steps.values())
    return {tensor.node: tensor for tensor in losses if tensor not in known} | outputs


def _input_names(node: Node) -> list[str]:
    try:
        op, named = registry.get(node.op), registry.named_inputs(node)
        names = [op.spelling(name) for name, tensors in named.items() for _ in tensors]
    except (LookupError, TypeError, ValueError):
        names = []
    return names + [f"input {index}" for index in range(len(names), len(node.inputs))]

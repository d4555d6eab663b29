"""Finding, for a node that a consumer does not take, an equivalent that it does.

A rewrite may write nodes that need rewriting in turn, or that lead nowhere. So each is tried on
the node alone, in a graph of its own, and the equivalent with the fewest levels of rewriting wins.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from graphdsl import emit, registry
from graphdsl.consumers import facts, rewrites
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.legality import limit_of
from graphdsl.consumers.rewrites.site import Declined, Site
from graphdsl.consumers.tables import Limit
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.traversal import topological_order
from graphdsl.ir.uses import Uses
from graphdsl.passes.rewriter import RewriteContext, Rewriter, Value
from graphdsl.registry.traits import source_of

_MOST_LEVELS = 6
_FEW_VALUES = 64
# In an equivalent, the names of the inputs and of the node that passes on the outputs.
_INPUT, _RESULT = "input_{}", "node"


class Search:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._candidates: dict[Any, list[Graph]] = {}
        self._found: dict[Any, Graph | None] = {}

    def replace(self, w: Rewriter) -> None:
        """Puts an equivalent in the node's place, if there is one."""
        levels = range(1, _MOST_LEVELS + 1)
        found = (self._equivalent(w.node, w.site.inference, level) for level in levels)
        if equivalent := next(filter(None, found), None):
            _splice(w, equivalent)

    def _equivalent(self, node: Node, shapes: ShapeInference, levels: int) -> Graph | None:
        key = _key(node, shapes)
        if key not in self._candidates:
            self._candidates[key] = list(self._rewritten(node, shapes))
        if (key, levels) not in self._found:
            legal = (self._legal(graph, levels - 1) for graph in self._candidates[key])
            self._found[key, levels] = next(filter(None, legal), None)
        return self._found[key, levels]

    def _rewritten(self, node: Node, shapes: ShapeInference) -> Iterator[Graph]:
        """Yields the node alone, as each rewrite that holds for it leaves it."""
        graph = _alone(node, shapes)
        inference, limit = ShapeInference(graph), limit_of(self._consumer, node, shapes) or Limit()
        for ops, write in rewrites.TABLE:
            if ops is None or node.op in ops:
                w = Site(_rewriter(GraphEditor(graph), inference, _RESULT), self._consumer, limit)
                try:
                    outputs = write(w)
                except Declined:
                    continue
                w.finish([outputs] if isinstance(outputs, Value) else outputs, wait=False)
                if folded := _folded(w.site.editor.finish()[0]):
                    yield folded

    def _legal(self, graph: Graph, levels: int) -> Graph | None:
        """Returns the graph with equivalents for all that the consumer does not take."""
        editor, shapes = GraphEditor(graph), ShapeInference(graph)
        for node in graph.nodes.values():
            is_given = node.name == _RESULT or not node.inputs
            is_folded = self._consumer.is_converter and facts.is_constant(
                graph, TensorId(node.name)
            )
            if not (is_given or is_folded) and limit_of(self._consumer, node, shapes):
                if not (equivalent := levels and self._equivalent(node, shapes, levels)):
                    return None
                _splice(_rewriter(editor, shapes, node.name), equivalent)
        return editor.finish()[0]


def _rewriter(editor: GraphEditor, shapes: ShapeInference, name: str) -> Rewriter:
    nodes = editor.original.nodes
    return Rewriter(RewriteContext(editor, shapes, Uses(nodes), {}), nodes[name])


def _value(shapes: ShapeInference, tensor: TensorId) -> Tensor | None:
    """Returns a constant's value, or None for any other tensor."""
    graph = shapes.graph
    if (source := graph.nodes[source_of(graph.nodes, tensor).node]).op == "Const":
        return source.attrs["value"]  # type: ignore[no-any-return]
    value = shapes.value(tensor) if facts.is_constant(graph, tensor) else None
    return None if value is None else Tensor.of(value, shapes.dtype(tensor))


def _key(node: Node, shapes: ShapeInference) -> Any:
    """Returns what is equal for nodes that have the same equivalents."""

    def of_input(tensor: TensorId) -> Any:
        if (value := _value(shapes, tensor)) is None:
            return shapes.shape(tensor)
        return emit.attr_key(value) if value.size <= _FEW_VALUES else value

    attrs = frozenset((k, emit.attr_key(v)) for k, v in node.attrs.items() if k[0] != "_")
    return node.op, attrs, tuple(map(of_input, node.inputs))


def _alone(node: Node, shapes: ShapeInference) -> Graph:
    assembler = Assembler(graph := replace(shapes.graph, nodes={}), "", node.origin)
    inputs = [
        assembler.constant(value, name=_INPUT.format(index))
        if (value := _value(shapes, tensor))
        else assembler.placeholder(shapes.dtype(tensor), shapes.shape(tensor), _INPUT.format(index))
        for index, tensor in enumerate(node.inputs)
    ]
    attrs = {name: value for name, value in node.attrs.items() if name[0] != "_"}
    graph.nodes[_RESULT] = Node(_RESULT, node.op, tuple(inputs), attrs)
    return graph


def _folded(graph: Graph) -> Graph | None:
    """Makes constants of the sizes and axes that are known. None if TensorFlow refuses a node."""
    shapes, editor = ShapeInference(graph), GraphEditor(graph)
    if not shapes.accepts(_RESULT):
        return None
    for node in graph.nodes.values():
        tensor, kinds = TensorId(node.name), registry.output_types(node)
        is_whole = [kind.kind for kind in kinds] == ["int"] and node.name != _RESULT
        is_setting = is_whole and node.inputs and len(shapes.shape(tensor) or ()) < 2
        if is_setting and (value := shapes.value(tensor)) is not None:
            attrs = {"dtype": kinds[0], "value": Tensor.of(value, kinds[0])}
            editor.update(replace(node, op="Const", inputs=(), attrs=attrs))
    return prune_graph(editor.finish()[0], [_RESULT])


def _splice(w: Rewriter, equivalent: Graph) -> None:
    scope, given = w.scopes[0], w.site.editor.inputs(w.node)
    tensors = {TensorId(_INPUT.format(index)): tensor for index, tensor in enumerate(given)}
    for node in topological_order(equivalent.nodes, [_RESULT]):
        inputs = tuple(tensors[tensor] for tensor in node.inputs)
        if node.name == _RESULT:
            w.finish(list(map(partial(Value, w, scope), inputs)))
        elif node.op in ("Identity", "IdentityN"):
            tensors |= {TensorId(node.name, port): tensor for port, tensor in enumerate(inputs)}
        elif TensorId(node.name) not in tensors:
            name, owner = scope.assembler.fresh_name(node.op), w.node
            scope.assembler.insert(
                Node(name, node.op, inputs, node.attrs, (), owner.device, owner.origin)
            )
            ports = range(len(registry.output_types(node)))
            tensors |= {TensorId(node.name, port): TensorId(name, port) for port in ports}

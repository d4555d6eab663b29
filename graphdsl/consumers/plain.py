"""Leaving out of a graph what only TensorFlow's own runtime acts on."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.edit.inlining import forwarding
from graphdsl.edit.prune import prune_graph
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext

# These pass on their input. They check it, or tell TensorFlow how to treat it.
_PASSING_ON = {
    "CheckNumerics", "CheckNumericsV2", "DeepCopy", "EnsureShape", "GuaranteeConst",
    "PreventGradient", "Snapshot", "StopGradient",
}  # fmt: skip
_MARKS = ("_class", "_lower_using_switch_merge", "_noinline", "_XlaCompile", "_XlaMustCompile")


def without_directions(model: Model, context: PassContext) -> Model:
    """Drops devices, marks for TensorFlow's compilers, and checks of values, as converters do."""

    def plain(node: Node) -> Node:
        if node.op == "Assert":
            return Node(node.name, "NoOp", origin=node.origin)
        if node.op in _PASSING_ON:
            node = forwarding(node, node.inputs, [node.attrs["T"]])
        attrs = {name: value for name, value in node.attrs.items() if name not in _MARKS}
        return (
            replace(node, device="", attrs=attrs)
            if node.device or len(attrs) < len(node.attrs)
            else node
        )

    graph = model.graph.map_nodes(plain).copy()
    for function in graph.functions.values():
        function.attrs = {
            name: value for name, value in function.attrs.items() if name not in _MARKS
        }
    return model.with_graph(graph)


def without_copy_hints(model: Model, context: PassContext) -> Model:
    """Makes a NoOp of each DisableCopyOnRead, which only saves memory while a variable is saved."""

    def plain(node: Node) -> Node:
        is_hint = node.op == "DisableCopyOnRead"
        return replace(node, op="NoOp", inputs=(), attrs={}) if is_hint else node

    return model.with_graph(model.graph.map_nodes(plain))


def only_outputs(model: Model, context: PassContext) -> Model:
    """Keeps what the outputs need, so not an input that only training reads."""
    roots = [*(tensor.node for tensor in model.results()), *model.startup_roots()]
    return model.with_graph(prune_graph(model.graph, roots))

"""Loops in the form that tf2onnx expects: their first variables are a counter and its limit."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, Function, Graph, Node, Result, Shape, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import LOOP_OPS

_NO_LIMIT = -1


def add_counters(model: Model, context: PassContext) -> Model:
    """Adds the two to every loop, whose functions must be its own. Nothing else reads them."""

    def edit(editor: GraphEditor) -> None:
        for node in editor.nodes():
            if node.op in LOOP_OPS:
                _add_counter(editor, node)

    return edit_bodies(model, edit)


def _add_counter(editor: GraphEditor, loop: Node) -> None:
    for role in ("cond", "body"):
        function = editor.body.functions[loop.attrs[role].name]
        editor.add_function(_counting(editor.body, function, loop, is_body=role == "body"))
    assembler = editor.assembler(loop)
    inputs = [assembler.constant(0), assembler.constant(_NO_LIMIT), *editor.inputs(loop)]
    shapes = (Shape(()), Shape(()), *loop.attrs["output_shapes"])
    attrs: Attrs = loop.attrs | {"output_shapes": shapes}
    # tf2onnx confuses a loop with one of the same name inside it.
    name = assembler.fresh_name(loop.attrs["body"].name)
    counted = assembler.add(loop.op, inputs, name=name, **attrs)
    editor.replace_node(loop, assembler.outputs(counted)[2:])


def _counting(graph: Graph, function: Function, loop: Node, is_body: bool) -> Function:
    assembler = Assembler(replace(graph, nodes=dict(function.nodes)), "", loop.origin)
    names = [free_name(name, function.nodes) for name in ("counter", "limit")]
    counter, limit = (assembler.placeholder(dtypes.INT32, (), name) for name in names)
    added: list[TensorId] = [assembler.add("AddV2", counter, 1), limit] if is_body else []
    taken = {*function.nodes, *(result.name for result in function.results)}
    results = [
        Result(free_name(f"next_{name}", taken), dtypes.INT32, tensor)
        for name, tensor in zip(names, added, strict=False)
    ]
    return replace(
        function,
        args=[*names, *function.args],
        nodes=assembler.graph.nodes,
        results=[*results, *function.results],
    )

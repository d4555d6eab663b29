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

    graph = edit_bodies(model, edit).graph
    functions = {name: _apart(f, i) for i, (name, f) in enumerate(graph.functions.items())}
    return model.with_graph(replace(graph, functions=functions))


def _apart(function: Function, number: int) -> Function:
    """Gives a body names of its own, since in ONNX it shares them with the graphs around it."""
    names = {name: f"body{number}_{name}" for name in function.nodes}

    def moved(tensor: TensorId) -> TensorId:
        return TensorId(names[tensor.node], tensor.port)

    def renamed(node: Node) -> Node:
        inputs, after = tuple(map(moved, node.inputs)), tuple(names[n] for n in node.control_inputs)
        return replace(node, name=names[node.name], inputs=inputs, control_inputs=after)

    return replace(
        function,
        args=[names[name] for name in function.args],
        nodes={node.name: node for node in map(renamed, function.nodes.values())},
        results=[result._replace(tensor=moved(result.tensor)) for result in function.results],
        control={label: names[name] for label, name in function.control.items()},
    )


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
    # Read from a SavedModel, an argument has no shape but the one that is recorded here.
    shapes = tuple(assembler.graph.nodes[name].attrs["shape"] for name in (*names, *function.args))
    return replace(
        function,
        args=[*names, *function.args],
        nodes=assembler.graph.nodes,
        results=[*results, *function.results],
        attrs=function.attrs | {"_input_shapes": shapes},
    )

"""Having XLA compile the loops that TensorFlow's own clustering passes over.

It takes no loop with a TensorList, for fear that the list crosses the cluster's edge. A loop whose
lists are made for it and stacked after it becomes one call, which keeps them inside.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, Result, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext, edit_bodies

# Begins the name of each function that lowering writes. A call that must be compiled has nothing
# to fall back on, so only those loops, whose ops and shapes are known to suit XLA, are taken.
LOWERED = "lowered_"


def compile_loops(model: Model, context: PassContext) -> Model:
    def edit(editor: GraphEditor) -> None:
        nodes = editor.body.nodes
        for name in sorted(n for n in nodes if _is_innermost_lowered_loop(nodes[n], model.graph)):
            _compile(editor, editor.body.nodes[name])

    return edit_bodies(model, edit, generic=True)


def _is_innermost_lowered_loop(node: Node, graph: Graph) -> bool:
    if node.op != "StatelessWhile" or not (name := node.attrs["body"].name).startswith(LOWERED):
        return False
    return not any(any(inner.functions()) for inner in graph.functions[name].nodes.values())


def _compile(editor: GraphEditor, loop: Node) -> None:
    """Replaces a loop by a call with the same outputs, but with each list already stacked."""
    graph, uses = editor.body, editor.uses
    lists = [port for port, dtype in enumerate(loop.attrs["T"]) if dtype is dtypes.VARIANT]
    producers = {port: graph.nodes[loop.inputs[port].node] for port in lists}
    stackers = [use.node for port in lists for use in uses.of(TensorId(loop.name, port))]
    if {node.op for node in producers.values()} != {"TensorListReserve"}:
        return
    if {node.op for node in stackers} != {"TensorListStack"}:
        return

    inner = Assembler(replace(graph, nodes={}), "", loop.origin)
    given: list[TensorId] = []

    def argument(tensor: TensorId) -> TensorId:
        given.append(tensor)
        return inner.placeholder(registry.tensor_type(graph, tensor), None, f"arg_{len(given)}")

    inputs = [
        inner.add(
            "TensorListReserve", *map(argument, producers[port].inputs), **producers[port].attrs
        )
        if port in producers
        else argument(tensor)
        for port, tensor in enumerate(loop.inputs)
    ]
    outputs = inner.outputs(inner.add(loop.op, inputs, **loop.attrs))
    for port, producer in producers.items():
        shape, dtype = (
            inner.graph.nodes[inputs[port].node].inputs[0],
            producer.attrs["element_dtype"],
        )
        outputs[port] = inner.add("TensorListStack", outputs[port], shape, element_dtype=dtype)

    name = f"compiled_{loop.attrs['body'].name}_{len(graph.functions)}"
    args = [f"arg_{index + 1}" for index in range(len(given))]
    results = [Result(f"out_{i}", inner.dtype(tensor), tensor) for i, tensor in enumerate(outputs)]
    editor.add_function(Function(name, args, inner.graph.nodes, results))
    attrs = registry.get("PartitionedCall").defaults | {
        "Tin": tuple(inner.dtype(TensorId(arg)) for arg in args),
        "Tout": tuple(result.dtype for result in results),
        "f": FunctionRef(name),
        "_XlaMustCompile": True,
    }
    editor.update(replace(loop, op="PartitionedCall", inputs=tuple(given), attrs=attrs))
    for node in stackers:
        passed = {"T": node.attrs["element_dtype"]}
        editor.update(replace(node, op="Identity", inputs=node.inputs[:1], attrs=passed))

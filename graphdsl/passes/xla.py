"""Putting loops and calls into the forms that XLA compiles."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis.calls import inlinable
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.inlining import forwarding
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, Result, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import with_function_names
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import CALL_OPS, source_of

# Begins the name of each function that lowering writes. A call that must be compiled has nothing
# to fall back on, so only those loops, whose ops and shapes are known to suit XLA, are taken.
LOWERED = "lowered_"


def compile_loops(model: Model, context: PassContext) -> Model:
    """Has XLA compile the loops that TensorFlow's own clustering passes over.

    It takes no loop with a TensorList, for fear that the list crosses the cluster's edge. A loop
    whose lists are made for it and stacked after it becomes one call, which keeps them inside.
    """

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


def pass_variables_once(model: Model, context: PassContext) -> Model:
    """Gives a call that takes a handle twice a function that takes it once, as XLA demands."""
    return edit_bodies(model, _merge_repeated_handles) if model.graph.functions else model


def _merge_repeated_handles(editor: GraphEditor) -> None:
    for name in editor.original.nodes:
        call = editor.body.nodes[name]
        if call.op not in CALL_OPS and call.op not in editor.body.functions:
            continue
        sources = [source_of(editor.body.nodes, tensor) for tensor in call.inputs]
        kinds = [registry.tensor_type(editor.body, tensor) for tensor in call.inputs]
        first: dict[TensorId, int] = {}
        repeats = {
            index: first[source]
            for index, source in enumerate(sources)
            if kinds[index] is dtypes.RESOURCE and first.setdefault(source, index) != index
        }
        if not repeats or not (function := inlinable(call, editor.body, force=True)):
            continue
        inner = editor.copy_function(function.name, f"{function.name}_once")
        assert inner.function is not None
        for index, earlier in repeats.items():
            repeated, kept = function.args[index], TensorId(function.args[earlier])
            inner.function.args.remove(repeated)
            inner.update(forwarding(inner.body.nodes[repeated], [kept], [dtypes.RESOURCE]))
        inner.function.resource_ids = {}
        _merge_repeated_handles(inner)
        others = [index for index in range(len(kinds)) if index not in repeats]
        call = with_function_names(call, {function.name: inner.name}.get)
        attrs = call.attrs | (
            {"Tin": tuple(kinds[i] for i in others)} if call.op in CALL_OPS else {}
        )
        editor.update(replace(call, inputs=tuple(call.inputs[i] for i in others), attrs=attrs))

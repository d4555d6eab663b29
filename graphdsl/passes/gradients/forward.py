"""Putting the nodes on a gradient's path into the form that TensorFlow's autodiff assumes.

Every tensor keeps its name, its port and its value.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphdsl.analysis.calls import MAIN, callees, result_functions
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.autodiff.client import Route
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, Graph, Node, Result, Shape, TensorId
from graphdsl.ir.names import with_function_names
from graphdsl.passes.gradients.paths import CUDNN_RNNS, Paths
from graphdsl.registry.traits import BRANCH_OPS, LOOP_OPS

# By function, with "" for the graph itself, and then by node.
Routes = dict[str, dict[str, Route]]


def prepare(
    graph: Graph, wrt: Sequence[TensorId], of: TensorId, label: str
) -> tuple[Graph, Routes]:
    """Returns the prepared graph and its routes. Added functions have `label` in their names."""
    found: Routes = {}
    pending = [(MAIN, wrt, [of])]
    while pending:
        scope, sources, targets = pending.pop()
        editor = GraphEditor(graph, scope, keep_order=False)
        routes = found[scope] = _routes_without_calls(editor, sources, targets)
        for name, route in list(routes.items()):
            node = editor.body.nodes[name]
            if node.op in CUDNN_RNNS and not node.attrs["is_training"]:
                # Only a training pass keeps what the backward pass needs.
                attrs = node.attrs | {"is_training": True, "dropout": 0.0}
                editor.update(replace(node, attrs=attrs))
            if node.op not in LOOP_OPS | BRANCH_OPS:
                continue
            if node.op in BRANCH_OPS:
                node = _with_plain_inputs(node, editor)
                copies = [t.node for t in node.inputs if t not in editor.body.nodes[name].inputs]
                on_path = {node.inputs[port].node for port in route.inputs}
                routes |= {copy: Route((0,), (0,)) for copy in copies if copy in on_path}
            node, editors = _with_own_functions(node, editor, label)
            if is_loop := node.op in LOOP_OPS:
                routes[name] = route._replace(counter=len(node.inputs))
                node = _with_counter(node, editor, editors.values())
            editor.update(node)
            for function in result_functions(node, editor.body):
                _separate_results(function, editors[function.name], node, is_loop)
                args = route.outputs if is_loop else [port - 1 for port in route.inputs]
                inner_sources = [TensorId(function.args[index]) for index in args]
                inner_targets = [function.results[port].tensor for port in route.outputs]
                pending.append((function.name, inner_sources, inner_targets))
        graph, _ = editor.finish()
    return graph, found


def _with_plain_inputs(node: Node, editor: GraphEditor) -> Node:
    """Gives an If a bool scalar for its condition, and each argument a tensor of its own."""
    assembler, inputs, attrs = editor.assembler(node), list(node.inputs), node.attrs
    if "Tcond" in attrs and not _is_bool_scalar(inputs[0], editor):
        inputs[0], attrs = assembler.add("ToBool", inputs[0]), attrs | {"Tcond": dtypes.BOOL}
    for index, tensor in enumerate(inputs):
        if tensor in inputs[:index]:
            inputs[index] = assembler.add("Identity", tensor)
    return replace(node, inputs=tuple(inputs), attrs=attrs)


def _is_bool_scalar(tensor: TensorId, editor: GraphEditor) -> bool:
    inference = ShapeInference(editor.body)
    return inference.dtype(tensor) is dtypes.BOOL and inference.shape(tensor) == ()


def _with_own_functions(
    node: Node, editor: GraphEditor, label: str
) -> tuple[Node, dict[str, GraphEditor]]:
    """Gives each branch, or part of a loop, a copy: autodiff changes a function for one use."""
    copies = [(old, editor.copy_function(old, f"{old}_{label}")) for old in node.functions()]
    unused = {old: iter([copy.name for name, copy in copies if name == old]) for old, _ in copies}
    node = with_function_names(node, lambda old: next(unused[old]) if old in unused else None)
    return node, {copy.name: copy for _, copy in copies}


def _routes_without_calls(
    editor: GraphEditor, sources: Sequence[TensorId], targets: Sequence[TensorId]
) -> dict[str, Route]:
    """Inlines the calls on the path, and returns its routes.

    For a call, TensorFlow would compute the function again, random draws and all, and use only
    the few gradients that are written in C++. A function with a gradient of its own stays a call.
    """
    paths = Paths(editor.body)
    while True:
        routes = paths.routes(editor.body.nodes, sources, targets)
        nodes, declared = editor.body.nodes, editor.body.gradient_functions.keys()
        calls = [nodes[n] for n in routes if declared.isdisjoint(callees(nodes[n], editor.body))]
        if not sum(len(editor.inline(call, force=True)) for call in calls):
            return routes


def _separate_results(function: Function, editor: GraphEditor, owner: Node, is_loop: bool) -> None:
    """Passes each result through an Identity of its own.

    Autodiff cannot return a tensor twice, and takes a returned argument for one that never changes.
    """
    assembler = _assembler(editor, owner)
    for port, result in enumerate(function.results):
        if not (is_loop and result.tensor == TensorId(function.args[port])):
            tensor = assembler.add("Identity", result.tensor, name=assembler.fresh_name("result"))
            function.results[port] = result._replace(tensor=tensor)


def _with_counter(loop: Node, editor: GraphEditor, functions: Iterable[GraphEditor]) -> Node:
    """Adds a last loop variable that counts the turns, which the backward loop repeats."""
    for inner in functions:
        assembler, function = _assembler(inner, loop), editor.body.functions[inner.name]
        turns = assembler.placeholder(dtypes.INT32, (), assembler.fresh_name("turns"))
        function.args.append(turns.node)
        if function.name == loop.attrs["body"].name:
            more = assembler.add("AddV2", turns, 1, name=assembler.fresh_name("one_more_turn"))
            function.results.append(Result(more.node, dtypes.INT32, more))
    zero = editor.assembler(loop).constant(0)
    shapes = loop.attrs["output_shapes"] or (Shape(None),) * len(loop.inputs)
    attrs = {"T": (*loop.attrs["T"], dtypes.INT32), "output_shapes": (*shapes, Shape(()))}
    return replace(loop, inputs=(*loop.inputs, zero), attrs=loop.attrs | attrs)


def _assembler(editor: GraphEditor, caller: Node) -> Assembler:
    return editor.assembler(Node("", caller.op, origin=caller.origin))

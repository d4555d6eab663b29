"""Putting the nodes on a gradient's path into the form that TensorFlow's autodiff assumes.

Every tensor keeps its name, its port and its value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis import calls
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.autodiff.client import Route
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, Graph, Node, Result, Shape, TensorId
from graphdsl.ir.names import with_function_names
from graphdsl.passes.gradients.paths import CUDNN_RNNS, Paths
from graphdsl.support import limits

# By function, with "" for the graph itself, and then by node.
Routes = dict[str, dict[str, Route]]

# Notes on a loop's ports, which autodiff would trust although there are now more ports.
_STALE_LOOP_ATTRS = ("_num_original_outputs", "_read_only_resource_inputs", "_output_shapes")


def prepare(graph: Graph, wrt: Sequence[TensorId], of: TensorId, label: str) -> Routes:
    """Changes `graph`. The functions that are added have `label` in their names."""
    paths, found = Paths(graph), {}
    pending = [("", graph, wrt, [of])]
    while pending:
        scope, body, sources, targets = pending.pop()
        routes = found[scope] = _routes_without_calls(body, paths, sources, targets)
        for name, route in routes.items():
            node = body.nodes[name]
            if node.op in CUDNN_RNNS and not node.attrs["is_training"]:
                # Only a training pass keeps what the backward pass needs.
                attrs = node.attrs | {"is_training": True, "dropout": 0.0}
                body.nodes[name] = replace(node, attrs=attrs)
            if node.op not in calls.LOOPS | calls.BRANCHES:
                continue
            node = body.nodes[name] = _with_own_functions(node, graph, label)
            if is_loop := node.op in calls.LOOPS:
                routes[name] = route._replace(counter=len(node.inputs))
                body.nodes[name] = _with_counter(node, body)
            for function in calls.producers(node, graph):
                _separate_results(function, graph, node, is_loop)
                args = route.outputs if is_loop else [port - 1 for port in route.inputs]
                inner_sources = [TensorId(function.args[index]) for index in args]
                inner_targets = [function.results[port].tensor for port in route.outputs]
                pending.append((function.name, graph.body(function), inner_sources, inner_targets))
    return found


def _routes_without_calls(
    body: Graph, paths: Paths, sources: Sequence[TensorId], targets: Sequence[TensorId]
) -> dict[str, Route]:
    """For a call, TensorFlow would compute the function again, random draws and all, and use only
    the few gradients that are written in C++. So calls are replaced by their bodies.
    """
    routes = paths.routes(body.nodes, sources, targets)
    for _ in range(limits.SUBGRAPH_DEPTH):
        nodes = [body.nodes[name] for name in routes]
        nodes = [node for node in nodes if node.op in calls.CALLS or node.op in body.functions]
        found = [(node, calls.producers(node, body)[0]) for node in nodes]
        if not (found := [(node, function) for node, function in found if not function.generics]):
            break
        for node, function in found:
            _inline(node, function, body)
        routes = paths.routes(body.nodes, sources, targets)
    return routes


def _inline(call: Node, function: Function, body: Graph) -> None:
    assembler = Assembler(body, call.name, call.origin, call.device)
    given = dict(zip(function.args, call.inputs, strict=True))
    # As in a call, nothing touches state until every input is there.
    start = assembler.add("NoOp", after=dict.fromkeys(call.predecessors())).node
    names = {name: tensor.node for name, tensor in given.items()}
    inner = [node for node in function.nodes.values() if node.name not in given]
    for node in inner:
        names[node.name] = assembler.fresh_name(node.name)
        body.nodes[names[node.name]] = node

    def moved(tensor: TensorId) -> TensorId:
        return given.get(tensor.node) or TensorId(names[tensor.node], tensor.port)

    for node in inner:
        waits = (start,) if registry.is_stateful(node, body) else ()
        body.nodes[names[node.name]] = replace(
            node,
            name=names[node.name],
            inputs=tuple(map(moved, node.inputs)),
            attrs={key: value for key, value in node.attrs.items() if key != "_class"},
            control_inputs=(*(names[name] for name in node.control_inputs), *waits),
            device=node.device or call.device,
        )
    after = (start, *(names[name] for name in function.control.values()))
    assembler.replace_node(
        replace(call, control_inputs=after), [moved(r.tensor) for r in function.results]
    )


def _with_own_functions(node: Node, graph: Graph, label: str) -> Node:
    """Autodiff changes a function for the sake of one node, but names it as if for all."""
    copies = {
        name: calls.add_copy(graph, graph.functions[name], f"{name}_{label}").name
        for name in dict.fromkeys(node.functions())
    }
    return with_function_names(node, copies)


def _separate_results(function: Function, graph: Graph, owner: Node, is_loop: bool) -> None:
    """Autodiff takes an argument that is returned, in whatever position, for one that never
    changes; and it cannot return a tensor twice.
    """
    assembler = Assembler(graph.body(function), "", owner.origin)
    for port, result in enumerate(function.results):
        if not (is_loop and result.tensor == TensorId(function.args[port])):
            tensor = assembler.add("Identity", result.tensor, name=assembler.fresh_name("result"))
            function.results[port] = result._replace(tensor=tensor)


def _with_counter(loop: Node, body: Graph) -> Node:
    """Adds a last loop variable that counts the turns, which the backward loop repeats."""
    for function in map(body.functions.__getitem__, dict.fromkeys(loop.functions())):
        assembler = Assembler(body.body(function), "", loop.origin)
        turns = assembler.placeholder(dtypes.INT32, (), assembler.fresh_name("turns"))
        function.args.append(turns.node)
        if function.name == loop.attrs["body"].name:
            more = assembler.add("AddV2", turns, 1, name=assembler.fresh_name("one_more_turn"))
            function.results.append(Result(more.node, dtypes.INT32, more))
    zero = Assembler(body, loop.name, loop.origin, loop.device).constant(0)
    shapes = loop.attrs["output_shapes"] or (Shape(None),) * len(loop.inputs)
    attrs = {key: value for key, value in loop.attrs.items() if key not in _STALE_LOOP_ATTRS}
    attrs |= {"T": (*attrs["T"], dtypes.INT32), "output_shapes": (*shapes, Shape(()))}
    return replace(loop, inputs=(*loop.inputs, zero), attrs=attrs)

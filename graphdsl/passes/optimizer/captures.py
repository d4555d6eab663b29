"""Moving a constant into the loop or branch that takes it, where more can then be folded."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.calls import arguments, is_pure
from graphdsl.edit.bypass import Bypass, bypass
from graphdsl.ir.graph import Function, Graph, Node, Tensor, TensorId
from graphdsl.ir.names import with_function_names
from graphdsl.passes.optimizer.body import Body, as_constant
from graphdsl.passes.optimizer.budget import stored_bytes
from graphdsl.passes.optimizer.calls import MOST_COPIED_NODES
from graphdsl.passes.optimizer.copies import COPY_OPS
from graphdsl.registry.traits import BRANCH_OPS, LOOP_OPS, SWITCH_OPS, source_of


def sink_constants(body: Body) -> int:
    if not body.find(BRANCH_OPS | LOOP_OPS):
        return 0
    graph, count, room = body.editor.original, 0, MOST_COPIED_NODES

    def choose(node: Node) -> Bypass | None:
        nonlocal count, room
        if (node.op not in BRANCH_OPS and node.op not in LOOP_OPS) or not body.is_free(node):
            return None
        callees = arguments(node, graph)
        if room < 0 or any(graph.functions[name].generics for name in callees):
            return None
        constants = _constant_inputs(node, body)
        useful = (_useful(graph, name, args, constants) for name, args in callees.items())
        wanted = sorted(set[int]().union(*useful))
        wanted = [index for index in wanted if body.budget.spend(_cost(node, index, callees, body))]
        if not wanted:
            return None
        count += len(wanted)
        room -= sum(len(graph.functions[name].nodes) for name in callees)
        return _sink(node, callees, {index: constants[index] for index in wanted}, body)

    bypass(body.editor, choose)
    return count


def _constant_inputs(node: Node, body: Body) -> dict[int, Tensor]:
    """Returns the arguments that are the same constant in every call, and can be taken away."""
    found = {}
    for index, tensor in enumerate(node.inputs):
        producer = body.nodes[tensor.node]
        if producer.op == "Const" and body.is_free(producer) and not producer.control_inputs:
            found[index] = producer.attrs["value"]
    if node.op in BRANCH_OPS:
        return {index: value for index, value in found.items() if index}
    step = body.editor.original.functions[node.attrs["body"].name]

    def is_invariant(index: int) -> bool:
        is_returned = source_of(step.nodes, step.results[index].tensor).node == step.args[index]
        return is_returned and not body.editor.uses.of(TensorId(node.name, index))

    return {} if node.name in body.kept else {i: v for i, v in found.items() if is_invariant(i)}


def _cost(node: Node, index: int, callees: dict[str, dict[int, str]], body: Body) -> int:
    """Returns the bytes that it adds to give each function that reads a constant its own copy."""
    tensor, functions, copies = node.inputs[index], body.editor.original.functions, 0
    for name, args in callees.items():
        nodes = functions[name].nodes
        read = (t for other in nodes.values() if other.op not in COPY_OPS for t in other.inputs)
        copies += any(source_of(nodes, t).node == args.get(index) for t in read)
    is_freed = len(body.editor.uses.of(tensor)) == 1 and tensor.node not in body.kept
    return (copies - is_freed) * stored_bytes(body.nodes[tensor.node].attrs["value"])


def _useful(
    graph: Graph, name: str, args: dict[int, str], constants: dict[int, Tensor]
) -> set[int]:
    """Returns the constant inputs from which the function computes, or chooses a branch."""
    nodes, found = graph.functions[name].nodes, set[int]()
    positions = {arg: index for index, arg in args.items() if index in constants}
    for node in nodes.values() if positions else ():
        sources = [source_of(nodes, tensor).node for tensor in node.inputs]
        if node.op in BRANCH_OPS or node.op in SWITCH_OPS:
            sources = sources[:1] if node.op in BRANCH_OPS else sources[1:]
        elif node.op in COPY_OPS or not is_pure(node, graph):
            continue
        if all(source in positions or nodes[source].op == "Const" for source in sources):
            found.update(positions[source] for source in sources if source in positions)
    return found


def _sink(
    node: Node, callees: dict[str, dict[int, str]], values: dict[int, Tensor], body: Body
) -> Bypass | None:
    is_loop, names = node.op in LOOP_OPS, {}
    for name, args in callees.items():
        editor = body.editor.copy_function(name, f"{name}_folded")
        copy, names[name] = editor.body.functions[editor.name], editor.name
        _make_constant(copy, {args[index]: value for index, value in values.items()})
        if is_loop and name == node.attrs["body"].name:
            copy.results = [result for i, result in enumerate(copy.results) if i not in values]
    kept = [index for index in range(len(node.inputs)) if index not in values]
    if is_loop:
        lists = (key for key in ("T", "output_shapes") if node.attrs.get(key))
        attrs = {key: tuple(node.attrs[key][index] for index in kept) for key in lists}
    else:
        attrs = {"Tin": tuple(node.attrs["Tin"][index - 1] for index in kept[1:])}
    inputs = tuple(node.inputs[index] for index in kept)
    new = replace(node, inputs=inputs, attrs=node.attrs | attrs)
    body.editor.update(with_function_names(new, names.get))
    ports = {old: TensorId(node.name, port) for port, old in enumerate(kept)}
    return Bypass(ports) if is_loop else None


def _make_constant(function: Function, values: dict[str, Tensor]) -> None:
    function.args = [arg for arg in function.args if arg not in values]
    for arg, value in values.items():
        function.nodes[arg] = as_constant(function.nodes[arg], value, ())

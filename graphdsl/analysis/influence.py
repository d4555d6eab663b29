"""The nodes whose values can reach some tensors, through functions, loops and variables.

A node may run and yet change no result: Keras draws an RNN's dropout mask for inference too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphdsl.analysis.calls import MAIN, Callers, arguments, callees, result_functions
from graphdsl.analysis.resources import find_resources
from graphdsl.ir.graph import Graph, Node, TensorId
from graphdsl.ir.traversal import reachable
from graphdsl.registry.traits import BRANCH_OPS, LOOP_OPS, Trait, forwarded_inputs, traits

_Place = tuple[str, TensorId]  # a body's name, and a tensor in it


def influencing(graph: Graph, tensors: Iterable[TensorId]) -> set[Node]:
    """Returns those nodes, in any body. A function's callers are not told apart."""
    bodies, callers = dict(graph.named_bodies()), Callers(graph)
    homes = {node: name for name, body in bodies.items() for node in body.nodes.values()}
    writers: dict[Node, list[Node]] = {}  # by each node that uses some state
    for state in find_resources(graph):
        users = [access.node for access in state.accesses]
        writing = [node for node in users if traits(node.op) & Trait.WRITES_STATE]
        for node in users:
            writers.setdefault(node, []).extend(writing)

    def earlier(place: _Place) -> Iterator[_Place]:
        body, (name, port) = place
        node = bodies[body].nodes[name]
        for writer in writers.get(node, ()):
            yield homes[writer], TensorId(writer.name)
        if body != MAIN and name in graph.functions[body].args:
            for outer, call in callers.of(body):
                given = [i for i, arg in arguments(call, graph)[body].items() if arg == name]
                for index in given:
                    yield (
                        outer,
                        TensorId(call.name, index) if call.op in LOOP_OPS else call.inputs[index],
                    )
            return
        giving = {function.name for function in result_functions(node, graph)}
        for callee in callees(node, graph):
            results = graph.functions[callee].results
            for result in results[port : port + 1] if callee in giving else results:
                yield callee, result.tensor
        if node.op in LOOP_OPS or node.op in BRANCH_OPS:
            inputs = node.inputs[port : port + 1] if node.op in LOOP_OPS else node.inputs[:1]
        elif node.op == "IdentityN":
            inputs = tuple(node.inputs[index] for index in forwarded_inputs(node, port))
        else:
            inputs = () if giving else node.inputs
        yield from ((body, tensor) for tensor in inputs)

    places = reachable([(MAIN, tensor) for tensor in tensors], earlier)
    return {bodies[body].nodes[tensor.node] for body, tensor in places}

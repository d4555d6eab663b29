"""Telling the functions of loops and branches the shapes that their caller passes.

A converter works out the same from the caller, so its limits apply to a body as it is called.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.calls import arguments, result_functions
from graphdsl.consumers.control_flow import IF_OPS
from graphdsl.edit.prune import without_unused_functions
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.frontend.functions.control_flow import widened
from graphdsl.ir.graph import Dims, Function, Graph, Node, Shape
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name, with_function_names
from graphdsl.ir.traversal import topological_order
from graphdsl.passes.manager import PassContext
from graphdsl.registry.traits import LOOP_OPS


def specialize(model: Model, context: PassContext) -> Model:
    """Gives each loop and branch functions of its own, and its results their shapes."""
    if not model.graph.functions:
        return model
    graph = replace(model.graph, functions=dict(model.graph.functions))
    nodes = _Specializer(graph).body(graph.nodes)
    return model.with_graph(without_unused_functions(replace(graph, nodes=nodes)))


class _Specializer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._claimed = graph, set[str]()

    def body(self, given: dict[str, Node]) -> dict[str, Node]:
        done: dict[str, Node] = {}
        shapes = ShapeInference(replace(self._graph, nodes=done))
        for node in topological_order(given):
            is_call = node.op in LOOP_OPS | IF_OPS
            done[node.name] = (
                self._call(self._with_own_functions(node), shapes) if is_call else node
            )
        return {name: done[name] for name in given}

    def _with_own_functions(self, node: Node) -> Node:
        functions, names = self._graph.functions, {}
        for name in dict.fromkeys(node.functions()):
            own = names[name] = free_name(name, functions) if name in self._claimed else name
            functions[own] = replace(functions[name], name=own)
            self._claimed.add(own)
        return with_function_names(node, names.get)

    def _call(self, node: Node, shapes: ShapeInference) -> Node:
        graph, is_loop = self._graph, node.op in LOOP_OPS
        dims, claimed = list(map(shapes.shape, node.inputs)), set(self._claimed)
        originals = {name: graph.functions[name] for name in node.functions()}
        while True:
            self._claimed = set(claimed)
            for name, args in arguments(node, graph).items():
                function = _told(originals[name], {arg: dims[i] for i, arg in args.items()})
                graph.functions[name] = replace(function, nodes=self.body(function.nodes))
            options = [_result_dims(graph, f) for f in result_functions(node, graph)]
            results = list(map(widened, options[0], dims if is_loop else options[-1]))
            if not is_loop or results == dims:
                return replace(
                    node, attrs=node.attrs | {"output_shapes": tuple(map(Shape, results))}
                )
            dims = results


def _told(function: Function, shapes: dict[str, Dims]) -> Function:
    nodes = dict(function.nodes)
    for name, dims in shapes.items():
        nodes[name] = replace(
            nodes[name], attrs={"dtype": nodes[name].attrs["dtype"], "shape": Shape(dims)}
        )
    attrs = {key: value for key, value in function.attrs.items() if key != "_input_shapes"}
    return replace(function, nodes=nodes, attrs=attrs)


def _result_dims(graph: Graph, function: Function) -> list[Dims]:
    shapes = ShapeInference(graph.body(function))
    return [shapes.shape(result.tensor) for result in function.results]

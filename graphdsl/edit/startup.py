"""Cutting a model's start-up down to what some of its nodes need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdsl.analysis.resources import find_resources, needed_initializers
from graphdsl.edit.prune import prune_graph
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable, upstream


def part_for(model: Model, roots: Iterable[str]) -> Model:
    """Returns the model with only the roots, and the start-up of the state that they use."""
    graph, roots = model.graph, list(roots)
    live, assigns = upstream(graph.nodes, roots), {v.assign for v in model.variables.values()}
    initializers = [name for name in ungrouped(graph, model.init_ops) if name not in assigns]
    if initializers:
        initializers = needed_initializers(graph, find_resources(graph), live, initializers)
    live |= upstream(graph.nodes, initializers)
    variables = [variable for name, variable in model.variables.items() if name in live]
    steps = sorted({*initializers, *(variable.assign for variable in variables)})
    if model.declares_variables and model.init_is_known and model.init_ops:
        init = replace(graph.nodes["init"], control_inputs=tuple(steps))
        graph, steps = replace(graph, nodes=graph.nodes | {"init": init}), ["init"]
    model = replace(model, init_ops=steps if model.init_ops else [], initializers=initializers)
    roots += [*model.startup_roots(), *(variable.value.node for variable in variables)]
    return model.with_graph(prune_graph(graph, roots))


def ungrouped(graph: Graph, names: list[str]) -> list[str]:
    """Returns the nodes, with each NoOp replaced by its control inputs."""

    def members(name: str) -> tuple[str, ...]:
        node = graph.nodes[name]
        return node.control_inputs if node.op == "NoOp" else ()

    return [name for name in reachable(names, members) if graph.nodes[name].op != "NoOp"]

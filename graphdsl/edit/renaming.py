"""Giving nodes other names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from graphdsl import registry
from graphdsl.ir.graph import Function, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import with_node_names


def renamed(model: Model, changes: Mapping[str, str]) -> Model:
    """Returns the model with these nodes renamed, all at once, so that two may swap names."""
    graph = model.graph
    moved = {
        TensorId(old, port): TensorId(new, port)
        for old, new in changes.items()
        if old != new
        for port in range(len(registry.output_types(graph.nodes[old], graph)) or 1)
    }
    if not moved:
        return model
    names = {name: changes.get(name, name) for name in graph.nodes}
    nodes = {names[name]: with_node_names(node, names) for name, node in graph.nodes.items()}
    return model.with_graph(replace(graph, nodes=nodes), moved)


def renamed_inside(function: Function, changes: Mapping[str, str]) -> Function:
    """Returns the function with these nodes renamed. None may be an argument."""
    names = {name: changes.get(name, name) for name in function.nodes}
    return replace(
        function,
        nodes={names[name]: with_node_names(node, names) for name, node in function.nodes.items()},
        results=[
            result._replace(tensor=TensorId(names[result.tensor.node], result.tensor.port))
            for result in function.results
        ],
        control={label: names[name] for label, name in function.control.items()},
    )

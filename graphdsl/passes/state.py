"""The values that start-up gives to a model's state, and the nodes that give them again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphdsl.analysis.resources import assignment, table_op
from graphdsl.diagnostics import Report
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.startup import part_for
from graphdsl.formats.init_ops import started_for
from graphdsl.ir.graph import Array, Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.passes import lowering
from graphdsl.passes.manager import run_passes
from graphdsl.registry.traits import VARIABLE_OPS, source_of
from graphdsl.runtime.state import DENSE_TABLE_OPS, read_state


def started_state(
    model: Model, handles: Sequence[Node], weights: Mapping[str, Array]
) -> dict[str, list[Array]]:
    """Returns what `read_state` does, also of a model whose start-up has ops for a GPU."""
    if not handles:
        return {}
    names = [node.name for node in handles]
    part = part_for(started_for(model, names), names)
    nodes = (node for body in part.graph.bodies() for node in body.nodes.values())
    if any(lowering.will_rewrite(node, "cpu") for node in nodes):
        part = run_passes(part, [lowering.lower], Report(), "cpu")
    return read_state(part, handles, weights)


def variable_values(
    model: Model, names: Sequence[str], weights: Mapping[str, Array]
) -> dict[str, Tensor]:
    """Returns the value of each variable that has one after start-up, which runs if it must."""
    nodes, found = model.graph.nodes, {}
    assigns = (variable.assign for variable in model.variables.values())
    changed_by_init = upstream(nodes, model.startup_roots(), assigns)
    for name in names:
        if name in weights:
            found[name] = Tensor.of(weights[name], nodes[name].attrs["dtype"])
        elif name in model.variables and name not in changed_by_init:
            initial = nodes[source_of(nodes, model.variables[name].initial).node]
            found |= {name: initial.attrs["value"]} if initial.op == "Const" else {}
    state = started_state(model, [nodes[name] for name in names if name not in found], weights)
    return found | {name: Tensor.of(v[0], nodes[name].attrs["dtype"]) for name, v in state.items()}


def add_initializer(graph: Graph, name: str, values: list[Array]) -> str:
    """Adds a node that gives a variable or a table these values, and returns its name."""
    resource = graph.nodes[name]
    handle, own = TensorId(name), free_name(f"{name}/restore", graph.nodes)
    assembler = Assembler(graph, own, resource.origin)
    if resource.op in VARIABLE_OPS:
        value = Tensor.of(values[0], resource.attrs["dtype"])
        op, attrs = assignment(resource)
        return assembler.add(op, handle, value, name=own, **attrs).node
    items = map(Tensor.of, values, (resource.attrs["key_dtype"], resource.attrs["value_dtype"]))
    verb = "Insert" if resource.op in DENSE_TABLE_OPS else "Import"
    return assembler.add(table_op(verb, resource), handle, *items, name=own).node

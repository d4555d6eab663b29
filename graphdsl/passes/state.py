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
from graphdsl.runtime.confined import open_confined
from graphdsl.runtime.state import DENSE_TABLE_OPS, read_state


def started_state(
    model: Model, handles: Sequence[Node], weights: Mapping[str, Array]
) -> dict[str, list[Array]]:
    """Returns what `read_state` does, also of a model whose start-up has ops for a GPU."""
    part = _for_cpu(model, [node.name for node in handles]) if handles else None
    return read_state(part, handles, weights) if part else {}


def variable_values(
    model: Model, names: Sequence[str], weights: Mapping[str, Array]
) -> dict[str, Tensor]:
    """Returns the value of each variable that has one after start-up, which runs if it must."""
    nodes, plain = model.graph.nodes, starting_plainly(model)
    found = {n: Tensor.of(weights[n], nodes[n].attrs["dtype"]) for n in names if n in weights}
    initial = {n: model.variables[n].initial for n in names if n in plain and n not in found}
    for name, tensor in initial.items():
        if (source := nodes[source_of(nodes, tensor).node]).op == "Const":
            found[name] = source.attrs["value"]
    arrays: dict[str, Array] = {}
    if computed := {name: tensor for name, tensor in initial.items() if name not in found}:
        roots = [tensor.node for tensor in computed.values()]
        with open_confined(_for_cpu(model, roots), roots, weights) as runner:
            arrays = dict(zip(computed, runner.call({}, [*computed.values()]), strict=True))
    rest = [nodes[name] for name in names if name not in found and name not in arrays]
    arrays |= {name: values[0] for name, values in started_state(model, rest, weights).items()}
    return found | {name: Tensor.of(v, nodes[name].attrs["dtype"]) for name, v in arrays.items()}


def starting_plainly(model: Model) -> set[str]:
    """Returns the declared variables that end start-up with their own first value."""
    assigns = (variable.assign for variable in model.variables.values())
    return model.variables.keys() - upstream(model.graph.nodes, model.startup_roots(), assigns)


def _for_cpu(model: Model, roots: list[str]) -> Model:
    """Returns the part that the roots need, rewritten where a CPU would fail or be wrong."""
    part = part_for(started_for(model, roots), roots)
    return run_passes(part, [lowering.rewrite_ops], Report(), "cpu")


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

"""Optimising for serving, where a variable that no request writes is as good as a constant."""

from __future__ import annotations

import math
from dataclasses import replace

from graphdsl.analysis.calls import effects
from graphdsl.analysis.resources import find_resources, shared_name
from graphdsl.diagnostics import SpecError
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model, Purpose, Variable
from graphdsl.ir.names import NameGenerator
from graphdsl.ir.traversal import upstream
from graphdsl.passes.handles import Freezer, dereference
from graphdsl.passes.manager import PassContext
from graphdsl.passes.optimizer import optimize
from graphdsl.passes.optimizer.body import as_constant
from graphdsl.passes.optimizer.boundary import Boundary, boundary_of
from graphdsl.passes.state import starting_plainly, variable_values
from graphdsl.registry.traits import VARIABLE_OPS, Trait, traits

# The largest variables beyond this total are left alone, which bounds memory and the GraphDef.
_MOST_BYTES = 512 << 20
_WHOLE_READS = ("ReadVariableOp", "VariableShape", "VarIsInitializedOp")


def optimize_for_serving(model: Model, context: PassContext) -> Model:
    """Works out once what follows from such variables. One that is used as it is stays one."""
    live = upstream(model.graph.nodes, model.roots(Purpose.SERVE))
    # The checkpoint is written by another session, which has to start with the same values.
    starting = map(
        model.graph.nodes.__getitem__, upstream(model.graph.nodes, model.startup_roots())
    )
    is_repeatable = Trait.RANDOM not in effects(starting, model.graph)
    is_repeatable &= model.restore is None or model.restore.has_values
    names = [name for name in _read_only(model, live) if name in context.weights or is_repeatable]
    values = variable_values(model, names, context.weights)
    model = _starting_from(model, {n: v for n, v in values.items() if n not in context.weights})
    try:
        graph, handles = _reading_constants(model.graph, live, values)
    except SpecError:  # a handle is chosen at run time
        graph, handles = model.graph, {}
    boundary = boundary_of(frozen := model.with_graph(graph))
    # No request feeds a variable's own read, which is put back afterwards for the checkpoint.
    reads = {variable.value.node for variable in model.variables.values()}
    reads -= {*model.roots(Purpose.RUN), *(item.tensor.node for item in model.inputs.values())}
    fed, kept = boundary.fed - reads, boundary.kept.union(handles.values()) - reads
    result = optimize(frozen, context, Boundary(fed, kept, boundary.fetched, frozenset(handles)))
    nodes = dict(result.graph.nodes)
    for name in filter(nodes.__contains__, handles):
        nodes[name] = _read_of(nodes[handles[name]], nodes[name])
    for name in sorted(reads - nodes.keys()):
        nodes[name] = replace(model.graph.nodes[name], control_inputs=())
    return result.with_graph(replace(result.graph, nodes=nodes))


def _starting_from(model: Model, values: dict[str, Tensor]) -> Model:
    """Makes constants of the first values that are known by now, so that none is computed twice."""
    nodes = dict(model.graph.nodes)
    for name in values.keys() & starting_plainly(model):
        initial = nodes[model.variables[name].initial.node]
        if initial.op != "Const":
            nodes[initial.name] = as_constant(initial, values[name], initial.control_inputs)
    return model.with_graph(replace(model.graph, nodes=nodes))


def _read_only(model: Model, live: set[str]) -> list[str]:
    """Returns the variables that requests read whole, by nodes that start-up does not share."""
    nodes = model.graph.nodes
    shared, keys = live & upstream(nodes, model.startup_roots()), set()
    for variable in find_resources(model.graph, lambda node: node.op in VARIABLE_OPS):
        used = [access for access in variable.accesses if access.entry in live]
        ops = {access.node.op for access in used}
        if variable.handle.op == "VarHandleOp":
            is_read = ops.issubset(_WHOLE_READS)
        else:
            is_read = not any(traits(op) & Trait.WRITES_STATE for op in ops)
        if is_read and shared.isdisjoint(access.entry for access in used):
            keys.add(shared_name(variable.handle))
    handles = (node for name, node in nodes.items() if name in live and node.op in VARIABLE_OPS)
    sizes = {node.name: _bytes(node) for node in handles if shared_name(node) in keys}
    found, room = [], _MOST_BYTES
    for name, size in sorted(sizes.items(), key=lambda pair: pair[1]):
        if 0 < size <= room:
            found.append(name)
            room -= size
    return found


def _bytes(handle: Node) -> int:
    """Returns a variable's size, or 0 if that is open or it holds text, which may be a path."""
    dims = handle.attrs["shape"].dims
    return 0 if dims is None else int(handle.attrs["dtype"].size * math.prod(d or 0 for d in dims))


def _reading_constants(
    graph: Graph, live: set[str], values: dict[str, Tensor]
) -> tuple[Graph, dict[str, str]]:
    """Has the live nodes read constants. Returns the graph, and the variable of each constant."""
    editor, names = GraphEditor(graph, keep_order=False), NameGenerator(graph.nodes)
    constants = {name: names.fresh(f"{name}/read") for name in values}
    for name, value in values.items():
        handle, attrs = graph.nodes[name], {"dtype": value.dtype, "value": value}
        editor.insert(replace(handle, name=constants[name], op="Const", attrs=attrs), handle)
    for node in (graph.nodes[name] for name in graph.nodes if name in live):
        inputs = tuple(
            TensorId(constants[t.node]) if t.node in constants else t for t in node.inputs
        )
        if inputs != node.inputs:
            editor.update(replace(node, inputs=inputs))
    resources = {name: v for name, v in values.items() if graph.nodes[name].op == "VarHandleOp"}
    dereference(editor, [constants[name] for name in values if name not in resources])
    handles = {TensorId(constants[n]): Variable(n, v.dtype, v.shape) for n, v in resources.items()}
    Freezer(editor, live).run(editor, handles)
    return editor.finish()[0], {constant: name for name, constant in constants.items()}


def _read_of(handle: Node, constant: Node) -> Node:
    is_resource = handle.op == "VarHandleOp"
    op, key = ("ReadVariableOp", "dtype") if is_resource else ("Identity", "T")
    attrs = {key: handle.attrs["dtype"]}
    return replace(constant, op=op, inputs=(TensorId(handle.name),), attrs=attrs)

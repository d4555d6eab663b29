"""Turning variables into constants, and keeping only what the outputs need."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.calls import inlinable
from graphdsl.analysis.resources import Resource, find_resources, needed_initializers, shared_name
from graphdsl.diagnostics import Report, listed, quoted, spec_error
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.edit.renaming import renamed
from graphdsl.edit.startup import ungrouped
from graphdsl.emit import attr_key
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model, Purpose, Signature, Variable
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.passes.handles import Freezer, dereference
from graphdsl.passes.manager import PassContext
from graphdsl.passes.prune import prune
from graphdsl.passes.state import add_initializer, started_state, variable_values
from graphdsl.registry.traits import (
    MUTABLE_TABLE_OPS,
    STORED_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Trait,
    traits,
)
from graphdsl.rules import shipping


def keep_freezable(model: Model, context: PassContext) -> Model:
    """Prunes to the outputs and signatures, but for those that assign: they would be wrong."""
    nodes, signatures = model.graph.nodes, dict(model.signatures)
    for_outputs = upstream(nodes, [tensor.node for tensor in model.outputs.values()])
    if others := upstream(nodes, model.roots(Purpose.SERVE)) - for_outputs:
        variables = find_resources(model.graph, lambda node: node.name in model.variables)
        accesses = (a for variable in variables for a in variable.accesses if a.entry in others)
        writers = {a.entry for a in accesses if traits(a.node.op) & Trait.WRITES_STATE}
        for name, signature in model.signatures.items():
            if writer := min(writers & upstream(nodes, signature.roots()), default=None):
                message = f"the signature {quoted(name)} is left out, since it assigns a variable"
                hint = "to keep it, `export` without freezing"
                context.report.warning("frozen-assignment", nodes[writer].origin, message, hint)
                del signatures[name]
    # Keras saves a model as two signatures, which must not make a graph with two inputs.
    calls = {name: _only_call(signature, model.graph) for name, signature in signatures.items()}
    default = next((n for n in calls if calls[n] and for_outputs >= {*signatures[n].roots()}), "")
    for name in (name for name, call in calls.items() if call and call == calls.get(default)):
        signatures[name] = signatures[default]._replace(method=signatures[name].method)
    model = replace(model, signatures=signatures)
    return prune(model, context, model.roots(Purpose.RUN))


def _only_call(signature: Signature, graph: Graph) -> object:
    """Describes a signature that is one call, less the names of its tensors and its function."""
    calls = {graph.nodes[tensor.node] for tensor in signature.outputs.values()}
    if len(calls) != 1 or (call := calls.pop()).control_inputs or not (f := inlinable(call, graph)):
        return None
    fed = {item.tensor: (name, *item[1:]) for name, item in signature.inputs.items()}
    ports = {name: tensor.port for name, tensor in signature.outputs.items()}
    edges = {name: (n.op, n.inputs, n.control_inputs) for name, n in f.nodes.items()}
    attrs = {(n, k): attr_key(v) for n in edges for k, v in f.nodes[n].attrs.items() if k[0] != "_"}
    given = [fed.get(tensor, tensor) for tensor in call.inputs]
    return set(fed.values()), given, ports, f.args, f.results, f.control, edges, attrs


def check_for_inference(model: Model, context: PassContext) -> Model:
    """Returns the model as it is, or reports why it should not be frozen."""
    live = upstream(model.graph.nodes, model.roots(Purpose.RUN))
    # What only gives a variable its value runs now or never, and is not in the frozen graph.
    state = find_resources(model.graph, lambda node: node.name not in model.variables)
    filling = needed_initializers(model.graph, state, live, model.initializers)
    shipping.check(model, live, filling, context.weights, context.report)
    return model


def freeze(model: Model, context: PassContext) -> Model:
    """Makes each variable a constant: its weights, or else the value that start-up gives it.

    An assignment that the outputs wait for is left out, which is an error if they read it.
    """
    roots = model.roots(Purpose.RUN)
    live = upstream(model.graph.nodes, roots)
    filling = ungrouped(model.graph, model.initializers)
    values, staying = _undeclared_state(model, live, filling, context)
    editor = GraphEditor(prune_graph(model.graph, [*roots, *filling]), keep_order=False)
    variables = {name: Variable(name, value.dtype, value.shape) for name, value in values.items()}
    variables |= {name: item for name, item in model.variables.items() if name in editor.body.nodes}
    by_reference = [name for name in values if editor.body.nodes[name].op != "VarHandleOp"]
    for name, variable in variables.items():
        attrs = {"dtype": variable.dtype}  # the value follows, if it is still needed
        editor.update(replace(editor.body.nodes[name], op="Const", attrs=attrs))
    dereference(editor, by_reference)
    freezer = Freezer(editor, live)
    freezer.run(editor, {TensorId(n): variables[n] for n in variables.keys() - set(by_reference)})

    result = _with_init(model, editor.finish()[0], filling, staying, context)
    freezer.report_assignments(result, context.report)
    editor = GraphEditor(result.graph)
    needed = [name for name in variables if name in editor.body.nodes]
    values |= variable_values(
        model, [name for name in needed if name not in values], context.weights
    )
    for name in needed:
        node = editor.body.nodes[name]
        editor.update(replace(node, attrs=node.attrs | {"value": values[name]}))
    result = result.with_graph(*editor.finish())
    _report_variables(result, context.report)
    return result


def _undeclared_state(
    model: Model, live: set[str], filling: list[str], context: PassContext
) -> tuple[dict[str, Tensor], list[Node]]:
    """Returns the value of each variable that can be frozen, and the state that must be carried.

    A spec's own nodes set up whatever stays, and a graph file's checkpoint does not come along.
    """
    graph, nodes = model.graph, model.graph.nodes
    resources = find_resources(graph, lambda node: node.name not in model.variables)
    runs = live | upstream(nodes, needed_initializers(graph, resources, live, filling))
    used = [resource for resource in resources if not live.isdisjoint(resource.entries)]
    _require_stored(model, used, context)

    def stays(state: Resource) -> bool:
        writes = (a for a in state.accesses if traits(a.node.op) & Trait.WRITES_STATE)
        may_drop_writes = state.handle.op == "VarHandleOp" and not model.declares_variables
        is_written = any(access.entry in live for access in writes) and not may_drop_writes
        return is_written or state.handle.op in MUTABLE_TABLE_OPS

    variables = [r for r in resources if r.handle.op in VARIABLE_OPS and not stays(r)]
    fixed = {shared_name(r.handle) for r in variables if r.handle.attrs["dtype"].kind != "handle"}
    handles = (node for name, node in nodes.items() if name in runs and node.op in VARIABLE_OPS)
    names = [node.name for node in handles if shared_name(node) in fixed]
    values = variable_values(model, names, context.weights)
    stored = [r for r in used if r.handle.op in STORED_OPS and nodes.get(r.handle.name) is r.handle]
    staying = [resource.handle for resource in stored if stays(resource)]
    if model.declares_variables and model.init_is_known:
        return values, [node for node in staying if node.name in context.weights]
    for handle in (r.handle for r in stored if live.isdisjoint(a.entry for a in r.initializers())):
        if handle.name in names and handle.name not in values:
            message = f"the variable {quoted(handle.name)} has no value to freeze"
            raise spec_error(
                "no-values",
                message,
                "no checkpoint holds it: give it with --weights",
                handle.origin,
            )
    return values, staying


def _require_stored(model: Model, used: list[Resource], context: PassContext) -> None:
    """Raises if a graph file lacks its weights, or has state that no constant can hold."""
    restored = upstream(model.graph.nodes, [model.restore.op] if model.restore else ())
    has_values = context.weights or (model.restore and model.restore.has_values)
    for handle in (resource.handle for resource in used):
        is_weight = handle.op in VARIABLE_OPS and handle.attrs["dtype"].kind != "string"
        if is_weight and not (has_values or model.declares_variables):
            message = f"{quoted(handle.name)} is a variable, and this {model.kind} holds no weights"
            hint = "give its checkpoint with --weights, or freeze the spec or the SavedModel"
            raise spec_error("cannot-freeze", message, hint, model.origin)
        if handle.name in restored and handle.op not in VARIABLE_OPS | TABLE_OPS:
            message = f"{quoted(handle.name)} ({handle.op}) needs the model's checkpoint"
            raise spec_error("cannot-freeze", message, "`export` keeps that", model.origin)


def _with_init(
    model: Model, graph: Graph, filling: list[str], staying: list[Node], context: PassContext
) -> Model:
    """Returns the frozen model, pruned. Whatever it was, `init` is all that a loader runs."""
    roots, graph = model.roots(Purpose.RUN), graph.copy()
    state = started_state(model, staying, context.weights)
    others = find_resources(graph, lambda node: node.name not in state)
    filling = [name for name in filling if name in graph.nodes]
    filling = needed_initializers(graph, others, upstream(graph.nodes, roots), filling)
    steps = [add_initializer(graph, name, values) for name, values in state.items()]
    for name in steps:
        graph.nodes[name].control_inputs = tuple(filling)  # which may have touched the same state
    result = replace(model, variables={}, restore=None, init_ops=[], initializers=filling + steps)
    result = replace(result, is_imported=False, init_is_known=True)
    result = result.with_graph(prune_graph(graph, [*roots, *result.initializers]))
    if not result.initializers:
        return result
    if "init" in result.graph.nodes:
        result = renamed(result, {"init": free_name("init", result.graph.nodes)})
    origin = model.graph.nodes["init"].origin if "init" in model.graph.nodes else model.origin
    init = Node("init", "NoOp", control_inputs=tuple(result.initializers), origin=origin)
    graph = replace(result.graph, nodes=result.graph.nodes | {"init": init})
    return replace(result, graph=graph, init_ops=["init"])


def _report_variables(frozen: Model, report: Report) -> None:
    nodes = (node for body in frozen.graph.bodies() for node in body.nodes.values())
    left = [n for n in nodes if n.op in VARIABLE_OPS and "kept-variable" not in n.allow]
    if left:
        names = listed([quoted(node.name, 200) for node in left])
        message = f"the frozen graph still has state, which the outputs may write: {names}"
        hint = "run `init` first. " if frozen.init_ops else ""
        hint += "If only training writes it, name the other inputs with --input"
        report.warning("kept-variable", left[0].origin, message, hint, key=True)

"""Turning variables into constants, and keeping only what the outputs need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.analysis.calls import arguments, callees, inlinable, result_functions
from graphdsl.analysis.influence import influencing
from graphdsl.analysis.resources import find_resources, needed_initializers
from graphdsl.diagnostics import DiagnosticError, Report, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.edit.startup import part_for
from graphdsl.emit import attr_key
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Function, Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.model import Model, Purpose, Signature, Variable
from graphdsl.ir.names import with_function_names
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.passes.lowering import lower
from graphdsl.passes.manager import PassContext, run_passes
from graphdsl.passes.prune import prune
from graphdsl.registry.traits import LOOP_OPS, MERGE_OPS, Trait, forwarding_ports, source_of, traits
from graphdsl.rules import shipping
from graphdsl.runtime.confined import open_confined

# The variable that each handle stood for.
Handles = dict[TensorId, Variable]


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
    """Makes each variable a constant: its weights, or else the value that `init` gives it.

    An assignment that the outputs wait for is left out, which is an error if they read it.
    """
    roots, weights = model.roots(Purpose.RUN), context.weights
    editor = GraphEditor(prune_graph(model.graph, [*roots, *model.initializers]), keep_order=False)
    for name in model.variables.keys() & editor.body.nodes.keys():
        attrs = {"dtype": model.variables[name].dtype}  # the value follows, if it is still needed
        editor.update(replace(editor.body.nodes[name], op="Const", attrs=attrs))
    handles = {TensorId(name): variable for name, variable in model.variables.items()}
    freezer = _Freezer(editor, upstream(editor.body.nodes, roots))
    freezer.run(editor, handles)

    graph = editor.body
    live = upstream(graph.nodes, roots)
    initializers = needed_initializers(graph, find_resources(graph), live, model.initializers)
    if initializers:
        init = model.graph.nodes.get("init") or Node("init", "NoOp", origin=model.origin)
        editor.add(replace(init, control_inputs=tuple(initializers)), init)
    init_ops = ["init"] if initializers else []

    editor = GraphEditor(prune_graph(editor.finish()[0], [*roots, *init_ops]))
    freezer.report_assignments(model.with_graph(editor.body), context.report)
    variables = [item for name, item in model.variables.items() if name in editor.body.nodes]
    values = _initial_values(model, [v for v in variables if v.name not in weights], weights)
    for name, dtype, *_ in variables:
        value = values.get(name) or Tensor.of(weights[name], dtype)
        editor.update(replace(editor.body.nodes[name], attrs={"dtype": dtype, "value": value}))
    model = replace(model, variables={}, init_ops=init_ops, initializers=initializers, restore=None)
    # Whatever the graph was, its `init` is now all that a loader runs.
    model = replace(model, is_imported=False, init_is_known=True)
    return model.with_graph(*editor.finish())


def _initial_values(
    model: Model, variables: list[Variable], weights: Mapping[str, Array]
) -> dict[str, Tensor]:
    nodes = model.graph.nodes
    changed_by_init = upstream(nodes, model.initializers)
    found, to_run = {}, {}
    for variable in variables:
        initial = nodes[source_of(nodes, variable.initial).node]
        if initial.op == "Const" and variable.name not in changed_by_init:
            found[variable.name] = initial.attrs["value"]
        else:
            to_run[variable.name] = variable
    if to_run:
        reads = [v.value if name in changed_by_init else v.initial for name, v in to_run.items()]
        roots = [tensor.node for tensor in reads]
        part = run_passes(part_for(model, roots), [lower], Report(), "cpu")
        with open_confined(part, roots, weights) as runner:
            values = dict(zip(to_run, runner.call({}, reads), strict=True))
        found |= {name: Tensor.of(value, to_run[name].dtype) for name, value in values.items()}
    return found


class _Freezer:
    """Makes every handle carry its variable's value instead, into functions too."""

    def __init__(self, main: GraphEditor, needed: set[str]) -> None:
        self._main, self._needed = main, needed
        self._quiet = False
        self._assignments: list[tuple[Node, Variable]] = []
        self._reads: list[tuple[str, str, str]] = []  # a body, a node in it, and its variable
        self._copies: dict[object, tuple[Function, Handles]] = {}

    def run(self, editor: GraphEditor, handles: Handles) -> None:
        """Freezes one body, and adds to `handles` those that its nodes pass on."""
        for name in [node.name for node in topological_order(editor.body.nodes)]:
            node = editor.body.nodes[name]
            if editor is self._main:
                self._quiet = name not in self._needed
            held = {index: handles[t] for index, t in enumerate(node.inputs) if t in handles}
            passed = {port: v for i, v in held.items() for port in forwarding_ports(node, i)}
            if passed and node.op not in MERGE_OPS:
                editor.add(_retyped(node, held, passed), node)
            elif held and callees(node, editor.body):
                renamed, passed = self._with_frozen_functions(node, held)
                editor.add(_retyped(renamed, held, passed), node)
            elif held and registry.output_types(node):
                _read(node, held, editor.assembler(node))
                self._reads += ((editor.name, name, variable.name) for variable in held.values())
            elif held:
                editor.remove(node)
                self._assignments += () if self._quiet else [(node, next(iter(held.values())))]
            handles |= {TensorId(name, port): variable for port, variable in passed.items()}

    def report_assignments(self, frozen: Model, report: Report) -> None:
        """Reports what was left out. `frozen` is the result, which has only what is needed."""
        if not self._assignments:
            return
        bodies = {name: body.nodes for name, body in frozen.graph.named_bodies()}
        counting = influencing(frozen.graph, frozen.results())
        reads = ((bodies.get(body, {}).get(name), variable) for body, name, variable in self._reads)
        read = {variable for node, variable in reads if node in counting}
        for node, variable in self._assignments:
            subject = f"{quoted(node.name)} is left out, since {quoted(variable.name)} is frozen"
            hint = "updates for training take `when: $training`, and `export` keeps variables"
            if variable.name in read:
                message = f"the outputs would change: {subject}"
                mistake = DiagnosticError("frozen-assignment", message, hint, key=True)
                report.refuse(mistake, node.origin, node.allow)
            elif "frozen-assignment" not in node.allow:
                report.warning("frozen-assignment", node.origin, subject, hint, key=True)
        report.raise_errors()

    def _with_frozen_functions(
        self, node: Node, held: dict[int, Variable]
    ) -> tuple[Node, dict[int, Variable]]:
        """Returns the node calling frozen copies of its functions, and its handle outputs."""
        renamed, inside = {}, {}
        for name, args in arguments(node, self._main.body).items():
            given = {arg: held[index] for index, arg in args.items() if index in held}
            copy, inside[name] = self._frozen_function(name, given)
            renamed[name] = copy.name
        options = []
        for function in result_functions(node, self._main.body):
            found, results = inside[function.name], enumerate(function.results)
            options.append({port: found[r.tensor] for port, r in results if r.tensor in found})
        options = options or [{}]
        kinds = [{port: v.dtype for port, v in option.items()} for option in options]
        if kinds != kinds[:1] * len(kinds) or (node.op in LOOP_OPS and options[0] != held):
            raise _cannot_freeze(node, next(iter(held.values())))
        return with_function_names(node, renamed.get), options[0]

    def _frozen_function(self, name: str, given: dict[str, Variable]) -> tuple[Function, Handles]:
        key = (name, *given.items())
        if key not in self._copies:
            editor = self._main.copy_function(name, f"{name}_frozen")
            copy = editor.body.functions[editor.name]
            handles = {TensorId(arg): variable for arg, variable in given.items()}
            self._copies[key] = copy, handles
            for arg, variable in given.items():
                attrs = {"dtype": variable.dtype, "shape": Shape(variable.dims)}
                editor.update(replace(copy.nodes[arg], attrs=attrs))
            self.run(editor, handles)
            editor.finish()
            copy.resource_ids = {k: v for k, v in copy.resource_ids.items() if k not in given}
            copy.results = [
                r._replace(dtype=handles[r.tensor].dtype) if r.tensor in handles else r
                for r in copy.results
            ]
            needed = upstream(copy.nodes, [*copy.args, *copy.roots()])
            copy.nodes = {node.name: node for node in copy.nodes.values() if node.name in needed}
            copy.stateful = any(registry.is_stateful(n, editor.body) for n in copy.nodes.values())
        return self._copies[key]


def _retyped(node: Node, held: dict[int, Variable], passed: dict[int, Variable]) -> Node:
    """Returns the node with values in place of the handles that it takes and gives."""
    attrs = dict(node.attrs)
    if op := registry.find(node.op):
        for args, spans, changed in (
            (op.inputs, op.input_ports(attrs), held),
            (op.outputs, op.output_ports(attrs), passed),
        ):
            for arg in args:
                found = [changed.get(port) for port in spans[arg.name]]
                if arg.types_attr:
                    pairs = zip(found, attrs[arg.types_attr], strict=True)
                    attrs[arg.types_attr] = tuple(v.dtype if v else old for v, old in pairs)
                elif found and found[0]:
                    attrs[arg.type_attr] = found[0].dtype
    if passed and attrs.get("output_shapes"):
        attrs["output_shapes"] = tuple(
            Shape(passed[port].dims if node.op in LOOP_OPS else None) if port in passed else old
            for port, old in enumerate(attrs["output_shapes"])
        )
    return replace(node, attrs=attrs)


def _read(node: Node, held: dict[int, Variable], assembler: Assembler) -> None:
    """Adds the op that does to a value what `node` did through a handle."""
    attrs, inputs = node.attrs, node.inputs
    same: dict[str, Any] = {"name": node.name, "after": node.control_inputs}
    if node.op == "VarIsInitializedOp":
        assembler.add("Const", **same, dtype=dtypes.BOOL, value=Tensor.of(True))
    elif node.op == "ReadVariableOp":
        assembler.add("Identity", *inputs, **same, T=attrs["dtype"])
    elif node.op == "VariableShape":
        assembler.add("Shape", *inputs, **same, T=held[0].dtype, out_type=attrs["out_type"])
    elif node.op == "ResourceGatherNd":
        assembler.add("GatherNd", *inputs, **same, Tparams=attrs["dtype"])
    elif node.op == "ResourceGather":
        axis = attrs["batch_dims"]
        assembler.add("GatherV2", *inputs, axis, **same, Tparams=attrs["dtype"], batch_dims=axis)
    else:
        raise _cannot_freeze(node, next(iter(held.values())))


def _cannot_freeze(node: Node, variable: Variable) -> Exception:
    message = f"{quoted(node.name)} ({node.op}) needs {quoted(variable.name)} to stay a variable"
    return spec_error("cannot-freeze", message, "`export` keeps variables", node.origin)

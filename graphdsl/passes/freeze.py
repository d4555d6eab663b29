"""Turning variables into constants, and keeping only what the outputs need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.analysis import calls
from graphdsl.diagnostics import Report, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.prune import prune
from graphdsl.engine.session import Options
from graphdsl.ir import dtypes
from graphdsl.ir.graph import HANDLE_ATTRS, Array, Function, Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.model import Model, Startup, Variable
from graphdsl.ir.names import with_function_names
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.passes import lowering
from graphdsl.runtime.running import Runner

# The variable that each handle stood for.
Handles = dict[TensorId, Variable]

_PASSING_ON = ("Identity", "IdentityN", "Switch", "Enter", "Exit")
_STALE_ATTRS = ("_output_shapes", "_read_only_resource_inputs", *HANDLE_ATTRS)


def freeze(model: Model, weights: Mapping[str, Array], report: Report | None = None) -> Model:
    """A variable without weights keeps the value that `init` gives it.

    An assignment that the outputs wait for is left out, with a warning.
    """
    signatures = [tensor for item in model.signatures.values() for tensor in item.outputs.values()]
    roots = [tensor.node for tensor in (*model.outputs.values(), *signatures)]
    handles = {TensorId(name): variable for name, variable in model.variables.items()}
    graph = prune(model.graph, [*roots, *model.initializers]).copy()
    for name in model.variables.keys() & graph.nodes.keys():
        attrs = {"dtype": model.variables[name].dtype}  # the value follows, if it is still needed
        graph.nodes[name] = replace(graph.nodes[name], op="Const", attrs=attrs)
    warned = upstream(graph.nodes, roots)
    _Freezer(graph, report or Report(), warned).run(graph, handles)
    initializers = _initializers_for(graph, roots, model.initializers)
    if initializers:
        init = model.graph.nodes.get("init") or Node("init", "NoOp", origin=model.origin)
        graph.nodes["init"] = replace(init, control_inputs=tuple(initializers))
    graph = prune(graph, [*roots, *(["init"] if initializers else [])])
    variables = [variable for name, variable in model.variables.items() if name in graph.nodes]
    values = _initial_values(model, [v for v in variables if v.name not in weights])
    for name, dtype, *_ in variables:
        value = values.get(name) or Tensor.of(weights[name], dtype)
        graph.nodes[name] = replace(graph.nodes[name], attrs={"dtype": dtype, "value": value})
    frozen = replace(
        model,
        graph=graph,
        inputs={
            name: item for name, item in model.inputs.items() if item.tensor.node in graph.nodes
        },
        variables={},
        startup=[Startup("init", {})] if initializers else [],
        initializers=initializers,
        assets={name: path for name, path in model.assets.items() if name in graph.nodes},
        steps={},
        aliases={
            name: tensor for name, tensor in model.aliases.items() if tensor.node in graph.nodes
        },
    )
    frozen.signatures = {name: frozen.signature(s.outputs) for name, s in model.signatures.items()}
    return frozen


def _initializers_for(graph: Graph, roots: list[str], initializers: list[str]) -> list[str]:
    """Those that touch a table, an iterator or other state that is still in use."""

    def state(*names: str) -> set[str]:
        nodes = map(graph.nodes.__getitem__, upstream(graph.nodes, names))
        return {
            node.attrs.get("shared_name") or node.name
            for node in nodes
            if any(d.kind == "handle" or d.is_reference for d in registry.output_types(node, graph))
        }

    in_use, kept = state(*roots), set[str]()
    touched = {name: state(name) for name in initializers if name in graph.nodes}
    while more := {name for name in touched if touched[name] & in_use} - kept:
        kept |= more
        in_use.update(*(touched[name] for name in more))
    return [name for name in initializers if name in kept]


def _initial_values(model: Model, variables: list[Variable]) -> dict[str, Tensor]:
    nodes = model.graph.nodes
    changed_by_init = upstream(nodes, model.initializers)
    found, to_run = {}, {}
    for variable in variables:
        initial = nodes[variable.initial.node]
        while initial.op in ("Identity", "PlaceholderWithDefault") and not initial.inputs[0].port:
            initial = nodes[initial.inputs[0].node]
        if initial.op == "Const" and variable.name not in changed_by_init:
            found[variable.name] = initial.attrs["value"]
        else:
            to_run[variable.name] = variable
    if to_run:
        graph = model.graph.copy()
        needed = [variable.assign for variable in to_run.values()]
        needed += [] if changed_by_init.isdisjoint(to_run) else model.initializers
        graph.nodes["init"] = replace(nodes["init"], control_inputs=tuple(needed))
        graph = prune(graph, ["init", *(variable.value.node for variable in to_run.values())])
        graph = lowering.lower(graph, "cpu", Report())
        with Runner(replace(model, graph=graph, variables=to_run), Options()) as runner:
            found |= {
                name: Tensor.of(v, to_run[name].dtype) for name, v in runner.variables().items()
            }
    return found


class _Freezer:
    """Makes every handle carry its variable's value instead, into functions too."""

    def __init__(self, graph: Graph, report: Report, needed: set[str]) -> None:
        self._graph, self._report, self._needed = graph, report, needed
        self._quiet = False
        self._copies: dict[object, tuple[Function, Handles]] = {}

    def run(self, body: Graph, handles: Handles) -> set[str]:
        """Adds to `handles` those that are passed on. Returns the assignments that are gone."""
        gone: dict[str, tuple[str, ...]] = {}
        for node in list(topological_order(body.nodes)):
            if body is self._graph:
                self._quiet = node.name not in self._needed
            if any(name in gone for name in node.control_inputs):
                after = (need for name in node.control_inputs for need in gone.get(name, (name,)))
                node = body.nodes[node.name] = replace(
                    node, control_inputs=tuple(dict.fromkeys(after))
                )
            held = {
                port: handles[tensor]
                for port, tensor in enumerate(node.inputs)
                if tensor in handles
            }
            if not held:
                continue
            del body.nodes[node.name]
            if node.op in _PASSING_ON or any(node.functions()) or node.op in body.functions:
                body.nodes[node.name] = self._passing_on(node, held, handles)
            elif registry.output_types(node):
                _read(node, held, Assembler(body, node.name, node.origin, node.device))
            else:
                gone[node.name] = node.control_inputs
                self._warn(node, next(iter(held.values())))
        return set(gone)

    def _warn(self, node: Node, variable: Variable) -> None:
        if not self._quiet:
            message = f"{quoted(node.name)} is left out, since {quoted(variable.name)} is frozen"
            hint = "the outputs see the frozen value. Updates for training take `when: $training`."
            self._report.warning("frozen-assignment", node.origin, message, hint, key=True)

    def _passing_on(self, node: Node, held: dict[int, Variable], handles: Handles) -> Node:
        if node.op in _PASSING_ON:
            passed = held | ({1: held[0]} if node.op == "Switch" else {})
        else:
            node, passed = self._with_frozen_functions(node, held)
        handles |= {TensorId(node.name, port): variable for port, variable in passed.items()}
        attrs = {key: value for key, value in node.attrs.items() if key not in _STALE_ATTRS}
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
                Shape(passed[port].dims if node.op in calls.LOOPS else None)
                if port in passed
                else old
                for port, old in enumerate(attrs["output_shapes"])
            )
        return replace(node, attrs=attrs)

    def _with_frozen_functions(
        self, node: Node, held: dict[int, Variable]
    ) -> tuple[Node, dict[int, Variable]]:
        """Also returns the outputs that were handles."""
        renamed, inside = {}, {}
        for name, ports in _arguments(node, self._graph).items():
            function = self._graph.functions[name]
            pairs = zip(reversed(function.args), reversed(ports), strict=False)
            given = {arg: held[port] for arg, port in pairs if port in held}
            copy, inside[name] = self._frozen_function(function, given)
            renamed[name] = copy.name
        options = [
            {
                port: inside[function.name][result.tensor]
                for port, result in enumerate(function.results)
                if result.tensor in inside[function.name]
            }
            for function in calls.producers(node, self._graph)
        ] or [{}]
        kinds = [{port: v.dtype for port, v in option.items()} for option in options]
        if kinds != kinds[:1] * len(kinds) or (node.op in calls.LOOPS and options[0] != held):
            raise _cannot_freeze(node, next(iter(held.values())))
        return with_function_names(node, renamed), options[0]

    def _frozen_function(
        self, function: Function, given: dict[str, Variable]
    ) -> tuple[Function, Handles]:
        key = (function.name, *given.items())
        if key not in self._copies:
            copy = calls.add_copy(self._graph, function, f"{function.name}_frozen")
            handles = {TensorId(name): variable for name, variable in given.items()}
            self._copies[key] = copy, handles
            for name, variable in given.items():
                attrs = {"dtype": variable.dtype, "shape": Shape(variable.dims)}
                copy.nodes[name] = replace(copy.nodes[name], attrs=attrs)
            body = self._graph.body(copy)
            gone = self.run(body, handles)
            copy.control = {label: name for label, name in copy.control.items() if name not in gone}
            copy.resource_ids = {k: v for k, v in copy.resource_ids.items() if k not in given}
            copy.results = [
                result._replace(dtype=handles[result.tensor].dtype)
                if result.tensor in handles
                else result
                for result in copy.results
            ]
            roots = [*copy.args, *(r.tensor.node for r in copy.results), *copy.control.values()]
            needed = upstream(copy.nodes, roots)
            copy.nodes = {name: node for name, node in copy.nodes.items() if name in needed}
            copy.stateful = any(registry.is_stateful(node, body) for node in copy.nodes.values())
        return self._copies[key]


def _arguments(node: Node, graph: Graph) -> dict[str, range]:
    """For each function of a node, the inputs that become its last arguments."""
    if node.op in graph.functions:
        return {node.op: range(len(node.inputs))}
    op = registry.get(node.op)
    lists = {a.name: op.input_ports(node.attrs)[a.name] for a in op.inputs if a.types_attr}
    found = {}
    for key, value in node.attrs.items():
        for name in replace(node, attrs={key: value}).functions():
            # With several functions, a dataset op has a list named after each.
            own = [ports for label, ports in lists.items() if label.startswith(key)]
            found[name] = (own or list(lists.values()) or [range(0)])[-1]
    return found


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

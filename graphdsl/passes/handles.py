"""Making the nodes that take a variable's handle, or a reference to it, take its value instead."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.analysis.calls import arguments, callees, result_functions
from graphdsl.analysis.influence import influencing
from graphdsl.diagnostics import DiagnosticError, Report, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.inlining import forwarding
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, Node, Shape, Tensor, TensorId
from graphdsl.ir.model import Model, Variable
from graphdsl.ir.names import with_function_names
from graphdsl.ir.traversal import reachable, topological_order, upstream
from graphdsl.registry.traits import LOOP_OPS, MERGE_OPS, WITHOUT_REFERENCES, forwarding_ports

# The variable that each handle stood for.
Handles = dict[TensorId, Variable]


def dereference(editor: GraphEditor, constants: list[str]) -> None:
    """Mends the consumers of constants that stand for reference variables. A write is left out."""

    def mend_consumers(name: str) -> list[str]:
        mended = []
        for node in editor.uses.consumers(name, control=False):
            args = registry.get(node.op).inputs if node.op not in editor.body.functions else ()
            given = registry.named_inputs(node) if args else {}
            if any(t.node == name for arg in args if arg.by_reference for t in given[arg.name]):
                editor.update(_without_reference(node, editor))
                mended.append(node.name)
        return mended

    reachable(constants, mend_consumers)


def _without_reference(node: Node, editor: GraphEditor) -> Node:
    if node.op in WITHOUT_REFERENCES:
        return replace(node, op=WITHOUT_REFERENCES[node.op])
    if node.op == "IsVariableInitialized":
        attrs = {"dtype": dtypes.BOOL, "value": Tensor.of(True)}
        return replace(node, op="Const", inputs=(), attrs=attrs)
    return forwarding(node, node.inputs[:1], [registry.tensor_type(editor.body, node.inputs[0])])


class Freezer:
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
            hint = "`export` keeps variables"
            if frozen.kind == "spec":
                hint = f"updates for training take `when: $training`, and {hint}"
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

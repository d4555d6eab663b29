"""Branches as converters take them: an If, on a scalar of bool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl.consumers.control_flow import IF_OPS
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.dtypes import BOOL
from graphdsl.ir.graph import Function, FunctionRef, Node, Result, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name
from graphdsl.passes.manager import PassContext, edit_bodies


def as_nested_ifs(model: Model, context: PassContext) -> Model:
    def edit(editor: GraphEditor) -> None:
        for node in editor.nodes():
            if node.op in ("Case", "StatelessCase"):
                outputs = _choose(editor, editor.assembler(node), node, editor.inputs(node), 0)
                editor.replace_node(node, outputs)

    return edit_bodies(model, edit)


def on_booleans(model: Model, context: PassContext) -> Model:
    """TensorFlow also takes a number for a condition, as true unless it is 0."""

    def edit(editor: GraphEditor) -> None:
        for node in (node for node in editor.nodes() if node.op in IF_OPS):
            condition, *rest = node.inputs
            is_scalar = context.shapes(editor.name).shape(condition) == ()
            if is_scalar and node.attrs["Tcond"].kind in ("int", "float"):
                inputs = (editor.assembler(node).add("NotEqual", condition, 0), *rest)
                editor.update(replace(node, inputs=inputs, attrs=node.attrs | {"Tcond": BOOL}))

    return edit_bodies(model, edit)


def _choose(
    editor: GraphEditor, assembler: Assembler, case: Node, inputs: Sequence[TensorId], number: int
) -> list[TensorId]:
    """Adds an If between one branch and all later ones. The last takes any index out of range."""
    branches, last = case.attrs["branches"], len(case.attrs["branches"]) - 1
    kinds = list(map(assembler.dtype, inputs))

    def taking_index(reference: FunctionRef | None) -> FunctionRef:
        """Returns a branch, or with None the choice among the later ones, under one signature."""
        if reference:
            function = editor.body.functions[reference.name]
            inner = Assembler(replace(editor.body, nodes=dict(function.nodes)), "", case.origin)
            index = inner.placeholder(kinds[0], (), inner.fresh_name("index"))
            function = replace(function, args=[index.node, *function.args], nodes=inner.graph.nodes)
        else:
            inner = Assembler(replace(editor.body, nodes={}), "", case.origin)
            args = [inner.placeholder(kind, None, f"arg_{i}") for i, kind in enumerate(kinds)]
            outputs = enumerate(_choose(editor, inner, case, args, number + 1))
            results = [Result(f"out_{i}", inner.dtype(tensor), tensor) for i, tensor in outputs]
            function = Function(
                branches[number].name, [a.node for a in args], inner.graph.nodes, results
            )
        name = free_name(f"{function.name}_chosen", editor.body.functions)
        editor.add_function(replace(function, name=name))
        return FunctionRef(name)

    choice = assembler.add(
        "StatelessIf" if case.op == "StatelessCase" else "If",
        assembler.add("Equal", inputs[0], number),
        list(inputs),
        Tout=case.attrs["Tout"],
        then_branch=taking_index(branches[number]),
        else_branch=taking_index(branches[last] if number + 1 >= last else None),
    )
    return assembler.outputs(choice)

"""An export's variables: written by TensorFlow's own SaveV2, and the nodes that restore them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from graphdsl.diagnostics import quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.session import Options
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Graph, Node, TensorId
from graphdsl.ir.model import Model, Restore
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import VARIABLE_OPS
from graphdsl.runtime.running import Runner
from graphdsl.serving.signatures import needed_by_any

# Nodes that an export adds are named under this.
PREFIX = "export"

# How an export restores its checkpoint, and the variables that it restores.
Saver = tuple[Restore, list[Node]]


def write(model: Model, graph: Graph, weights: Mapping[str, Array], prefix: Path) -> Saver | None:
    """Starts the model, saves the variables that `graph` has, and adds their restoring to it."""
    variables = _lasting_variables(model, graph)
    if not variables:
        return None
    saving = Assembler(model.graph.copy(), PREFIX, model.origin)
    unsure = [node for node in variables if node.name not in model.variables]
    ready = [_is_initialized(saving, node) for node in unsure]
    names, values = [node.name for node in variables], [read(saving, node) for node in variables]
    save = saving.add("SaveV2", os.fsencode(prefix), names, [""] * len(names), values)
    with Runner(replace(model, graph=saving.graph), Options(once=True), weights) as runner:
        states = zip(unsure, runner.call({}, ready) if unsure else [], strict=True)
        _require_values([node for node, is_ready in states if not is_ready])
        prefix.parent.mkdir()
        runner.call({}, [], [save.node])
    return _add_restore(Assembler(graph, PREFIX, model.origin), variables, prefix), variables


def copy(model: Model, graph: Graph, restore: Restore, prefix: Path) -> Saver:
    """Copies a SavedModel's checkpoint and keeps its saver: it may restore more than variables."""
    source = restore.prefix
    if not restore.has_values:
        message = f"the model has variables, but its checkpoint {source.name}.index is missing"
        raise spec_error("no-values", message, None, model.origin)
    prefix.parent.mkdir()
    for file in source.parent.iterdir():
        ending = file.name.removeprefix(source.name)
        if ending != file.name and ending.startswith((".index", ".data-")):
            shutil.copyfile(file, f"{prefix}{ending}")
    return restore, [node for node in graph.nodes.values() if node.op in VARIABLE_OPS]


def read(assembler: Assembler, variable: Node) -> TensorId:
    if variable.op == "VarHandleOp":
        return assembler.add(
            "ReadVariableOp", TensorId(variable.name), dtype=variable.attrs["dtype"]
        )
    return assembler.add("Identity", TensorId(variable.name))


def _lasting_variables(model: Model, graph: Graph) -> list[Node]:
    """Returns the variables to save: not scratch ones, which get their value in each request."""
    steps = [node for node in graph.nodes.values() if node.op in ("AssignVariableOp", "Assign")]
    if not model.init_is_known:
        # Before a table is filled, a file's path may be assigned. A weight's first value may not.
        live = needed_by_any(graph, model)
        steps = [n for n in steps if n.name in live or dtypes.STRING in n.attrs.values()]
    assigned = {node.inputs[0].node for node in steps}
    started = upstream(model.graph.nodes, model.init_ops)
    variables = (node for node in graph.nodes.values() if node.op in VARIABLE_OPS)
    return [node for node in variables if node.name in started or node.name not in assigned]


def _is_initialized(assembler: Assembler, variable: Node) -> TensorId:
    op = "VarIsInitializedOp" if variable.op == "VarHandleOp" else "IsVariableInitialized"
    return assembler.add(op, TensorId(variable.name))


def _require_values(empty: list[Node]) -> None:
    if empty:
        others = f" and {len(empty) - 1} more have" if empty[1:] else " has"
        message = f"the variable {quoted(empty[0].name)}{others} no value to export"
        hint = "a GraphDef holds no weights unless it is frozen: export the spec or the SavedModel "
        hint += "that it came from. In a spec, declare it under `variables`."
        raise spec_error("no-values", message, hint, empty[0].origin)


def _add_restore(assembler: Assembler, variables: list[Node], prefix: Path) -> Restore:
    names = [node.name for node in variables]
    path = assembler.constant("", dtypes.STRING, assembler.fresh_name("checkpoint"))
    kinds = [node.attrs["dtype"] for node in variables]
    values = assembler.add("RestoreV2", path, names, [""] * len(names), dtypes=kinds)
    steps = []
    for port, node in enumerate(variables):
        op, key = ("AssignVariableOp", "dtype") if node.op == "VarHandleOp" else ("Assign", "T")
        inputs = (TensorId(node.name), TensorId(values.node, port))
        steps.append(assembler.add(op, *inputs, **{key: node.attrs["dtype"]}).node)
    restore = assembler.add("NoOp", name=assembler.fresh_name("restore"), after=steps)
    return Restore(restore.node, path, prefix)

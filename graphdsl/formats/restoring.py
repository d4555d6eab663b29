"""A saver for a graph that has a checkpoint, but no nodes that read it."""

from __future__ import annotations

from pathlib import Path

from graphdsl.analysis.resources import assignment
from graphdsl.diagnostics import DiagnosticError, Origin
from graphdsl.edit.assembler import Assembler
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.checkpoints import checkpoint_shapes
from graphdsl.formats.stored_names import StoredNames, object_aliases
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, TensorId
from graphdsl.ir.model import Restore
from graphdsl.registry.traits import VARIABLE_OPS


def add_restore(graph: Graph, prefix: Path, origin: Origin) -> Restore | None:
    """Adds the nodes that restore each variable by its name. Returns None if none is stored."""
    variables = [n for n in graph.nodes.values() if n.op in VARIABLE_OPS and "dtype" in n.attrs]
    if not variables:
        return None
    try:
        names = StoredNames(graph, checkpoint_shapes(prefix), object_aliases(prefix))
    except TensorFlowError as error:
        message = f"the checkpoint is damaged: {messages.gist(error.message)}"
        raise DiagnosticError("invalid-file", message) from None
    stored = {node: entry for node in variables if (entry := names.find(node))}
    if not stored:
        return None
    assembler, steps = Assembler(graph, "restore_by_name", origin), []
    path = assembler.constant("", dtypes.STRING)
    for node, (key, part) in stored.items():
        value = assembler.add("RestoreV2", path, [key], [part], dtypes=[node.attrs["dtype"]])
        op, attrs = assignment(node)
        steps.append(assembler.add(op, TensorId(node.name), value, **attrs).node)
    return Restore(assembler.add("NoOp", after=steps).node, path, prefix)

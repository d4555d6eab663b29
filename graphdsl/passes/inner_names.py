"""Naming a tensor inside a call, as every layer of a TensorFlow 2 model is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl.analysis.calls import with_bodies
from graphdsl.analysis.tensor_names import parse
from graphdsl.diagnostics import listed, quoted, spec_error
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import PLACEHOLDER_OPS
from graphdsl.support import limits


def reach_into_calls(model: Model, names: Sequence[str]) -> Model:
    """Gives an alias to each unknown name that ends a node's, and inlines calls to find it."""
    known = (model.inputs, model.outputs, model.aliases, model.variables)
    unknown = [name for name in names if not any(name in each for each in known)]
    for text in (name for name in unknown if not parse(name, model.graph.nodes.__contains__)):
        name, _, port = text.partition(":")
        found = _ending_in(model, name)
        while not found and _is_inside(model, name) and (flatter := _inlined(model)) is not model:
            found = _ending_in(model := flatter, name)
        if found[1:]:
            message = f"{quoted(text)} is the end of several names"
            hint = f"give one in full: {listed([quoted(each, 300) for each in found], 4)}"
            raise spec_error("ambiguous-name", message, hint, model.origin)
        if found and (port or "0").isdecimal():
            model = replace(
                model, aliases=model.aliases | {text: TensorId(found[0], int(port or 0))}
            )
    return model


def _needed(model: Model) -> set[str]:
    return upstream(model.graph.nodes, (tensor.node for tensor in model.outputs.values()))


def _ending_in(model: Model, name: str) -> list[str]:
    """Of a spec, whose names are its author's, only a whole name will do."""
    endings = (f"/{name}",) if model.is_imported else ()
    return sorted(each for each in _needed(model) if each == name or each.endswith(endings))


def _is_inside(model: Model, name: str) -> bool:
    """True if a function that the outputs run has a node of about this name."""
    last = name.rpartition("/")[2]
    nodes = with_bodies(model.graph, _needed(model))
    return any(node.name.rpartition("/")[2] == last for node in nodes)


def _inlined(model: Model) -> Model:
    """Inlines one level of calls. None waits for an input, which may be about to be cut away."""
    editor, needed = GraphEditor(model.graph), _needed(model)
    for call in (node for node in editor.nodes() if node.name in needed):
        if len(editor.body.nodes) < limits.NODES:
            editor.inline(call)
    nodes = editor.body.nodes
    for node in [node for name, node in nodes.items() if name not in model.graph.nodes]:
        after = tuple(n for n in node.control_inputs if nodes[n].op not in PLACEHOLDER_OPS)
        editor.update(replace(node, control_inputs=after))
    return model.with_graph(*editor.finish())

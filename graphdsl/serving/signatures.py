"""What an export takes and gives: the model's own signatures, or the tensors that were named."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.diagnostics import Report
from graphdsl.edit.assembler import Assembler
from graphdsl.ir.graph import Graph, Tensor
from graphdsl.ir.model import Input, Model
from graphdsl.passes.cut import Selection, cut
from graphdsl.registry.traits import source_of


def needed_by_any(graph: Graph, model: Model) -> set[str]:
    return set().union(*(signature.needed(graph) for signature in model.signatures.values()))


def select(model: Model, selection: Selection, report: Report) -> Model:
    """Returns the model with the signatures to export."""
    return _with_copied_inputs(cut(model, selection, report))


def _with_copied_inputs(model: Model) -> Model:
    """Puts an Identity between an input and an output that is the same: none may be fetched."""
    graph, found = model.graph.copy(), {}
    for name, signature in model.signatures.items():
        fed, outputs = {item.tensor for item in signature.inputs.values()}, dict(signature.outputs)
        for key in [key for key, tensor in outputs.items() if tensor in fed]:
            source = graph.nodes[outputs[key].node]
            outputs[key] = Assembler(graph, source.name, source.origin).add(
                "Identity", outputs[key]
            )
        found[name] = signature._replace(outputs=outputs)
    return model if found == model.signatures else replace(model, graph=graph, signatures=found)


def default_of(model: Model, item: Input) -> Tensor | None:
    """Returns an optional input's default, if that is a constant. An asset's path is not."""
    nodes = model.graph.nodes
    if nodes[item.tensor.node].op != "PlaceholderWithDefault":
        return None
    source = nodes[source_of(nodes, nodes[item.tensor.node].inputs[0]).node]
    is_constant = source.op == "Const" and source.name not in model.assets
    return source.attrs["value"] if is_constant else None

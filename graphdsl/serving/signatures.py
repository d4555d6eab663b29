"""What an export takes and gives: the model's own signatures, or the tensors that were named."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl.analysis.defaults import PLACEHOLDERS, default_inputs
from graphdsl.diagnostics import Report, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.prune import prune
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, TensorId
from graphdsl.ir.model import Input, Model, Signature
from graphdsl.ir.traversal import upstream
from graphdsl.runtime import running

DEFAULT_SIGNATURE = "serving_default"


def needed_by(graph: Graph, signature: Signature) -> set[str]:
    """The nodes that one request may run, and those that it feeds."""
    fed = [item.tensor.node for item in signature.inputs.values()]
    return upstream(graph.nodes, (tensor.node for tensor in signature.outputs.values()), fed)


def needed_by_any(graph: Graph, model: Model) -> set[str]:
    return set().union(*(needed_by(graph, signature) for signature in model.signatures.values()))


def select(
    model: Model, inputs: Sequence[str], outputs: Sequence[str], in_use: bool, report: Report
) -> Model:
    """The model with the signatures to export. Ones that are `in_use` keep optional inputs."""
    signatures = dict(model.signatures)
    if not (outputs or signatures or model.outputs or model.lacks_signatures):
        message = "nothing in this graph looks like an output"
        raise spec_error("invalid-fetch", message, "name one with --output", model.origin)
    if outputs or not signatures or model.lacks_signatures:
        fetches, targets = running.find_fetches(model, outputs or None)
        if targets:
            message = f"{quoted(targets[0])} yields no tensor, so it cannot be an output"
            raise spec_error("invalid-fetch", message, None, model.graph.nodes[targets[0]].origin)
        named = {_key(name): tensor for name, tensor in fetches.items()}
        needed = upstream(model.graph.nodes, (tensor.node for tensor in named.values()))
        # A SavedModel lists only the inputs of its default signature.
        declared = {item.tensor: (name, item) for name, item in default_inputs(model.graph).items()}
        declared |= {item.tensor: (name, item) for name, item in model.inputs.items()}
        found = dict(pair for tensor, pair in declared.items() if tensor.node in needed)
        signatures, in_use = {DEFAULT_SIGNATURE: Signature(found, named)}, False
    model = replace(model, signatures=signatures)
    if inputs:
        model = _with_inputs(model, inputs, report)
    elif not in_use:
        for name, signature in signatures.items():
            signatures[name] = _without_defaults(model.graph, signature, report)
    for name, signature in model.signatures.items():
        _require_inputs(model.graph, name, signature, report)
    return model


def _key(name: str) -> str:
    return name.removesuffix(":0")


def _without_defaults(graph: Graph, signature: Signature, report: Report) -> Signature:
    """REST demands every input of a signature, so a default would be of no use inside one."""
    required = {name: item for name, item in signature.inputs.items() if not item.optional}
    for name, item in signature.inputs.items() if required else ():
        node = graph.nodes[item.tensor.node]
        if item.optional and "default-input" not in node.allow:
            message = f"input {quoted(name)} keeps its default, and requests cannot set it"
            hint = "to have every request give it, name it and the other inputs with --input"
            report.warning("default-input", node.origin, message, hint, key=True)
    return signature._replace(inputs=required or signature.inputs)


def _with_inputs(model: Model, names: Sequence[str], report: Report) -> Model:
    given = {_key(name): running.find_input(model, name) for name in names}
    if len({item.tensor for item in given.values()}) < len(given):
        raise spec_error("invalid-feed", "one input is named twice", None, model.origin)
    graph, moved = _cut(model, [item.tensor for item in given.values()])
    placeholders = default_inputs(graph)
    for name, item in given.items():
        if item.tensor in moved or item.dims is None:
            given[name] = placeholders[moved.get(item.tensor, item.tensor).node]
    outputs = {
        name: {key: moved.get(tensor, tensor) for key, tensor in signature.outputs.items()}
        for name, signature in model.signatures.items()
    }
    needs = {name: needed_by(graph, Signature(given, tensors)) for name, tensors in outputs.items()}
    idle = [
        key for key, item in given.items() if not any(item.tensor.node in n for n in needs.values())
    ]
    for key in idle:
        message = f"no output depends on the input {quoted(key)}, yet requests must give it"
        report.warning("idle-input", graph.nodes[given[key].tensor.node].origin, message, key=True)
    signatures = {
        name: Signature(
            {k: item for k, item in given.items() if k in idle or item.tensor.node in needs[name]},
            tensors,
        )
        for name, tensors in outputs.items()
    }
    return replace(model, graph=graph, signatures=signatures)


def _cut(model: Model, tensors: list[TensorId]) -> tuple[Graph, dict[TensorId, TensorId]]:
    """A graph with a Placeholder for each tensor that was not one, and where each now is."""
    inner = [tensor for tensor in tensors if model.graph.nodes[tensor.node].op not in PLACEHOLDERS]
    if not inner:
        return model.graph, {}
    inference = ShapeInference(prune(model.graph, (tensor.node for tensor in inner)))
    graph, moved = model.graph.copy(), {}
    for tensor in inner:
        node = graph.nodes[tensor.node]
        writer = Assembler(graph, node.name, node.origin)
        # The name stays where it can, which is where the node has no other output to lose.
        keeps_name = len(writer.outputs(tensor)) == 1
        if keeps_name:
            del graph.nodes[node.name]
        name = node.name if keeps_name else writer.fresh_name("input")
        moved[tensor] = writer.placeholder(inference.dtype(tensor), inference.shape(tensor), name)
    for name, node in graph.nodes.items():
        if not moved.keys().isdisjoint(node.inputs):
            graph.nodes[name] = replace(node, inputs=tuple(moved.get(r, r) for r in node.inputs))
    return graph, moved


def _require_inputs(graph: Graph, name: str, signature: Signature, report: Report) -> None:
    fed = {item.tensor.node for item in signature.inputs.values()}
    for node in map(graph.nodes.__getitem__, sorted(needed_by(graph, signature) - fed)):
        if node.op in ("Placeholder", "PlaceholderV2"):
            message = f"{quoted(node.name)} is needed, but is not an input of {quoted(name)}"
            report.error("missing-input", node.origin, message, "name it with --input", key=True)


def all_inputs(model: Model) -> dict[str, Input]:
    return {name: item for s in model.signatures.values() for name, item in s.inputs.items()}


def roots(model: Model) -> list[str]:
    """The nodes that the signatures name."""
    signatures = model.signatures.values()
    fed = [item.tensor.node for signature in signatures for item in signature.inputs.values()]
    return fed + [tensor.node for signature in signatures for tensor in signature.outputs.values()]

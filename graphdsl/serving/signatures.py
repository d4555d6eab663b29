"""What an export takes and gives: the model's own signatures, or the tensors that were named."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl.analysis.defaults import default_inputs
from graphdsl.diagnostics import Report, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Tensor, TensorId
from graphdsl.ir.model import Input, Model, Signature
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import PLACEHOLDER_OPS, REQUIRED_INPUT_OPS, source_of
from graphdsl.runtime import running

DEFAULT_SIGNATURE = "serving_default"


def needed_by(graph: Graph, signature: Signature) -> set[str]:
    """Returns the nodes that one request may run, and those that it feeds."""
    fed = [item.tensor.node for item in signature.inputs.values()]
    return upstream(graph.nodes, (tensor.node for tensor in signature.outputs.values()), fed)


def needed_by_any(graph: Graph, model: Model) -> set[str]:
    return set().union(*(needed_by(graph, signature) for signature in model.signatures.values()))


def select(model: Model, inputs: Sequence[str], outputs: Sequence[str], report: Report) -> Model:
    """Returns the model with the signatures to export."""
    signatures = dict(model.signatures)
    if not (outputs or signatures or model.outputs or model.lacks_signatures):
        message = "nothing in this graph looks like an output"
        raise spec_error("invalid-fetch", message, "name one with --output", model.origin)
    if outputs or not signatures or model.lacks_signatures:
        fetches, targets = running.find_fetches(model, outputs or None)
        if targets:
            message = f"{quoted(targets[0])} yields no tensor, so it cannot be an output"
            raise spec_error("invalid-fetch", message, None, model.graph.nodes[targets[0]].origin)
        named = {name.removesuffix(":0"): tensor for name, tensor in fetches.items()}
        needed = upstream(model.graph.nodes, (tensor.node for tensor in named.values()))
        # A SavedModel lists only the inputs of its default signature.
        declared = {item.tensor: (name, item) for name, item in default_inputs(model.graph).items()}
        declared |= {item.tensor: (name, item) for name, item in model.inputs.items()}
        found = dict(pair for tensor, pair in declared.items() if tensor.node in needed)
        signatures = {DEFAULT_SIGNATURE: Signature(found, named)}
    model = replace(model, signatures=signatures)
    if inputs:
        model = _with_inputs(model, inputs, report)
    for name, signature in model.signatures.items():
        _require_inputs(model.graph, name, signature, report)
    return _with_copied_inputs(model)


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


def _with_inputs(model: Model, names: Sequence[str], report: Report) -> Model:
    given = {name.removesuffix(":0"): running.find_input(model, name) for name in names}
    if len({item.tensor for item in given.values()}) < len(given):
        raise spec_error("invalid-feed", "one input is named twice", None, model.origin)
    tensors = [item.tensor for item in given.values()]
    inner = [t for t in tensors if model.graph.nodes[t.node].op not in PLACEHOLDER_OPS]
    graph, moved = _cut(model, inner)
    model, placeholders = model.with_graph(graph, moved), default_inputs(graph)
    for name, item in given.items():
        if item.tensor in inner or item.dims is None:
            given[name] = placeholders[moved.get(item.tensor, item.tensor).node]
    needed = {n: needed_by(graph, s._replace(inputs=given)) for n, s in model.signatures.items()}
    live = set[str]().union(*needed.values())
    idle = [key for key, item in given.items() if item.tensor.node not in live]
    for key in idle:
        message = f"no output depends on the input {quoted(key)}, yet requests must give it"
        report.warning("idle-input", graph.nodes[given[key].tensor.node].origin, message, key=True)
    signatures = {}
    for name, signature in model.signatures.items():
        inputs = {k: i for k, i in given.items() if k in idle or i.tensor.node in needed[name]}
        signatures[name] = signature._replace(inputs=inputs)
    return replace(model, signatures=signatures)


def _cut(model: Model, tensors: list[TensorId]) -> tuple[Graph, dict[TensorId, TensorId]]:
    """Returns a graph with a Placeholder for each of the tensors, and where any has moved."""
    inference = ShapeInference(prune_graph(model.graph, (tensor.node for tensor in tensors)))
    editor = GraphEditor(model.graph, keep_order=False)
    for tensor in tensors:
        assembler = editor.assembler(replace(model.graph.nodes[tensor.node], device=""))
        # The name stays where it can, which is where the node has no other output to lose.
        name = tensor.node if len(assembler.outputs(tensor)) == 1 else assembler.fresh_name("input")
        new = assembler.placeholder(inference.dtype(tensor), inference.shape(tensor), name)
        if new != tensor:
            editor.replace_all_uses(tensor, new)
    return editor.finish()


def _require_inputs(graph: Graph, name: str, signature: Signature, report: Report) -> None:
    fed = {item.tensor.node for item in signature.inputs.values()}
    for node in map(graph.nodes.__getitem__, sorted(needed_by(graph, signature) - fed)):
        if node.op in REQUIRED_INPUT_OPS:
            message = f"{quoted(node.name)} is needed, but is not an input of {quoted(name)}"
            report.error("missing-input", node.origin, message, "name it with --input", key=True)

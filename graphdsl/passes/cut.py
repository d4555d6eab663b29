"""Choosing a part of a model: one of its signatures, or what lies between some of its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from graphdsl import registry
from graphdsl.analysis.defaults import default_inputs, is_known
from graphdsl.analysis.liveness import in_loops
from graphdsl.analysis.tensor_names import parse
from graphdsl.diagnostics import Report, quoted, spec_error, suggest
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.dtypes import INVALID, DType
from graphdsl.ir.graph import Graph, TensorId
from graphdsl.ir.model import DEFAULT_SIGNATURE, Input, Model, Signature
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Use
from graphdsl.passes.inner_names import reach_into_calls
from graphdsl.registry.traits import PLACEHOLDER_OPS, REQUIRED_INPUT_OPS
from graphdsl.runtime import running


@dataclass(frozen=True)
class Selection:
    """What `--input`, `--output` and `--signature` name. It is false if they name nothing."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs) or self.signature is not None


WHOLE = Selection()


def cut(model: Model, selection: Selection, report: Report) -> Model:
    """Returns the model with the selected inputs, outputs and signatures. Nothing is pruned yet.

    The model need not have been checked: a broken node may be what is cut away.
    """
    if selection.signature is not None:
        model = _with_signature(model, selection.signature)
    model = reach_into_calls(model, [*selection.inputs, *selection.outputs])
    if selection.outputs or not model.signatures or model.lacks_signatures:
        model = _with_outputs(model, selection.outputs)
    if selection.inputs:
        model = _with_inputs(model, selection.inputs, report)
    _require_outside_loops(model)
    for name, signature in model.signatures.items():
        _require_inputs(model.graph, name, signature, report)
    return model


def _with_signature(model: Model, name: str) -> Model:
    if name not in model.signatures or model.lacks_signatures:
        running.find_fetches(model, None)  # says so, if the model has nothing to choose from
        message = f"there is no signature called {quoted(name)}"
        hint = suggest(name, model.signatures, "signatures")
        raise spec_error("unknown-signature", message, hint, model.origin)
    chosen = model.signatures[name]
    return replace(model, inputs=chosen.inputs, outputs=chosen.outputs, signatures={name: chosen})


def _with_outputs(model: Model, names: Sequence[str]) -> Model:
    if not (names or model.outputs or model.lacks_signatures):
        message = "nothing in this graph looks like an output"
        raise spec_error("invalid-fetch", message, "name one with --output", model.origin)
    fetches, targets = running.find_fetches(model, names or None)
    if targets:
        message = f"{quoted(targets[0])} yields no tensor, so it cannot be an output"
        raise spec_error("invalid-fetch", message, None, model.graph.nodes[targets[0]].origin)
    outputs = {name.removesuffix(":0"): tensor for name, tensor in fetches.items()}
    needed = upstream(model.graph.nodes, (tensor.node for tensor in outputs.values()))
    # A SavedModel lists only the inputs of its default signature.
    declared = {item.tensor: (name, item) for name, item in default_inputs(model.graph).items()}
    declared |= {item.tensor: (name, item) for name, item in model.inputs.items()}
    inputs = dict(pair for tensor, pair in declared.items() if tensor.node in needed)
    signatures = {DEFAULT_SIGNATURE: Signature(inputs, outputs)}
    return replace(model, inputs=model.inputs | inputs, outputs=outputs, signatures=signatures)


def _with_inputs(model: Model, names: Sequence[str], report: Report) -> Model:
    given = {name.removesuffix(":0"): _find_input(model, name) for name in names}
    if len({item.tensor for item in given.values()}) < len(given):
        raise spec_error("invalid-feed", "one input is named twice", None, model.origin)
    tensors = [item.tensor for item in given.values()]
    inner = [t for t in tensors if model.graph.nodes[t.node].op not in PLACEHOLDER_OPS]
    graph, moved = _with_placeholders(model.graph, inner)
    model, placeholders = model.with_graph(graph, moved), default_inputs(graph)
    for name, item in given.items():
        if item.tensor in inner or item.dims is None:
            given[name] = placeholders[moved.get(item.tensor, item.tensor).node]
    needed = {name: s._replace(inputs=given).needed(graph) for name, s in model.signatures.items()}
    live = set[str]().union(*needed.values())
    idle = [key for key, item in given.items() if item.tensor.node not in live]
    for key in idle:
        message = f"no output depends on the input {quoted(key)}, yet requests must give it"
        report.warning("idle-input", graph.nodes[given[key].tensor.node].origin, message, key=True)
    signatures = {}
    for name, signature in model.signatures.items():
        inputs = {k: i for k, i in given.items() if k in idle or i.tensor.node in needed[name]}
        signatures[name] = signature._replace(inputs=inputs)
    assets = {name: path for name, path in model.assets.items() if TensorId(name) not in inner}
    return replace(model, inputs=given, signatures=signatures, assets=assets)


def _find_input(model: Model, name: str) -> Input:
    """Like `find_input`, but an unknown op's output will do: its dtype is worked out later."""
    for owner, output, port in parse(name, model.graph.nodes.__contains__):
        if not (
            output or name in model.inputs or is_known(model.graph.nodes[owner].op, model.graph)
        ):
            return Input(TensorId(owner, port or 0), INVALID, None)
    return running.find_input(model, name)


def _with_placeholders(
    graph: Graph, tensors: list[TensorId]
) -> tuple[Graph, dict[TensorId, TensorId]]:
    """Returns a graph with a Placeholder for each of the tensors, and where any has moved."""
    inference = ShapeInference(prune_graph(graph, (tensor.node for tensor in tensors)))
    editor = GraphEditor(graph, keep_order=False)
    for tensor in tensors:
        node, uses = graph.nodes[tensor.node], editor.uses.of(tensor)
        dtype = inference.known_dtype(tensor) or next(filter(None, map(_taken_dtype, uses)), None)
        if dtype is None:
            message = f"nothing says which dtype {quoted(str(tensor))} has, so it cannot be fed"
            raise spec_error("invalid-feed", message, "cut at a later tensor", node.origin)
        assembler, kinds = editor.assembler(replace(node, device="")), inference.known_dtypes(node)
        # The name stays where it can, which is where the node has no other output to lose.
        consumers = editor.uses.consumers(node.name, control=False)
        ports = {t.port for other in consumers for t in other.inputs if t.node == node.name}
        is_alone = len(kinds) == 1 if kinds else ports == {0}
        name = node.name if is_alone else assembler.fresh_name("input")
        new = assembler.placeholder(dtype, inference.known_shape(tensor), name)
        if new != tensor:
            editor.replace_all_uses(tensor, new)
    return editor.finish()


def _taken_dtype(use: Use) -> DType | None:
    """Returns the dtype that a consumer takes, which is all that tells of an unknown op's."""
    with suppress(LookupError, TypeError, ValueError):
        args = registry.get(use.node.op).inputs
        return [dtype for arg in args for dtype in arg.dtypes(use.node.attrs)][use.input_index].base
    return None


def _require_outside_loops(model: Model) -> None:
    inside = in_loops(model.graph.nodes)
    for name in (tensor.node for tensor in model.results() if tensor.node in inside):
        message = f"{quoted(name)} lies inside a loop, so it cannot be an output"
        hint = "take the Exit that gives its last value"
        raise spec_error("invalid-fetch", message, hint, model.graph.nodes[name].origin)


def _require_inputs(graph: Graph, name: str, signature: Signature, report: Report) -> None:
    fed = {item.tensor.node for item in signature.inputs.values()}
    for node in map(graph.nodes.__getitem__, sorted(signature.needed(graph) - fed)):
        if node.op in REQUIRED_INPUT_OPS:
            message = f"{quoted(node.name)} is needed, but is not an input of {quoted(name)}"
            report.error("missing-input", node.origin, message, "name it with --input", key=True)

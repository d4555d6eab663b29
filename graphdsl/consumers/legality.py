"""Judging every node of a finished graph for its consumer, on the line where it was written."""

from __future__ import annotations

from collections.abc import Iterator

from graphdsl import registry
from graphdsl.consumers import control_flow, open_sizes, opencv
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.tables import Limit
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext

# TensorFlow.js reads such an input as int32, but neither stores these nor wraps them around.
NOT_IN_TFJS = ("int8", "uint8")
# Only their first output is measured.
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def illegal_nodes(
    consumer: Consumer, context: PassContext
) -> Iterator[tuple[Node, ShapeInference, Limit]]:
    """Yields each node that the consumer does not take, in the main graph and in functions."""
    for name, body in context.graph.named_bodies():
        shapes = context.shapes(name)
        for node in body.nodes.values():
            if consumer.name == "opencv" and opencv.is_part_of_its_producer(
                node, shapes, context.uses(name)
            ):
                continue
            if limit := limit_of(consumer, node, shapes):
                yield node, shapes, limit
            elif consumer.is_converter and node.op in _BATCH_NORMS:
                statistics = (TensorId(node.name, port) for port in range(1, 6))
                if any(map(context.uses(name).of, statistics)):
                    yield node, shapes, Limit(("statistics that are read",), "untried")


def limit_of(consumer: Consumer, node: Node, shapes: ShapeInference) -> Limit | None:
    """Returns why the consumer does not take the node, or None if it does."""
    if not registry.in_snapshot(node.op):  # a call, or an op whose library the user has to load
        return Limit(outcome="untried") if consumer.is_converter else None
    if consumer.name == "tfjs" and node.op not in ("Placeholder", "Identity"):
        if node.op == "TensorScatterUpdate":  # it writes into its input, which others may read
            return Limit(outcome="wrong")
        kinds = (kind.name for kind in shapes.known_dtypes(node) or ())
        if narrow := next((kind for kind in kinds if kind in NOT_IN_TFJS), None):
            return Limit((f"a result of {narrow}",), "wrong")
    if consumer.is_converter and node.op in control_flow.STRUCTURE:
        return control_flow.limit(consumer, node, shapes)
    if consumer.is_converter and node.op == "StridedSlice" and node.attrs["new_axis_mask"]:
        # Converters reshape the input first, and lose open sizes or the places of other masks.
        return Limit(("a new axis",), "unreliable")
    if consumer.name == "onnx" and node.op == "Conv2D" and max(node.attrs["strides"]) > 1:
        image, filters = (shapes.shape(tensor) or (None,) * 4 for tensor in node.inputs)
        if None in image[1:3] and filters[2:] == (1, 1):  # some conversions add an axis
            return Limit(("one channel", "a stride", "an image of open size"), "unreliable")
    if consumer.name == "opencv" and consumer.has(node.op):
        return opencv.limit(node, shapes) or consumer.limit(node, shapes)
    return consumer.limit(node, shapes)


def judge(model: Model, context: PassContext, consumer: Consumer) -> Model:
    """Returns the model as it is, and reports what its consumer does not take."""
    found = list(illegal_nodes(consumer, context))
    if consumer.is_converter:
        found += open_sizes.illegal_nodes(consumer, model, context.shapes())
    seen = set()
    for node, shapes, limit in found:
        # One written node may have become several of one op, by inlining or by rewriting.
        if (key := (id(node.origin.source), node.origin.path, node.op, node.allow)) in seen:
            continue
        seen.add(key)
        message = _message(consumer, node, limit) + _place(node)
        hint = _hint(consumer, node, shapes, limit)
        mistake = DiagnosticError("unsupported-by-consumer", message, hint, key=True)
        context.report.refuse(mistake, node.origin, node.allow)
    return model


def _place(node: Node) -> str:
    """Names the node as its file does, if the file has no lines to point at."""
    if node.origin.span().line:
        return ""
    match node.origin.path:
        case ("functions", str(function), "nodes", str(name), *_):
            return f", at {quoted(name)} in the function {quoted(function)}"
        case ("nodes", str(name), *_):
            return f", at {quoted(name)}"
    return f", at {quoted(node.name)}"


def _message(consumer: Consumer, node: Node, limit: Limit) -> str:
    *most, last = limit.facts or [""]
    subject = node.op + (f" with {', '.join(most)}{' and ' * bool(most)}{last}" if last else "")
    verbs = {
        "fails": "cannot run",
        "wrong": "gives wrong values for",
        "untried": "is not known to run",
        "unreliable": "does not reliably run",
    }
    return f"{consumer.name} {verbs[limit.outcome]} {subject}"


def _hint(consumer: Consumer, node: Node, shapes: ShapeInference, limit: Limit) -> str:
    if not consumer.is_converter:
        first = next(other.name for other in consumer.newer() if not limit_of(other, node, shapes))
        hint, held_to = f"the first version known to run it is {first}", consumer.held_to
        return hint if consumer.name == held_to else f"{consumer.name} is held to {held_to}; {hint}"
    if open_sizes.MAY_DIFFER in limit.facts:
        return "give the two dimensions one name, or fixed sizes"
    if any("open size" in fact or "unknown rank" in fact for fact in limit.facts):
        return "give the inputs fixed shapes"
    if any(fact.startswith("computed ") for fact in limit.facts):
        return "give it a constant there"
    if any(fact.endswith(("=float64", "=int64")) for fact in limit.facts):
        return "cast to float32 or int32 first"
    return "no equivalent is known"

"""TensorFlow's rejection of a node as a diagnostic, in the names that the spec uses."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import replace

from graphdsl import registry
from graphdsl.diagnostics import NOWHERE, DiagnosticError, Origin, Report, quoted
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.messages import gist
from graphdsl.engine.shape_inference import Rejection, ShapeInference
from graphdsl.ir.graph import Graph, Node, show_dims

_MOST_INPUTS_SHOWN = 8

# Where TensorFlow's words hide the rule that is broken: the ops, its words, and ours.
_PLAINLY = (
    (
        ("Concat", "ConcatV2"),
        r"dimension \d+ in both shapes must be equal, but are (\d+ and \d+).*",
        r"sizes may differ only along the axis, but elsewhere they are \1",
    ),
    (
        ("MatMul",),
        r"dimensions must be equal, but are (\d+) and (\d+)",
        r"rows of \1 values cannot be multiplied by columns of \2",
    ),
)


def report_rejections(inference: ShapeInference, report: Report, partial: bool = False) -> bool:
    """Verifies the graph, and returns True if TensorFlow rejected anything."""
    rejections = inference.verify()
    add_rejections(rejections, inference, report, partial=partial)
    return bool(rejections)


def add_rejections(
    rejections: list[Rejection],
    inference: ShapeInference,
    report: Report,
    skip: Container[str] = (),
    partial: bool = False,
    origin: Origin = NOWHERE,
    names: DimensionNames | None = None,
) -> None:
    """Reports each rejection. A `partial` graph lacks nodes whose errors are already reported."""
    nodes = inference.graph.nodes
    for node, message in rejections:
        if node is None:
            if not partial:
                report.error("refused", origin, f"TensorFlow refuses the graph: {gist(message)}")
            continue
        lacks_input = partial and any(name not in nodes for name in node.predecessors())
        if node.name not in skip and not lacks_input:
            report.add(_explained(node, message, inference, names), node.origin)


def body_inference(body: Graph) -> ShapeInference:
    """Returns the inference for a function's body, as a graph of its own."""
    # In a function, `_class` may name any node of a caller, or none.
    nodes = {
        name: replace(node, attrs=node.attrs | {"_class": ()}) if "_class" in node.attrs else node
        for name, node in body.nodes.items()
    }
    return ShapeInference(replace(body, nodes=nodes))


def body_rejections(
    body: Graph, inference: ShapeInference | None = None
) -> Iterator[tuple[Node, str, Report]]:
    """Yields each node that TensorFlow would reject, with the code and the diagnostic for that."""
    inference, nodes = inference or body_inference(body), body.nodes
    for rejection in inference.verify():
        is_only_the_name = "name contains invalid characters" in rejection.message
        if rejection.node is not None and rejection.node.name in nodes and not is_only_the_name:
            add_rejections([rejection], inference, report := Report())
            yield body.nodes[rejection.node.name], report.diagnostics[0].code, report


def verify_rewritten_bodies(before: Graph, after: Graph, report: Report) -> None:
    """Reports what TensorFlow rejects in the functions that a pass wrote or changed.

    Importing a graph does not look inside its library. What was rejected before is not repeated.
    """
    for name, function in after.functions.items():
        old = before.functions.get(name)
        if function.generics or (old and old.nodes == function.nodes):
            continue
        rejected = body_rejections(after.body(function))
        found = [(node.name, told) for node, code, told in rejected if code not in node.allow]
        earlier = body_rejections(before.body(old)) if old and found else ()
        known = {node.name for node, *_ in earlier}
        report.extend(d for node, told in found if node not in known for d in told.diagnostics)


def _explained(
    node: Node, message: str, inference: ShapeInference, names: DimensionNames | None
) -> DiagnosticError:
    name, reason = quoted(node.name), gist(message)
    if node.op not in inference.graph.functions and registry.find(node.op) is None:
        text = f"{name} has the unknown op {quoted(node.op)}"
        hint = "load a custom op's library with --op-library"
        return DiagnosticError("unknown-op", text, hint, key=True)
    if "with input shapes" not in message:
        text = f"TensorFlow refuses {name} ({node.op}): {reason}"
        return DiagnosticError("refused", text, key=True)
    for ops, pattern, plainly in _PLAINLY:
        reason = re.sub(pattern, plainly, reason) if node.op in ops else reason
    text = f"{node.op} cannot take these inputs: {reason}"
    hint = _show_inputs(node, inference, names)
    return DiagnosticError("shape-mismatch", text, hint or None, key=True)


def _show_inputs(node: Node, inference: ShapeInference, names: DimensionNames | None) -> str:
    op, shown = registry.get(node.op), []
    for field, tensors in registry.named_inputs(node).items():
        for index, tensor in enumerate(tensors):
            label = op.spelling(field) + (f"[{index}]" if len(tensors) > 1 else "")
            producer, value = inference.graph.nodes[tensor.node], inference.value(tensor)
            name = str(tensor) if tensor.port else tensor.node
            name = name.removesuffix("/value") if producer.op == "ReadVariableOp" else name
            if name != label and not name.startswith(f"{node.name}/"):
                label += f" ({name})"
            if value is not None and value.dtype.kind == "i" and value.size <= _MOST_INPUTS_SHOWN:
                shown.append(f"{label} is {value.tolist()}")
            else:
                dims = show_dims((names or inference).shape(tensor))
                shown.append(f"{label} is {inference.dtype(tensor)}{dims}")
    return ", ".join([*shown[:_MOST_INPUTS_SHOWN], "..."] if shown[_MOST_INPUTS_SHOWN:] else shown)

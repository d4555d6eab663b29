"""TensorFlow's refusal of a node as a diagnostic, in the names that the spec uses."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import replace

from graphdsl import registry
from graphdsl.diagnostics import NOWHERE, DiagnosticError, Origin, Report, quoted
from graphdsl.engine import messages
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
    """Verifies the graph, and says whether anything was refused."""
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
) -> None:
    """In a `partial` graph, nodes are missing because of mistakes that are already reported."""
    nodes = inference.graph.nodes
    for node, message in rejections:
        if node is None:
            if not partial:
                report.error(
                    "refused", origin, f"TensorFlow refuses the graph: {messages.gist(message)}"
                )
        elif node.name not in skip and not (
            partial and any(n not in nodes for n in node.predecessors())
        ):
            report.add(_explained(node, message, inference), node.origin)


def body_rejections(body: Graph) -> Iterator[tuple[Node, str, Report]]:
    """Each node that TensorFlow would refuse, with the code and the diagnostic for that."""
    # In a function, `_class` may name any node of a caller, or none.
    nodes = {
        name: replace(node, attrs=node.attrs | {"_class": ()}) if "_class" in node.attrs else node
        for name, node in body.nodes.items()
    }
    inference = ShapeInference(replace(body, nodes=nodes))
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
        found = [
            item for item in body_rejections(after.body(function)) if item[1] not in item[0].allow
        ]
        known = (
            {node.name for node, *_ in body_rejections(before.body(old))} if old and found else ()
        )
        report.extend(
            d for node, _, told in found if node.name not in known for d in told.diagnostics
        )


def _explained(node: Node, message: str, inference: ShapeInference) -> DiagnosticError:
    if node.op not in inference.graph.functions and registry.find(node.op) is None:
        hint = "load a custom op's library with --op-library"
        return DiagnosticError(
            "unknown-op",
            f"{quoted(node.name)} has the unknown op {quoted(node.op)}",
            hint,
            key=True,
        )
    if "with input shapes" not in message:
        return DiagnosticError(
            "refused",
            f"TensorFlow refuses {quoted(node.name)} ({node.op}): {messages.gist(message)}",
            key=True,
        )
    op, shown = registry.get(node.op), []
    for field, tensors in registry.named_inputs(node).items():
        for index, tensor in enumerate(tensors):
            label = op.spelling(field) + (f"[{index}]" if len(tensors) > 1 else "")
            source, value = inference.graph.nodes[tensor.node], inference.value(tensor)
            name = str(tensor) if tensor.port else tensor.node
            name = name.removesuffix("/value") if source.op == "ReadVariableOp" else name
            if name != label and not name.startswith(f"{node.name}/"):
                label += f" ({name})"
            if value is not None and value.dtype.kind == "i" and value.size <= _MOST_INPUTS_SHOWN:
                shown.append(f"{label} is {value.tolist()}")
            else:
                shown.append(
                    f"{label} is {inference.dtype(tensor)}{show_dims(inference.shape(tensor))}"
                )
    hint = ", ".join(shown[:_MOST_INPUTS_SHOWN] + ["..."] * (len(shown) > _MOST_INPUTS_SHOWN))
    reason = messages.gist(message)
    for ops, pattern, plainly in _PLAINLY:
        reason = re.sub(pattern, plainly, reason) if node.op in ops else reason
    text = f"{node.op} cannot take these inputs: {reason}"
    return DiagnosticError("shape-mismatch", text, hint or None, key=True)

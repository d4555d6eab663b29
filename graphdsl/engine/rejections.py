"""TensorFlow's refusal of a node as a diagnostic, in the names that the spec uses."""

from __future__ import annotations

import re
from collections.abc import Container

from graphdsl import registry
from graphdsl.diagnostics import NOWHERE, Mistake, Origin, Report, quoted
from graphdsl.engine import messages
from graphdsl.engine.shape_inference import Inference, Refusal
from graphdsl.ir.graph import Node, show_dims

_MOST_INPUTS_SHOWN = 8

# Where TensorFlow's words hide the rule that is broken: the ops, its words, and ours.
_PLAINLY = (
    (
        "Concat(V2)?",
        r"dimension \d+ in both shapes must be equal, but are (\d+ and \d+).*",
        r"sizes may differ only along the axis, but elsewhere they are \1",
    ),
    (
        "MatMul",
        r"dimensions must be equal, but are (\d+) and (\d+)",
        r"rows of \1 values cannot be multiplied by columns of \2",
    ),
)


def report_refusals(inference: Inference, report: Report, partial: bool = False) -> bool:
    """Verifies the graph, and says whether anything was refused."""
    refusals = inference.verify()
    add_refusals(refusals, inference, report, partial=partial)
    return bool(refusals)


def add_refusals(
    refusals: list[Refusal],
    inference: Inference,
    report: Report,
    skip: Container[str] = (),
    partial: bool = False,
    origin: Origin = NOWHERE,
) -> None:
    """In a `partial` graph, nodes are missing because of mistakes that are already reported."""
    nodes = inference.graph.nodes
    for node, message in refusals:
        if node is None:
            if not partial:
                report.error(
                    "refused", origin, f"TensorFlow refuses the graph: {messages.gist(message)}"
                )
        elif node.name not in skip and not (partial and any(n not in nodes for n in node.needs())):
            report.add(_explained(node, message, inference), node.origin)


def _explained(node: Node, message: str, inference: Inference) -> Mistake:
    if node.op not in inference.graph.functions and registry.find(node.op) is None:
        hint = "load a custom op's library with --op-library"
        return Mistake(
            "unknown-op",
            f"{quoted(node.name)} has the unknown op {quoted(node.op)}",
            hint,
            key=True,
        )
    if "with input shapes" not in message:
        return Mistake(
            "refused",
            f"TensorFlow refuses {quoted(node.name)} ({node.op}): {messages.gist(message)}",
            key=True,
        )
    op, shown = registry.get(node.op), []
    for field, refs in registry.named_inputs(node).items():
        for index, ref in enumerate(refs):
            label = op.spelling(field) + (f"[{index}]" if len(refs) > 1 else "")
            source, value = inference.graph.nodes[ref.node], inference.value(ref)
            name = str(ref) if ref.port else ref.node
            name = name.removesuffix("/value") if source.op == "ReadVariableOp" else name
            if name != label and not name.startswith(f"{node.name}/"):
                label += f" ({name})"
            if value is not None and value.dtype.kind == "i" and value.size <= _MOST_INPUTS_SHOWN:
                shown.append(f"{label} is {value.tolist()}")
            else:
                shown.append(f"{label} is {inference.dtype(ref)}{show_dims(inference.shape(ref))}")
    hint = ", ".join(shown[:_MOST_INPUTS_SHOWN] + ["..."] * (len(shown) > _MOST_INPUTS_SHOWN))
    reason = messages.gist(message)
    for ops, pattern, plainly in _PLAINLY:
        reason = re.sub(pattern, plainly, reason) if re.fullmatch(ops, node.op) else reason
    text = f"{node.op} cannot take these inputs: {reason}"
    return Mistake("shape-mismatch", text, hint or None, key=True)

"""Loops made of Enter and Exit: all of a node's predecessors must lie in one frame."""

from __future__ import annotations

from graphdsl.diagnostics import quoted
from graphdsl.ir.traversal import BACK_EDGE_OPS, topological_order
from graphdsl.registry.traits import ENTER_OPS, EXIT_OPS
from graphdsl.rules.context import BodyContext, Finding, RuleContext, RuleViolation

# The names of the loops round a tensor, outermost first.
Frame = tuple[str, ...]


def findings(body: BodyContext, ops: set[str]) -> list[Finding]:
    if ops.isdisjoint(ENTER_OPS | EXIT_OPS):
        return []
    found, nodes = [], body.nodes
    frames: dict[str, Frame] = {}  # of each node's outputs; absent after an error
    for node in topological_order(nodes):
        predecessors = node.predecessors()
        forward = [n for n in predecessors if n not in nodes or nodes[n].op not in BACK_EDGE_OPS]
        is_sound = all(name in frames for name in forward) and bool(forward or not predecessors)
        if is_sound and body.inference.accepts(node.name):
            try:
                frames[node.name] = _frame(RuleContext(node, body), {n: frames[n] for n in forward})
            except RuleViolation as raised:
                found.append(raised.finding)
    return found


def _frame(n: RuleContext, predecessors: dict[str, Frame]) -> Frame:
    frame = max(predecessors.values(), key=len, default=())
    for name, other in predecessors.items():
        if other != frame:
            theirs = f"{quoted(name)}, which is {_place(other)}"
            message = f"{quoted(n.node.name)} runs {_place(frame)}, but needs {theirs}"
            hint = (
                "bring a tensor into a loop through Enter (with is_constant: true if it "
                "does not change) and out through Exit, or write the loop as a While"
            )
            raise n.error("different-frames", _field(n, name), message, hint)
    if n.op in EXIT_OPS and not frame:
        message = f"{n.op} leaves a loop, but its input is not inside one"
        raise n.error("different-frames", "data", message, "a loop begins with Enter")
    if n.op in ENTER_OPS:
        return (*frame, n.attrs["frame_name"])
    return frame[:-1] if n.op in EXIT_OPS else frame


def _place(frame: Frame) -> str:
    return f"inside the loop frame {quoted(frame[-1])}" if frame else "outside every loop frame"


def _field(n: RuleContext, predecessor: str) -> str:
    if n.op in n.body.model.graph.functions:
        return ""
    fields = (name for name, ids in n.inputs.items() if any(t.node == predecessor for t in ids))
    return next(fields, "after")

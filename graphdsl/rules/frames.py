"""Loops made of Enter and Exit: all that a node reads must lie in one frame."""

from __future__ import annotations

from graphdsl.diagnostics import quoted
from graphdsl.ir.graph import Node
from graphdsl.ir.traversal import BACK_EDGE_OPS, topological_order
from graphdsl.registry.traits import ENTER_OPS, EXIT_OPS
from graphdsl.rules.context import BodyContext, Finding, RuleContext, RuleViolation

# The names of the loops round a tensor, outermost first.
Frame = tuple[str, ...]


def findings(scope: BodyContext, ops: set[str]) -> list[Finding]:
    if ops.isdisjoint(ENTER_OPS | EXIT_OPS):
        return []
    found, nodes = [], scope.nodes
    frames: dict[str, Frame] = {}  # of each node's outputs; absent after a mistake
    for node in topological_order(nodes):
        needs = [
            n for n in node.predecessors() if n not in nodes or nodes[n].op not in BACK_EDGE_OPS
        ]
        is_sound = all(need in frames for need in needs) and bool(needs or not node.predecessors())
        if is_sound and scope.inference.accepts(node.name):
            try:
                frames[node.name] = _frame(RuleContext(node, scope), {n: frames[n] for n in needs})
            except RuleViolation as raised:
                found.append(raised.finding)
    return found


def _frame(n: RuleContext, needs: dict[str, Frame]) -> Frame:
    frame = max(needs.values(), key=len, default=())
    for name, other in needs.items():
        if other != frame:
            message = (
                f"{quoted(n.node.name)} runs {_place(frame)}, "
                f"but needs {quoted(name)}, which is {_place(other)}"
            )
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


def _field(n: RuleContext, need: str) -> str:
    node: Node = n.node
    if node.op in n.scope.model.graph.functions:
        return ""
    fields = (
        name for name, tensors in n.inputs.items() if any(tensor.node == need for tensor in tensors)
    )
    return next(fields, "after")

"""Dropout and batch norms that would run as in training, and other random draws."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from graphdsl.analysis.calls import called_functions
from graphdsl.analysis.influence import influencing
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.ir.graph import Function, Graph, Node, Tensor
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import (
    BRANCH_OPS,
    MERGE_OPS,
    PLACEHOLDER_OPS,
    SWITCH_OPS,
    Trait,
    ops_with,
    source_of,
)

_TRAINING_FLAG = re.compile(r"training|is_train|learning_phase|phase_train", re.IGNORECASE)
_BATCH_MOMENTS = re.compile(r"batch_?norm.*/moments/mean", re.IGNORECASE)
_FOR_INFERENCE = "build the model for inference: in a spec, let this follow $training"

_UNIFORM_OPS = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_SCALING_OPS = {"Add", "AddV2", "Sub", "Mul", "Cast", "Identity", "Squeeze", "Reshape"}
_THRESHOLD_OPS = {"Greater", "GreaterEqual", "Less", "LessEqual", "Floor"}
_MASKING_OPS = {"Mul", "Select", "SelectV2"}
_AVERAGING_OPS = {"Assign", "AssignVariableOp", "AssignSub", "AssignSubVariableOp"}
_MOST_HOPS = 5


def check(model: Model, live: set[str], report: Report) -> None:
    """Refuses dropout and batch norms as in training, and warns of other random draws.

    What lies in a branch counts if the branch is sure to be taken, or through a flag that is on.
    """
    graph = model.graph
    if not (anywhere := list(_findings(graph, live, into_branches=True))):
        return
    counting, always = (
        influencing(graph, model.results()),
        live - _between_switch_and_merge(graph, live),
    )
    found = [item for item in _findings(graph, always, into_branches=False) if item[0] in counting]
    for node, message, is_wrong in found:
        _report(node, message, is_wrong, report)
    hidden = [item for item in anywhere if item[0] in counting and item not in found]
    for name in _flags_that_are_on(graph, always) if hidden else ():
        is_wrong = any(is_wrong for *_, is_wrong in hidden)
        _report(graph.nodes[name], f"{quoted(name)} is true", is_wrong, report)


def _report(node: Node, message: str, is_wrong: bool, report: Report) -> None:
    mistake = DiagnosticError("training-mode", message, _FOR_INFERENCE, key=True)
    if is_wrong:
        report.refuse(mistake, node.origin, node.allow)
    elif mistake.code not in node.allow:
        report.add(mistake, node.origin, "warning")


def _findings(
    graph: Graph, names: set[str], into_branches: bool
) -> Iterator[tuple[Node, str, bool]]:
    """Yields each node that acts as in training, a message, and whether that is surely wrong."""
    main = {name: node for name, node in graph.nodes.items() if name in names}
    homes = {
        node: body
        for body in graph.bodies()
        for node in body.nodes.values()
        if node.op in BRANCH_OPS
    }

    def follows(call: Node, function: Function) -> bool:
        return into_branches or call not in homes or _taken(call, homes[call]) == function.name

    called = called_functions(graph, main.values(), follows)
    for nodes in (graph.nodes, *(graph.functions[name].nodes for name in called)):
        uses = Uses(nodes)
        for node in (main if nodes is graph.nodes else nodes).values():
            attrs, subject = node.attrs, quoted(node.name)
            is_random = node.op in ops_with(Trait.RANDOM) and not attrs.get("deterministic")
            may_drop = is_random or node.op in ops_with(Trait.SEEDED)
            if attrs.get("is_training") is True and attrs.get("dropout", True):
                yield node, f"{subject} ({node.op}) has is_training on", True
            elif node.op == "Mean" and _is_batch_mean(node, uses):
                yield node, f"{subject} normalises by the batch's own statistics", True
            elif may_drop and (
                "dropout" in node.name.lower() or (is_random and _masks(node, uses))
            ):
                is_on = not _may_keep_all(node, uses)
                unless = "" if is_on else ", which changes the result unless its rate is 0"
                yield node, f"{subject} draws a dropout mask for each request{unless}", is_on
            elif is_random:
                yield node, f"{subject} draws random numbers for each request", False


def _masks(draw: Node, uses: Uses) -> bool:
    """True if a uniform draw is cut at a threshold, and then zeroes some values."""
    cuts = _reached(draw, uses, _SCALING_OPS, _THRESHOLD_OPS) if draw.op in _UNIFORM_OPS else []
    masked = (n for cut in cuts for n in _reached(cut, uses, {"Cast", "Identity"}, _MASKING_OPS))
    return any(node.op == "Mul" or _selects_zero(node, uses) for node in masked)


def _may_keep_all(draw: Node, uses: Uses) -> bool:
    """True if a dropout's rate is 0, or is the caller's to give, as `keep_prob` usually is."""
    nodes = uses.nodes
    for cut in _reached(draw, uses, _SCALING_OPS, _THRESHOLD_OPS):
        # The mask is `draw >= rate`, or else `floor(keep_prob + draw)`.
        pair = nodes.get(cut.inputs[0].node, cut) if cut.op == "Floor" else cut
        keeping = 1 if cut.op in ("Floor", "Less", "LessEqual") else 0
        for tensor in (t for t in pair.inputs if draw.name not in upstream(nodes, [t.node])):
            rate = nodes[source_of(nodes, tensor).node]
            if rate.op == "PlaceholderWithDefault":
                rate = nodes[source_of(nodes, rate.inputs[0]).node]
            if rate.op == "Const":
                return bool((rate.attrs["value"].array() == keeping).all())
            return any(nodes[name].op in PLACEHOLDER_OPS for name in upstream(nodes, [rate.name]))
    return False


def _selects_zero(select: Node, uses: Uses) -> bool:
    choices = (uses.nodes.get(tensor.node) for tensor in select.inputs[1:])
    return any(
        node.op == "ZerosLike" or (node.op == "Const" and not node.attrs["value"].values.any())
        for node in choices
        if node is not None
    )


def _is_batch_mean(mean: Node, uses: Uses) -> bool:
    """True if it is the variance that both scales a batch and goes into a moving average."""
    if _BATCH_MOMENTS.search(mean.name):
        return True
    scales = _reached(mean, uses, _SCALING_OPS, {"Rsqrt", "Sqrt"})
    return bool(scales and _reached(mean, uses, _SCALING_OPS, _AVERAGING_OPS))


def _reached(start: Node, uses: Uses, through: set[str], wanted: set[str]) -> list[Node]:
    found, front = [], {start}
    for _ in range(_MOST_HOPS):
        front = {other for node in front for other in uses.consumers(node.name, control=False)}
        found += [node for node in front if node.op in wanted]
        front = {node for node in front if node.op in through}
    return found


def _between_switch_and_merge(graph: Graph, live: set[str]) -> set[str]:
    inside: set[str] = set()
    has_switch = any(graph.nodes[name].op in SWITCH_OPS for name in live)
    for node in topological_order(graph.nodes, live if has_switch else ()):
        follows = node.op not in MERGE_OPS and not inside.isdisjoint(node.predecessors())
        if follows or node.op in SWITCH_OPS:
            inside.add(node.name)
    return inside


def _taken(branch: Node, body: Graph) -> str | None:
    """Returns the function that an If or a Case runs, if a constant or a default chooses it."""
    if (choice := _scalar(body.nodes[branch.inputs[0].node], body)) is None:
        return None
    if "branches" in branch.attrs:
        options = branch.attrs["branches"]
        return str(options[choice if 0 <= choice < len(options) else -1].name)
    return str(branch.attrs["then_branch" if choice else "else_branch"].name)


def _flags_that_are_on(graph: Graph, names: set[str]) -> list[str]:
    """Returns the flags of training that are true, as a constant or by default."""
    named = (
        node
        for node in graph.nodes.values()
        if node.name in names and _TRAINING_FLAG.search(node.name)
    )
    flags = [
        n
        for n in named
        if n.op in ("Const", "PlaceholderWithDefault") and _scalar(n, graph) is True
    ]
    defaults = {tensor.node for node in flags for tensor in node.inputs}
    return [node.name for node in flags if node.name not in defaults]


def _scalar(node: Node, body: Graph) -> Any:
    """Returns the one value of a constant or of an input's default, through copies, or None."""
    while node.op in ("Identity", "Squeeze", "PlaceholderWithDefault"):
        node = body.nodes[node.inputs[0].node]
    value = node.attrs["value"] if node.op == "Const" else None
    return value.array().item() if isinstance(value, Tensor) and value.size == 1 else None

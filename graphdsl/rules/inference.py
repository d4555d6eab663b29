"""What is wrong with a model that is shipped for inference, as an export or frozen."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from graphdsl.analysis.calls import MAIN, called_functions
from graphdsl.analysis.file_access import FileAccess
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import BRANCH_OPS, MERGE_OPS, SWITCH_OPS, Trait, ops_with

_TRAINING_FLAG = re.compile(r"training|is_train|learning_phase|phase_train", re.IGNORECASE)
_BATCH_MOMENTS = re.compile(r"batch_?norm.*/moments/mean", re.IGNORECASE)
_FOR_INFERENCE = "build the model for inference: in a spec, let this follow $training"

_UNIFORM_OPS = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_SCALING_OPS = {"Add", "AddV2", "Sub", "Mul", "Cast", "Identity", "Squeeze", "Reshape"}
_THRESHOLD_OPS = {"Greater", "GreaterEqual", "Less", "LessEqual", "Floor"}
_MASKING_OPS = {"Mul", "Select", "SelectV2"}
_AVERAGING_OPS = {"Assign", "AssignVariableOp", "AssignSub", "AssignSubVariableOp"}
_MOST_HOPS = 5


def untrained(model: Model, needed: Container[str], given: Container[str] = ()) -> list[str]:
    """Returns the needed variables that start at random, or that a step trains, less the given."""
    found = (name for name, item in model.variables.items() if item.random or item.trained)
    found = (name for name in found if name in needed and name not in given)
    return [n for n in found if not is_waived("untrained-weights", model.graph.nodes[n].allow)]


def describe_untrained(model: Model, names: list[str]) -> str:
    others = f" and {len(names) - 1:,} more hold their" if names[1:] else " holds its"
    how = "random " if model.variables[names[0]].random else ""
    return f"{quoted(names[0])}{others} {how}initial values"


def check_weights(model: Model, needed: set[str], given: Container[str], report: Report) -> None:
    if names := untrained(model, needed, given):
        message, hint = describe_untrained(model, names), "give trained ones with --weights"
        mistake = DiagnosticError("untrained-weights", message, hint, key=True)
        report.refuse(mistake, model.graph.nodes[names[0]].origin, ())


def check_files(model: Model, names: set[str], report: Report) -> None:
    """Refuses a file that would be left behind: a vocabulary, or a path of this machine.

    Any other access is a warning: a request looks for the file where the model runs.
    """
    access = FileAccess(model)
    for body, node in access.foreign(names):
        sources = (s for _, s in access.path_sources(body, node) if s.name not in model.assets)
        paths = [path for s in sources if s.op == "Const" for path in s.attrs["value"].values]
        if any(node.op in ops_with(Trait.INITIALIZES) or path[:1] == b"/" for path in paths):
            message = f"{quoted(node.name)} ({node.op}) reads a file that would be left behind"
            hint = "in a spec, a file that is written {asset: NAME} goes with the model"
            mistake = DiagnosticError("touches-files", message, hint, key=True)
            report.refuse(mistake, node.origin, node.allow)
        elif node.op not in ops_with(Trait.CALLS_PYTHON) and "touches-files" not in node.allow:
            message = f"{quoted(node.name)} ({node.op}) reaches outside the model where it runs"
            report.warning("touches-files", node.origin, message, key=True)


def check_mode(graph: Graph, live: set[str], report: Report) -> None:
    """Refuses dropout and batch norms as in training, and warns of other random draws.

    What lies in a branch runs only if a flag says so, and is reported through that flag.
    """
    always = live - _between_switch_and_merge(graph, live)
    for node, message, is_wrong in _findings(graph, always, into_branches=False):
        _report(node, message, is_wrong, report)
    if flags := [
        node for name, node in graph.nodes.items() if name in always and _is_on(node, graph)
    ]:
        is_wrong = any(is_wrong for *_, is_wrong in _findings(graph, live, into_branches=True))
        for node in flags:
            _report(node, f"{quoted(node.name)} is true", is_wrong, report)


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
    called = called_functions(
        graph, main.values(), lambda n, _: into_branches or n.op not in BRANCH_OPS
    )
    for nodes in ({MAIN: main} | {name: graph.functions[name].nodes for name in called}).values():
        uses = Uses(nodes)
        for node in nodes.values():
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
                yield node, f"{subject} draws a dropout mask for each request", True
            elif is_random:
                yield node, f"{subject} draws random numbers for each request", False


def _masks(draw: Node, uses: Uses) -> bool:
    """True if a uniform draw is cut at a threshold, and then zeroes some values."""
    cuts = _reached(draw, uses, _SCALING_OPS, _THRESHOLD_OPS) if draw.op in _UNIFORM_OPS else []
    masked = (n for cut in cuts for n in _reached(cut, uses, {"Cast", "Identity"}, _MASKING_OPS))
    return any(node.op == "Mul" or _selects_zero(node, uses) for node in masked)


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


def _is_on(node: Node, graph: Graph) -> bool:
    """True for a flag of training that is true, as a constant or by default."""
    if node.op not in ("Const", "PlaceholderWithDefault") or not _TRAINING_FLAG.search(node.name):
        return False
    if node.op == "PlaceholderWithDefault":
        node = graph.nodes[node.inputs[0].node]
        if _TRAINING_FLAG.search(node.name):
            return False  # the default is reported under its own name
    value = node.attrs["value"] if node.op == "Const" else None
    return bool(value and value.dtype.kind == "bool" and not value.shape and value.array())

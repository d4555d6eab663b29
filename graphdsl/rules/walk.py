"""Applying each rule to the nodes that it is for, in the graph and in its functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.analysis.calls import called_functions
from graphdsl.diagnostics import Report
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import AttrVariable, Function, Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.rules import devices, families, frames, initialization
from graphdsl.rules.context import BodyContext, Finding, Rule, RuleContext, WillRewrite

# With one of these set, XLA compiles the node or function: no kernel of TensorFlow's runs it.
_COMPILED_BY_XLA = ("_XlaMustCompile", "_xla_compile_id", "_tpu_replicate")


def check(
    model: Model,
    inference: ShapeInference,
    device: Device | None,
    report: Report,
    will_rewrite: WillRewrite,
) -> set[str]:
    """Reports what is not waived, and returns the top-level nodes that got an error."""
    failed: set[str] = set()
    # After an error, the node that would fill a table may be missing from the graph.
    unsure = {"never-filled"} if report.failed else set()
    for body, all_found in _by_body(BodyContext(model, inference, device, will_rewrite)):
        found = [item for item in all_found if not is_waived(item.code, item.node.allow)]
        found = [item for item in found if item.code not in unsure]
        broken = {item.node.name for item in found if item.severity == "error"}
        silenced = body.uses.downstream(broken, control=False)
        if len(silenced & broken) == len(broken):  # they lie on one loop
            silenced -= broken
        reported: set[tuple[str, str]] = set()
        for node, severity, code, field, message, hint in found:
            is_beside_error = severity == "warning" and node.name in broken
            if node.name in silenced or is_beside_error or (node.name, field) in reported:
                continue
            reported.add((node.name, field))
            origin = registry.field_origin(node, field) if field else node.origin
            add = report.error if severity == "error" else report.warning
            add(code, origin, message, hint)
        if body.inference is inference:
            failed = broken
    return failed


def findings(
    model: Model,
    inference: ShapeInference,
    device: Device | None,
    will_rewrite: WillRewrite = lambda *_: False,
) -> Iterator[Finding]:
    """Yields every finding, waived or not. A node passes once it allows each of their codes."""
    for _, found in _by_body(BodyContext(model, inference, device, will_rewrite)):
        yield from found


def _by_body(top: BodyContext) -> Iterator[tuple[BodyContext, list[Finding]]]:
    graph = top.model.graph
    found, ops = _visit(top, graph.nodes.values())
    yield top, found + initialization.findings(top, ops)
    for name in called_functions(graph, graph.nodes.values(), _is_interpreted):
        function = graph.functions[name]
        body = replace(top, inference=ShapeInference(graph.body(function)))
        yield body, _visit(body, _nodes_that_run(function))[0]


class _Plan(NamedTuple):
    """What is cached for one op, so that a node without rules costs two look-ups."""

    key: Callable[[dict[str, Any]], Any]
    placeable: set[Any]  # the values of `key`, each with a requested device, known to be placeable
    rules: list[Rule]


def _visit(body: BodyContext, nodes: Iterable[Node]) -> tuple[list[Finding], set[str]]:
    """Returns the findings for the nodes, and the set of their ops."""
    found: list[Finding] = []
    plans: dict[str, _Plan] = {}
    for node in nodes:
        plan = plans.get(node.op)
        if plan is None:
            plan = plans[node.op] = _plan(node.op, body)
        key, placeable, rules = plan
        try:
            placing = (key(node.attrs), node.device)
        except KeyError:  # a file may lack an attribute, and then TensorFlow refuses the node
            continue
        if placing in placeable and not rules:
            continue
        if placing not in placeable:
            if devices.is_placeable(node, body.device):
                placeable.add(placing)
            else:
                found += RuleContext(node, body).apply([devices.device_syntax])
                rules = [devices.placement, *rules]
        if _is_checkable(node, body):
            found += RuleContext(node, body).apply(rules)
    return found + frames.findings(body, set(plans)), set(plans)


def _plan(op: str, body: BodyContext) -> _Plan:
    if op in body.model.graph.functions:
        return _Plan(bool, set(), families.CALL_RULES)
    signature = registry.find(op)
    if signature is None:
        return _Plan(bool, set(), [])
    names = [name for name in devices.deciding_attrs(op) if name in signature.attrs]
    return _Plan(itemgetter(*names) if names else bool, set(), families.rules_for(op))


def _is_checkable(node: Node, body: BodyContext) -> bool:
    if _is_compiled(node.attrs):
        return False
    if node.op in body.model.graph.functions:
        return body.inference.accepts(node.name)
    op = registry.find(node.op)
    is_whole = op is not None and op.attrs.keys() <= node.attrs.keys()
    return is_whole and body.inference.accepts(node.name)


def _is_compiled(attrs: dict[str, Any]) -> bool:
    return any(map(attrs.get, _COMPILED_BY_XLA))


def _is_interpreted(call: Node, function: Function) -> bool:
    return not _is_compiled(call.attrs) and not _is_compiled(function.attrs)


def _nodes_that_run(function: Function) -> list[Node]:
    """Returns the nodes that TensorFlow places after pruning a body, less generic ones."""
    nodes = function.nodes
    kept = upstream(nodes, function.roots()) - set(function.args)
    if function.generics:  # such a node has no dtype until the call
        generic = {name for name, node in nodes.items() if _is_generic(node.attrs.values())}
        kept -= generic | Uses(nodes).downstream(generic, control=False)
    return [node for name, node in nodes.items() if name in kept]


def _is_generic(values: Iterable[Any]) -> bool:
    return any(isinstance(value, AttrVariable) for value in values)

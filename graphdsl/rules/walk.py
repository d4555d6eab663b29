"""Taking every rule to every node that it is for, in the graph and in its functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.analysis.calls import called_functions
from graphdsl.diagnostics import Report
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import AttrVariable, Function, Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.rules import devices, families, frames, initialization
from graphdsl.rules.context import (
    BodyContext,
    Finding,
    NotStatic,
    Rule,
    RuleContext,
    RuleViolation,
    WillRewrite,
)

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
    for scope, all_found in _by_scope(BodyContext(model, inference, device, will_rewrite)):
        found = [item for item in all_found if item.code not in item.node.allow]
        broken = {item.node.name for item in found if item.severity == "error"}
        silenced = scope.uses.downstream(broken, control=False)
        if len(silenced & broken) == len(broken):  # they lie on one loop
            silenced -= broken
        told: set[tuple[str, str]] = set()
        for node, severity, code, field, message, hint in found:
            is_beside_error = severity == "warning" and node.name in broken
            if node.name in silenced or is_beside_error or (node.name, field) in told:
                continue
            told.add((node.name, field))
            origin = registry.field_origin(node, field) if field else node.origin
            tell = report.error if severity == "error" else report.warning
            tell(code, origin, message, hint)
        if scope.inference is inference:
            failed = broken
    return failed


def findings(
    model: Model,
    inference: ShapeInference,
    device: Device | None,
    will_rewrite: WillRewrite = lambda *_: False,
) -> Iterator[Finding]:
    """All that the rules find, waived or not: a node passes once it allows each of its codes."""
    for _, found in _by_scope(BodyContext(model, inference, device, will_rewrite)):
        yield from found


def _by_scope(top: BodyContext) -> Iterator[tuple[BodyContext, list[Finding]]]:
    graph = top.model.graph
    found, ops = _visit(top, graph.nodes.values())
    yield top, found + initialization.findings(top, ops)
    for name in called_functions(graph, graph.nodes.values(), _is_interpreted):
        function = graph.functions[name]
        scope = BodyContext(
            top.model, ShapeInference(graph.body(function)), top.device, top.will_rewrite
        )
        yield scope, _visit(scope, _nodes_that_run(function))[0]


class _Plan(NamedTuple):
    """What is known of one op so far, so that a plain node costs two look-ups."""

    key: Callable[[dict[str, Any]], Any]
    placeable: set[Any]  # the values of `key`, each with a pin, that have been found fine
    rules: list[Rule]


def _visit(scope: BodyContext, nodes: Iterable[Node]) -> tuple[list[Finding], set[str]]:
    """The findings, and the ops that were met."""
    found: list[Finding] = []
    plans: dict[str, _Plan] = {}
    for node in nodes:
        plan = plans.get(node.op)
        if plan is None:
            plan = plans[node.op] = _plan(node.op, scope)
        key, placeable, rules = plan
        try:
            placing = (key(node.attrs), node.device)
        except KeyError:  # a file may lack an attribute, and then TensorFlow refuses the node
            continue
        if placing in placeable and not rules:
            continue
        if placing not in placeable:
            if devices.is_placeable(node, scope.device):
                placeable.add(placing)
            else:
                _apply([devices.device_syntax], RuleContext(node, scope), found)
                rules = [devices.placement, *rules]
        if _is_checkable(node, scope):
            _apply(rules, RuleContext(node, scope), found)
    return found + frames.findings(scope, set(plans)), set(plans)


def _plan(op: str, scope: BodyContext) -> _Plan:
    signature = None if op in scope.model.graph.functions else registry.find(op)
    if signature is None:
        return _Plan(bool, set(), [])
    names = [name for name in devices.deciding_attrs(op) if name in signature.attrs]
    return _Plan(itemgetter(*names) if names else bool, set(), families.rules_for(op))


def _is_checkable(node: Node, scope: BodyContext) -> bool:
    if node.op in scope.model.graph.functions or _is_compiled(node.attrs):
        return False
    op = registry.find(node.op)
    is_whole = op is not None and op.attrs.keys() <= node.attrs.keys()
    return is_whole and scope.inference.accepts(node.name)


def _is_compiled(attrs: dict[str, Any]) -> bool:
    return any(map(attrs.get, _COMPILED_BY_XLA))


def _apply(rules: list[Rule], site: RuleContext, found: list[Finding]) -> None:
    for rule in rules:
        try:
            rule(site)
        except NotStatic:
            pass
        except RuleViolation as raised:
            found.append(raised.finding)


def _is_interpreted(call: Node, function: Function) -> bool:
    return not _is_compiled(call.attrs) and not _is_compiled(function.attrs)


def _nodes_that_run(function: Function) -> list[Node]:
    """TensorFlow prunes a body before placing it. A generic node has no dtype until the call."""
    nodes = function.nodes
    kept = upstream(nodes, function.roots()) - set(function.args)
    if function.generics:
        generic = {name for name, node in nodes.items() if _is_generic(node.attrs.values())}
        kept -= generic | Uses(nodes).downstream(generic, control=False)
    return [node for name, node in nodes.items() if name in kept]


def _is_generic(values: Iterable[Any]) -> bool:
    return any(isinstance(value, AttrVariable) for value in values)

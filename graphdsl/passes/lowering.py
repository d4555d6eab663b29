"""Rewriting a graph so that it runs on a CPU, or on a GPU, under the same names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice

from graphdsl.diagnostics import DiagnosticError, Report
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import AttrVariable, Graph, Node
from graphdsl.passes import cudnn, gpu_requests, layout, pooling
from graphdsl.passes.rewriter import RewriteContext, Rewriter

# A rewrite that adds no node has left its own as it was.
Rewrites = Mapping[str, Callable[[Rewriter], None]]

# In turn: what one pass writes, a later one may rewrite.
_PASSES: dict[Device, tuple[Rewrites, ...]] = {
    "cpu": (cudnn.PORTABLE | layout.REWRITES, pooling.REWRITES),
    "gpu": (cudnn.TO_V3,),
}
_OPS = {device: frozenset().union(*passes) for device, passes in _PASSES.items()}


def will_rewrite(node: Node, device: Device) -> bool:
    """Whether `lower` sees to it that this op runs. Dropping a pin does not count."""
    return any(_applies(rewrites, node) for rewrites in _PASSES[device])


def lower(graph: Graph, device: Device, report: Report) -> Graph:
    """A graph for the device, which is `graph` itself if nothing has to change."""
    ops, ordinary = _OPS[device], True
    for body in graph.bodies():
        ordinary = ordinary and not any(n.op in ops or n.device for n in body.nodes.values())
    if ordinary:
        return graph
    if device == "cpu":
        graph = gpu_requests.without_gpu_requests(graph, report)
    for rewrites in _PASSES[device]:
        graph = _apply(rewrites, graph, report)
    return graph


def _applies(rewrites: Rewrites, node: Node) -> bool:
    if node.op not in rewrites or any(type(v) is AttrVariable for v in node.attrs.values()):
        return False
    return rewrites[node.op] is not layout.channels_last or layout.is_channels_first(node)


def _apply(rewrites: Rewrites, graph: Graph, report: Report) -> Graph:
    chosen = [
        [node for node in body.nodes.values() if node.op in rewrites and _applies(rewrites, node)]
        for body in graph.bodies()
    ]
    if not any(chosen):
        return graph
    result, changed = graph.copy(), False
    for nodes, original, body in zip(chosen, graph.bodies(), list(result.bodies()), strict=True):
        site = RewriteContext(original, body)
        added = {node.name: _rewrite(rewrites, site, node, report) for node in nodes}
        if any(added.values()):
            changed = True
            _keep_order(site, added)
    return result if changed else graph


def _rewrite(rewrites: Rewrites, site: RewriteContext, node: Node, report: Report) -> list[Node]:
    """The nodes that take the place of `node`. The last has its name."""
    nodes, before, writer = site.graph.nodes, len(site.graph.nodes), Rewriter(site, node)
    try:
        rewrites[node.op](writer)
    except DiagnosticError as mistake:
        report.add(mistake, node.origin)
    if nodes[node.name] is node:
        return []
    added = list(islice(reversed(nodes.values()), len(nodes) - before + 1))[::-1]
    writer.settle(added)
    return added


def _keep_order(site: RewriteContext, added: Mapping[str, list[Node]]) -> None:
    """Moves new nodes to where the old one stood, for consumers that read a graph in order."""
    nodes = site.graph.nodes
    nodes.clear()
    for name, node in site.original.nodes.items():
        for item in added.get(name) or (node,):
            nodes[item.name] = item

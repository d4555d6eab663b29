"""Dropping the pins to a GPU from a graph that is to run without one."""

from __future__ import annotations

import re
from dataclasses import replace

from graphdsl.diagnostics import Report, quoted
from graphdsl.ir.graph import Graph, Node

_GPU_PART = re.compile(r"(^|/)(device:)?(xla_)?gpu(:[^/]*)?(?=/|$)", re.IGNORECASE)
_MOST_WARNINGS = 5  # for one device string


def without_gpu_requests(graph: Graph, report: Report) -> Graph:
    """The job, replica and task of a pin stay."""
    devices = {node.device for body in graph.bodies() for node in body.nodes.values()}
    left = {device: _GPU_PART.sub("", device) for device in devices if _GPU_PART.search(device)}
    if not left:
        return graph
    graph = graph.copy()
    pinned: dict[str, list[Node]] = {}
    for body in graph.bodies():
        for node in [node for node in body.nodes.values() if node.device in left]:
            body.nodes[node.name] = replace(node, device=left[node.device])
            if "gpu-pin-dropped" not in node.allow:
                pinned.setdefault(node.device, []).append(node)
    for nodes in pinned.values():
        if len(nodes) > _MOST_WARNINGS:
            _warn(report, nodes[0], f" and {len(nodes) - 1} other nodes are")
        else:
            for node in nodes:
                _warn(report, node, " is")
    return graph


def _warn(report: Report, node: Node, rest_of_subject: str) -> None:
    report.warning(
        "gpu-pin-dropped",
        node.origin.at("device"),
        f"{quoted(node.name)}{rest_of_subject} pinned to {quoted(node.device)}, "
        "and will run on the CPU instead",
        "remove the pin, and TensorFlow uses a GPU wherever there is one",
    )

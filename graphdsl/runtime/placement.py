"""Placing variables and other resources where all of their users can run.

A session that places only what each call needs puts a resource for good where its first call
does, and that call is the initializer, which knows nothing of the other users.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis.resources import Resource, find_resources
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.traversal import reachable

_CPU = "/device:CPU:0"


def pin_resources(graph: Graph) -> Graph:
    """Pins each resource to the device that TensorFlow would choose if it saw the whole graph."""
    resources = find_resources(graph)
    taken: dict[int, list[Resource]] = defaultdict(list)  # by each node's identity
    for resource in resources:
        for access in resource.accesses:
            taken[id(access.node)].append(resource)
    devices: dict[int, str] = {}
    for resource in resources:
        if id(resource.handle) not in devices:
            # The resources that one node takes share a device.
            group = list(
                reachable([resource], lambda r: (o for a in r.accesses for o in taken[id(a.node)]))
            )
            devices |= dict.fromkeys((id(r.handle) for r in group), _device_for(group, graph))
    if not any(devices.values()):
        return graph
    return graph.map_nodes(lambda n: replace(n, device=d) if (d := devices.get(id(n))) else n)


def _device_for(group: Sequence[Resource], graph: Graph) -> str:
    handles = [resource.handle for resource in group]
    users = [access.node for resource in group for access in resource.accesses]
    if any(map(_needs_cpu, (*handles, *users))):
        return _CPU
    # A resource's own request overrules its users', and one inside a function has no say.
    outer = (node for node in users if graph.nodes.get(node.name) is node)
    return next((node.device for node in (*handles, *outer) if node.device), "")


def _needs_cpu(node: Node) -> bool:
    on_cpu, on_gpu = (registry.has_kernel(node.op, node.attrs, kind) for kind in ("CPU", "GPU"))
    return on_cpu and not on_gpu

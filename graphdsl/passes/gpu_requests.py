"""Dropping the requests for a GPU from a graph that is to run without one."""

from __future__ import annotations

from graphdsl.diagnostics import quoted
from graphdsl.ir.devices import DeviceSpec, with_devices
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext

_MOST_WARNINGS = 5  # for one device string


def drop_gpu_requests(model: Model, context: PassContext) -> Model:
    """Drops the GPU from each requested device, with a warning. The job, replica and task stay."""
    graph, report, moved = model.graph, context.report, dict[str, list[Node]]()
    result = with_devices(graph, DeviceSpec.without_gpu)
    for before, after in zip(graph.bodies(), result.bodies(), strict=True):
        for name, node in before.nodes.items() if result is not graph else ():
            if node is not after.nodes[name] and "gpu-pin-dropped" not in node.allow:
                moved.setdefault(node.device, []).append(node)
    for nodes in moved.values():
        rest = f" and {len(nodes) - 1} other nodes are" if len(nodes) > _MOST_WARNINGS else " is"
        for node in nodes[:1] if len(nodes) > _MOST_WARNINGS else nodes:
            message = f"{quoted(node.name)}{rest} pinned to {quoted(node.device)}, "
            message += "and will run on the CPU instead"
            hint = "remove the pin, and TensorFlow uses a GPU wherever there is one"
            report.warning("gpu-pin-dropped", node.origin.at("device"), message, hint)
    return model.with_graph(result)

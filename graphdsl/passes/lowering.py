"""Rewriting a graph so that it runs on a CPU, or on a GPU, under the same names."""

from __future__ import annotations

from functools import partial

from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.passes import cudnn, layout, pooling
from graphdsl.passes.gpu_requests import drop_gpu_requests
from graphdsl.passes.manager import Pass, PassContext, run_passes
from graphdsl.passes.patterns import Pattern, apply_patterns, matching

# Applied in turn, so what one table writes, a later one may rewrite.
_TABLES: dict[Device | None, list[list[Pattern]]] = {
    "cpu": [[*cudnn.PORTABLE, layout.CHANNELS_LAST], [pooling.SAFE_SECOND_GRADIENT]],
    "gpu": [[cudnn.TO_V3]],
    None: [],
}


def lower(model: Model, context: PassContext) -> Model:
    """Rewrites whatever would not run, or would be wrong, on the context's device."""
    passes: list[Pass] = [drop_gpu_requests] if context.device == "cpu" else []
    passes += (partial(apply_patterns, patterns=table) for table in _TABLES[context.device])
    return run_passes(model, passes, context.report, context.device)


def will_rewrite(node: Node, device: Device | None) -> bool:
    """True if `lower` has a pattern for this node, which then needs no kernel of its own."""
    return any(matching(table, node) for table in _TABLES[device])

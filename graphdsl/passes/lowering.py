"""Rewriting a graph so that it runs on a CPU, or on a GPU, under the same names."""

from __future__ import annotations

from functools import partial

from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.passes import (
    accumulation,
    block_lstm,
    cudnn,
    empty_gradients,
    fusions,
    grouped_convolution,
    layout,
    pooling,
)
from graphdsl.passes.gpu_requests import drop_gpu_requests
from graphdsl.passes.host_nodes import place_bodies_by_node
from graphdsl.passes.manager import Pass, PassContext, run_passes
from graphdsl.passes.patterns import Pattern, apply_patterns, matching
from graphdsl.passes.xla import pass_variables_once
from graphdsl.rules.devices import requested_type


def _where_pinned(*patterns: Pattern) -> list[Pattern]:
    """Returns a CPU's patterns for the nodes that a graph for a GPU pins to the CPU."""

    def matches(pattern: Pattern, node: Node) -> bool:
        return requested_type(node.device) == "CPU" and pattern.matches(node)

    return [pattern._replace(matches=partial(matches, pattern)) for pattern in patterns]


# Applied in turn, so what one table writes, a later one may rewrite.
_TABLES: dict[Device | None, list[list[Pattern]]] = {
    "cpu": [[*cudnn.PORTABLE, layout.CHANNELS_LAST]],
    "gpu": [[*_where_pinned(*cudnn.PORTABLE, layout.CHANNELS_LAST), cudnn.FOR_GPU]],
    None: [],
}
# For kernels that run, but give a wrong result. A graph for a GPU runs some nodes on the CPU too.
_CORRECTIONS: dict[Device, list[list[Pattern]]] = {
    "cpu": [
        [pooling.SAFE_SECOND_GRADIENT, block_lstm.ZEROED_GATES, accumulation.IN_FLOAT32],
        [grouped_convolution.GRADIENTS],
        [empty_gradients.DEPTHWISE_FILTER],
    ],
    "gpu": [
        [pooling.HELD_SECOND_GRADIENT, block_lstm.ZEROED_GATES],
        _where_pinned(accumulation.IN_FLOAT32),
        _where_pinned(grouped_convolution.GRADIENTS),
        _where_pinned(empty_gradients.DEPTHWISE_FILTER),
    ],
}


def lower(model: Model, context: PassContext) -> Model:
    """Rewrites whatever would not run, or would be wrong, on the context's device."""
    if (device := context.device) is None:
        return model
    passes: list[Pass] = [rewrite_ops, pass_variables_once]
    passes += [*fusions.SAFEGUARDS, fusions.reshape_empty_batches]
    passes += [place_bodies_by_node] if device == "gpu" else []
    return run_passes(model, passes, context.report, device)


def rewrite_ops(model: Model, context: PassContext) -> Model:
    """The first part of `lower`: single ops, and not yet the chains that they form."""
    if (device := context.device) is None:
        return model
    passes: list[Pass] = [drop_gpu_requests] if device == "cpu" else []
    tables = _TABLES[device] + _CORRECTIONS[device]
    passes += (partial(apply_patterns, patterns=table) for table in tables)
    return run_passes(model, passes, context.report, device)


def will_rewrite(node: Node, device: Device | None) -> bool:
    """True if `lower` replaces this node by other ops, so that it needs no kernel of its own."""
    return any(matching(table, node) for table in _TABLES[device])

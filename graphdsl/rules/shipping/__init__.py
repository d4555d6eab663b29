"""What is wrong with a model that is shipped for inference, as an export or frozen."""

from __future__ import annotations

from collections.abc import Collection

from graphdsl.diagnostics import Report
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.rules.shipping import left_behind, training_mode, untrained
from graphdsl.runtime.undeclared import require_weights


def check(
    model: Model, live: set[str], filling: list[str], weights: Collection[str], report: Report
) -> None:
    """`live` nodes run for a request, and `filling` initializers when the model is loaded."""
    runs = live | upstream(model.graph.nodes, filling)
    untrained.check(model, runs, weights, report)
    require_weights(model, runs, weights, report)
    training_mode.check(model, live, report)
    left_behind.check(model, runs, report)

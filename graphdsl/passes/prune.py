"""Keeping only the part of a model that some nodes need."""

from __future__ import annotations

from collections.abc import Iterable

from graphdsl.edit.prune import prune_graph
from graphdsl.edit.startup import part_for
from graphdsl.formats.init_ops import started_for
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.passes.manager import PassContext


def prune(model: Model, context: PassContext, roots: Iterable[str]) -> Model:
    """Prunes to `roots`, the inputs and start-up, and drops gradient requests that nothing uses."""
    roots = [*roots, *(item.tensor.node for item in model.inputs.values()), *model.startup_roots()]
    roots += [variable.value.node for variable in model.variables.values()]
    needed = upstream(model.graph.nodes, roots)
    for request in reversed(model.gradients):
        if not needed.isdisjoint(request.results):
            needed |= upstream(model.graph.nodes, request.results, fed=needed)
    is_whole = len(needed) == len(model.graph.nodes)
    return model if is_whole else model.with_graph(prune_graph(model.graph, needed))


def keep_needed(model: Model, context: PassContext) -> Model:
    """Prunes to the outputs and signatures, and to the start-up of the state that they use."""
    roots = [*model.roots(Purpose.RUN), *(item.tensor.node for item in model.inputs.values())]
    model = prune(started_for(model, roots), context, roots)
    is_spec = model.declares_variables and model.init_is_known
    return part_for(model, roots) if is_spec and not model.gradients else model

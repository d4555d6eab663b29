"""The nodes of the main graph that callers know by name."""

from __future__ import annotations

from typing import NamedTuple

from graphdsl.analysis.calls import having_effects
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import PLACEHOLDER_OPS, Trait


class Boundary(NamedTuple):
    fed: frozenset[str]  # may be given another value, so nothing is assumed of it
    kept: frozenset[str]  # may be fed, fetched or run, so it keeps its name and its value
    fetched: frozenset[TensorId]
    weights: frozenset[str] = frozenset()  # constants that may go, but are not merged or renamed


def boundary_of(model: Model) -> Boundary:
    """Returns what the model names, and what a loader would run to train, save or restore."""
    graph, nodes = model.graph, model.graph.nodes
    fed = model.preserved() | {name for name, node in nodes.items() if node.op in PLACEHOLDER_OPS}
    fed.update(item.tensor.node for s in model.signatures.values() for item in s.inputs.values())
    # An old Saver's path is a plain constant.
    for name in upstream(nodes, having_effects(graph, Trait.READS_FILE | Trait.WRITES_FILE)):
        value = nodes[name].attrs.get("value") if nodes[name].op == "Const" else None
        if value and value.dtype is dtypes.STRING and not value.shape:
            fed.add(name)
    uses, acting = Uses(nodes), having_effects(graph, Trait.ACTS)
    acting += uses.downstream(acting, control=True)
    targets = (name for name in acting if not uses.consumers(name, control=True))
    kept = fed.union(targets, *map(model.roots, Purpose))
    fetched = (*model.results(), *(step.loss for step in model.steps.values()))
    return Boundary(frozenset(fed), frozenset(kept), frozenset(fetched))

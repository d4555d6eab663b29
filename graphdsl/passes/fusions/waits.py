"""Arithmetic that something waits for, which Grappler may move a read out from under.

It turns `(read * 2) * 3` into `read * (2 * 3)`, and the inner product keeps its name. A write that
waited for that product then no longer waits for the read. A node that it must keep is not changed.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.calls import effects, having_effects
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order
from graphdsl.passes.fusions.sites import KEPT
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import Trait

_REGROUPED = frozenset({"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "BiasAdd"})


def keep_waited_arithmetic(model: Model, context: PassContext) -> Model:
    if Trait.WRITES_STATE not in effects(model.graph.nodes.values(), model.graph):
        return model
    return edit_bodies(model, _mark)


def _mark(editor: GraphEditor) -> None:
    graph, uses = editor.original, editor.uses
    waited = {name for node in graph.nodes.values() for name in node.control_inputs}
    acting = set(having_effects(graph, Trait.STATE) if waited else ())
    if waited <= acting:
        return
    # Grappler hands a control edge on past a copy, and past a node whose value is not used.
    unused, found = set[str](), []
    for node in reversed(list(topological_order(graph.nodes, sorted(waited - acting)))):
        if node.name in waited and node.name not in acting:
            if unused.issuperset(n.name for n in uses.consumers(node.name, control=False)):
                unused.add(node.name)
            elif node.op in _REGROUPED and KEPT not in node.attrs:
                found.append(node)
            if node.name in unused or node.op == "Identity":
                waited.update(tensor.node for tensor in node.inputs)
    after_state = uses.downstream(acting, control=True) if found else set()
    for node in (node for node in found if node.name in after_state):
        editor.update(replace(node, attrs=node.attrs | {KEPT: True}))

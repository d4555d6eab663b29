"""Naming each node on standard error before it runs."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from graphdsl.analysis.calls import having_effects
from graphdsl.analysis.liveness import conditional
from graphdsl.debugging.probes import dtype_of
from graphdsl.debugging.sites import Place, Site
from graphdsl.diagnostics.rendering import printable
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.traversal import topological_order
from graphdsl.registry.traits import STRUCTURAL_OPS, Trait

_SILENT_OPS = STRUCTURAL_OPS | {"Const", "NoOp"}


def add_tracing(site: Site, editor: GraphEditor, skipped: Container[str] = ()) -> None:
    """Makes the nodes run one after another, so that the last one named is the one running.

    A node that may be dead, or may wait for another, stays out of that chain: it would stop it.
    """
    body = editor.original
    blocking = having_effects(body, Trait.BLOCKS)
    apart = conditional(body.nodes).union(blocking, editor.uses.downstream(blocking, control=True))
    previous: tuple[str, ...] = ()
    for original in topological_order(site.nodes):
        if original.op in _SILENT_OPS or original.name in skipped:
            continue
        node, assembler = editor.body.nodes[original.name], editor.assembler(original)
        is_chained = node.name not in apart
        # A control edge would follow neither side of a Switch, and would run a node that is fed.
        values = (
            tensor for tensor in node.inputs if not dtype_of(tensor, editor.body).is_reference
        )
        ready = [assembler.add("Identity", tensor).node for tensor in values]
        after = tuple(dict.fromkeys((*ready, *node.control_inputs, *(previous * is_chained))))
        text = assembler.constant(_line(Place(site, original)))
        editor.update(replace(editor.body.nodes[text.node], control_inputs=after, device=""))
        named = assembler.add("PrintV2", text)
        editor.update(replace(editor.body.nodes[named.node], device=""))
        editor.update(replace(node, control_inputs=(*node.control_inputs, named.node)))
        previous = (node.name,) if is_chained else previous


def _line(place: Place) -> str:
    span = place.span()
    where = f" at {span.file}:{span.line}" if span.line else ""
    return printable(f"running {place.path} ({place.node.op}){where}")

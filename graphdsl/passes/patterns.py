"""Applying a table of patterns, each of which rewrites one node, to every body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphdsl.analysis.tensor_names import named_ports
from graphdsl.diagnostics import DiagnosticError
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import AttrVariable, Graph, Node, TensorId
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.passes.rewriter import RewriteContext, Rewriter


class Pattern(NamedTuple):
    """`matches` sees the node alone. `rewrite` knows shapes too, and may leave it as it is."""

    ops: frozenset[str]
    rewrite: Callable[[Rewriter], None]
    matches: Callable[[Node], bool] = lambda _: True


def matching(patterns: Iterable[Pattern], node: Node) -> Pattern | None:
    """Returns the first pattern for a node. A generic node has none: its dtype is not yet known."""
    is_generic = AttrVariable in map(type, node.attrs.values())
    return next(
        (p for p in patterns if not is_generic and node.op in p.ops and p.matches(node)), None
    )


def apply_patterns(model: Model, context: PassContext, patterns: Sequence[Pattern]) -> Model:
    """Rewrites each matching node once. What a pattern writes is not matched again."""
    ops = {op for pattern in patterns for op in pattern.ops}
    aliases: dict[str, TensorId] = {}

    def edit(editor: GraphEditor) -> None:
        site = RewriteContext(editor, context.shapes(editor.name), context.uses(editor.name), {})
        for node in editor.original.nodes.values():
            if node.op in ops and (pattern := matching(patterns, node)):
                try:
                    pattern.rewrite(Rewriter(site, node))
                except DiagnosticError as mistake:
                    context.report.add(mistake, node.origin)
                if not editor.function and editor.body.nodes.get(node.name, node).op != node.op:
                    aliases.update(_output_names(node, model))

    result = edit_bodies(model, edit, generic=True)
    result = _without_unread(result, model.graph) if result.graph is not model.graph else result
    return replace(result, aliases=aliases | result.aliases) if aliases else result


def _without_unread(model: Model, before: Graph) -> Model:
    """Drops the new nodes that no old one needs, which would be taken for a GraphDef's outputs."""
    nodes = model.graph.nodes
    needed = upstream(nodes, [*before.nodes, *model.roots(Purpose.RUN)])
    kept = {name: node for name, node in nodes.items() if name in needed}
    return model if len(kept) == len(nodes) else model.with_graph(replace(model.graph, nodes=kept))


def _output_names(node: Node, model: Model) -> dict[str, TensorId]:
    """Returns the names such as `rnn.output_h`, which can still be fetched under another op."""
    found: dict[str, TensorId] = {}
    for output, ports in named_ports(node, model.graph).items():
        name = f"{node.name}.{output}"
        if isinstance(ports, int):
            found[name] = TensorId(node.name, ports)
        else:
            found |= {f"{name}:{i}": TensorId(node.name, port) for i, port in enumerate(ports)}
    return found

"""Variables that no entry of `variables` declares, as in a GraphDef or a SavedModel."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from graphdsl.analysis.resources import assignment, find_resources, shared_name
from graphdsl.diagnostics import DiagnosticError, Report, listed, quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Graph, Node, TensorId
from graphdsl.ir.model import Model, Variable
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import VARIABLE_OPS

# For each variable, a tensor to feed and a node that assigns it.
Loaders = dict[str, tuple[TensorId, str]]


def undeclared_variables(model: Model) -> dict[str, Variable]:
    """Returns them by their nodes' names. Of each, only the name, dtype and shape hold."""
    found = {}
    for name, node in model.graph.nodes.items():
        if node.op in VARIABLE_OPS and shared_name(node) not in model.variables:
            dtype, dims = node.attrs.get("dtype"), getattr(node.attrs.get("shape"), "dims", None)
            if isinstance(dtype, DType) and dtype.kind != "handle":
                # The oldest op cannot tell a scalar from an unknown shape.
                is_open = node.op == "Variable" and not dims
                found[name] = Variable(name, dtype, None if is_open else dims)
    return found


def with_loaders(graph: Graph, names: Collection[str]) -> tuple[Graph, Loaders]:
    """Returns the graph with the nodes that give these variables their weights."""
    graph, loaders = replace(graph, nodes=dict(graph.nodes)) if names else graph, {}
    for node in map(graph.nodes.__getitem__, names):
        assembler = Assembler(graph, f"{node.name}/load", node.origin)
        value, (op, attrs) = assembler.placeholder(node.attrs["dtype"], None), assignment(node)
        loaders[node.name] = value, assembler.add(op, TensorId(node.name), value, **attrs).node
    return graph, loaders


def require_weights(model: Model, needed: set[str], given: Iterable[str], report: Report) -> None:
    """Refuses weights that leave out a variable which `needed` nodes read, and do not set.

    A spec's own variables are checked with the file. Only here is it known which others count.
    """
    nodes = model.graph.nodes
    covered = {shared_name(nodes[name]) if name in nodes else name for name in given}
    if not covered or model.variables or (model.kind == "spec" and model.init_is_known):
        return
    saved = upstream(nodes, [model.restore.op]) if model.restore else nodes.keys()
    # Outside the scopes that weights are given for, a model's own checkpoint has the values.
    scopes = getattr(given, "scopes", [""]) if model.restore and model.restore.has_values else [""]

    def is_lacking(node: Node) -> bool:
        is_weight = node.op in VARIABLE_OPS and node.attrs["dtype"].kind not in ("string", "handle")
        is_meant = any(f"{node.name}/".startswith(scope) for scope in scopes)
        return is_weight and is_meant and node.name in saved and shared_name(node) not in covered

    uses = Uses(nodes)
    lacking = [
        variable.handle
        for variable in find_resources(model.graph, is_lacking)
        if not needed.isdisjoint(variable.entries) and not variable.is_set_first(uses, needed)
    ]
    if lacking:
        message = f"there are no weights for {listed([quoted(n.name, 200) for n in lacking])}"
        hint = "they are of another model, or were saved under other names"
        mistake = DiagnosticError("untrained-weights", message, hint, key=True)
        report.refuse(mistake, lacking[0].origin)

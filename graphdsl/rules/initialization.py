"""Tables and hand-made variables that are read, but that nothing initializes first."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.analysis.resources import Resource, find_resources, shared_name
from graphdsl.diagnostics import Severity, quoted
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import STATIC_TABLE_OPS, VARIABLE_OPS
from graphdsl.rules.context import BodyContext, Finding

_STARTING_EMPTY = STATIC_TABLE_OPS | VARIABLE_OPS


def starting_empty(model: Model) -> list[Resource]:
    """Returns the resources that cannot be read until something in the spec fills them."""
    return find_resources(
        model.graph, lambda n: n.op in _STARTING_EMPTY and shared_name(n) not in model.variables
    )


def findings(body: BodyContext, ops: set[str]) -> list[Finding]:
    """Finds each resource that is read before it is initialized. `ops` are the main graph's."""
    model = body.model
    if ops.isdisjoint(_STARTING_EMPTY) and not model.graph.functions:
        return []
    resources = starting_empty(model)
    at_start = upstream(body.nodes, model.startup_roots() if resources else ())
    initializing = {access.entry for resource in resources for access in resource.initializers()}
    waiting = initializing | body.uses.downstream(initializing, control=True)
    found = []
    for resource in resources:
        initializers = resource.initializers()
        names = [access.entry for access in initializers]
        # A graph from TensorFlow leaves it to its loader to run an `init` or a restore.
        is_loaded = resource.handle.op in VARIABLE_OPS and any(
            entry != node.name or body.uses.consumers(entry, control=True)
            for entry, node in initializers
        )
        if not is_loaded and at_start.isdisjoint(names):
            early = (a for a in resource.readers() if not (names and a.entry in waiting))
            if reader := next((a.node for a in early if body.inference.accepts(a.entry)), None):
                found.append(_uninitialized(model, reader, resource, names))
    return found


def _uninitialized(model: Model, reader: Node, resource: Resource, names: list[str]) -> Finding:
    is_table = resource.handle.op not in VARIABLE_OPS
    kind, wanted = ("table", "InitializeTableV2") if is_table else ("variable", "assignment")
    message = f"{quoted(reader.name)} reads a {kind} that nothing fills first"
    hint = f"list {quoted(names[0]) if names else f'an {wanted} for it'} under `init`"
    if model.kind != "spec" and is_table:
        hint = "`graphdsl import` the graph, and in that spec " + hint
    elif model.kind != "spec":
        hint = "a graph holds no weights unless it is frozen: give its checkpoint with --weights"
    op = registry.find(reader.op)
    field = op.inputs[0].name if op else ""
    severity: Severity = "warning" if model.is_imported else "error"
    return Finding(reader, severity, "never-filled", field, message, hint)

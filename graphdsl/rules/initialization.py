"""Tables and hand-made variables that are read, but that nothing fills first."""

from __future__ import annotations

from collections.abc import Iterable

from graphdsl.diagnostics import quoted
from graphdsl.ir.graph import Node
from graphdsl.ir.traversal import upstream
from graphdsl.rules.context import BodyContext, Finding, RuleContext

_TABLES = frozenset({"HashTable", "HashTableV2", "AnonymousHashTable"})
_VARIABLES = frozenset({"VarHandleOp", "VariableV2", "Variable"})
_TABLE_READERS = frozenset({"LookupTableFind", "LookupTableFindV2", "LookupTableExportV2"})
_VARIABLE_READERS = frozenset(
    {
        "ReadVariableOp",
        "ResourceGather",
        "ResourceGatherNd",
        "AssignAddVariableOp",
        "AssignSubVariableOp",
    }
)
_ASSIGNMENTS = frozenset({"Assign", "AssignVariableOp"})
_TABLE_FILLERS = ("InitializeTable", "LookupTableImport")


def findings(scope: BodyContext, ops: set[str]) -> list[Finding]:
    if ops.isdisjoint(_TABLES | _VARIABLES):
        return []
    model, nodes = scope.model, scope.nodes
    holders = {
        name: node
        for name, node in nodes.items()
        if (node.op in _TABLES or node.op in _VARIABLES) and name not in model.variables
    }
    if not holders:
        return []
    readers: dict[tuple[bool, str], list[Node]] = {}
    fillers: dict[tuple[bool, str], list[Node]] = {}
    for holder, user in _users(nodes, holders):
        # Handles with one shared name are one table or variable.
        key = (holder.op in _TABLES, holder.attrs.get("shared_name") or holder.name)
        if _may_fill(user, scope):
            fillers.setdefault(key, []).append(user)
        elif user.op in _TABLE_READERS | _VARIABLE_READERS or holder.op.startswith("Variable"):
            readers.setdefault(key, []).append(user)

    at_start = upstream(nodes, [*model.initializers, *(item.target for item in model.startup)])
    waiting = _followers(nodes, (n.name for group in fillers.values() for n in group))
    needed = {need for node in nodes.values() for need in node.predecessors()}
    found = []
    for key, group in readers.items():
        names = [filler.name for filler in fillers.get(key, ())]
        is_table = group[0].op in _TABLE_READERS
        # A graph from TensorFlow leaves it to its loader to run an `init` or a restore.
        is_loaded = any(name in needed or nodes[name].op not in _ASSIGNMENTS for name in names)
        if at_start.intersection(names) or (is_loaded and not is_table):
            continue
        early = (node for node in group if not (names and node.name in waiting))
        reader = next((node for node in early if scope.inference.accepts(node.name)), None)
        if reader is not None:
            found.append(_unfilled(RuleContext(reader, scope), is_table, names))
    return found


def _may_fill(node: Node, scope: BodyContext) -> bool:
    is_call = node.op in scope.model.graph.functions or any(node.functions())
    passes_it_on = is_call or node.op.removeprefix("Ref") in ("Switch", "Enter")
    return passes_it_on or node.op in _ASSIGNMENTS or node.op.startswith(_TABLE_FILLERS)


def _users(nodes: dict[str, Node], holders: dict[str, Node]) -> list[tuple[Node, Node]]:
    """Each holder with each node that takes it, directly or as an Identity of its handle."""
    takers: dict[str, list[Node]] = {}
    for node in nodes.values():
        for tensor in node.inputs:
            takers.setdefault(tensor.node, []).append(node)
    found = []
    for holder in holders.values():
        pending = list(takers.get(holder.name, ()))
        for node in pending:
            if node.op == "Identity" and not holder.op.startswith("Variable"):
                pending += takers.pop(node.name, ())
            else:
                found.append((holder, node))
    return found


def _followers(nodes: dict[str, Node], roots: Iterable[str]) -> set[str]:
    """The nodes that wait for one of the roots, by data or by `after`."""
    waiting: dict[str, list[str]] = {}
    for node in nodes.values():
        for need in node.predecessors():
            waiting.setdefault(need, []).append(node.name)
    pending, found = list(roots), set()
    while pending:
        names = waiting.pop(pending.pop(), [])
        found.update(names)
        pending += names
    return found


def _unfilled(n: RuleContext, is_table: bool, fillers: list[str]) -> Finding:
    kind, filler = ("table", "InitializeTableV2") if is_table else ("variable", "assignment")
    message = f"{quoted(n.node.name)} reads a {kind} that nothing fills first"
    hint = f"list {quoted(fillers[0]) if fillers else f'an {filler} for it'} under `init`"
    if n.scope.model.kind != "spec" and is_table:
        hint = "`graphdsl import` the graph, and in that spec " + hint
    elif n.scope.model.kind != "spec":
        hint = (
            "a graph holds no weights unless it is frozen: give the SavedModel, "
            "or the .meta file beside its checkpoint"
        )
    return n.warning("never-filled", next(iter(n.inputs), ""), message, hint).finding

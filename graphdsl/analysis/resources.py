"""Which nodes read or fill each table, wherever its handle goes: into functions and out of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from graphdsl.ir.graph import Graph, Node, TensorId

_PASSING_ON = ("Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration")
_ROOT = ""  # a scope is the name of a function, or this for the graph itself


class Table(NamedTuple):
    """`uses` pairs a node of the graph itself with an op that it, or a function of its, applies."""

    node: Node
    uses: list[tuple[str, str]]


def identity(node: Node) -> str:
    """Handles with one shared name are one table."""
    return node.attrs.get("shared_name") or node.name


def find(graph: Graph) -> dict[str, Table]:
    scopes = {_ROOT: graph.nodes} | {name: f.nodes for name, f in graph.functions.items()}
    made = [
        (scope, node)
        for scope, nodes in scopes.items()
        for node in nodes.values()
        if "HashTable" in node.op and "key_dtype" in node.attrs
    ]
    tables: dict[str, Table] = {}
    if made:
        flow = _Flow(graph, scopes)
        for scope, node in made:
            tables.setdefault(identity(node), Table(node, [])).uses.extend(flow.uses(scope, node))
    return tables


class _Flow:
    def __init__(self, graph: Graph, scopes: dict[str, dict[str, Node]]) -> None:
        self._functions = graph.functions
        self._takers: dict[tuple[str, TensorId], list[tuple[Node, int]]] = defaultdict(list)
        self._callers: dict[str, list[tuple[str, Node]]] = defaultdict(list)
        for scope, nodes in scopes.items():
            for node in nodes.values():
                for port, tensor in enumerate(node.inputs):
                    self._takers[scope, tensor].append((node, port))
                for name in self._called(node):
                    self._callers[name].append((scope, node))

    def uses(self, home: str, table: Node) -> Iterator[tuple[str, str]]:
        # The last item is the graph's node through which the handle went into functions.
        pending: list[tuple[str, TensorId, str | None]] = [(home, TensorId(table.name), None)]
        seen = set()
        for step in pending:
            if step in seen:
                continue
            seen.add(step)
            scope, tensor, entry = step
            if scope != _ROOT and entry is None:
                pending += self._returned(scope, tensor)
            for node, port in self._takers[scope, tensor]:
                through = node.name if scope == _ROOT else entry
                if node.op == "IdentityN":
                    pending.append((scope, TensorId(node.name, port), entry))
                elif node.op.removeprefix("Ref") in _PASSING_ON:
                    ports = (0, 1) if node.op.endswith("Switch") else (0,)
                    pending += [(scope, TensorId(node.name, out), entry) for out in ports]
                elif called := self._called(node):
                    # A function's last arguments are its caller's last inputs.
                    back = len(node.inputs) - port
                    for name in called:
                        if back <= len(args := self._functions[name].args):
                            pending.append((name, TensorId(args[-back]), through))
                else:
                    for name in [through] if through else self._entries(scope):
                        yield name, node.op

    def _called(self, node: Node) -> list[str]:
        return [name for name in (node.op, *node.functions()) if name in self._functions]

    def _returned(self, scope: str, tensor: TensorId) -> Iterator[tuple[str, TensorId, None]]:
        for port, result in enumerate(self._functions[scope].results):
            if result.tensor == tensor:
                for outer, caller in self._callers[scope]:
                    yield outer, TensorId(caller.name, port), None

    def _entries(self, function: str) -> Iterator[str]:
        """The graph's nodes that call the function, directly or not."""
        pending, seen = [function], {function}
        for name in pending:
            for scope, caller in self._callers[name]:
                if scope == _ROOT:
                    yield caller.name
                elif scope not in seen:
                    seen.add(scope)
                    pending.append(scope)

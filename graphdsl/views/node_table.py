"""The tables of nodes and of variables, cut down to about a page for a large model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from graphdsl.diagnostics import counted, listed
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Node, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order
from graphdsl.registry.traits import VARIABLE_OPS
from graphdsl.views.node_roles import find_roles
from graphdsl.views.wording import is_literal, show_tensor, show_tensor_id, show_type

Row = Sequence[str]

PAGE = 60
_HEAD = ("NAME", "OP", "GIVES", "FROM")
_COPY_NUMBER = re.compile(r"(?<=/)\d+(?=/)")


class NodeTable:
    def __init__(self, model: Model, inference: ShapeInference, names: DimensionNames) -> None:
        self._model, self._inference, self._names = model, inference, names
        self._nodes = list(topological_order(model.graph.nodes))

    def rows(self, is_whole: bool) -> Iterator[Row]:
        if self._nodes:
            yield _HEAD
        if is_whole or len(self._nodes) <= PAGE:
            yield from map(self._row, self._nodes)
            return
        roles = find_roles(self._model, self._model.graph)
        shown = [n for n in self._nodes if n.name not in roles and not self._is_weight(n)]
        deepest = max((node.name.count("/") + 1 for node in shown), default=1)
        depth = next((d for d in range(deepest, 1, -1) if len(_scopes(shown, d)) <= PAGE), 1)
        scopes = _scopes(shown, depth)
        for scope, members in scopes.items():
            yield (
                self._row(members[0]) if len(members) == 1 else self._folded(scope, members, scopes)
            )
        if len(scopes) < len(self._nodes):
            left_out = counted(len(self._nodes) - len(shown), "node")
            yield (f"{left_out} for constants, variables and their upkeep; --all lists every node",)

    def _is_weight(self, node: Node) -> bool:
        owner = self._model.graph.nodes.get(node.inputs[0].node) if node.inputs else None
        is_read = node.op == "ReadVariableOp" and owner is not None and owner.op in VARIABLE_OPS
        return is_read or node.op == "Const" or node.op in VARIABLE_OPS

    def _gives(self, node: Node) -> str:
        kinds = self._inference.known_dtypes(node)
        if kinds is None:
            return "?"
        shapes = (self._names.shape(TensorId(node.name, port)) for port in range(len(kinds)))
        return listed([show_type(k.base, dims) for k, dims in zip(kinds, shapes, strict=True)], 4)

    def _row(self, node: Node) -> Row:
        controls = [f"^{name}" for name in node.control_inputs]
        parts = [listed([*map(show_tensor_id, node.inputs), *controls])]
        value = node.attrs.get("value")
        if isinstance(value, Tensor) and is_literal(value):
            parts.insert(0, f"= {show_tensor(value)}")
        if functions := sorted(set(node.functions())):
            parts.append(f"runs {listed(functions)}")
        if node.device:
            parts.append(f"on {node.device}")
        return node.name, node.op, self._gives(node), "; ".join(filter(None, parts))

    def _folded(self, scope: str, members: list[Node], scopes: dict[str, list[Node]]) -> Row:
        depth = max(name.count("/") for name in scopes) + 1
        read = (_scope_of(tensor.node, depth) for node in members for tensor in node.inputs)
        sources = [name for name in dict.fromkeys(read) if name != scope and name in scopes]
        last = next((node for node in members if node.name == scope), members[-1])
        return f"{scope}/...", counted(len(members), "node"), self._gives(last), listed(sources)


def _scope_of(name: str, depth: int) -> str:
    return "/".join(name.split("/")[:depth])


def _scopes(nodes: Sequence[Node], depth: int) -> dict[str, list[Node]]:
    """Groups nodes by the start of their names. A group stands where its last node does."""
    found: dict[str, list[Node]] = {}
    for node in nodes:
        scope = _scope_of(node.name, depth)
        found[scope] = found.pop(scope, [])
        found[scope].append(node)
    return found


def variable_rows(model: Model, is_whole: bool) -> Iterator[Row]:
    """Yields a spec's variables. Those that differ only in a copy's number share a row."""
    rows: Counter[tuple[str, str, str]] = Counter()
    names = {}
    for name, variable in sorted(model.variables.items()):
        if is_whole or not variable.optimizer_state:
            key = (
                name if is_whole else _COPY_NUMBER.sub("*", name),
                show_type(variable.dtype, variable.dims),
                "" if variable.trainable else "not trainable",
            )
            rows[key], names[key] = rows[key] + 1, name
    for key, count in rows.items():
        remarks = filter(None, (f"{count:,} copies" if count > 1 else "", key[2]))
        yield key[0] if count > 1 else names[key], key[1], ", ".join(remarks)

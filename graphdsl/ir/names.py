"""Making names that are free, and renaming the nodes and functions that a node mentions."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

from graphdsl.ir.graph import Attrs, FunctionRef, Node, TensorId

NODE_NAME = re.compile(r"[A-Za-z0-9.][\w./-]*", re.ASCII)
_COLOCATED = "loc:@"


class NameGenerator:
    """Gives out `stem`, `stem_1` and so on, each once. A count for each stem keeps that linear."""

    def __init__(self, *taken: Container[str]) -> None:
        self._given, self._counts = set[str](), dict[str, int]()
        self._taken = (self._given, *taken)

    def fresh(self, stem: str) -> str:
        while True:
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            name = f"{stem}_{count}" if count else stem
            if not any(name in names for names in self._taken):
                self._given.add(name)
                return name


def free_name(stem: str, *taken: Container[str]) -> str:
    return NameGenerator(*taken).fresh(stem)


def plain_name(text: str) -> str:
    """Returns the nearest valid node name that has no scope."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII).lstrip("_.-") or "output"


def with_node_names(node: Node, names: Mapping[str, str]) -> Node:
    """Renames a node and its predecessors. `_class` keeps only the nodes that are in `names`."""
    return replace(
        node,
        name=names[node.name],
        inputs=tuple(TensorId(names.get(name, name), port) for name, port in node.inputs),
        control_inputs=tuple(names.get(name, name) for name in node.control_inputs),
        attrs=with_colocation(node.attrs, names.get),
    )


def with_colocation(attrs: Attrs, rename: Callable[[str], str | None]) -> Attrs:
    """Renames each node in `_class`, or drops it: TensorFlow refuses one that is not there."""
    if not isinstance(groups := attrs.get("_class"), tuple):
        return attrs
    kept = []
    for group in groups:
        if not str(group).startswith(_COLOCATED):
            kept.append(group)
        elif name := rename(group.removeprefix(_COLOCATED)):
            kept.append(_COLOCATED + name)
    return attrs if tuple(kept) == groups else attrs | {"_class": tuple(kept)}


def with_function_names(node: Node, rename: Callable[[str], str | None]) -> Node:
    def swap(value: Any) -> Any:
        if isinstance(value, FunctionRef):
            attrs = tuple((key, swap(item)) for key, item in value.attrs)
            return FunctionRef(rename(value.name) or value.name, attrs)
        return tuple(map(swap, value)) if isinstance(value, tuple) else value

    attrs = {key: swap(value) for key, value in node.attrs.items()}
    return replace(node, op=rename(node.op) or node.op, attrs=attrs)

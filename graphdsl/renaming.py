"""A node under new names for nodes and functions, wherever it mentions one."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from graphdsl.ir import FunctionRef, Node, Ref

_COLOCATED = "loc:@"


def free_name(stem: str, *taken: Container[str]) -> str:
    name, count = stem, 0
    while any(name in names for names in taken):
        count += 1
        name = f"{stem}_{count}"
    return name


def with_node_names(node: Node, names: Mapping[str, str]) -> Node:
    """`names` has every node that is kept. A `_class` must forget the others."""
    attrs = node.attrs
    if isinstance(groups := attrs.get("_class"), tuple):
        others = (str(group).removeprefix(_COLOCATED) for group in groups)
        attrs = attrs | {"_class": tuple(_COLOCATED + names[n] for n in others if n in names)}
    return replace(
        node,
        name=names[node.name],
        inputs=tuple(Ref(names.get(name, name), port) for name, port in node.inputs),
        after=tuple(names.get(name, name) for name in node.after),
        attrs=attrs,
    )


def with_function_names(node: Node, names: Mapping[str, str]) -> Node:
    def swap(value: Any) -> Any:
        if isinstance(value, FunctionRef):
            attrs = tuple((key, swap(item)) for key, item in value.attrs)
            return FunctionRef(names.get(value.name, value.name), attrs)
        return tuple(map(swap, value)) if isinstance(value, tuple) else value

    attrs = {key: swap(value) for key, value in node.attrs.items()}
    return replace(node, op=names.get(node.op, node.op), attrs=attrs)

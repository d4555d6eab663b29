"""A node under new names for nodes and functions, wherever it mentions one."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

from graphdsl.ir.graph import Attrs, FunctionRef, Node, TensorId

_COLOCATED = "loc:@"


def free_name(stem: str, *taken: Container[str]) -> str:
    name, count = stem, 0
    while any(name in names for names in taken):
        count += 1
        name = f"{stem}_{count}"
    return name


def plain_name(text: str) -> str:
    """The nearest name that a node can have, outside any other node's."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII).lstrip("_.-") or "output"


def with_node_names(node: Node, names: Mapping[str, str]) -> Node:
    """`names` has every node that is kept. A `_class` must forget the others."""
    return replace(
        node,
        name=names[node.name],
        inputs=tuple(TensorId(names.get(name, name), port) for name, port in node.inputs),
        control_inputs=tuple(names.get(name, name) for name in node.control_inputs),
        attrs=with_colocation(node.attrs, names.get),
    )


def with_colocation(attrs: Attrs, rename: Callable[[str], str | None]) -> Attrs:
    """With each node that `_class` names under its new name, or left out if it has none."""
    if not isinstance(groups := attrs.get("_class"), tuple):
        return attrs
    names = (rename(str(group).removeprefix(_COLOCATED)) for group in groups)
    return attrs | {"_class": tuple(_COLOCATED + name for name in names if name)}


def with_function_names(node: Node, names: Mapping[str, str]) -> Node:
    def swap(value: Any) -> Any:
        if isinstance(value, FunctionRef):
            attrs = tuple((key, swap(item)) for key, item in value.attrs)
            return FunctionRef(names.get(value.name, value.name), attrs)
        return tuple(map(swap, value)) if isinstance(value, tuple) else value

    attrs = {key: swap(value) for key, value in node.attrs.items()}
    return replace(node, op=names.get(node.op, node.op), attrs=attrs)

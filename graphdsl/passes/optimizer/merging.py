"""Computing once what several nodes compute alike."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from graphdsl import registry
from graphdsl.analysis.calls import having_effects
from graphdsl.edit.bypass import Bypass, bypass
from graphdsl.emit import attr_key
from graphdsl.ir.graph import Node, Tensor, TensorId
from graphdsl.passes.optimizer.body import Body
from graphdsl.registry.traits import STRUCTURAL_OPS, Trait

_IGNORED = ("_output_shapes", "_class")


def merge_equal_nodes(body: Body) -> int:
    graph, first = body.editor.original, dict[Hashable, str]()
    acting, merged = set(having_effects(graph, Trait.EFFECTS)), []

    def choose(node: Node) -> Bypass | None:
        is_named = node.name in body.kept or node.name in body.weights
        if is_named or node.name in acting or node.op in STRUCTURAL_OPS:
            return None
        if not body.is_free(node) or (twin := first.setdefault(_key(node), node.name)) == node.name:
            return None
        kinds = registry.output_types(node, graph)
        # A list that is shared has to be copied before each write.
        if any(kind.kind == "handle" for kind in kinds):
            return None
        merged.append(node.name)
        return Bypass({port: TensorId(twin, port) for port in range(len(kinds))}, (), (twin,))

    bypass(body.editor, choose)
    return len(merged)


def _key(node: Node) -> Hashable:
    attrs = frozenset((k, _value_key(v)) for k, v in node.attrs.items() if k not in _IGNORED)
    return node.op, node.inputs, frozenset(node.control_inputs), node.device, attrs


def _value_key(value: Any) -> Hashable:
    if not isinstance(value, Tensor) or value.values.dtype.hasobject:
        return attr_key(value)  # type: ignore[no-any-return]
    content = np.ascontiguousarray(value.values).view(np.uint8)
    return value.dtype, value.shape, hashlib.sha256(content.data).digest()

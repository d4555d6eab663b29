"""Computing once what follows from constants alone, unless the result would be much larger."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from graphdsl import registry
from graphdsl.edit.inlining import forwarding
from graphdsl.engine.substitutes import CHEAP_TO_EVALUATE, MOST_ELEMENTS
from graphdsl.ir.graph import Node, Tensor, TensorId
from graphdsl.ir.traversal import reachable, topological_order
from graphdsl.passes.optimizer.body import MOST_CONTROL_INPUTS, Body, as_constant
from graphdsl.passes.optimizer.budget import stored_bytes
from graphdsl.passes.optimizer.copies import COPY_OPS
from graphdsl.passes.optimizer.evaluation import evaluate
from graphdsl.registry.traits import STRUCTURAL_OPS, traits

# A result is stored if it is at most this many times the constants behind it, plus this many bytes.
_GROWTH, _SLACK = 1.25, 4096
_PLAIN_KINDS = ("float", "int", "complex", "bool")


class _Known(NamedTuple):
    size: int  # of the outputs, in bytes
    source: int  # how many bytes of that the graph's constants account for
    after: tuple[str, ...]  # the control inputs, its producers' included


def fold_constants(body: Body) -> int:
    known = _computable(body)
    chosen = _worth_storing(body, known)
    values = evaluate(body.editor.original, chosen) if chosen else {}
    for name, tensors in values.items():
        node, after = body.nodes[name], known[name].after
        if len(tensors) == 1:
            body.editor.update(as_constant(node, tensors[0], after))
        else:
            parts = [body.add_constant(node, str(i), t, after) for i, t in enumerate(tensors)]
            copy = forwarding(node, parts, [tensor.dtype for tensor in tensors])
            body.editor.update(replace(copy, control_inputs=()))
    return len(values)


def _computable(body: Body) -> dict[str, _Known]:
    """Returns the nodes that follow from constants, and that can be computed in modest memory."""
    known: dict[str, _Known] = {}
    for node in topological_order(body.nodes):
        if node.op == "Const":
            value: Tensor = node.attrs["value"]
            if body.is_free(node) and value.size <= max(value.values.size, MOST_ELEMENTS):
                known[node.name] = _Known(value.nbytes, stored_bytes(value), node.control_inputs)
        elif node.inputs and all(tensor.node in known for tensor in node.inputs):
            given = [known[name] for name in dict.fromkeys(t.node for t in node.inputs)]
            after = dict.fromkeys((*node.control_inputs, *(n for i in given for n in i.after)))
            size = _size(node, body, given) if len(after) <= MOST_CONTROL_INPUTS else None
            source = sum(item.source for item in given)
            if size is not None and size <= max(4 * source, 8 * MOST_ELEMENTS):
                known[node.name] = _Known(size, min(size, source), tuple(after))
    return known


def _size(node: Node, body: Body, given: list[_Known]) -> int | None:
    """Returns the bytes of a node's outputs, or None if it is not to be run now."""
    is_plain = not traits(node.op) and node.op not in STRUCTURAL_OPS and not any(node.functions())
    if not (is_plain and body.is_free(node) and registry.has_kernel(node.op, node.attrs, "CPU")):
        return None
    kinds = registry.output_types(node)
    if not kinds or any(kind.kind not in _PLAIN_KINDS for kind in kinds):
        is_text = kinds and kinds[0].kind == "string" and node.op in CHEAP_TO_EVALUATE
        return given[0].size if is_text else None
    size = 0
    for port, kind in enumerate(kinds):
        dims = body.shape(TensorId(node.name, port))
        if dims is None or None in dims:
            return None
        size += kind.size * math.prod(size or 0 for size in dims)
    return size


def _worth_storing(body: Body, known: dict[str, _Known]) -> list[str]:
    """Returns the last computable nodes, or for one that is too large, those before it."""
    nodes = body.nodes
    read = (t.node for name, node in nodes.items() if name not in known for t in node.inputs)
    roots = [name for name in (*read, *sorted(body.kept)) if name in known]

    def is_stored(name: str, refused: Container[str]) -> bool:
        node, (size, source, _) = nodes[name], known[name]
        is_computed = node.op != "Const" and node.op not in COPY_OPS
        return is_computed and size <= _GROWTH * source + _SLACK and name not in refused

    def needed(refused: Container[str]) -> list[str]:
        return reachable(
            roots, lambda n: () if is_stored(n, refused) else (t.node for t in nodes[n].inputs)
        )

    # Several results may come from one constant, which may itself have to stay.
    refused, staying = set[str](), set(needed(()))
    for family in _families(body, known):
        constants = [name for name in family if nodes[name].op == "Const"]
        freed = sum(known[name].source for name in constants if name not in staying)
        stored = [name for name in family if name in staying and is_stored(name, ())]
        if stored and not body.budget.spend(sum(known[name].size for name in stored) - freed):
            refused.update(family)
    return [name for name in needed(refused) if is_stored(name, refused)]


def _families(body: Body, known: dict[str, _Known]) -> Iterator[list[str]]:
    """Yields the groups of large nodes that read one another."""
    large, seen = {name: None for name, item in known.items() if item.size > _SLACK}, set[str]()

    def relatives(name: str) -> Iterator[str]:
        consumers = (node.name for node in body.editor.uses.consumers(name, control=False))
        producers = (tensor.node for tensor in body.nodes[name].inputs)
        return filter(large.__contains__, (*consumers, *producers))

    for name in large:
        if name not in seen:
            seen.update(family := reachable([name], relatives))
            yield family

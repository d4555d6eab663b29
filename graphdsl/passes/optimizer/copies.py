"""Dropping the nodes that only pass values or order on, and control edges that order nothing."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphdsl import registry
from graphdsl.analysis.calls import is_pure
from graphdsl.edit.bypass import Bypass, bypass
from graphdsl.ir.graph import Node, TensorId
from graphdsl.passes.optimizer.body import MOST_CONTROL_INPUTS, Body
from graphdsl.registry.traits import MERGE_OPS

COPY_OPS = frozenset({"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot"})
# With this scalar as its second operand, the op gives its first. Adding 0 would change -0.0.
_NEUTRAL = {"Mul": 1, "RealDiv": 1, "Sub": 0}


def drop_copies(body: Body) -> int:
    _drop_idle_edges(body)
    dropped = []

    def choose(node: Node) -> Bypass | None:
        found = _bypass_for(node, body)
        if found and found.waited is not None and node.op != "Const" and node.name not in body.kept:
            dropped.append(node.name)
        return found

    return len(dropped) if bypass(body.editor, choose) else 0


def _drop_idle_edges(body: Body) -> None:
    """Drops each control edge from a node that is not worth waiting for, or that is read anyway."""
    for node in [node for node in body.nodes.values() if node.control_inputs]:
        read = () if node.op in MERGE_OPS else {tensor.node for tensor in node.inputs}
        waited = body.worth_waiting_for(node.control_inputs)
        kept = tuple(name for name in waited if name not in read or body.must_be_read(name))
        if kept != node.control_inputs:
            body.editor.update(replace(node, control_inputs=kept))


def _bypass_for(node: Node, body: Body) -> Bypass | None:
    sources = _passed_on(node, body)
    if sources is None or not body.is_free(node):
        return None
    producers = [body.nodes[tensor.node] for tensor in node.inputs]
    if node.device and any(p.device != node.device and p.op != "Const" for p in producers):
        return None
    waits = [p.name for p in producers if p.name in body.ordered] if producers[1:] else []
    control = tuple(dict.fromkeys((*node.control_inputs, *waits)))
    if len(control) > MOST_CONTROL_INPUTS:
        return None
    if any(body.must_be_read(producer.name) for producer in producers):
        return None if producers[1:] else Bypass(dict(enumerate(sources)), control)
    waited = (*control, *(producer.name for producer in producers if not producers[1:]))
    return Bypass(dict(enumerate(sources)), control, waited)


def _passed_on(node: Node, body: Body) -> tuple[TensorId, ...] | None:
    """Returns the tensors that are the node's outputs, if it does nothing else."""
    if node.op in COPY_OPS or node.op in ("NoOp", "Const"):
        return node.inputs
    if node.op == "Cast" and node.attrs["SrcT"] is node.attrs["DstT"]:
        return node.inputs
    if node.op in _NEUTRAL and node.attrs["T"].kind != "complex":
        for operand, other in [node.inputs, node.inputs[::-1]][: 2 if node.op == "Mul" else 1]:
            value = None if other.node in body.weights else body.value(other)
            is_scalar = value is not None and not value.ndim
            if is_scalar and value == _NEUTRAL[node.op] and not np.signbit(value):
                return (operand,)
    elif node.op == "Assert" and (holds := body.value(node.inputs[0])) is not None:
        return () if holds.size == 1 and holds.all() else None
    return None


def absorb_named_copies(body: Body) -> None:
    """Gives an output's name to the node that computes it, where an Identity only named it."""
    editor, graph = body.editor, body.editor.original
    for copy in body.free_nodes({"Identity"}):
        source = body.nodes[copy.inputs[0].node]
        is_plain = body.is_free(source) and is_pure(source, graph) and not copy.control_inputs
        is_plain &= source.name not in body.weights
        if not (copy.name in body.kept and is_plain and body.only_consumer(source)):
            continue
        if len(registry.output_types(source, graph)) == 1 and copy.device in ("", source.device):
            editor.update(replace(source, name=copy.name))
            editor.remove(source)

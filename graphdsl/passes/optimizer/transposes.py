"""Cancelling transposes: those that follow each other, and those around element-wise ops."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphdsl.edit.notes import without_notes
from graphdsl.ir.graph import Node, Tensor, TensorId
from graphdsl.ir.traversal import reachable
from graphdsl.passes.optimizer.body import Body

_ELEMENT_WISE = frozenset({
    "Abs", "Add", "AddN", "AddV2", "BiasAdd", "Cast", "Ceil", "Cos", "Elu", "Erf", "Erfc", "Exp",
    "Floor", "LeakyRelu", "Log", "Log1p", "Maximum", "Minimum", "Mul", "Neg", "Pow", "RealDiv",
    "Reciprocal", "Relu", "Relu6", "Round", "Rsqrt", "Selu", "Sigmoid", "Sign", "Sin", "Softplus",
    "Softsign", "Sqrt", "Square", "SquaredDifference", "Sub", "Tanh",
})  # fmt: skip

_Permutation = tuple[int, ...]


def cancel_transposes(body: Body) -> int:
    if not body.find({"Transpose"}):
        return 0
    return _join_neighbours(body) or _cross_regions(body)


def permutation(node: Node, body: Body) -> _Permutation | None:
    """Returns the permutation of a Transpose that does nothing else."""
    if node.op != "Transpose" or not body.is_free(node):
        return None
    value = body.value(node.inputs[1])
    if value is None or body.worth_waiting_for((*node.control_inputs, node.inputs[1].node)):
        return None
    axes = tuple(value.reshape(-1).tolist())
    return axes if sorted(axes) == list(range(len(axes))) else None


def _join_neighbours(body: Body) -> int:
    count = 0
    for node in body.free_nodes({"Transpose"}):
        if (axes := permutation(node, body)) is None:
            continue
        inner = body.nodes[node.inputs[0].node]
        if (first := permutation(inner, body)) and len(first) == len(axes):
            _transpose(node, inner.inputs[0], first, axes, body)
        elif axes == tuple(sorted(axes)):
            body.become_copy(node, node.inputs[0])
        else:
            continue
        count += 1
    return count


def _transpose(
    node: Node, source: TensorId, first: _Permutation, second: _Permutation, body: Body
) -> None:
    """Makes the node apply both permutations to `source`."""
    axes = [first[axis] for axis in second]
    if axes == sorted(axes):
        body.become_copy(node, source)
    else:
        joined = body.add_constant(node, "perm", Tensor.of(axes, node.attrs["Tperm"]), ())
        body.editor.update(replace(node, inputs=(source, joined)))


def _cross_regions(body: Body) -> int:
    """Has element-wise ops work in the layout that all their inputs were transposed from."""
    nodes, uses, seen, count = body.nodes, body.editor.uses, set[str](), 0

    def is_inside(node: Node) -> bool:
        return node.op in _ELEMENT_WISE and body.is_free(node) and node.name not in body.kept

    def neighbours(name: str) -> list[str]:
        producers = (body.nodes[tensor.node] for tensor in body.nodes[name].inputs)
        return [n.name for n in (*producers, *uses.consumers(name, control=False)) if is_inside(n)]

    for name in [name for name, node in nodes.items() if is_inside(node)]:
        if name not in seen:
            seen.update(region := reachable([name], neighbours))
            count += _cross(dict.fromkeys(region), body)
    return count


def _cross(region: dict[str, None], body: Body) -> int:
    nodes, uses = [body.nodes[name] for name in region], body.editor.uses
    given = [tensor for node in nodes for tensor in node.inputs if tensor.node not in region]
    constants = {t: value for t in given if (value := body.value(t)) is not None}
    found = {permutation(body.nodes[t.node], body) for t in given if t not in constants}
    if len(found) != 1 or not (axes := found.pop()):
        return 0
    readers = (other for name in region for other in uses.consumers(name, control=False))
    exits = {node: permutation(node, body) or () for node in readers if node.name not in region}
    if any(len(own) != len(axes) for own in exits.values()):
        return 0
    if any(value.ndim > len(axes) for value in constants.values()):
        return 0
    for node in nodes:
        # A node of constants alone has a rank of its own.
        is_idle = all(tensor in constants for tensor in node.inputs)
        if is_idle or (node.op == "BiasAdd" and node.inputs[1] not in constants):
            return 0
    for node in nodes:
        body.editor.update(_in_layout(node, axes, region, body))
    for node, own in exits.items():
        _transpose(node, node.inputs[0], axes, own, body)
    return len(exits)


def _in_layout(node: Node, axes: _Permutation, region: dict[str, None], body: Body) -> Node:
    inputs = []
    for index, tensor in enumerate(node.inputs):
        if tensor.node in region:
            inputs.append(tensor)
        elif (value := body.value(tensor)) is None:
            inputs.append(body.nodes[tensor.node].inputs[0])
        elif not value.ndim:
            inputs.append(tensor)
        else:
            if node.op == "BiasAdd" and index and node.attrs["data_format"] == "NCHW":
                value = value.reshape(-1, *[1] * (len(axes) - 2))
            full = value.reshape((1,) * (len(axes) - value.ndim) + value.shape)
            turned = Tensor.of(
                full.transpose(np.argsort(axes)), body.nodes[tensor.node].attrs["dtype"]
            )
            inputs.append(body.add_constant(node, "turned", turned, body.waits_of([tensor])))
    node = replace(without_notes(node), inputs=tuple(inputs))
    return replace(node, op="AddV2", attrs={"T": node.attrs["T"]}) if node.op == "BiasAdd" else node

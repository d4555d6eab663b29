"""The check, inside an export, that inputs agree in the dimensions that they name alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from graphdsl.edit.assembler import Assembler
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input, Model
from graphdsl.ir.traversal import upstream
from graphdsl.passes.manager import PassContext
from graphdsl.serving import signatures
from graphdsl.serving.checkpoint import PREFIX

_CHECKS = f"{PREFIX}/dimensions"


class _Axis(NamedTuple):
    key: str
    item: Input
    axis: int


_Pair = tuple[str, _Axis, _Axis]  # a dimension's name, and two axes that have it


def hold_dimensions(model: Model, context: PassContext) -> Model:
    """Makes each signature's outputs wait for an Assert. No server compares shapes by itself.

    An output waits for the checks of the inputs that it needs, so it keeps its tensor's name and
    can still be fetched alone. Any other check goes behind the signature's last output.
    """
    if not any(_pairs(model, signature.inputs) for signature in model.signatures.values()):
        return model
    graph, held = model.graph.copy(), dict(model.signatures)
    check = cache(partial(_add_check, model, Assembler(graph, _CHECKS, model.origin)))
    fed = {item.tensor.node for s in model.signatures.values() for item in s.inputs.values()}
    for name, signature in model.signatures.items():
        rest = _pairs(model, signature.inputs)
        for tensor in signature.outputs.values() if rest else ():
            node, needed = graph.nodes[tensor.node], upstream(model.graph.nodes, [tensor.node], fed)
            own = {
                key: item for key, item in signature.inputs.items() if item.tensor.node in needed
            }
            pairs = [] if node.name in fed else _pairs(model, own)
            after = dict.fromkeys((*node.control_inputs, *map(check, pairs)))
            graph.nodes[node.name] = replace(node, control_inputs=tuple(after))
            rest = [pair for pair in rest if pair not in pairs]
        if rest and signature.outputs:
            key, tensor = [*signature.outputs.items()][-1]
            assembler = Assembler(graph, _CHECKS, graph.nodes[tensor.node].origin)
            checked = assembler.add("Identity", tensor, after=map(check, rest))
            held[name] = signature._replace(outputs=signature.outputs | {key: checked})
    return replace(model, graph=graph, signatures=held)


def without_shared_checks(model: Model) -> Model:
    """Lets an export be cut: its outputs then need no input just to compare it."""

    def own(tensor: TensorId) -> TensorId:
        node = model.graph.nodes[tensor.node]
        return node.inputs[0] if node.name.startswith(f"{_CHECKS}/Identity") else tensor

    return replace(model, outputs={name: own(tensor) for name, tensor in model.outputs.items()})


def _pairs(model: Model, inputs: Mapping[str, Input]) -> list[_Pair]:
    """Returns each axis with a name, beside the first of that name in a required input."""
    first: dict[str, _Axis] = {}
    pairs = []
    for key, item in sorted(inputs.items(), key=lambda pair: pair[1].optional):
        if item.optional and signatures.default_of(model, item) is None:
            continue
        for axis, dim in enumerate(item.dims or ()):
            if isinstance(dim, str) and dim in first:
                pairs.append((dim, first[dim], _Axis(key, item, axis)))
            elif isinstance(dim, str):
                first[dim] = _Axis(key, item, axis)
    return pairs


def _add_check(model: Model, assembler: Assembler, pair: _Pair) -> str:
    dim, *axes = pair
    add, sizes = assembler.add, list[TensorId]()
    for _, item, axis in axes:
        shape = add("Shape", item.tensor, out_type=dtypes.INT64)
        sizes.append(add("StridedSlice", shape, [axis], [axis + 1], [1], shrink_axis_mask=1))
    agree = add("Equal", *sizes)
    for size, (_, item, axis) in zip(sizes, axes, strict=True):
        # A default is not compared, and nothing but its size tells it from a value that was sent.
        if default := signatures.default_of(model, item):
            agree = add("LogicalOr", agree, add("Equal", size, default.shape[axis]))
    message = f"the dimension {dim} differs between the inputs {axes[0].key} and {axes[1].key}: "
    return add("Assert", agree, [assembler.constant(message), *sizes]).node

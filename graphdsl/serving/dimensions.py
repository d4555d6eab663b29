"""The check, inside an export, that inputs agree in the dimensions that they name alike."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from graphdsl.diagnostics import quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input, Model, Signature
from graphdsl.ir.traversal import upstream
from graphdsl.passes.manager import PassContext
from graphdsl.serving import signatures
from graphdsl.serving.checkpoint import PREFIX


class _Axis(NamedTuple):
    key: str
    item: Input
    axis: int


def hold_dimensions(model: Model, context: PassContext) -> Model:
    """Makes each signature's outputs wait for an Assert. No server compares shapes by itself."""
    pairs = {name: _pairs(model, signature) for name, signature in model.signatures.items()}
    if not any(pairs.values()):
        return model
    graph, held = model.graph.copy(), dict(model.signatures)
    assembler = Assembler(graph, f"{PREFIX}/dimensions", model.origin)
    for name, signature in model.signatures.items():
        checks = [_add_check(model, assembler, *pair) for pair in pairs[name]]
        compared = {axis.item.tensor.node for _, *axes in pairs[name] for axis in axes}
        outputs = dict(signature.outputs)
        for key, tensor in signature.outputs.items() if checks else ():
            node = graph.nodes[tensor.node]
            if _can_wait(model, node.name, compared):
                after = (*node.control_inputs, *checks)
                graph.nodes[node.name] = replace(node, control_inputs=after)
            else:
                checked = Assembler(graph, f"{PREFIX}/checked", node.origin)
                outputs[key] = checked.add("Identity", tensor, after=checks)
        held[name] = signature._replace(outputs=outputs)
    return replace(model, graph=graph, signatures=held)


def _can_wait(model: Model, name: str, compared: set[str]) -> bool:
    """True if the node needs the compared inputs in any call. It then keeps its tensor's name."""
    fed = {item.tensor.node for s in model.signatures.values() for item in s.inputs.values()}
    return name not in fed and compared <= upstream(model.graph.nodes, [name], fed)


def _pairs(model: Model, signature: Signature) -> list[tuple[str, _Axis, _Axis]]:
    """Returns each axis with a name, beside the first of that name in a required input."""
    first: dict[str, _Axis] = {}
    pairs = []
    for key, item in sorted(signature.inputs.items(), key=lambda pair: pair[1].optional):
        if item.optional and signatures.default_of(model, item) is None:
            continue
        for axis, dim in enumerate(item.dims or ()):
            if isinstance(dim, str) and dim in first:
                pairs.append((dim, first[dim], _Axis(key, item, axis)))
            elif isinstance(dim, str):
                first[dim] = _Axis(key, item, axis)
    return pairs


def _add_check(model: Model, assembler: Assembler, dim: str, *axes: _Axis) -> str:
    add, sizes = assembler.add, list[TensorId]()
    for _, item, axis in axes:
        shape = add("Shape", item.tensor, out_type=dtypes.INT64)
        sizes.append(add("StridedSlice", shape, [axis], [axis + 1], [1], shrink_axis_mask=1))
    agree = add("Equal", *sizes)
    for size, (_, item, axis) in zip(sizes, axes, strict=True):
        # A default is not compared, and nothing but its size tells it from a value that was sent.
        if default := signatures.default_of(model, item):
            agree = add("LogicalOr", agree, add("Equal", size, default.shape[axis]))
    one, other = (quoted(axis.key) for axis in axes)
    message = f"the dimension {quoted(dim)} differs between the inputs {one} and {other}: "
    return add("Assert", agree, [assembler.constant(message), *sizes]).node

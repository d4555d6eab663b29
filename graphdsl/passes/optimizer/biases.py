"""Adding one bias where both sides of a sum have one, as in a residual block that projects."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node, Tensor
from graphdsl.passes.optimizer.body import Body


def join_biases(body: Body) -> int:
    return sum(_join(node, body) for node in body.free_nodes({"Add", "AddV2"}))


def _join(node: Node, body: Body) -> bool:
    sides = [body.nodes[tensor.node] for tensor in node.inputs]
    if node.attrs["T"] not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return False
    if not all(_is_plain_bias(side, body) for side in sides):
        return False
    dropped, kept = sides
    one, other = (body.value(side.inputs[1]) for side in sides)
    if one is None or other is None or one.shape != other.shape:
        return False
    waits = body.waits_of(side.inputs[1] for side in sides)
    total = body.add_constant(kept, "bias", Tensor.of(one + other, node.attrs["T"]), waits)
    body.editor.update(replace(kept, inputs=(kept.inputs[0], total)))
    body.become_copy(dropped, dropped.inputs[0])
    return True


def _is_plain_bias(node: Node, body: Body) -> bool:
    is_last_axis = node.op == "BiasAdd" and node.attrs["data_format"] == "NHWC"
    return is_last_axis and body.is_free(node) and body.only_consumer(node) is not None

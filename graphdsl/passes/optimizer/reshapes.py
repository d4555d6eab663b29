"""Shortening chains of reshapes, and dropping those that end in the shape that they began with."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir.graph import Node, TensorId
from graphdsl.passes.optimizer.body import Body

RESHAPING_OPS = frozenset({"Reshape", "Squeeze", "ExpandDims"})


def cancel_reshapes(body: Body) -> int:
    count = 0
    for node in body.free_nodes(RESHAPING_OPS):
        source, inner = node.inputs[0], body.nodes[node.inputs[0].node]
        is_chained = inner.op in RESHAPING_OPS and body.is_free(inner) and _may_skip(inner, body)
        if not _may_skip(replace(node, control_inputs=()), body):
            continue
        if _keeps_shape(source, node, body):
            body.become_copy(node, source)
        elif is_chained and (
            _keeps_shape(inner.inputs[0], node, body) or _undoes(node, inner, body)
        ):
            body.become_copy(node, inner.inputs[0])
        elif is_chained and node.op == "Reshape":
            body.editor.update(replace(node, inputs=(inner.inputs[0], node.inputs[1])))
        else:
            continue
        count += 1
    return count


def _may_skip(node: Node, body: Body) -> bool:
    """True if the node waits for nothing that matters but the tensor that it reshapes."""
    others = (*node.control_inputs, *(tensor.node for tensor in node.inputs[1:]))
    return not body.worth_waiting_for(others)


def _keeps_shape(source: TensorId, node: Node, body: Body) -> bool:
    """True if the shapes must be equal. With as many elements, so is one size that is open."""
    dims = body.shape(TensorId(node.name))
    is_certain = dims is not None and dims.count(None) <= (0 not in dims)
    return is_certain and dims == body.shape(source)


def _undoes(node: Node, inner: Node, body: Body) -> bool:
    """True for a Squeeze and an ExpandDims of the same axis, in either order."""
    if {node.op, inner.op} != {"Squeeze", "ExpandDims"}:
        return False
    squeeze, expand = (node, inner) if node.op == "Squeeze" else (inner, node)
    axis = body.value(expand.inputs[1])
    return axis is not None and squeeze.attrs["squeeze_dims"] == tuple(axis.reshape(-1).tolist())

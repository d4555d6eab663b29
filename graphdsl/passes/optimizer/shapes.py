"""Replacing what a graph asks about shapes at run time by what is known of them."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from graphdsl import registry
from graphdsl.edit.notes import without_notes
from graphdsl.ir.graph import Graph, Node, Shape, Tensor, TensorId
from graphdsl.passes.optimizer.body import Body, as_constant
from graphdsl.registry.traits import BRANCH_OPS, LOOP_OPS, PLACEHOLDER_OPS, VARIABLE_OPS

_Known = int | list[int] | None


def with_certain_shapes(graph: Graph, fed: Collection[str], is_function: bool) -> Graph:
    """Returns a body from which inference gives only the shapes that must hold when it runs.

    Notes may be stale, arguments differ from call to call, and a loop may grow a tensor.
    """
    nodes, fed = dict[str, Node](), frozenset(fed)
    resizes = any(
        node.attrs.get("validate_shape") is False
        for node in graph.nodes.values()
        if node.op == "Assign"
    )
    for name, node in graph.nodes.items():
        node = without_notes(node)
        is_open = is_function if node.op in PLACEHOLDER_OPS else resizes and node.op in VARIABLE_OPS
        if is_open:
            node = replace(node, attrs=node.attrs | {"shape": Shape(None)})
        elif name in fed and node.op == "Const":
            attrs = {"dtype": node.attrs["dtype"], "shape": Shape(node.attrs["value"].shape)}
            node = replace(node, op="Placeholder", attrs=attrs)
        elif name in fed and node.op not in PLACEHOLDER_OPS and node.inputs:
            nodes |= _opaque(node, graph)
            continue
        elif node.op in LOOP_OPS or node.op in BRANCH_OPS:
            node = replace(node, attrs=node.attrs | {"output_shapes": _ranks(node, graph)})
        nodes[name] = node
    return replace(graph, nodes=nodes)


def _ranks(node: Node, graph: Graph) -> tuple[Shape, ...]:
    """Returns the declared shapes of its results without their sizes, which no kernel checks."""
    declared = node.attrs.get("output_shapes") or [Shape(None)] * len(
        registry.output_types(node, graph)
    )
    return tuple(Shape(shape.dims and (None,) * len(shape.dims)) for shape in declared)


def _opaque(node: Node, graph: Graph) -> dict[str, Node]:
    """Returns nodes of which only the dtypes are known, if inference could compute this one."""
    if registry.is_stateful(node, graph) or not (kinds := registry.output_types(node, graph)):
        return {node.name: node}
    parts = [
        Node(f"{node.name}/fed.{port}", "Placeholder", (), {"dtype": kind, "shape": Shape(None)})
        for port, kind in enumerate(kinds)
    ]
    whole = Node(node.name, "IdentityN", tuple(TensorId(p.name) for p in parts), {"T": kinds})
    return {item.name: item for item in (*parts, whole)}


def resolve_shapes(body: Body) -> int:
    count = 0
    for node in body.find({"Shape", "Size", "Rank", "StridedSlice", "GatherV2", "Reshape"}):
        if node.name in body.fed:
            continue
        if node.op == "Reshape":
            count += body.is_free(node) and _fix_target(node, body)
            continue
        asked = body.nodes[node.inputs[0].node] if node.op in _PICKING else node
        if asked.op not in ("Shape", "Size", "Rank") or asked.name in body.fed:
            continue
        known = _PICKING[node.op](node, asked, body) if asked is not node else _answer(node, body)
        if known is not None and (after := _waits(body, node, asked)) is not None:
            value = Tensor.of(known, registry.output_types(node)[0])
            body.editor.update(as_constant(node, value, after))
            count += 1
    return count


def _answer(node: Node, body: Body) -> _Known:
    if (dims := body.shape(node.inputs[0])) is None:
        return None
    sizes = [size for size in dims if size is not None]
    if node.op == "Rank":
        return len(dims)
    if len(sizes) < len(dims) or math.prod(sizes) >= 1 << 31:
        return None
    return sizes if node.op == "Shape" else math.prod(sizes)


def _slice_of_shape(node: Node, shape: Node, body: Body) -> _Known:
    """Returns `shape(x)[i]` or `shape(x)[i:j]`, which may be known though other sizes are not."""
    attrs, bounds = node.attrs, [body.value(tensor) for tensor in node.inputs[1:]]
    numbers = [int(bound[0]) for bound in bounds if bound is not None and bound.shape == (1,)]
    if shape.op != "Shape" or len(numbers) < 3 or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return None
    (begin, end, stride), dims = numbers, body.shape(shape.inputs[0])
    if dims is None or stride != 1:
        return None
    if attrs["shrink_axis_mask"] & 1:
        return dims[begin] if -len(dims) <= begin < len(dims) and not attrs["begin_mask"] else None
    part = dims[None if attrs["begin_mask"] & 1 else begin : None if attrs["end_mask"] & 1 else end]
    sizes = [size for size in part if size is not None]
    return sizes if len(sizes) == len(part) else None


def _gathered_sizes(node: Node, shape: Node, body: Body) -> _Known:
    positions, dims = body.value(node.inputs[1]), body.shape(shape.inputs[0])
    if shape.op != "Shape" or positions is None or dims is None or positions.ndim > 1:
        return None
    found = [dims[i] if 0 <= i < len(dims) else None for i in positions.reshape(-1).tolist()]
    sizes = [size for size in found if size is not None]
    return None if len(sizes) < len(found) else sizes if positions.ndim else sizes[0]


_PICKING = {"StridedSlice": _slice_of_shape, "GatherV2": _gathered_sizes}


def _waits(body: Body, *nodes: Node) -> tuple[str, ...] | None:
    """Returns what a constant must wait for, to run when the nodes would, and in their branch."""
    names = dict.fromkeys(name for node in nodes for name in node.predecessors())
    after = [name for name in names if name in body.ordered and body.nodes[name] not in nodes]
    return None if any(map(body.must_be_read, after)) else tuple(after)


def _fix_target(node: Node, body: Body) -> bool:
    """Gives a Reshape a constant target, if at most one size of its result is open."""
    tensor, target = node.inputs
    if (
        body.nodes[target.node].op == "Const"
        or target.node in body.fed
        or target.node in body.ordered
    ):
        return False
    dims = body.shape(TensorId(node.name))
    if dims is None or dims.count(None) > 1 or (None in dims and 0 in dims):
        return False
    value = Tensor.of([-1 if size is None else size for size in dims], node.attrs["Tshape"])
    body.editor.update(replace(node, inputs=(tensor, body.add_constant(node, "shape", value, ()))))
    return True

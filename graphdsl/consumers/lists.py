"""Tensor lists as tensors with one more axis.

Converters take a list only in the very form that Keras writes. tf2onnx, for one, stacks the items
in the order of the loop's turns, whatever their indices.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis.calls import MAIN, arguments, result_functions
from graphdsl.consumers.bodies import specialize
from graphdsl.consumers.control_flow import IF_OPS
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, Graph, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import LOOP_OPS, source_of

_LIST_OPS = frozenset(
    f"TensorList{name}"
    for name in ("Reserve", "FromTensor", "GetItem", "SetItem", "Stack", "Length")
)
_CARRYING_OPS = LOOP_OPS | IF_OPS | {"Identity", "IdentityN"}
# On the stand-in for a list whose items' shape is still to be found: their number.
_UNSHAPED = "_unshaped_list"


class _StaysAList(Exception):
    pass


def as_tensors(model: Model, context: PassContext) -> Model:
    """Rewrites every list, or none if one of them grows or has items of unknown shape."""
    if not any(n.op in _LIST_OPS for body in model.graph.bodies() for n in body.nodes.values()):
        return model
    try:
        dense = model.with_graph(_converted(specialize(model, context).graph, MAIN))
        dense = specialize(dense, context)
        shaped = PassContext(dense.graph, context.report)
        return edit_bodies(dense, lambda editor: _shape_lists(editor, shaped))
    except _StaysAList:
        return model


def _converted(graph: Graph, name: str) -> Graph:
    """Rewrites a body, whose arguments have their new dtypes, and the functions that it calls."""
    editor = GraphEditor(graph, name)
    for node in list(topological_order(editor.original.nodes)):
        kinds = (registry.tensor_type(editor.original, tensor) for tensor in node.inputs)
        if node.op in _LIST_OPS:
            editor.replace_node(node, [_as_tensor(editor, node)])
        elif node.op in _CARRYING_OPS:
            _retype(editor, node)
        elif dtypes.VARIANT in kinds:
            raise _StaysAList
    if function := editor.function:
        results = [
            r._replace(dtype=registry.tensor_type(editor.body, r.tensor)) for r in function.results
        ]
        editor.add_function(replace(function, results=results))
    return editor.finish()[0]


def _retype(editor: GraphEditor, node: Node) -> None:
    kinds = tuple(registry.tensor_type(editor.body, tensor) for tensor in node.inputs)
    for name, args in arguments(node, editor.body).items():
        nodes = dict((function := editor.body.functions[name]).nodes)
        for index, arg in args.items():
            nodes[arg] = replace(nodes[arg], attrs=nodes[arg].attrs | {"dtype": kinds[index]})
        editor.add_function(replace(function, nodes=nodes))
        for other, converted in _converted(editor.body, name).functions.items():
            if converted is not editor.body.functions[other]:
                editor.add_function(converted)
    changes: dict[str, object] = {"T": kinds[0] if node.op == "Identity" else kinds}
    if node.op in IF_OPS:
        results = result_functions(node, editor.body)[0].results
        changes = {"Tin": kinds[1:], "Tout": tuple(result.dtype for result in results)}
    editor.update(replace(node, attrs=node.attrs | changes))


def _as_tensor(editor: GraphEditor, node: Node) -> TensorId:
    assembler, (first, *rest) = editor.assembler(node), editor.inputs(node)
    add = assembler.add
    if node.op == "TensorListReserve":
        source = editor.body.nodes[source_of(editor.body.nodes, first).node]
        dtype = node.attrs["element_dtype"]
        if source.op == "Const" and (source.attrs["value"].array() < 0).any():
            note: Attrs = {_UNSHAPED: rest[0]}
            sizes = assembler.placeholder(dtypes.INT32, None)
            return add("Fill", sizes, assembler.constant(0, dtype), **note)
        shape = add("Cast", first, DstT=dtypes.INT32)
        return add(
            "Fill", add("ConcatV2", [add("Pack", rest), shape], 0), assembler.constant(0, dtype)
        )
    if node.op == "TensorListGetItem":
        return add("GatherV2", first, rest[0], 0)
    if node.op == "TensorListSetItem":
        if node.attrs["resize_if_index_out_of_bounds"]:
            raise _StaysAList
        return add(
            "TensorScatterUpdate",
            first,
            add("Reshape", rest[0], [1, 1]),
            add("ExpandDims", rest[1], 0),
        )
    if node.op == "TensorListLength":
        return add("StridedSlice", add("Shape", first), [0], [1], [1], shrink_axis_mask=1)
    return first


def _shape_lists(editor: GraphEditor, context: PassContext) -> None:
    """Gives each list of unknown shape that of the item which a loop writes into it."""
    for node in (node for node in editor.nodes() if _UNSHAPED in node.attrs):
        add, nodes = editor.assembler(node).add, editor.original.nodes
        loops = (n for n in nodes.values() if n.op in LOOP_OPS)
        uses = (
            (n, i)
            for n in loops
            for i, t in enumerate(n.inputs)
            if source_of(nodes, t).node == node.name
        )
        loop, index = next(uses, (None, 0))
        if loop is None:
            raise _StaysAList
        (body,) = result_functions(loop, editor.body)
        results = [source_of(body.nodes, result.tensor) for result in body.results]
        if (writer := body.nodes[results[index].node]).op != "TensorScatterUpdate":
            raise _StaysAList
        item = source_of(body.nodes, body.nodes[writer.inputs[2].node].inputs[0])
        dims = context.shapes(body.name).shape(item)
        if dims is not None and None not in dims:
            shape = editor.assembler(node).constant(list(dims), dtypes.INT32)
        elif item in results:  # as the state of a recurrent layer is
            shape = add("Shape", loop.inputs[results.index(item)])
        else:
            raise _StaysAList
        sizes = add("ConcatV2", [add("Pack", [node.attrs[_UNSHAPED]]), shape], 0)
        attrs = {key: value for key, value in node.attrs.items() if key != _UNSHAPED}
        editor.update(replace(node, inputs=(sizes, node.inputs[1]), attrs=attrs))
        editor.remove(nodes[node.inputs[0].node])

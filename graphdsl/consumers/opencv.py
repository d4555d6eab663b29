"""What OpenCV needs of a node's neighbours: it reads a graph as layers of a network on images."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.consumers import facts
from graphdsl.consumers.opencv_layout import REDUCTIONS, mark_images, unmark_matrices
from graphdsl.consumers.plain import only_outputs
from graphdsl.consumers.tables import Limit
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Dims, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.uses import Uses
from graphdsl.passes.manager import PassContext

ARITHMETIC = frozenset({"Add", "AddV2", "BiasAdd", "Mul", "RealDiv", "Sub"})
NARROW_IMAGE = "a padded 3 by 3 window on an image that may be one pixel wide or high"
_PIXELS = "the two axes of height and width"
_POSITIONS = ("ArgMax", "ArgMin")
_FRAGILE_OPS = ("BatchMatMul", "Pack", "Squeeze", "StridedSlice")
_FRAGILE_FACTS = {
    "AddN": ["constant inputs"],
    "ClipByValue": ["clip_value_min of rank above 0", "clip_value_max of rank above 0"],
    "Concat": ["constant values", "values of rank 3", "values of rank above 4"],
    "ConcatV2": ["constant values", "values of rank 3", "values of rank above 4"],
    "MatMul": ["computed b"],
    "RealDiv": ["computed y"],
}
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_WITH_A_BIAS = frozenset({*_CONVOLUTIONS, "Conv2DBackpropInput", "MatMul"})


def is_part_of_its_producer(node: Node, shapes: ShapeInference, uses: Uses) -> bool:
    """True for a constant bias that OpenCV makes part of the layer before it."""
    if node.op != "BiasAdd" or node.attrs["data_format"] != "NHWC":
        return False
    graph, producer = shapes.graph, shapes.graph.nodes[node.inputs[0].node]
    is_sole = producer.op in _WITH_A_BIAS and len(uses.of(node.inputs[0])) == 1
    return is_sole and all(facts.is_constant(graph, n.inputs[1]) for n in (node, producer))


def limit(node: Node, shapes: ShapeInference) -> Limit | None:
    """Keeps to the forms that are right whatever the sizes, and the layers around them.

    OpenCV runs others too when they stand alone, but fails or is wrong on them in some graphs.
    """
    if node.op in _FRAGILE_OPS:
        return Limit(outcome="unreliable")
    known = facts.operand_facts(node, shapes)
    constants = [tensor for tensor in node.inputs if facts.is_constant(shapes.graph, tensor)]
    is_arithmetic, all_dims = node.op in ARITHMETIC, set(map(shapes.shape, node.inputs))
    is_product = node.op == "Mul" and not constants
    fragile = {
        "a result of rank below 2": node.op not in _POSITIONS
        and "a result of rank below 2" in known,
        "a result of unknown rank": "a result of unknown rank" in known,
        f"other than {_PIXELS}": node.op in REDUCTIONS and _PIXELS not in known,
        "a constant of more than a scalar": is_arithmetic and any(map(shapes.shape, constants)),
        "two computed factors that are not images": is_product and "x of rank 4" not in known,
        "some broadcasting": is_arithmetic
        and not constants
        and len(all_dims) > 1
        and not (is_product and _scales_channels(*map(shapes.shape, node.inputs))),
        "an image of one row": node.op == "Reshape" and _is_taken_for_pixels(node, shapes),
        "SAME padding, a stride and an image of open size": _has_varying_margins(node, shapes),
        NARROW_IMAGE: _pads_a_narrow_image(node, shapes),
        "bounds out of order": node.op == "ClipByValue" and _has_crossed_bounds(node, shapes),
    } | {fact: fact in known for fact in _FRAGILE_FACTS.get(node.op, ())}
    return next((Limit((fact,), "unreliable") for fact, holds in fragile.items() if holds), None)


def _scales_channels(image: Dims, scales: Dims) -> bool:
    """True if the second factor has one number for each channel of each image."""
    return image is not None and len(image) == 4 and scales == (image[0], 1, 1, image[3])


def _is_taken_for_pixels(node: Node, shapes: ShapeInference) -> bool:
    """True if OpenCV skips a transposition that counts: it does after two sizes of 1 or -1."""
    shape = facts.Operands(node, shapes).numbers("shape") or []
    is_skipped = len(shape) == 4 and {*shape[:2]} <= {1, -1}
    return is_skipped and shape[3] != 1 and shape[1:3] != [1, 1]


def _has_varying_margins(node: Node, shapes: ShapeInference) -> bool:
    """A loaded network keeps the margins of the first image that it is given."""
    if node.op not in _CONVOLUTIONS or node.attrs["padding"] != "SAME":
        return False
    image, filters = (shapes.shape(tensor) or (None,) * 4 for tensor in node.inputs)
    axes = zip(image[1:3], filters[:2], node.attrs["strides"][1:3], strict=True)
    return any(size is None and 1 not in (window, step) for size, window, step in axes)


def _pads_a_narrow_image(node: Node, shapes: ShapeInference) -> bool:
    is_padded = node.op in _CONVOLUTIONS and node.attrs["padding"] != "VALID"
    return is_padded and _is_narrow_for(node, node.inputs[0], shapes)


def _is_narrow_for(node: Node, unpadded: TensorId, shapes: ShapeInference) -> bool:
    """OpenCV's kernel for depthwise 3 by 3 filters expects padding on one side of a pixel only."""
    image, filters = (shapes.shape(tensor) or (None,) * 4 for tensor in (unpadded, node.inputs[1]))
    is_depthwise = filters[3] == 1 if node.op != "Conv2D" else filters[2] == 1 != image[3]
    sizes = zip(image[1:3], node.attrs["dilations"][1:3], strict=True)
    return is_depthwise and filters[:2] == (3, 3) and any((n or 0) <= step for n, step in sizes)


def _has_crossed_bounds(node: Node, shapes: ShapeInference) -> bool:
    low, high = map(shapes.value, node.inputs[1:])
    return low is not None and high is not None and bool((low > high).any())


def name_outputs(model: Model, context: PassContext) -> Model:
    """Makes each output a layer of its own, times 1: OpenCV drops or merges many a node's name."""
    editor, shapes = GraphEditor(model.graph), context.shapes()
    for name in dict.fromkeys(tensor.node for tensor in model.results()):
        node, tensor = editor.body.nodes[name], TensorId(name)
        is_float = shapes.known_dtypes(node) == (dtypes.FLOAT32,)
        is_given = not node.inputs or (node.op == "Identity" and not is_float)
        if is_given or facts.is_constant(model.graph, tensor):
            message = f"opencv cannot give the output {quoted(name)}, which no layer computes"
            mistake = DiagnosticError("unsupported-by-consumer", message, key=True)
            context.report.refuse(mistake, node.origin, node.allow)
        if is_given or not is_float:
            continue
        assembler = editor.assembler(node)
        inner = node.inputs[0] if node.op == "Identity" else TensorId(assembler.fresh_name(node.op))
        if node.op != "Identity":
            editor.add(replace(node, name=inner.node), node)
        for reader in list(editor.uses.consumers(name, control=False)):
            inputs = tuple(inner if t == tensor else t for t in reader.inputs)
            editor.update(replace(reader, inputs=inputs))
        assembler.add("Mul", inner, assembler.constant(1.0), name=name)
    return model.with_graph(*editor.finish())


def keep_positions_as_matrices(model: Model, context: PassContext) -> Model:
    """Gives an ArgMax or ArgMin of a matrix a third axis: OpenCV 4 can lose a result of rank 1."""

    editor, shapes = GraphEditor(model.graph), context.shapes()
    for node in (node for node in editor.nodes() if node.op in _POSITIONS):
        dims, axis = shapes.shape(node.inputs[0]) or (), shapes.value(node.inputs[1])
        if len(dims) == 2 and any(dims) and axis is not None:
            assembler = editor.assembler(node)
            add, flat = assembler.add, assembler.constant([-1])
            x = add("Reshape", node.inputs[0], [*(size or -1 for size in dims), 1])
            add("Reshape", add(node.op, x, int(axis) % 2, **node.attrs), flat, name=node.name)
    return only_outputs(model.with_graph(*editor.finish()), context)


def keep_apart(model: Model, context: PassContext) -> Model:
    """Puts a factor of 1 between layers that OpenCV would merge, and then compute wrongly."""
    editor, nodes = GraphEditor(model.graph), model.graph.nodes

    def is_merged(producer: Node, node: Node) -> bool:
        if producer.op == "Pad" and node.op in _CONVOLUTIONS:
            return _is_narrow_for(node, producer.inputs[0], context.shapes())
        return producer.op == "MatMul" and node.op in ("Add", "AddV2")  # taken for its bias

    for node in editor.nodes():
        if merged := {tensor for tensor in node.inputs if is_merged(nodes[tensor.node], node)}:
            assembler = editor.assembler(node)
            one = assembler.constant(1, node.attrs["T"])
            inputs = (assembler.add("Mul", t, one) if t in merged else t for t in node.inputs)
            editor.update(replace(node, inputs=tuple(inputs)))
    return model.with_graph(*editor.finish())


PASSES = (name_outputs, keep_apart, unmark_matrices, keep_positions_as_matrices, mark_images)

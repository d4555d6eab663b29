"""What OpenCV needs of a node's neighbours: it reads a graph as layers of a network on images."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.consumers import facts
from graphdsl.consumers.tables import Limit
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.uses import Uses
from graphdsl.passes.manager import PassContext

_ARITHMETIC = frozenset({"Add", "AddV2", "BiasAdd", "Mul", "RealDiv", "Sub"})
_WITH_A_BIAS = frozenset({"Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "MatMul"})
_ONE_PIXEL: Attrs = {"ksize": [1] * 4, "strides": [1] * 4, "padding": "VALID"}


def is_part_of_its_producer(node: Node, shapes: ShapeInference, uses: Uses) -> bool:
    """True for a constant bias that OpenCV makes part of the layer before it."""
    if node.op != "BiasAdd" or node.attrs["data_format"] != "NHWC":
        return False
    graph, producer = shapes.graph, shapes.graph.nodes[node.inputs[0].node]
    is_sole = producer.op in _WITH_A_BIAS and len(uses.of(node.inputs[0])) == 1
    return is_sole and all(facts.is_constant(graph, n.inputs[1]) for n in (node, producer))


def broadcasting_limit(node: Node, shapes: ShapeInference) -> Limit | None:
    """Arithmetic is right with a constant scalar, or on two computed tensors of one shape.

    Whether anything else is depends on the sizes, and on the layers around it.
    """
    if node.op not in _ARITHMETIC:
        return None
    constants = [tensor for tensor in node.inputs if facts.is_constant(shapes.graph, tensor)]
    if constants:
        is_scalar = all(shapes.shape(tensor) == () for tensor in constants)
        return None if is_scalar else Limit(("a constant of more than a scalar",), "untried")
    is_even = len(set(map(shapes.shape, node.inputs))) == 1
    return None if is_even else Limit(("some broadcasting",), "untried")


def mark_images(model: Model, context: PassContext) -> Model:
    """Pools each new image by one pixel, which tells OpenCV where its channels are.

    It holds images with their channels first, but allows for that only after an op that has a
    `data_format`.
    """
    editor, shapes = GraphEditor(model.graph), context.shapes()
    for node in editor.nodes():
        tensor = TensorId(node.name)
        if node.op in ("Placeholder", "Reshape") and len(shapes.shape(tensor) or ()) == 4:
            readers = list(editor.uses.consumers(node.name, control=False))
            is_told = all("data_format" in n.attrs and n.op != "BiasAdd" for n in readers)
            if shapes.dtype(tensor) is dtypes.FLOAT32 and not is_told:
                marked = editor.assembler(node).add("MaxPool", tensor, **_ONE_PIXEL)
                for reader in readers:
                    inputs = tuple(marked if t == tensor else t for t in reader.inputs)
                    editor.update(replace(reader, inputs=inputs))
    return model.with_graph(*editor.finish())


def name_outputs(model: Model, context: PassContext) -> Model:
    """Makes each output a layer of its own, times 1: OpenCV drops or merges many a node's name."""
    editor, shapes = GraphEditor(model.graph), context.shapes()
    for name in dict.fromkeys(tensor.node for tensor in model.results()):
        node, tensor = editor.body.nodes[name], TensorId(name)
        if not node.inputs or shapes.known_dtypes(node) != (dtypes.FLOAT32,):
            continue
        assembler = editor.assembler(node)
        inner = node.inputs[0] if node.op == "Identity" else TensorId(assembler.fresh_name(node.op))
        if node.op != "Identity":
            editor.add(replace(node, name=inner.node), node)
        for reader in list(editor.uses.consumers(name, control=False)):
            inputs = tuple(inner if t == tensor else t for t in reader.inputs)
            editor.update(replace(reader, inputs=inputs))
        assembler.add("Mul", inner, 1, name=name)
    return model.with_graph(*editor.finish())


PASSES = (name_outputs, mark_images)

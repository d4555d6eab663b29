"""Telling OpenCV which tensors are images, whose channels it moves to the front.

It guesses that from any `data_format` before or after a tensor, whatever the rank, and a Reshape
acts on the guess. So here each image is marked, and no mark may reach any other tensor.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.manager import PassContext

REDUCTIONS = ("Max", "Mean", "Sum")
_ONE_PIXEL: Attrs = {"ksize": [1] * 4, "strides": [1] * 4, "padding": "VALID"}


def unmark_matrices(model: Model, context: PassContext) -> Model:
    """Keeps the mark of an image from dense layers, and from what is made of or into an image."""
    editor, shapes = GraphEditor(model.graph), context.shapes()
    for node in editor.nodes():
        is_layer = node.inputs and shapes.known_dtypes(node) == (dtypes.FLOAT32,)
        if not is_layer or (dims := shapes.shape(TensorId(node.name))) is None:
            continue
        given = shapes.shape(node.inputs[0]) or ()
        if node.op == "BiasAdd" and len(dims) == 2:
            editor.update(replace(node, op="Add", attrs={"T": node.attrs["T"]}))
        elif node.op in REDUCTIONS and (len(given), len(dims)) == (4, 2) and any(dims):
            assembler = editor.assembler(node)
            pooled = assembler.add(node.op, *node.inputs, keep_dims=True)
            shape = assembler.constant([-1, dims[1]] if dims[1] else [dims[0], -1])
            assembler.add("Reshape", pooled, shape, name=node.name)
        elif node.op == "Reshape" and len(dims) == 4 != len(given):
            # The other format stops the mark from spreading back. Only an image of one pixel can
            # be made of a matrix, and any other of that.
            assembler = editor.assembler(node)
            x = assembler.add("Reshape", node.inputs[0], assembler.constant([-1, 1, 1]))
            x = assembler.add("BiasAdd", x, assembler.constant([0.0]), data_format="NCHW")
            pixels = assembler.constant([-1, 1, 1, dims[3] or 1])
            if dims[1:3] == (1, 1) and dims[3]:
                assembler.add("Reshape", x, pixels, name=node.name)
            else:
                x = assembler.add("Reshape", x, pixels)
                assembler.add("Reshape", x, node.inputs[1], name=node.name)
        elif node.op == "Reshape" and len(given) == 4 < len(dims):
            assembler = editor.assembler(node)
            x = assembler.add("Reshape", node.inputs[0], assembler.constant([-1, 1]))
            assembler.add("Reshape", x, node.inputs[1], name=node.name)
    return model.with_graph(*editor.finish())


def mark_images(model: Model, context: PassContext) -> Model:
    """Pools each new image by one pixel, since pooling has a `data_format`."""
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

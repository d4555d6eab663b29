"""An `_output_shapes` note is believed only while no edit can have outdated it."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl import formats
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import TensorId


def sizes(signature, key="y"):
    shape = signature.outputs[key].tensor_shape
    return None if shape.unknown_rank else [dim.size for dim in shape.dim]


def edit(old, new):
    text, count = re.subn(old, new, Path("spec.yaml").read_text(), count=1)
    assert count
    Path("spec.yaml").write_text(text)


@pytest.mark.parametrize(("first", "expected"), [("batch", -1), (4, 4)])
def test_a_note_does_not_outlive_an_edit(cli, signature_of, served, first, expected):
    Path("spec.yaml").write_text(f"""
inputs: {{x: "float32[{first}, 2]"}}
nodes:
  y: {{op: Relu, features: x, attrs: {{_output_shapes: [[1, 2]]}}}}
outputs: [y]
""")
    cli.must("export", "spec.yaml", "-o", "served")
    assert sizes(signature_of()) == [expected, 2]
    ones = np.ones((4, 2)).tolist()
    assert served(x=ones) == cli.answers("spec.yaml", x=ones) == {"y": ones}


@pytest.mark.parametrize(("first", "expected"), [("null", None), ("4", 4)])
def test_an_imported_graph_builds_without_its_stale_notes(tf, v1, cli, write, first, expected):
    x = v1.placeholder(v1.float32, [1, 2], "x")
    v1.nn.relu(v1.while_loop(lambda x: x[0, 0] < 9, lambda x: x * 2, [x]), "y")
    cli.must(
        "import", write(v1.get_default_graph().as_graph_def(add_shapes=True)), "-o", "spec.yaml"
    )
    edit(r"shape: \[1, 2\]", f"shape: [{first}, 2]")
    with tf.Graph().as_default(), v1.Session() as session:
        (y,) = v1.import_graph_def(graphdsl.build("spec.yaml").to_graph_def(), None, ["y:0"], "")
        assert y.shape.is_compatible_with([expected or 7, 2])
        assert session.run(y, {"x:0": np.ones((4, 2))}).tolist() == [[16, 16]] * 4


def test_a_note_that_says_more_than_inference_holds_until_an_input_changes(v1, write):
    x = v1.placeholder(v1.string, [1], "x")
    v1.io.decode_raw(x, v1.uint8, name="y").set_shape([1, 8])
    graph = v1.get_default_graph().as_graph_def(add_shapes=True)

    def shape():
        return ShapeInference(formats.read_model(write(graph)).graph).shape(TensorId("y"))

    assert shape() == (1, 8)
    graph.node[0].attr["shape"].shape.dim[0].size = -1
    assert shape() == (None, None)
    del graph.node[0].attr["_output_shapes"]
    assert shape() == (None, None)


def test_a_call_gets_its_shapes_from_its_function_after_an_edit(tf, cli, signature_of):
    module = tf.Module()
    module.w = tf.Variable(tf.ones([2, 3]))
    inner = tf.function(lambda x: x @ module.w, autograph=False)
    call = tf.function(lambda x: {"y": inner(x)}, autograph=False)
    tf.saved_model.save(
        module, "model", call.get_concrete_function(tf.TensorSpec([1, 2], name="x"))
    )
    cli.must("import", "model", "-o", "spec.yaml")
    cli.must("export", "spec.yaml", "-o", "served")
    assert sizes(signature_of()) == [1, 3]
    edit(r"(serving_default_x: .*)\[1, 2\]", r"\1[batch, 2]")
    cli.must("export", "spec.yaml", "-o", "served")
    assert sizes(signature_of("served/2")) == [-1, 3]
    assert cli.answers("served", x=[[1, 1], [2, 2]]) == {"y": [[2] * 3, [4] * 3]}


@pytest.mark.parametrize("axis", [0, 1])
def test_an_input_that_is_opened_with_its_note_outdates_the_others(
    v1, cli, write, signature_of, axis
):
    image = v1.placeholder(v1.float32, [1, 8, 8, 3], "x")
    v1.nn.relu(v1.nn.max_pool2d(image, 2, 2, "SAME"), "y")
    graph = v1.get_default_graph().as_graph_def(add_shapes=True)
    attrs, expected = graph.node[0].attr, [1, 4, 4, 3]
    attrs["shape"].shape.dim[axis].size = attrs["_output_shapes"].list.shape[0].dim[axis].size = -1
    expected[axis] = -1
    cli.must("export", write(graph), "-o", "served")
    assert sizes(signature_of()) == expected

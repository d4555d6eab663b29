"""What `--for` says: refusals that lead to their cause, and what to do with the result."""

import json
import shlex
import sys

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from tests.support import SPECS

CODE = "unsupported-by-consumer"
CLASSIFIER = str(SPECS / "classifier.yaml")


def spec(inputs, **nodes):
    return graphdsl.Spec.model_validate({"inputs": inputs, "nodes": nodes, "outputs": [*nodes]})


@pytest.mark.parametrize(
    ("out", "flags", "cure"),
    [
        ("m.tflite", ["--for", "TFLite"], "convert it"),
        ("m.ONNX", ["--for", "tflite"], "built --for onnx"),
        ("m.onnx", [], "built --for onnx"),
        ("m.pb", ["--for", "onnx"], None),
    ],
)
def test_a_graph_under_a_converted_models_name_gets_a_warning(tmp_path, capsys, out, flags, cure):
    assert app.run(["build", CLASSIFIER, "-o", str(tmp_path / out), *flags]) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "is a GraphDef" in line]
    assert [line.endswith(cure) for line in warnings] == [True] * bool(cure)


def test_a_manifest_goes_to_standard_output(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert app.run(["build", CLASSIFIER, "-o", "m.pb", "--manifest", "-"]) == 0
    assert json.loads(capsys.readouterr().out)["inputs"]["images"]["tensor"] == "images:0"
    assert [path.name for path in tmp_path.iterdir()] == ["m.pb"]


def test_an_export_for_a_converter_prints_the_command_that_converts_it(
    tf, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert app.run(["export", CLASSIFIER, "-o", "a model", "--for", "tflite"]) == 0
    _, command = capsys.readouterr().out.splitlines()
    _, flag, program, folder, name = shlex.split(command)
    monkeypatch.setattr(sys, "argv", [flag, folder, name])
    exec(program, {})
    feed = {"images": np.arange(16, dtype="float32").reshape(1, 4, 4, 1) / 8}
    found = tf.lite.Interpreter(str(tmp_path / name)).get_signature_runner()(**feed)
    wanted = graphdsl.build(CLASSIFIER).run(feed)
    np.testing.assert_allclose(found["probabilities"], wanted["probabilities"], 1e-5)


def test_a_converters_refusal_speaks_of_no_tensorflow():
    (found,) = graphdsl.check(spec({"x": "float32[2]"}, y="Erfinv(x)"), consumer="tflite")
    assert found.code == CODE and "tf2" not in found.hint and "TensorFlow" not in found.hint


def test_a_refusal_in_a_saved_model_names_its_node_once(tf, tmp_path):
    @tf.function
    def inner(x):
        return tf.math.erfinv(x, name="quantile")

    module = tf.Module()
    module.call = tf.function(lambda x: inner(inner(x)), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path), module.call)
    for consumer in ("tf1.15", "tflite"):
        (found,) = (d for d in graphdsl.check(tmp_path, consumer=consumer) if d.code == CODE)
        assert "quantile" in found.message and "inner" in found.message


def test_open_sizes_that_may_be_broadcast_need_one_name_in_opencv():
    same = spec({"a": "float32[n, 3]", "b": "float32[n, 3]"}, y="a + b")
    assert graphdsl.check(same, consumer="opencv") == []
    other = spec({"a": "float32[n, 3]", "b": "float32[m, 3]"}, y="a + b")
    (found,) = (d for d in graphdsl.check(other, consumer="opencv") if d.code == CODE)
    assert "one name" in found.hint


def test_a_strided_convolution_of_one_channel_needs_a_fixed_size_in_onnx():
    y = 'Conv2D(x, ones([3, 3, 1, 1]), strides=[1, 2, 2, 1], padding="SAME")'
    (found,) = graphdsl.check(spec({"x": "float32[n, h, w, 1]"}, y=y), consumer="onnx")
    assert found.code == CODE and "fixed shapes" in found.hint
    assert graphdsl.check(spec({"x": "float32[n, 4, 4, 1]"}, y=y), consumer="onnx") == []

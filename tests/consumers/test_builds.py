"""`--for` as users meet it. No consumer runs here: TensorFlow 2.22 judges what is written."""

import json
import subprocess
import sys

import numpy as np
import pytest
import yaml

import graphdsl
from graphdsl.consumers import stages
from graphdsl.consumers.consumer import CONVERTERS, Consumer
from graphdsl.consumers.tables import table
from tests.passes.contract import checked
from tests.support import SPECS, cli, stock_run
from tools.consumers import matrix, real

CODE = "unsupported-by-consumer"
NEW_OP = """\
inputs:
  x: float32[batch]
nodes:
  half: {op: Mul, x: x, y: 0.5}
  y: {op: Erfinv, x: half}
outputs: [y]
"""


def spec(text):
    return graphdsl.Spec.model_validate(yaml.safe_load(text))


def written(tmp_path, text):
    (path := tmp_path / "model.yaml").write_text(text)
    return path


def nodes_of(graph_def):
    return [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]


def test_a_refusal_names_the_line_the_consumer_and_the_first_version(tmp_path):
    done = cli("check", written(tmp_path, NEW_OP), "--for", "tf1.15", "--format", "json")
    (found,) = json.loads(done.stdout)
    assert (done.returncode, found["code"], found["line"]) == (1, CODE, 5)
    assert found["message"] == "tf1.15 cannot run Erfinv"
    assert "tf2.4" in found["hint"]


@pytest.mark.parametrize("command", [["build"], ["export", "-o", "out"]])
def test_nothing_is_written_that_is_refused(tmp_path, command):
    done = cli(*command, written(tmp_path, NEW_OP), "--for", "tflite", cwd=tmp_path)
    assert done.returncode == 1 and "model.yaml:5" in done.stderr and CODE in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.yaml"]


@pytest.mark.parametrize(
    ("name", "held_to"),
    [
        ("tf2.0", "tf1.15"),
        ("tf2.4", "tf2.4"),
        ("TF2.12", "tf2.4"),
        ("tf2.13.1", "tf2.13"),
        ("tf1.15.5", "tf1.15"),
        ("tf2.21", "tf2.19"),
        ("tf2.40", "tf2.22"),
    ],
)
def test_a_tensorflow_is_held_to_the_nearest_older_one(name, held_to):
    assert Consumer.named(name).held_to == held_to
    found = graphdsl.check(spec(NEW_OP), consumer=name)
    assert [d.code for d in found] == [CODE] * (held_to == "tf1.15")


@pytest.mark.parametrize("name", ["tf1.14", "tf2", "tf3.0", "tflit", "", 2.4])
def test_an_unknown_consumer_is_refused(name):
    (found,) = graphdsl.check(spec(NEW_OP), consumer=name)
    assert found.code == "invalid-choice" and "tf2.N" in found.hint


def test_a_converter_has_no_gpu_and_opencv_no_export(tmp_path):
    (found,) = graphdsl.check(spec(NEW_OP), consumer="onnx", device="gpu")
    assert found.code == "conflicting-fields"
    with pytest.raises(graphdsl.SpecError, match="no SavedModel"):
        graphdsl.build(SPECS / "classifier.yaml").export(tmp_path, consumer="opencv")


def test_a_refusal_can_be_waived_on_its_node():
    text = NEW_OP.replace("x: half}", f"x: half, allow: [{CODE}]}}")
    assert graphdsl.check(spec(text), consumer="tflite") == []


def test_a_node_in_a_function_under_repeat_is_refused_once_on_its_line(tmp_path):
    text = """\
inputs: {x: "float32[2]"}
subgraphs:
  step:
    inputs: [x]
    outputs: {x: {op: Erfinv, x: x}}
  call:
    inputs: [x]
    outputs: {x: {op: PartitionedCall, args: {x: x}, f: step}}
nodes: {y: {use: call, repeat: 3, x: x}}
outputs: [y]
"""
    for consumer in ("tf1.15", "onnx"):
        found = graphdsl.check(written(tmp_path, text), consumer=consumer)
        assert [(d.code, d.line) for d in found] == [(CODE, 5)]


def test_a_converter_is_not_asked_about_what_its_outputs_do_not_need():
    unused = spec(NEW_OP.replace("outputs: [y]", "outputs: [half]"))
    assert CODE not in [d.code for d in graphdsl.check(unused, consumer="tflite")]
    assert CODE in [d.code for d in graphdsl.check(unused, consumer="tf1.15")]


def test_a_converter_gets_trained_weights_as_constants(tf):
    path = SPECS / "digits_cnn.yaml"
    assert graphdsl.check(path, consumer="tflite") == []
    with pytest.raises(graphdsl.SpecError, match="untrained-weights"):
        graphdsl.build(path, consumer="tflite")
    weights = {"weights": [[2, 0], [0, 3]], "bias": [1, 0]}
    feed = {"images": np.arange(16, dtype="float32").reshape(1, 4, 4, 1) % 3}
    graph = graphdsl.build(SPECS / "classifier.yaml", consumer="onnx", weights=weights)
    found = stock_run(tf, graph.to_bytes(), "probabilities:0", {"images:0": feed["images"]})
    wanted = graphdsl.build(SPECS / "classifier.yaml").run(feed, weights=weights)["probabilities"]
    np.testing.assert_allclose(found, wanted, 1e-6)


def test_no_newer_op_attribute_or_version_is_written(tf, tmp_path):
    """With gradients, an optimiser, loops, and an export's saver and checks."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    consumer, theirs, path = "tf1.15", table("tf1.15.declared"), SPECS / "tagger.yaml"
    graphs = [graphdsl.build(path, params={"training": True}, consumer=consumer).to_graph_def()]
    folder = graphdsl.build(path).export(tmp_path, consumer=consumer, allow="untrained-weights")
    graphs += [
        SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    ]
    for graph in graphs:
        assert graph.versions.producer == theirs.about["graph_version"]
        for node in nodes_of(graph):
            assert node.op not in theirs.about["absent"].split()
            assert not {*theirs.row(node.op).get("newer", ()), "_left_out"} & {*node.attr}


def test_a_graph_file_is_built_for_a_consumer_too(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.int32, [2], "x")
        choices = [lambda: x + 1, lambda: tf.raw_ops.DenseBincount(input=x, size=2, weights=x)]
        tf.identity(tf.switch_case(x[0], choices), "y")
    (path := tmp_path / "new.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert {"StatelessCase", "DenseBincount"} <= {
        node.op for node in nodes_of(graph.as_graph_def())
    }
    old = graphdsl.build(path, consumer="tf1.15")
    assert not {"StatelessCase", "DenseBincount"} & {
        node.op for node in nodes_of(old.to_graph_def())
    }
    assert stock_run(tf, old.to_bytes(), "y:0", {"x:0": [1, 1]}).tolist() == [0, 2]


@pytest.mark.parametrize("consumer", CONVERTERS)
def test_an_op_without_outputs_and_a_call_that_stays_are_refused(tf, tmp_path, consumer):
    found = graphdsl.check(SPECS / "vocabulary.yaml", consumer=consumer)
    assert {d.code for d in found} == {CODE}
    waived = graphdsl.check(SPECS / "vocabulary.yaml", consumer=consumer, allow=CODE)
    assert "error" not in {d.severity for d in waived}

    @tf.function
    def again(x):
        return x + 1

    with tf.Graph().as_default() as graph:
        tf.identity(again(tf.compat.v1.placeholder(tf.float32, [1, 2], "x")), "y")
    graph_def = graph.as_graph_def()
    (call,) = (node for node in graph_def.node if node.op == "PartitionedCall")
    (function,) = graph_def.library.function
    call.op = function.signature.name
    call.ClearField("attr")
    function.node_def.add(name="again", op=call.op, input=[function.signature.input_arg[0].name])
    function.ret["identity"] = "again:identity:0"
    (path := tmp_path / "recursive.pb").write_bytes(graph_def.SerializeToString())
    assert CODE in {d.code for d in graphdsl.check(path, consumer=consumer)}


def test_opencv_is_given_every_attribute():
    graph = graphdsl.build(SPECS / "classifier.yaml", consumer="opencv")
    assert graph.to_bytes(strip_defaults=True) == graph.to_bytes()


@pytest.fixture(scope="module")
def structures():
    return list(matrix.structures())


@pytest.mark.parametrize("consumer", CONVERTERS)
def test_each_pass_keeps_the_contract_and_the_values(structures, consumer):
    for subject in (subject for subject in structures if consumer in subject.works_in):
        graph = graphdsl.build(subject.spec, freeze=True, allow="untrained-weights")
        for run in stages.passes_for(Consumer.named(consumer)):
            graph._model = checked(run, graph._model, "cpu")
        for feed, expected in zip(subject.feeds, subject.expected, strict=True):
            found = graph.run(feed)
            assert all(real.agrees(found[name], v) for name, v in expected.items()), subject.name


def test_checking_loads_no_consumer():
    program = (
        "import sys, graphdsl\n"
        f"for name in {(*CONVERTERS, 'tf1.15')}:\n"
        "    assert not graphdsl.check(sys.argv[1], consumer=name)\n"
        "assert not {'tensorflow', 'cv2', 'onnx', 'tf2onnx'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, SPECS / "classifier.yaml"], check=True)

"""SavedModels of TensorFlow 1: tags, modules without a saver, and method names."""

import json
from pathlib import Path

import pytest

from graphdsl.engine.session import Options
from graphdsl.serving import versions
from graphdsl.serving.servable import Servable


def save(v1, signature):
    builder = v1.saved_model.Builder("model")
    builder.add_meta_graph_and_variables(
        v1.get_default_session(), ["serve"], {"serving_default": signature}
    )
    builder.save()


@pytest.mark.parametrize(
    ("tag_sets", "chosen"),
    [
        ([["train"], []], 1),
        ([["train"], ["eval"]], 1),
        ([["bs64"], ["train"], [], ["train", "bs64"]], 2),
        ([[], ["serve", "tpu"], ["serve", "gpu"]], 2),
        ([["serve", "gpu"], ["serve"]], 1),
    ],
)
def test_the_graph_for_inference_is_chosen_by_its_tags(tf, v1, cli, tag_sets, chosen):
    builder = v1.saved_model.Builder("model")
    for number, tags in enumerate(tag_sets):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None], "x")
            y = x * v1.get_variable("gain", initializer=3.0) + number
            signatures = {"default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            session.run(v1.global_variables_initializer())
            if number:
                builder.add_meta_graph(tags, signatures)
            else:
                builder.add_meta_graph_and_variables(session, tags, signatures)
    builder.save()
    assert cli.answers("model", x=[1]) == {"y": [3 + chosen]}
    request = b'{"signature_name": "default", "instances": [1]}'
    reply = Servable(Path("model"), Options()).respond("predict", request)
    assert json.loads(reply) == {"predictions": [3 + chosen]}


@pytest.mark.parametrize("resource", [False, True])
def test_a_module_without_a_saver_is_restored_by_name(v1, session, cli, served, resource):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    x = v1.placeholder(v1.float32, [None, 2], "x")
    halves = v1.fixed_size_partitioner(2)
    gain = v1.get_variable("gain", [2], partitioner=halves, use_resource=resource)
    signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * gain})
    meta = v1.train.export_meta_graph()
    meta.signature_def["default"].CopyFrom(signature)
    session.run([part.assign([value]) for part, value in zip(gain, (5, 7), strict=True)])
    Path("model/variables").mkdir(parents=True)
    saver = v1.train.Saver()
    saver.save(session, "model/variables/variables", write_meta_graph=False, write_state=False)
    Path("model/saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta]).SerializeToString())
    cli.must("import", "model", "-o", "spec.yaml")
    cli.must("export", "model", "-o", "served")
    for model in ("model", "spec.yaml"):
        assert cli.answers(model, x=[[1, 2]]) == {"y": [[5, 14]]}
    assert served(x=[[1, 2]]) == {"y": [[5, 14]]}
    assert not versions.is_served_as_it_is(Path("model"))
    assert versions.is_served_as_it_is(Path("served/1"))


def test_a_method_name_survives_a_spec(v1, cli, signature_of):
    examples = v1.placeholder(v1.string, [None], "inputs")
    age = v1.io.parse_example(examples, {"age": v1.io.FixedLenFeature([1], v1.float32)})["age"]
    save(v1, v1.saved_model.regression_signature_def(examples, v1.multiply(age, 2, "outputs")))
    cli.must("import", "model", "-o", "spec.yaml")
    for version, model in enumerate(("model", "spec.yaml"), 1):
        cli.must("export", model, "-o", "served")
        assert signature_of(f"served/{version}").method_name == "tensorflow/serving/regress"


def test_an_input_that_is_also_an_output_is_served(v1):
    from graphdsl.serving import server

    key, x = v1.placeholder(v1.int32, [None]), v1.placeholder(v1.float32, [None])
    save(v1, v1.saved_model.predict_signature_def({"key": key, "x": x}, {"key": key, "y": x * 2}))
    request = b'{"instances": [{"key": 7, "x": 1.5}]}'
    reply = server.load(Path("model"), device="cpu").respond("predict", request)
    assert json.loads(reply) == {"predictions": [{"key": 7, "y": 3.0}]}

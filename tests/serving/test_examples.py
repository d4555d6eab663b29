"""Every example's export, in TensorFlow's three loaders; and the frozen CNN in OpenCV."""

import shutil

import numpy as np
import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.cli import app, values
from graphdsl.diagnostics import Report
from graphdsl.diagnostics.waivers import allowing
from graphdsl.ir import arrays
from graphdsl.serving import server
from tests import support
from tests.serving.helpers import export, write_spec

CNN = support.SPECS / "digits_cnn.yaml"


@pytest.fixture
def in_every_loader(tf, tmp_path):
    from tensorflow.python.tools import saved_model_cli

    def outputs(folder, name, feeds):
        function = server.load(folder).functions[name]
        feeds = {key: arrays.convert(feeds[key], dtype) for key, dtype in function.inputs.items()}
        yield function(list(feeds.values()))
        loaded = tf.saved_model.load(str(folder))
        found = loaded.signatures[name](**{key: tf.constant(v) for key, v in feeds.items()})
        yield {key: value.numpy() for key, value in found.items()}
        out = tmp_path / "cli" / name
        # What `saved_model_cli run` calls once it has read its flags.
        saved_model_cli.run_saved_model_with_feed_dict(
            str(folder), "serve", name, feeds, str(out), overwrite_flag=True
        )
        yield {key: np.load(out / f"{key}.npy", allow_pickle=True) for key in found}

    def check(folder, name, feeds, expected):
        for found in outputs(folder, name, feeds):
            assert found.keys() == expected.keys()
            for key, value in expected.items():
                if value.dtype.kind == "f":
                    np.testing.assert_allclose(found[key], value, rtol=1e-5, atol=1e-6)
                else:
                    np.testing.assert_array_equal(found[key], value)

    return check


@pytest.mark.parametrize("spec", sorted(support.SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_gives_the_same_values_with_its_source_gone(spec, tmp_path, in_every_loader):
    source = shutil.copytree(support.SPECS, tmp_path / "source")
    with allowing({"untrained-weights", "training-mode"}):
        folder, _ = export(source / spec.name, tmp_path / "out", device="cpu")
    shutil.rmtree(source)
    whole = pipeline.read(spec, None, Report()).model
    for name, signature in whole.signatures.items():
        fetches = list(signature.outputs)
        model = pipeline.for_fetches(whole, fetches, (), "cpu", Report())
        required = {key for key, item in signature.inputs.items() if not item.optional}
        tested = (test.feed for test in reversed(whole.tests) if required <= test.feed.keys())
        feeds = next(tested, None) or values.random_feeds(model, fetches, {})
        feeds = {key: feeds[key] for key in required}
        with pipeline.open_session(model, "cpu") as runner:
            in_every_loader(folder, name, feeds, runner.run(feeds, fetches))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The CNN's weights after a short training, and images that it has not seen."""
    from sklearn.datasets import load_digits

    digits, folder = load_digits(), tmp_path_factory.mktemp("digits")
    images = np.float32(digits.images[..., None] / 16)
    np.savez(folder / "data.npz", images=images[100:], labels=digits.target[100:])
    weights = folder / "weights.npz"
    command = ["train", CNN, "--data", folder / "data.npz", "--epochs", 3, "-o", weights]
    assert app.run(list(map(str, command))) == 0
    frozen = graphdsl.build(CNN, freeze=True, weights=weights)
    expected = frozen.run({"images": images[:100]})
    assert (expected["digit"] == digits.target[:100]).mean() > 0.8
    return weights, frozen, images[:100], expected


def test_a_trained_model(trained, tmp_path, in_every_loader):
    weights, frozen, images, expected = trained
    folder, warnings = export(CNN, tmp_path / "out", weights=weights)
    assert warnings == []
    in_every_loader(folder, "serving_default", {"images": images}, expected)
    frozen.save(tmp_path / "frozen.pb")
    folder, _ = export(tmp_path / "frozen.pb", tmp_path / "out", outputs=list(expected))
    in_every_loader(folder, "serving_default", {"images": images}, expected)


def in_opencv(frozen, images, folder):
    import cv2

    frozen.save(folder / "frozen.pb")
    network = cv2.dnn.readNetFromTensorflow(str(folder / "frozen.pb"))
    network.setInput(images.transpose(0, 3, 1, 2))  # OpenCV takes channels first
    return network.forward("probabilities")


def test_opencv_agrees_on_the_frozen_cnn(trained, tmp_path):
    _, frozen, images, expected = trained
    found = in_opencv(frozen, images, tmp_path)
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)


def test_opencv_agrees_on_a_frozen_cnn_with_a_fused_batch_norm(tmp_path):
    spec = """
        inputs: {images: "float32[batch, 8, 8, 3]"}
        variables:
          w: {shape: [4], init: {uniform: [0.5, 2]}}
        nodes:
          conv: {use: std.conv2d, x: images, filters: 4, kernel_size: 3, padding: same}
          norm: {op: FusedBatchNormV3, x: conv, scale: w, offset: [1, 0, 2, 1], mean: [0, 1, 0, 2],
                 variance: [1, 2, 3, 4], is_training: false}
          active: {op: Relu, features: norm}
          pooled: {op: MaxPool, input: active, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1],
                   padding: valid}
          flat: {op: Reshape, tensor: pooled, shape: [-1, 64]}
          logits: {use: std.dense, x: flat, units: 10}
          probabilities: {op: Softmax, logits: logits}
        outputs: [probabilities]
    """
    frozen = graphdsl.build(write_spec(tmp_path, spec), freeze=True, allow="untrained-weights")
    images = np.random.default_rng(0).random((5, 8, 8, 3), np.float32)
    expected = frozen.run({"images": images})["probabilities"]
    np.testing.assert_allclose(in_opencv(frozen, images, tmp_path), expected, atol=1e-5)

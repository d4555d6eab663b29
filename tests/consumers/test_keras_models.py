"""A Keras 3 export, built for consumers, gives what Keras gives."""

import numpy as np
import pytest

import graphdsl
from graphdsl.consumers.tables import table
from tests.support import stock_run
from tools.consumers import drawing, real


@pytest.fixture(scope="module")
def exported(tf, tmp_path_factory):
    """A block of EfficientNet, and dense layers on a sequence and after Flatten."""
    import keras
    from keras import layers

    images = keras.Input((4, 6, 3), name="images")
    x = layers.Activation("swish")(layers.Conv2D(4, 3, padding="same")(images))
    gate = layers.Reshape((1, 1, 4))(layers.GlobalAveragePooling2D()(x))
    x = layers.ReLU(6)(x * layers.Conv2D(4, 1, activation="sigmoid")(gate))
    x = layers.Dense(3)(layers.Reshape((24, 4))(x))
    model = keras.Model(images, layers.Dense(2)(layers.Flatten()(x)))
    numbers = np.random.default_rng(0)
    model.set_weights([numbers.uniform(-1, 1, w.shape) for w in model.get_weights()])
    model.export(path := tmp_path_factory.mktemp("keras"), verbose=False)
    feed = numbers.uniform(-2, 2, (3, 4, 6, 3)).astype("float32")
    return path, feed, model(feed).numpy()


def test_it_runs_in_opencv(exported):
    path, feed, wanted = exported
    model = graphdsl.build(path, consumer="opencv")._model
    trial = drawing.trial(model, [{"images": feed}], [dict.fromkeys(model.outputs, wanted)])
    with real.RealConsumer("opencv", [real.OWN]) as opencv:
        assert opencv.judge(trial) == real.Outcome("right")


@pytest.mark.parametrize("consumer", ["tf1.15", "tf2.4"])
def test_its_saver_needs_no_newer_op(tf, exported, consumer):
    path, feed, wanted = exported
    assert b"DisableCopyOnRead" in (path / "saved_model.pb").read_bytes()
    graph_def = graphdsl.build(path, consumer=consumer).to_graph_def()
    ops = {node.op for f in graph_def.library.function for node in f.node_def}
    assert ops.isdisjoint(table(f"{consumer}.declared").about["absent"].split())
    frozen = graphdsl.build(path, consumer=consumer, freeze=True)
    found = stock_run(tf, frozen.to_bytes(), "output_0:0", {"images:0": feed})
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)

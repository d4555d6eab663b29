"""The values in the model specs' own tests are those of the same networks in Keras."""

import numpy as np
import pytest

from graphdsl import pipeline
from graphdsl.diagnostics import Report
from tests import support

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* with a mask attached")


def opened(name):
    """The spec's tests, and a way to give a Keras layer the initial weights under a name."""
    model = pipeline.read(support.SPECS / f"{name}.yaml", {}, Report()).model
    with pipeline.open_session(model, "cpu") as runner:
        weights = runner.variables()

    def apply(layer, owner, *args, names=None, **options):
        layer(*args, **options)
        names = names or [weight.path.split("/", 1)[1] for weight in layer.weights]
        layer.set_weights([weights[f"{owner}/{name}"] for name in names])
        return layer(*args, **options)

    return model.tests, apply


def test_digits_cnn(tf):
    (tests, apply), keras = opened("digits_cnn"), tf.keras
    for test in tests:
        x = np.array(test.feed["images"])
        for i in range(2):
            conv = keras.layers.Conv2D(16 * 2**i, 3, padding="same", use_bias=False)
            x = apply(conv, f"blocks/{i}/conv", x)
            x = tf.nn.relu(apply(keras.layers.BatchNormalization(), f"blocks/{i}/norm", x))
        x = apply(
            keras.layers.Dense(10), "logits", keras.layers.Flatten()(keras.layers.MaxPool2D()(x))
        )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(test.feed["labels"], x)
        assert float(loss) == pytest.approx(test.expect["loss"], abs=1e-6)


def test_tagger(tf):
    ((test,), apply), keras = opened("tagger"), tf.keras
    mask = np.arange(3) < test.feed["lengths"][:, None]
    x = apply(keras.layers.Embedding(100, 16), "vectors", test.feed["words"])
    names = [side + n for side in ("", "backward/") for n in ("kernel", "recurrent_kernel", "bias")]
    for i in range(2):
        layer = keras.layers.Bidirectional(keras.layers.LSTM(32, return_sequences=True))
        x = apply(layer, f"lstm/{i}", x, mask=mask, names=names)
    logits = apply(keras.layers.Dense(5), "logits", x).numpy()[mask]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(
        test.feed["tags"][mask], logits
    )
    assert float(loss) == pytest.approx(test.expect["loss"], abs=1e-6)


def test_transformer(tf):
    (tests, apply), layers = opened("transformer"), tf.keras.layers
    tokens = tests[-1].feed["tokens"][:, :3]
    x = apply(layers.Embedding(1000, 64), "words", tokens)
    x += apply(layers.Embedding(128, 64), "places", np.arange(3))
    for block in (f"encoder/{i}" for i in range(6)):
        x += apply(layers.MultiHeadAttention(4, 16), f"{block}/attention", x, x)
        x = apply(layers.LayerNormalization(), f"{block}/first", x)
        wide = apply(layers.Dense(256, "relu"), f"{block}/wide", x)
        x += apply(layers.Dense(64), f"{block}/narrow", wide)
        x = apply(layers.LayerNormalization(), f"{block}/second", x)
    for test in tests:
        np.testing.assert_allclose(x[:, :1, :3], test.expect["glimpse"], atol=1e-5)

"""Each shipped subgraph against the Keras layer with the same weights."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* with a mask attached")

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def layers(tf):
    return tf.keras.layers


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def built(use, feeds, training=False, **fields):
    """One layer, called `h`. The first axis of each input is left open."""
    inputs = {
        name: {"dtype": value.dtype.name, "shape": [None, *value.shape[1:]]}
        for name, value in feeds.items()
    }
    node = {"use": f"std.{use}", **{name: name for name in feeds}, **fields}
    spec = Spec(inputs=inputs, nodes={"h": node}, outputs={"y": "h"})
    return graphdsl.build(spec, params={"training": training})


def weights_of(layer, names=None):
    """Gives the layer random weights, and returns them under our names."""
    values = [
        np.abs(normal(*w.shape)) if "variance" in w.name else normal(*w.shape) / 2
        for w in layer.weights
    ]
    layer.set_weights(values)
    names = names or [w.path.split("/", 1)[1] for w in layer.weights]
    return {f"h/{name}": value for name, value in zip(names, values, strict=True)}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same(layer, use, x, **fields):
    layer(x)
    weights, graph = weights_of(layer), built(use, {"x": x}, **fields)
    assert set(graph._model.variables) == set(weights)
    assert_close(graph.run({"x": x}, weights=weights or None)["y"], layer(x))


@pytest.mark.parametrize("shape", [(2, 3), (2, 4, 3), (2, 1, 4, 3)])
@pytest.mark.parametrize("use_bias", [True, False])
def test_dense(layers, shape, use_bias):
    assert_same(
        layers.Dense(5, use_bias=use_bias), "dense", normal(*shape), units=5, use_bias=use_bias
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"kernel_size": 3},
        {"kernel_size": [2, 3], "strides": 2, "padding": "same", "use_bias": False},
        {"kernel_size": 1, "strides": [1, 2]},
        {"kernel_size": 2, "dilation_rate": 2},
        {"kernel_size": 2, "dilation_rate": [1, 3], "padding": "same"},
    ],
)
def test_conv2d(layers, fields):
    assert_same(layers.Conv2D(4, **fields), "conv2d", normal(2, 6, 7, 3), filters=4, **fields)


NORM_FIELDS = [
    {},
    {"center": False, "epsilon": 0.5},
    {"scale": False},
    {"center": False, "scale": False},
]


@pytest.mark.parametrize("fields", NORM_FIELDS)
def test_layer_norm(layers, fields):
    assert_same(layers.LayerNormalization(**fields), "layer_norm", normal(2, 3, 4), **fields)


@pytest.mark.parametrize("fields", NORM_FIELDS)
def test_batch_norm_in_inference(layers, fields):
    assert_same(layers.BatchNormalization(**fields), "batch_norm", normal(2, 3, 4), **fields)


@pytest.mark.parametrize(("shape", "fields"), [((5, 3), {}), ((2, 3, 3, 4), {"momentum": 0.5})])
def test_batch_norm_in_training_moves_its_averages(layers, shape, fields):
    layer = layers.BatchNormalization(**fields)
    layer(normal(*shape))
    graph = built("batch_norm", {"x": normal(*shape)}, training=True, **fields)
    with graph.session(weights=weights_of(layer)) as session:
        for x in (normal(*shape) + 1, normal(*shape) * 3):
            assert_close(session.run({"x": x})["y"], layer(x, training=True))
        averages = session.run({}, ["h/moving_mean", "h/moving_variance"])
    assert_close(list(averages.values()), [layer.moving_mean, layer.moving_variance])


def test_dropout(layers):
    x = np.ones((200, 100), "f4")
    assert_same(layers.Dropout(0.25), "dropout", x, rate=0.25)
    with built("dropout", {"x": x}, training=True, rate=0.25).session() as session:
        first, second = (session.run({"x": x})["y"] for _ in range(2))
    assert_close(np.unique(first), np.unique(layers.Dropout(0.25)(x, training=True)))
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)


@pytest.mark.parametrize("rate", [-0.1, 1, 20])
def test_dropout_refuses_a_rate_that_is_no_share(rate):
    with pytest.raises(graphdsl.SpecError, match="a number from 0 to below 1"):
        built("dropout", {"x": normal(2, 2)}, rate=rate)


def test_embedding(layers):
    x = np.array([[0, 6, 6], [2, 1, 0]])
    assert_same(layers.Embedding(7, 3), "embedding", x, input_dim=7, output_dim=3)


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ((), {}),
        ((), {"use_causal_mask": True, "use_bias": False}),
        (("value",), {"value_dim": 5, "output_shape": 2}),
        (("value", "key", "attention_mask"), {}),
        (("value", "attention_mask"), {"use_causal_mask": True}),
    ],
)
def test_attention(layers, given, fields):
    mask = RANDOM.random((2, 3, 4)) < 0.6
    mask[0, 1] = False
    others = {"value": normal(2, 4, 7), "key": normal(2, 4, 5), "attention_mask": mask}
    x, others = normal(2, 3, 6), {name: others[name] for name in given}
    settings = {"num_heads": 2, "key_dim": 3} | fields
    graph = built("attention", {"x": x} | others, **settings)
    call = {"value": x, "use_causal_mask": settings.pop("use_causal_mask", False)} | others
    layer = layers.MultiHeadAttention(**settings)
    layer(x, **call)
    weights = weights_of(layer)
    assert set(graph._model.variables) == set(weights)
    found = graph.run({"x": x} | others, ["y", "h.attention_scores"], weights=weights)
    expected, scores = layer(x, **call, return_attention_scores=True)
    assert_close(found["h.attention_scores"], scores)
    assert_close(found["y"], expected)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_rnn(layers, mode, bidirectional):
    kind = {"lstm": layers.LSTM, "gru": layers.GRU}.get(mode, layers.SimpleRNN)
    activation = "relu" if mode == "rnn_relu" else "tanh"
    layer = kind(3, activation, return_sequences=True, return_state=True)
    names, feeds = ["kernel", "recurrent_kernel", "bias"], {"x": normal(2, 4, 5)}
    mask = None
    if bidirectional:
        layer, names = layers.Bidirectional(layer), names + [f"backward/{name}" for name in names]
        feeds["lengths"] = np.array([2, 4])
        mask = np.arange(4) < feeds["lengths"][:, None]
    layer(feeds["x"])
    graph = built("rnn", feeds, units=3, rnn_mode=mode, bidirectional=bidirectional)
    found = graph.run(feeds, ["y", "h.last"], weights=weights_of(layer, names))
    sequence, *states = layer(feeds["x"], mask=mask)
    assert_close(found["y"], sequence)
    assert_close(found["h.last"], np.concatenate(states[:: 2 if mode == "lstm" else 1], 1))


def test_an_lstm_starts_with_the_biases_of_keras(layers):
    layer, x = layers.LSTM(3), normal(1, 2, 2)
    layer(x)
    assert_close(built("rnn", {"x": x}, units=3).run({}, "h/bias")["h/bias"], layer.weights[2])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_layers_take_the_dtype_of_their_input(dtype):
    nodes = {
        "a": {"use": "std.conv2d", "x": "x", "filters": 2, "kernel_size": 1},
        "b": {"use": "std.batch_norm", "x": {"op": "Sum", "input": "a", "axis": 1}},
        "c": {
            "use": "std.attention",
            "x": "b",
            "num_heads": 1,
            "key_dim": 2,
            "use_causal_mask": True,
        },
        "d": {"use": "std.rnn", "x": {"use": "std.layer_norm", "x": "c"}, "units": 2},
        "y": {"use": "std.dense", "x": {"use": "std.dropout", "x": "d", "rate": 0.5}, "units": 1},
    }
    spec = Spec(inputs={"x": f"{dtype}[?, ?, ?, 3]"}, nodes=nodes, outputs=["y"])
    y = graphdsl.build(spec, params={"training": True}).run({"x": normal(2, 2, 4, 3)})["y"]
    assert (y.dtype, y.shape, np.isfinite(y).all()) == (dtype, (2, 4, 1), True)


@pytest.mark.parametrize(
    ("use", "shape", "fields", "choice"),
    [
        ("rnn", (2, 4, 5), {"units": 3}, {"rnn_mode": "Gru"}),
        ("rnn", (2, 4, 5), {"units": 3}, {"rnn_mode": "Lstm"}),
        ("rnn", (2, 4, 5), {"units": 3}, {"rnn_mode": "RNN_Relu"}),
        ("conv2d", (2, 4, 4, 3), {"filters": 2, "kernel_size": 3}, {"padding": "Same"}),
    ],
)
def test_a_choice_may_be_in_any_letter_case(use, shape, fields, choice):
    feeds, lower = {"x": normal(*shape)}, {key: value.lower() for key, value in choice.items()}
    found, expected = (
        built(use, feeds, **fields, **how).run(feeds)["y"] for how in (choice, lower)
    )
    np.testing.assert_array_equal(found, expected)

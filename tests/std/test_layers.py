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
    inputs = inputs or {"x": "string[batch]"}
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


@pytest.mark.parametrize("groups", [2, 4])
def test_conv2d_with_groups(layers, groups):
    fields = {"kernel_size": [2, 3], "strides": 2, "padding": "same", "groups": groups}
    assert_same(layers.Conv2D(8, **fields), "conv2d", normal(2, 6, 7, 4), filters=8, **fields)


def test_the_gradients_of_groups_are_those_of_a_convolution_for_each(tf):
    x, spec = normal(2, 5, 6, 4), {"nodes": {}, "gradients": {}}
    cases = {"two": (2, [1, 1]), "four": (4, [2, 2]), "uneven": (4, [1, 2])}
    for name, (groups, strides) in cases.items():
        spec["nodes"][name] = f"std.conv2d(x, 8, 3, {strides}, 1, groups={groups}, use_bias=false)"
        spec["gradients"][f"d_{name}"] = {
            "of": {"expr": f"{name} ** 2"},
            "wrt": ["x", f"{name}/kernel"],
        }
    with graphdsl.build(Spec(inputs={"x": "float32[batch, ?, ?, 4]"}, **spec)).session() as session:
        for name, (groups, strides) in cases.items():
            names = [f"{name}/kernel", f"d_{name}.x", f"d_{name}.{name}/kernel"]
            kernel, *found = session.run({"x": x}, names).values()
            with tf.GradientTape() as tape:
                tape.watch(sources := [tf.constant(x), tf.constant(kernel)])
                parts = zip(*(tf.split(source, groups, 3) for source in sources), strict=True)
                padding = [[0, 0], [1, 1], [1, 1], [0, 0]]
                y = tf.concat([tf.nn.conv2d(*part, strides, padding) for part in parts], 3) ** 2
            for ours, theirs in zip(found, tape.gradient(y, sources), strict=True):
                assert_close(ours, theirs)


@pytest.mark.parametrize("padding", [1, [2, 0]])
def test_conv2d_with_a_number_as_padding(layers, padding):
    layer, x = layers.Conv2D(4, 3, 2), normal(2, 6, 7, 3)
    layer(padded := layers.ZeroPadding2D(padding)(x))
    graph = built("conv2d", {"x": x}, filters=4, kernel_size=3, strides=2, padding=padding)
    assert_close(graph.run({"x": x}, weights=weights_of(layer))["y"], layer(padded))


@pytest.mark.parametrize(
    "fields",
    [
        {"kernel_size": 3},
        {"kernel_size": 2, "strides": 2, "padding": "same", "use_bias": False},
        {"kernel_size": 3, "dilation_rate": 2, "padding": "causal"},
        {"kernel_size": 3, "groups": 2},
    ],
)
def test_conv1d(layers, fields):
    assert_same(layers.Conv1D(6, **fields), "conv1d", normal(2, 7, 4), filters=6, **fields)


def test_conv1d_with_a_number_as_padding(layers):
    layer, x = layers.Conv1D(4, 3), normal(2, 6, 3)
    layer(padded := layers.ZeroPadding1D(2)(x))
    graph = built("conv1d", {"x": x}, filters=4, kernel_size=3, padding=2)
    assert_close(graph.run({"x": x}, weights=weights_of(layer))["y"], layer(padded))


@pytest.mark.parametrize(
    "fields",
    [
        {"pool_size": 2},
        {"pool_size": [3, 2], "strides": 1},
        {"pool_size": 3, "strides": [2, 1], "padding": "same"},
    ],
)
def test_pools(layers, fields):
    assert_same(layers.MaxPooling2D(**fields), "max_pool", normal(2, 7, 6, 3), **fields)
    assert_same(layers.AveragePooling2D(**fields), "avg_pool", normal(2, 7, 6, 3), **fields)


def test_pools_with_a_number_as_padding(layers):
    x = normal(2, 7, 6, 3) - 2
    kinds = {"max_pool": (layers.MaxPooling2D, -np.inf), "avg_pool": (layers.AveragePooling2D, 0)}
    for use, (layer, fill) in kinds.items():
        padded = np.pad(x, [(0, 0), (1, 1), (2, 2), (0, 0)], constant_values=fill)
        graph = built(use, {"x": x}, pool_size=3, strides=2, padding=[1, 2])
        assert_close(graph.run({"x": x})["y"], layer(3, 2)(padded))


@pytest.mark.parametrize("fields", [{}, {"epsilon": 0.5}])
def test_rms_norm(layers, fields):
    assert_same(layers.RMSNormalization(**fields), "rms_norm", normal(2, 3, 4), **fields)


@pytest.mark.parametrize(
    ("use", "wrong", "words"),
    [
        ("conv2d", "padding: sam", 'did you mean "same"? It is valid, same or a number'),
        ("conv2d", "groups: 3", "divides both"),
        ("conv2d", "strides: [1, 2, 3]", "a pair"),
        ("max_pool", "padding: 2", "below pool_size"),
    ],
)
def test_a_wrong_param_is_marked_on_itself(tmp_path, use, wrong, words):
    needed = "filters: 4, kernel_size: 1, " if use == "conv2d" else ""
    line = f"nodes: {{h: {{use: std.{use}, x: x, {needed}{wrong}}}}}"
    (tmp_path / "a.yaml").write_text(f"inputs: {{x: 'float32[1, 4, 4, 4]'}}\n{line}")
    (found,) = graphdsl.check(tmp_path / "a.yaml")
    assert (line[found.column - 1 : -2], words in found.hint) == (wrong.partition(": ")[2], True)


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


@pytest.mark.parametrize(
    ("mode", "bidirectional"), [("lstm", False), ("lstm", True), ("gru", True)]
)
def test_rnn_with_states(layers, mode, bidirectional):
    kind, letters = (layers.LSTM, "hc") if mode == "lstm" else (layers.GRU, "h")
    layer = kind(3, return_sequences=True, return_state=True)
    names, sides = ["kernel", "recurrent_kernel", "bias"], 1 + bidirectional
    if bidirectional:
        layer, names = layers.Bidirectional(layer), names + [f"backward/{name}" for name in names]
    feeds = {"x": normal(2, 4, 5)} | {f"initial_{c}": normal(2, 3 * sides) for c in letters}
    layer(feeds["x"])
    graph = built("rnn", feeds, units=3, rnn_mode=mode, bidirectional=bidirectional)
    fetches = ["y", *(f"h.final_{c}" for c in letters)]
    y, *finals = graph.run(feeds, fetches, weights=weights_of(layer, names)).values()
    given = [np.split(feeds[f"initial_{c}"], sides, 1)[i] for i in range(sides) for c in letters]
    sequence, *states = layer(feeds["x"], initial_state=given)
    assert_close(y, sequence)
    assert_close(
        finals, [np.concatenate(states[i :: len(letters)], 1) for i in range(len(letters))]
    )


def test_only_an_lstm_has_a_cell_state():
    with pytest.raises(graphdsl.SpecError, match="only for an lstm"):
        built("rnn", {"x": normal(2, 4, 5), "initial_c": normal(2, 3)}, units=3, rnn_mode="gru")


def test_attention_with_a_past_continues_the_sequence(layers):
    layer, x = layers.MultiHeadAttention(2, 3, value_dim=4), normal(2, 6, 5)
    layer(x, x)
    weights, expected = weights_of(layer), layer(x, x, use_causal_mask=True)
    fields = {"num_heads": 2, "key_dim": 3, "value_dim": 4, "use_causal_mask": True}
    first = built("attention", {"x": x[:, :3]}, use_cache=True, **fields)
    y, past = first.run({"x": x[:, :3]}, ["y", "h.present"], weights=weights).values()
    assert_close(y, expected[:, :3])
    inputs = {"x": "float32[batch, time, 5]", "past": "float32[batch, 2, earlier, 7]"}
    node = {"use": "std.attention", "x": "x", "past": "past", **fields}
    with graphdsl.build(Spec(inputs=inputs, nodes={"h": node})).session(weights=weights) as session:
        for start, end in ((3, 5), (5, 6)):
            y, past = session.run(
                {"x": x[:, start:end], "past": past}, ["h.x", "h.present"]
            ).values()
            assert_close(y, expected[:, start:end])
        assert_close(session.run({"x": x, "past": past[:, :, :0]})["h.x"], expected)


WORDS = ["the", "cat", "café", "dont", "$5"]


def test_lookup_either_way_round(layers):
    words, ids = np.array([["cat", "dog"], ["café", ""]]), np.array([[1, 0], [5, 6], [-3, 3]])
    spec = Spec(
        inputs={"words": "string[?, 2]", "ids": "int32[?, 2]"},
        constants={"all": np.array(WORDS)},
        nodes={"a": "std.lookup(words, all, 1, 0)", "b": "std.lookup(ids, all, first_id=1)"},
    )
    found = graphdsl.build(spec).run({"words": words, "ids": ids})
    np.testing.assert_array_equal(found["a"], layers.StringLookup(vocabulary=WORDS)(words))
    np.testing.assert_array_equal(
        found["b"], layers.StringLookup(vocabulary=WORDS, invert=True)(ids)
    )


def test_a_word_that_stands_twice_has_its_first_place():
    spec = Spec(nodes={"y": "std.lookup(['c', 'a', 'z'], ['a', 'b', 'a', 'c'])"})
    assert graphdsl.build(spec).run()["y"].tolist() == [3, 0, -1]


@pytest.mark.parametrize(
    "fields",
    [{}, {"output_sequence_length": 2}, {"output_sequence_length": 9, "standardize": "lower"}],
)
def test_text_vectorization(layers, fields):
    texts = np.array(["The cat, the CAT!", "", "  don't\tgo to the café\n", "?!"])
    graph = built("text_vectorization", {}, x="x", vocabulary=np.array(WORDS), **fields)
    ids, lengths = graph.run({"x": texts}, ["y", "h.lengths"]).values()
    expected = layers.TextVectorization(vocabulary=WORDS, **fields)(texts).numpy()
    np.testing.assert_array_equal(ids, expected, strict=True)
    assert lengths.tolist() == np.count_nonzero(expected, axis=1).tolist()


def test_text_vectorization_knows_unicode_and_takes_no_words():
    with built("text_vectorization", {}, x="x", vocabulary=np.array(WORDS)).session() as session:
        text = "\u201cCAFÉ\u201d\u00a0don\u2019t"
        assert session.run({"x": [text, b"\xff cat"]})["y"].tolist() == [[4, 5], [1, 3]]
        assert session.run({"x": ["", "!"]})["y"].tolist() == [[0], [0]]
        assert session.run({"x": np.array([], object)})["y"].shape == (0, 1)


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

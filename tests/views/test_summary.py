import math
from dataclasses import replace

import pytest

import graphdsl
from graphdsl import formats
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node, Shape, Tensor, TensorId
from graphdsl.views.summary import summarise
from tests.support import SPECS


def sections(model, is_whole=True):
    """Each section's rows, with the padding taken out."""
    blocks = [block.splitlines() for block in "\n".join(summarise(model, is_whole)).split("\n\n")]
    return {block[0]: [" ".join(line.split()) for line in block[1:]] for block in blocks}


def test_a_small_graph_in_full(pad):
    pad.add("TopKV2", pad.dense(pad.x, "h"), 2, name="top")
    assert sections(pad.model()) == {
        "layers": [
            "NAME IS GIVES PARAMETERS",
            "h MatMul, Relu float32[?, 4] 16",
            "top TopKV2 float32[?, 2]",
        ],
        "nodes": [
            "NAME OP GIVES FROM",
            "x Placeholder float32[?, 4]",
            "h/kernel Const float32[4, 4]",
            "h/product MatMul float32[?, 4] x, h/kernel",
            "h/active Relu float32[?, 4] h/product",
            "top/k Const int32[] = 2",
            "top TopKV2 float32[?, 2], int32[?, 2] h/active, top/k",
        ],
        "ops": ["2 Const 1 MatMul 1 Placeholder 1 Relu 1 TopKV2"],
        "signatures": ["serving_default (x) -> (top)"],
        "inputs": ["x float32[?, 4]"],
        "outputs": ["top float32[?, 2]"],
        "parameters": ["16 in 1 constant"],
        "devices": ["cpu as written yes", "gpu as written yes"],
        f"drawn: 6 nodes, graph version {pad.graph.versions.producer}": [],
    }


def test_refusals_and_unknown_ops_are_told_and_the_rest_is_shown(pad):
    pad.add("MatMul", pad.x, pad.constant([[1.0, 2.0]]), name="bad")
    pad.add("Neg", pad.x, name="good")
    nodes = pad.graph.nodes
    nodes["odd"] = Node("odd", "Mystery", (pad.x,))
    nodes["lost"] = replace(nodes["good"], name="lost", inputs=(TensorId("nowhere"),))
    nodes["bare"] = Node("bare", "Neg", (pad.x,), {"T": "text"})
    found = sections(pad.model())
    assert {"good Neg float32[?, 4] x", "odd Mystery ? x", "bare Neg ? x"} <= set(found["nodes"])
    assert [line.partition(":")[0] for line in found["problems"]] == [
        "unknown op Mystery, in 1 node",
        "TensorFlow refuses bad (MatMul)",
        "TensorFlow refuses lost (Neg)",
        "TensorFlow refuses bare (Neg)",
    ]
    assert found["devices"] == ["none, until TensorFlow accepts the graph"]


def test_users_text_cannot_steer_the_terminal(pad):
    nasty = "\x1b]0;title\x07\n\u202e[bold]"
    model = replace(pad.model(), name=nasty, graph=pad.graph)
    pad.constant(nasty, name=nasty)
    pad.graph.nodes["n"] = Node("n", nasty, device=nasty)
    lines = list(summarise(model))
    assert all(line.isprintable() for line in lines)
    assert r"\x1b]0;title\x07\n\u202e[bold]" in lines[-1]


def test_a_huge_constant_is_counted_and_not_expanded(pad):
    one = Tensor.of(1.0, dtypes.FLOAT32).values
    pad.constant(Tensor(dtypes.FLOAT32, (1 << 19, 1 << 19), one, compact=True))
    assert sections(pad.model())["parameters"] == [f"{2**38:,} in 1 constant"]


def test_an_initial_value_and_optimiser_state_are_not_parameters(pad):
    def variable(name):
        handle = pad.add("VarHandleOp", name=name, dtype=dtypes.FLOAT32, shape=Shape((4,)))
        pad.add("AssignVariableOp", handle, [1.0, 2, 3, 4], name=f"{name}/Assign")
        return handle

    w = variable("w")
    y = pad.add("Mul", pad.x, pad.add("ReadVariableOp", w, dtype=dtypes.FLOAT32), name="y")
    pad.add("ResourceApplyMomentum", w, variable("velocity"), 0.1, pad.add("Sum", y, 0), 0.9)
    assert sections(pad.model())["parameters"] == [
        "4 in 1 variable",
        "4 more of optimiser state, in 1 variable",
    ]


def test_the_parameter_count_is_that_of_the_checkpoint(corpus, tf):
    folder = corpus / "mlnet" / "mnist_lr_model"
    saved = tf.train.list_variables(str(folder / "variables" / "variables"))
    rows = sections(formats.read_model(folder))["parameters"]
    counted = sum(int(row.split()[0].replace(",", "")) for row in rows if "variable" in row)
    assert counted == sum(math.prod(shape) for _, shape in saved)


@pytest.mark.parametrize("allow", [(), ("no-kernel",)])
def test_devices_as_written_and_rewritten(pad, allow):
    pad.add("CudnnRNNParamsSize", 1, 4, 4, name="size", T=dtypes.FLOAT32, S=dtypes.INT32)
    pad.add("AsString", pad.x)
    model = pad.model()
    model.graph.nodes["size"].allow = allow
    as_written, rewritten, gpu = sections(model)["devices"]
    assert as_written.startswith("cpu as written no: ") and as_written.endswith("(size)")
    assert rewritten == "cpu with --device cpu yes"
    assert gpu == "gpu as written yes, with 1 node on the CPU"


def test_old_cudnn_ops_run_on_either_device_only_once_rewritten(corpus):
    model = formats.read_model(corpus / "calamari" / "18th_century_french__0.ckpt.graph.pb")
    rows = sections(model)["devices"]
    assert [" no: " in row for row in rows] == [True, False, True, False]


def test_signatures_and_functions_of_a_saved_model(corpus):
    found = sections(formats.read_model(corpus / "serving" / "saved_model_half_plus_two_tf2_cpu"))
    assert len(found["functions"]) == 14
    assert "serving_default (x) -> (y)" in found["signatures"]
    assert any(
        row.startswith("regress_x_to_y input inputs string[?]") for row in found["signatures"]
    )


def test_names_of_dimensions_flow_through_any_op():
    nodes = {
        "conv": "std.conv2d(images, 8, 3)",
        "rows": "reshape(conv, [-1, 8])",
        "back": "reshape(rows, [$batch, -1])",
        "outer": "transpose(ids[:, None] + arange($time)[:, None], [2, 1, 0])",
        "words": "std.lookup(AsString(ids), ['1'])",
        "longer": "concat([ids, ids], 1)",
    }
    inputs = {"images": "float32[batch, 28, 28, 1]", "ids": "int32[batch, time]"}
    spec = graphdsl.Spec(inputs=inputs, nodes=nodes, outputs=list(nodes))
    lines = list(summarise(graphdsl.build(spec)._model))
    assert [line.split(None, 1)[1] for line in lines[lines.index("outputs") + 1 :][:6]] == [
        "float32[batch, 26, 26, 8]",
        "float32[?, 8]",
        "float32[batch, ?]",
        "int32[time, time, batch]",
        "int64[batch, time]",
        "int32[batch, ?]",
    ]


def test_a_large_model_is_about_a_page_with_its_variables():
    model = graphdsl.build(SPECS / "transformer.yaml")._model
    lines = [" ".join(line.split()) for line in summarise(model)]
    assert len(lines) < 110
    assert "encoder/*/wide/kernel float32[64, 256] 6 copies" in lines
    assert lines[0] == "layers" and "nodes" not in lines
    assert f"encoder/*/wide std.dense float32[batch, time, 256] 6 × {64 * 256 + 256:,}" in lines
    listed = {line.split()[0] for line in summarise(model, is_whole=True) if line}
    assert listed >= model.graph.nodes.keys()


def test_layers_of_a_keras_model_have_its_names_and_its_counts(tf, tmp_path):
    layers = tf.keras.layers
    convolution = layers.Conv2D(4, 3, activation="relu", name="conv")
    parts = [convolution, layers.BatchNormalization(name="norm"), layers.Flatten(name="flat")]
    keras = tf.keras.Sequential([tf.keras.Input((6, 6, 1)), *parts, layers.Dense(3, name="head")])
    keras.export(str(tmp_path / "model"), verbose=False)
    rows = sections(formats.read_model(tmp_path / "model"), is_whole=False)["layers"]
    for layer in (layer for layer in keras.layers if layer.weights):
        row = next(row for row in rows if layer.name in row.split()[0])
        shape = ", ".join(str(size or "?") for size in layer.output.shape)
        assert row.endswith(f"float32[{shape}] {layer.count_params()}")


def test_thousands_of_layers_are_still_a_page(pad):
    x = pad.x
    for index in range(300):
        x = pad.dense(x, f"layer_{index}")
    rows = sections(pad.model(), is_whole=False)["layers"]
    assert len(rows) < 45 and "... 261 more layers" in rows
    assert rows[1].startswith("layer_0 ") and rows[-1].startswith("layer_299 ")


@pytest.mark.parametrize(
    ("name", "last"),
    [("arm-kws/Basic_LSTM_S.pb", "labels_softmax"), ("tf-net/lstm_from_sequential", "dense")],
)
def test_the_layers_reach_the_output_and_hold_all_parameters(corpus, name, last):
    found = sections(formats.read_model(corpus / name), is_whole=False)
    rows = [row.split() for row in found["layers"][1:] if not row.startswith("all lie")]
    counts = [row[-1].replace(",", "") for row in rows]
    assert rows[-1][0] == last
    assert f"{sum(int(n) for n in counts if n.isdecimal()):,}" == found["parameters"][0].split()[0]

"""`{torch: ...}` against modules that tools/record_layers.py recorded from PyTorch."""

from pathlib import Path

import numpy as np
import pytest

import graphdsl

RECORDED = np.load(Path(__file__).parent / "recorded" / "pytorch_layers.npz")
RECURRENT = sorted({key.partition("/")[0] for key in RECORDED if "-" in key})
LAYERS = {
    "dense": "std.dense(x, 4)",
    "dense_no_bias": "std.dense(x, 3, use_bias=false)",
    "conv1d": "std.conv1d(x, 4, 4, padding=1, dilation_rate=2)",
    "conv1d_groups": "std.conv1d(x, 6, 3, strides=2, groups=2)",
    "conv2d": "std.conv2d(x, 4, 3, strides=2, padding=1)",
    "conv2d_groups": "std.conv2d(x, 8, [2, 3], groups=4, use_bias=false)",
    "batch_norm": "std.batch_norm(x, epsilon=1e-5)",
    "batch_norm_plain": "std.batch_norm(x, epsilon=1e-5, center=false, scale=false)",
    "layer_norm": "std.layer_norm(x, epsilon=1e-5)",
    "layer_norm_no_bias": "std.layer_norm(x, epsilon=1e-5, center=false)",
    "rms_norm": "std.rms_norm(x)",
    "embedding": "std.embedding(x, 4, 4)",
    "attention": "std.attention(x, num_heads=2, key_dim=2)",
    "attention_across": "std.attention(x, memory, num_heads=2, key_dim=2, use_bias=false)",
}


def part(case, name, prefix=""):
    start = f"{case}/{name}/"
    return {prefix + k.removeprefix(start): RECORDED[k] for k in RECORDED if k.startswith(start)}


def run(case, nodes, weights, arrays=None, fetches=("y",), allow=(), **sections):
    feeds = part(case, "inputs")
    inputs = {name: {"dtype": x.dtype.name, "shape": x.shape} for name, x in feeds.items()}
    spec = graphdsl.Spec(inputs=inputs, nodes=nodes, weights=weights, **sections)
    graph = graphdsl.build(spec, device="cpu", allow=allow)
    assert graph.warnings == []
    return graph.run(feeds, fetches, weights=arrays or part(case, "weights", "net.m."))


def assert_matches(found, case, name="y"):
    np.testing.assert_allclose(found, part(case, "outputs")[name], atol=2e-6, rtol=1e-5)


def stack(mode, layers, directions):
    fields = {"units": 3, "rnn_mode": mode, "bidirectional": int(directions) == 2}
    return {"y": {"use": "std.rnn", "x": "x", "repeat": int(layers), **fields}}


def cudnn(case, mode=None, direction=None, size=None):
    own_mode, layers, directions, extra = case.split("-")
    count, weights = int(layers) * int(directions), part(case, "weights")
    rows, width = weights["weight_hh_l0"].shape
    whole = sum(w.size for name, w in weights.items() if "weight" in name) + 2 * rows * count
    op = {
        "op": "CudnnRNNV3",
        "input": {"expr": "transpose(x, [1, 0, 2])"},
        "input_h": {"expr": f"zeros([{count}, 2, {width}])"},
        "input_c": {"expr": f"zeros([{count}, 2, 3])"},
        "params": "params",
        "sequence_lengths": [4, 4],
        "rnn_mode": mode or own_mode,
        "direction": direction or ("bidirectional" if directions == "2" else "unidirectional"),
        "num_proj": 2 if extra == "projection" else 0,
        "is_training": False,
    }
    nodes = {"rnn": op, "y": "transpose(rnn.output, [1, 0, 2])"}
    return {"nodes": nodes, "variables": {"params": {"shape": [size or whole]}}}


@pytest.mark.parametrize("case", LAYERS)
def test_each_layer_matches(case):
    assert_matches(run(case, {"y": LAYERS[case]}, {"y": {"torch": "net.m"}})["y"], case)


def test_attention_from_a_linear_for_each_projection():
    own, arrays = part("attention", "weights"), {}
    for kind in ("weight", "bias"):
        thirds = np.split(own[f"in_proj_{kind}"], 3)
        arrays |= {f"{n}.{kind}": a for n, a in zip(("query", "key", "value"), thirds, strict=True)}
        arrays[f"out.{kind}"] = own[f"out_proj.{kind}"]
    weights = {"y/{part}": {"torch": "{part}"}, "y/attention_output": {"torch": "out"}}
    assert_matches(run("attention", {"y": LAYERS["attention"]}, weights, arrays)["y"], "attention")


@pytest.mark.parametrize("case", [case for case in RECURRENT if "projection" not in case])
def test_std_rnn_matches(case):
    assert_matches(run(case, stack(*case.split("-")[:3]), {"y": {"torch": "net.m"}})["y"], case)


@pytest.mark.parametrize("case", RECURRENT)
def test_the_cudnn_op_matches(case):
    weights, fetches = {"params": {"torch": "net.m"}}, ["y", "rnn.output_h"]
    found = run(case, weights=weights, fetches=fetches, **cudnn(case))
    assert_matches(found["y"], case)
    assert_matches(found["rnn.output_h"], case, "h")


def test_the_layers_of_one_module_may_stand_apart():
    case, layer = "gru-3-1-bias", "std.rnn(x, units=3, rnn_mode=gru).x"
    block = {"inputs": ["x"], "nodes": {"rnn": layer}, "outputs": {"x": "rnn"}}
    nodes, weights = {"y": "block(x, repeat=3)"}, {"y/{i}/rnn": {"torch": "", "layer": "{i}"}}
    found = run(case, nodes, weights, part(case, "weights"), subgraphs={"block": block})
    assert_matches(found["y"], case)


def test_a_module_in_a_function():
    case, inner = "lstm-1-1-bias", cudnn("lstm-1-1-bias")
    body = {"inputs": ["x"], **inner, "weights": {"params": {"torch": "net.m"}}, "outputs": ["y"]}
    nodes = {"y": {"op": "StatefulPartitionedCall", "args": ["x"], "f": "body"}}
    assert_matches(run(case, nodes, {}, subgraphs={"body": body})["y"], case)


@pytest.mark.parametrize(
    ("case", "nodes", "code", "words"),
    [
        ("gru-3-1-bias", stack("gru", 2, 1), "unused-weights", "more layers"),
        ("gru-1-1-bias", stack("gru", 2, 1), "invalid-weights", "has 1 layer"),
        ("gru-2-2-bias", stack("gru", 1, 1), "unused-weights", "bidirectional: true"),
        ("gru-1-1-bias", stack("gru", 1, 2), "invalid-weights", "one direction"),
        ("gru-1-1-bias", stack("lstm", 1, 1), "invalid-weights", "is gru, not lstm"),
        ("lstm-2-2-projection", stack("lstm", 2, 2), "invalid-weights", "proj_size is 2"),
        ("dense", {"y": "std.dense(x, 4, use_bias=false)"}, "unused-weights", "use_bias: true"),
        ("dense_no_bias", {"y": "std.dense(x, 3)"}, "invalid-weights", "use_bias: false"),
        ("dense", {"y": "std.dense(x, 5)"}, "invalid-weights", "is [4], not [5]"),
        ("batch_norm", {"y": LAYERS["layer_norm"]}, "unused-weights", "running_mean"),
    ],
)
def test_a_module_that_is_not_its_layer(case, nodes, code, words):
    with pytest.raises(graphdsl.SpecError) as caught:
        run(case, nodes, {"y": {"torch": "net.m"}})
    (found,) = caught.value.diagnostics
    assert found.code == code
    assert words in f"{found.message} {found.hint}"


def test_a_module_that_is_not_its_op():
    for case, words in (("gru-1-1-bias", "1 layer of 3"), ("gru-2-2-bias", "2 directions")):
        arrays, weights = part(case, "weights"), {"params": {"torch": ""}}
        with pytest.raises(graphdsl.SpecError, match=words):
            run(case, weights=weights, arrays=arrays, **cudnn("gru-3-1-bias"))


def gru_gates(text):
    return f"concat([{text}[..., 3:6], {text}[..., :3], {text}[..., 6:]], axis=-1)"


BOTH = 'stack([array("bias_ih_l0"), array("bias_hh_l0")])'
BY_HAND = [
    ("gru", "kernel", 'array("weight_ih_l0").T', gru_gates('array("weight_ih_l0").T')),
    ("gru", "bias", BOTH, gru_gates(BOTH)),
    ("lstm", "bias", 'array("bias_ih_l0")', 'array("bias_ih_l0") + array("bias_hh_l0")'),
    ("rnn_tanh", "recurrent_kernel", 'array("weight_hh_l0")', 'array("weight_hh_l0").T'),
]


@pytest.mark.parametrize(("mode", "variable", "wrong", "right"), BY_HAND)
def test_a_recurrent_module_moved_by_hand(mode, variable, wrong, right):
    case = f"{mode}-1-1-bias"

    def result(text, **options):
        weights = {"y": {"torch": ""}, f"y/0/{variable}": text}
        return run(case, stack(mode, 1, 1), weights, part(case, "weights"), **options)["y"]

    assert_matches(result(right), case)
    with pytest.raises(graphdsl.SpecError, match="misplaced-weights"):
        result(wrong)
    assert not np.allclose(result(wrong, allow="misplaced-weights"), result(right), atol=1e-3)


def test_params_in_the_order_of_the_state_dict():
    case = "lstm-3-1-bias"
    arrays = part(case, "weights")
    text = "concat([" + ", ".join(f'ravel(array("{name}"))' for name in arrays) + "])"
    with pytest.raises(graphdsl.SpecError, match="and then the biases"):
        run(case, weights={"params": text}, arrays=arrays, **cudnn(case))


def test_a_norm_with_keras_epsilon_is_warned_of():
    fields = {"inputs": {"x": "float32[2, 4]"}, "weights": {"y": {"torch": "norm"}}}
    (found,) = graphdsl.check(graphdsl.Spec(nodes={"y": "std.layer_norm(x)"}, **fields))
    assert (found.severity, found.code) == ("warning", "default-epsilon")


def test_a_state_dict_with_no_section_points_to_one():
    with pytest.raises(graphdsl.SpecError, match=r'y: \{torch: "net.m"\}'):
        run("dense", {"y": LAYERS["dense"]}, {})

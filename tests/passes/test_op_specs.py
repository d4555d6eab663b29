"""The five example specs of fused ops, on each device."""

import numpy as np
import pytest

import graphdsl
from graphdsl import decode, registry
from tests import support
from tests.passes import rnn_model

FED_SHAPES = {
    "cudnn_rnn_v3": {"x": (5, 2, 2)},
    "cudnn_rnn_backprop_v2": {"x": (5, 1, 2)},
    "gru_block_cell_grad": {"x": (3, 2), "h_prev": (3, 2), "d_h": (3, 2)},
    "fused_batch_norm_grad_v2": {"x": (2, 3, 4, 2), "d_y": (2, 3, 4, 2)},
    "max_pool_grad_grad_v2": {"x": (2, 4, 6, 3), "grad": (2, 4, 6, 3)},
}


def feeds_for(stem):
    random, shapes = np.random.default_rng(0), FED_SHAPES[stem]
    feeds = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return feeds | ({"lengths": np.int32([5, 3])} if stem == "cudnn_rnn_v3" else {})


def run_command(stem, folder, fetches):
    np.savez(folder / "feeds.npz", **feeds_for(stem))
    options = [f"--fetch={name}" for name in fetches] + ["--feeds=feeds.npz", "-o", "out.npz"]
    done = support.cli("run", support.SPECS / f"{stem}.yaml", "--device=cpu", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    with np.load(folder / "out.npz") as arrays:
        return [arrays[name] for name in fetches]


def test_run_gives_the_lstms_values(tmp_path):
    fetches = ["weights", "sequence", "state", "rnn.output_c"]
    weights, *found = run_command("cudnn_rnn_v3", tmp_path, fetches)
    feeds, zeros = feeds_for("cudnn_rnn_v3"), np.zeros((1, 2, 3))
    inputs = {"input": feeds["x"], "input_h": zeros, "input_c": zeros, "params": weights}
    expected = rnn_model.run(inputs | {"sequence_lengths": feeds["lengths"]}, {})
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_run_gives_the_grus_gradients(tmp_path):
    stem, fetches = "cudnn_rnn_backprop_v2", ["weights", "sequence", "d_x", "d_weights"]
    weights, sequence, d_x, d_weights = run_command(stem, tmp_path, fetches)
    inputs = {"input": feeds_for(stem)["x"], "input_h": np.zeros((1, 1, 3)), "params": weights}

    def model(inputs):
        return rnn_model.run(inputs, {"rnn_mode": "gru"})

    np.testing.assert_allclose(sequence, model(inputs)[0], atol=1e-6)
    for name, gradient in (("input", d_x), ("params", d_weights)):
        directions = np.eye(gradient.size).reshape(-1, *gradient.shape)
        expected = [rnn_model.slope(model, inputs, name, one, [1]) for one in directions]
        np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("stem", FED_SHAPES)
def test_what_is_built_for_a_gpu_has_gpu_kernels(stem):
    built = graphdsl.build(support.SPECS / f"{stem}.yaml", device="gpu")
    nodes = decode.from_bytes(built.to_bytes()).nodes.values()
    computing = [node for node in nodes if node.op != "Const"]  # an Assert's text is on the host
    on_the_host = {n.name for n in computing if not registry.has_kernel(n.op, n.attrs, "GPU")}
    assert {name.split("/")[0] for name in on_the_host} <= {"save", "restore"}
    cudnn = {node.op for node in nodes if node.op.startswith("CudnnRNN")}
    assert cudnn <= {"CudnnRNNV3", "CudnnRNNBackpropV3"}
    assert bool(cudnn) == stem.startswith("cudnn")


@pytest.mark.gpu
@pytest.mark.parametrize("stem", FED_SHAPES)
def test_a_gpu_agrees_with_the_cpu(stem):
    built, feeds, weights = graphdsl.build(support.SPECS / f"{stem}.yaml"), feeds_for(stem), None
    if stem.startswith("cudnn"):
        weights = built.run(fetches="weights", device="cpu")
    on_cpu, on_gpu = (built.run(feeds, device=d, weights=weights) for d in ("cpu", "gpu"))
    for name, expected in on_cpu.items():
        # A GPU may multiply float32 with a 10-bit mantissa.
        np.testing.assert_allclose(on_gpu[name], expected, rtol=5e-3, atol=5e-3, err_msg=name)

"""Where the commands place a network, and what they ask of cuDNN."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from graphdsl.engine.session import Options
from graphdsl.serving.servable import Servable
from tests import support
from tests.gpu.simulator import command_case

SPEC = """
inputs: {x: "float32[batch, 3, 1]", lengths: "int32[batch]"}
nodes:
  rnn: {use: std.rnn, x: x, lengths: lengths, units: 2, rnn_mode: gru}
  text: {op: AsString, input: x, device: /CPU:0}
  loss: {op: L2Loss, t: rnn.last}
training:
  step: {minimize: loss, optimizer: sgd, learning_rate: 0.1}
outputs: {y: rnn.last, text: text}
tests:
  ragged:
    feed: {x: {value: 0, shape: [2, 3, 1]}, lengths: [1, 2]}
    expect: {y: {value: 0, shape: [2, 2]}}
"""
PINNED = """
inputs: {x: "float32[batch, 3, 1]", lengths: "int32[batch]"}
nodes:
  rnn: {use: std.rnn, x: x, lengths: lengths, units: 2, device: "/device:GPU:1"}
outputs: {y: rnn.last}
"""
FEED = ["--feeds", "data.npz"]
COMMANDS = {
    "run": ["run", "rnn.yaml", *FEED],
    "run on the cpu": ["run", "rnn.yaml", *FEED, "--device", "cpu"],
    "test": ["test", "rnn.yaml"],
    "train": ["train", "rnn.yaml", "--data", "data.npz", "--epochs", 1, "-o", "trained.npz"],
    "build": ["build", "rnn.yaml", "-o", "plain.pb"],
    "run a graph": ["run", "plain.pb", *FEED, "--fetch", "rnn/last"],
    "export": ["export", "rnn.yaml", "--weights", "weights.npz", "--device", "gpu", "-o", "rnn"],
    "run an export": ["run", "rnn/1", *FEED],
    "export pinned": [
        "export",
        "pinned.yaml",
        "--weights",
        "lstm.npz",
        "--device",
        "gpu",
        "-o",
        "pinned",
    ],
}
OP_SPECS = {"cudnn_rnn_v3": 0, "cudnn_rnn_backprop_v2": 1}  # with their backward passes


def requests(folder, *batches):
    """Loads an export as it is, as TensorFlow Serving does, and sends it lengths."""
    servable = Servable(Path(folder), Options(gpu=True, placement="as requested"))
    for lengths in batches:
        inputs = {"x": np.ones((len(lengths), 3, 1)).tolist(), "lengths": lengths}
        servable.respond("predict", json.dumps({"inputs": inputs}).encode())


@pytest.fixture(scope="module")
def runs(simulated_gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "rnn.yaml").write_text(SPEC)
    (folder / "pinned.yaml").write_text(PINNED)
    np.savez(folder / "data.npz", x=np.ones((2, 3, 1), np.float32), lengths=np.int32([3, 2]))
    for file, columns, bias in (("weights.npz", 6, (2, 6)), ("lstm.npz", 8, (8,))):
        shapes = {"kernel": (1, columns), "recurrent_kernel": (2, columns), "bias": bias}
        np.savez(folder / file, **{f"rnn/{k}": np.zeros(s, np.float32) for k, s in shapes.items()})
    cases = {name: command_case(*args) for name, args in COMMANDS.items()}
    cases["requests"] = partial(requests, "rnn/1", [3, 3], [3, 1])
    cases["pinned requests"] = partial(requests, "pinned/1", [3, 1])
    cases |= {s: command_case("run", support.SPECS / f"{s}.yaml", "--random") for s in OP_SPECS}
    return simulated_gpu.batch(cases, cwd=folder, count=2)


def printed(run):
    status, text = run.succeeded().value
    assert status == 0, text
    return text


def asked(passes, *keys):
    return [tuple(item[key] for key in keys) for item in passes]


@pytest.mark.parametrize("name", ["run", "run a graph", "run an export"])
def test_run_takes_the_gpu(runs, name):
    run = runs[name]
    assert "ran on the GPU" in printed(run)
    assert run.devices_of("CudnnRNNV3") == ["GPU:0"]
    keys = ("mode", "hidden", "lengths", "layout")
    assert asked(run.forward_passes, *keys) == [("gru", "2", "3,2", "batch_major_padded")]


def test_a_pin_to_the_cpu_holds(runs):
    assert runs["run"].placed["text"] == ("AsString", "CPU:0")


def test_run_on_the_cpu_leaves_the_gpu_alone(runs):
    run = runs["run on the cpu"]
    assert "ran on the CPU" in printed(run)
    assert ({device for _, device in run.placed.values()}, run.forward_passes) == ({"CPU:0"}, [])


def test_test_takes_the_gpu(runs):
    _, text = runs["test"].succeeded().value
    assert "rnn.yaml: ragged" in text  # with either verdict, as no number is computed
    assert asked(runs["test"].forward_passes, "lengths", "training") == [("1,2", "0")]


def test_train_keeps_both_passes_and_the_variables_on_the_gpu(runs):
    run = runs["train"]
    printed(run)
    for op in ("CudnnRNNV3", "CudnnRNNBackpropV3", "VarHandleOp", "ResourceApplyGradientDescent"):
        assert set(run.devices_of(op)) == {"GPU:0"}, op
    (forward,), (backward,) = run.forward_passes, run.backward_passes
    assert forward["training"] == "1" and sorted(forward["lengths"].split(",")) == ["2", "3"]
    assert backward == forward


def test_export_tries_its_tests_on_the_gpu(runs):
    assert "not-tried" not in printed(runs["export"])
    assert set(asked(runs["export"].forward_passes, "lengths")) == {("1,2",)}


def test_an_export_pads_a_ragged_request_after_a_full_one(runs):
    passes = runs["requests"].succeeded().forward_passes
    assert asked(passes, "lengths", "padded_io") == [("3,3", "1"), ("3,1", "1")]


def test_a_pinned_export_loads_without_soft_placement_and_stays_on_its_gpu(runs):
    printed(runs["export pinned"])
    run = runs["pinned requests"].succeeded()
    own = [where for name, where in run.placed.items() if name.startswith("rnn/rnn")]
    assert {device for op, device in own if op != "Const"} == {"GPU:1"}
    assert asked(run.forward_passes, "lengths") == [("3,1",)]


@pytest.mark.parametrize(("stem", "backward"), OP_SPECS.items())
def test_the_op_specs_reach_cudnn(runs, stem, backward):
    printed(runs[stem])
    assert (len(runs[stem].forward_passes), len(runs[stem].backward_passes)) == (1, backward)

"""What cuDNN is asked for through the Python API.

A forward pass stamps its reserve space with a number, and a backward pass wipes that.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl import emit
from tests.passes import lowered, rnn_model

# The attributes and sizes of a pair of ops, and what cuDNN must be told.
NETWORKS = {
    "defaults": ({}, {}, {"mode": "lstm", "directions": "1", "layers": "2", "dropout": "0"}),
    "gru": (
        {"rnn_mode": "gru", "direction": "bidirectional"},
        {"layers": 3, "dtype": "float16"},
        {"mode": "gru", "directions": "2", "layers": "3", "dtype": "float16", "states": "6,3,4"},
    ),
    "batch-major": (
        {"rnn_mode": "rnn_relu", "time_major": False},
        {"lengths": (1, 4, 3)},
        {"mode": "rnn_relu", "lengths": "1,4,3", "states": "2,3,4", "dtype": "float64"},
    ),
    "skip": (
        {"rnn_mode": "rnn_tanh", "input_mode": "skip_input"},
        {"width": 4},
        {"mode": "rnn_tanh", "input_mode": "skip_input", "input": "4", "hidden": "4"},
    ),
    "dropout": (
        {"dropout": 0.25, "seed": 3, "seed2": 7},
        {},
        {"dropout": "0.25", "seed": str(3 << 32 | 7), "training": "1"},
    ),
    "empty row": ({}, {"lengths": (0, 4, 2)}, {"lengths": "1,4,2"}),
    "bfloat16": ({}, {"dtype": "bfloat16"}, {"dtype": "float32"}),
    "CudnnRNN": ({}, {"lengths": None}, {"lengths": "4,4,4"}),
    "CudnnRNNV2": ({}, {"lengths": None}, {"lengths": "4,4,4"}),
}
RAGGED = """
inputs: {x: "float32[batch, time, 1]", lengths: "int32[batch]"}
subgraphs:
  layer:
    inputs: [x, lengths]
    nodes:
      h: {op: Fill, dims: [1, {op: Size, input: lengths}, 2], value: 0.0}
      rnn: {op: CudnnRNNV3, input: {op: Transpose, x: x, perm: [1, 0, 2]}, input_h: h, input_c: 0.0,
            params: {value: 0.1, shape: [10]}, sequence_lengths: lengths, rnn_mode: rnn_tanh}
    outputs: {y: {op: Transpose, x: rnn.output, perm: [1, 0, 2]}}
nodes:
  rnn: {use: std.rnn, x: x, lengths: lengths, units: 2}
  call: {op: StatefulPartitionedCall, args: {x: x, lengths: lengths}, f: layer}
outputs: {y: rnn.x, called: call.y}
"""
BATCHES = [(3, [3, 3]), (3, [3, 1]), (3, []), (0, [0, 0])]
TWO_GRADIENTS = """
params: {dropout: 0, result: rnn.output}
inputs: {x: "float32[3, 1, 2]"}
subgraphs:
  layer:
    params: {dropout: 0}
    inputs: [x]
    nodes:
      rnn: {op: CudnnRNNV3, input: x, input_h: {value: 0.0, shape: [2, 1, 2]}, input_c: 0.0,
            params: {value: 0.1, shape: [24]}, sequence_lengths: [3], rnn_mode: rnn_tanh,
            dropout: $dropout}
    outputs: {x: rnn.output}
  again:
    inputs: [x, turn]
    outputs: {x: {use: layer, x: x}, turn: {op: AddV2, x: turn, y: 1}}
  twice:
    inputs: [turn]
    outputs: {go_on: {op: Less, x: turn, y: 2}}
nodes:
  plain: {use: layer, x: x, dropout: $dropout}
  loop: {op: While, input: {x: x, turn: 0}, cond: twice, body: again}
  a: {op: L2Loss, t: $result}
  b: {op: Neg, x: a}
gradients:
  of_a: {of: a, wrt: [x]}
  of_b: {of: b, wrt: [x]}
outputs: {da: of_a.x, db: of_b.x}
"""
# The params of that spec, and how many passes it takes in each direction.
SHARING = {
    "plain": ({"result": "plain"}, 2, 2),
    "with dropout": ({"result": "plain", "dropout": 0.5}, 1, 2),
    "in a loop": ({"result": "loop.x"}, 2, 4),
}


def run_graph(graph, feeds, fetches):
    """Runs a graph as a file that someone else wrote, and returns the shapes of the results."""
    Path("graph.pb").write_bytes(emit.to_bytes(graph))
    found = graphdsl.build("graph.pb").run(feeds, list(map(str, fetches)), device="gpu")
    return [value.shape for value in found.values()]


def run_pair(attrs, sizes, op="CudnnRNNV3"):
    values = lowered.rnn_values(attrs, **{"lengths": (4, 2, 3)} | sizes)
    found = run_graph(lowered.rnn_graph(values, attrs, op), values, lowered.ports("back", 4))
    assert found == [values[name].shape for name in lowered.WEIGHED]


def run_conversions():
    a, sizes = lowered.new_graph(), (1, 4, 3)
    shapes = rnn_model.canonical_shapes("gru", 1, 1, 3, 4)
    lists = [[np.ones(shape, np.float32) for shape in kind] for kind in shapes]
    flat = a.add("CudnnRNNCanonicalToParams", *sizes, *lists, rnn_mode="gru")
    first = a.add("CudnnRNNParamsToCanonical", *sizes, flat, rnn_mode="gru", num_params=6)
    return run_graph(a.graph, {}, [flat, *a.outputs(first)])


def run_batches(output):
    with graphdsl.build("ragged.yaml").session() as session:
        feeds = [{"x": np.ones((len(n), steps, 1)), "lengths": np.int32(n)} for steps, n in BATCHES]
        return [session.run(feed, output)[output].shape for feed in feeds]


def run_gradients(params):
    graphdsl.build("gradients.yaml", params=params).run({"x": np.ones((3, 1, 2))})


@pytest.fixture(scope="module")
def runs(simulated_gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cudnn")
    (folder / "ragged.yaml").write_text(RAGGED)
    (folder / "gradients.yaml").write_text(TWO_GRADIENTS)
    cases = {"conversions": run_conversions, "projection": partial(run_pair, {"num_proj": 2}, {})}
    for name, (attrs, sizes, _) in NETWORKS.items():
        cases[name] = partial(run_pair, attrs, sizes, name if "Cudnn" in name else "CudnnRNNV3")
    cases |= {output: partial(run_batches, output) for output in ("y", "called")}
    cases |= {name: partial(run_gradients, params) for name, (params, *_) in SHARING.items()}
    return simulated_gpu.batch(cases, cwd=folder)


@pytest.mark.parametrize("name", NETWORKS)
def test_both_passes_are_asked_for_the_network_as_written(runs, name):
    run = runs[name].succeeded()
    assert run.devices_of("CudnnRNNV3") == run.devices_of("CudnnRNNBackpropV3") == ["GPU:0"]
    (forward,), (backward,) = run.forward_passes, run.backward_passes
    expected = NETWORKS[name][2] | {"padded_io": "1", "stamp": forward["stamp"]}
    for found in (forward, backward):
        assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize("output", ["y", "called"])
def test_every_batch_is_padded_and_has_a_row_with_a_step(runs, output):
    run = runs[output].succeeded()
    assert run.value == [(len(lengths), steps, 2) for steps, lengths in BATCHES]
    asked = [(found["lengths"], found["padded_io"]) for found in run.forward_passes]
    assert asked == [("3,3", "1"), ("3,1", "1"), ("1", "1"), ("1,1", "1")]


@pytest.mark.parametrize("name", SHARING)
def test_each_backward_pass_finds_a_reserve_space_as_a_forward_pass_left_it(runs, name):
    run, (_, forwards, backwards) = runs[name].succeeded(), SHARING[name]
    assert (len(run.forward_passes), len(run.backward_passes)) == (forwards, backwards)
    left = {found["stamp"] for found in run.forward_passes}
    assert {found["stamp"] for found in run.backward_passes} == left != {"0"}


def test_a_projection_runs_on_the_gpu_without_cudnn(runs):
    run = runs["projection"].succeeded()
    assert (set(run.devices_of("MatMul")), run.forward_passes) == ({"GPU:0"}, [])
    assert {op for op, device in run.placed.values() if device != "GPU:0"} <= {
        "Const",
        "_Arg",
        "_Retval",
    }


def test_the_conversion_ops_run(runs):
    matrices, biases = rnn_model.canonical_shapes("gru", 1, 1, 3, 4)
    assert runs["conversions"].succeeded().value == [(108,), *matrices, *biases]

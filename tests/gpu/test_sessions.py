"""Which GPUs a session takes, where its variables live, and how exactly `test` multiplies."""

import json
import re
import subprocess
import warnings
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest

import graphdsl
from graphdsl.serving import server
from tests import support
from tests.gpu.simulator import Run, command_case

X = {"x": np.ones((2, 2), np.float32)}
PRODUCT = """
inputs: {x: "float32[2, 2]"}
nodes:
  y: {op: MatMul, a: x, b: x}
outputs: [y]
tests:
  squares: {feed: {x: [[1.0004, 0], [0, 1]]}, expect: {y: [[1.0008002, 0], [0, 1]]}}
"""
SPARSE_STEP = """
variables:
  table: {shape: [4, 2], init: 1.0%(table)s}
  velocity: {shape: [4, 2]}
  decay: {shape: [4, 2]}
  free: {shape: [2]}
nodes:
  step:
    {op: ResourceSparseApplyMomentum, var: table, accum: velocity, lr: 0.5, grad: [[1.0, 1.0]],
     indices: [2], momentum: 0.9}
  shares:
    {op: ResourceApplyAdagrad, var: decay, accum: table, lr: 0.1, grad: {value: 0, shape: [4, 2]},
     after: step}
  other: {op: NoOp%(other)s}
  y: {op: ReadVariableOp, resource: table, after: [step, shares, other]}
outputs: {y: y, z: free}
"""
COUNTER = """
variables:
  count: {dtype: int64, shape: [], init: 3}
  far: {shape: [2]}
nodes:
  y: {op: ResourceCountUpTo, resource: count, limit: 9, T: int64, device: /CPU:0}
  z: {op: ReadVariableOp, resource: far, device: "/GPU:1"}
outputs: [y, z]
"""
STEPS = {
    "a pin elsewhere": ({"table": "", "other": ", device: /CPU:0"}, False),
    "a variable pinned to the gpu": ({"table": ", device: /GPU:0", "other": ""}, False),
    "xla": ({"table": "", "other": ""}, True),
}
_kept = []


def product_on(gpu):
    pin = {} if gpu is None else {"device": f"/device:GPU:{gpu}"}
    nodes = {"z0": {"op": "MatMul", "a": "x", "b": "x", **pin}}
    nodes |= {f"z{i + 1}": {"op": "Tanh", "x": f"z{i}", **pin} for i in range(6)}  # for XLA
    return graphdsl.Spec(inputs={"x": "float32[2, 2]"}, nodes=nodes, outputs={"y": "z6"})


def in_session(gpu, **options):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        _kept.append(session := graphdsl.build(product_on(gpu)).session(**options))
    session.run(X)
    return session.device, [str(warning.message) for warning in warned]


def again(index):
    _kept[index].run(X)


def served(gpu):
    """Exports a pinned product that needs a variable and an asset, and sends it a request."""
    Path("words.txt").write_text("hello")
    spec = graphdsl.Spec(
        inputs={"x": "float32[batch, 2]"},
        variables={"w": {"shape": [2, 2], "init": 1.0}},
        nodes={
            "y": {"op": "MatMul", "a": "x", "b": "w", "device": f"/device:GPU:{gpu}"},
            "text": {"op": "ReadFile", "filename": {"asset": "words.txt"}},
        },
        outputs=["y", "text"],
    )
    folder = graphdsl.build(spec).export("pinned", device="gpu", allow="touches-files")
    answer = server.load(folder, "gpu").respond("predict", b'{"inputs": [[1, 2]]}')
    return json.loads(answer)["outputs"]["text"], (folder / "saved_model.pb").read_bytes()


def with_tensorflow():
    import tensorflow as tf

    in_session(2)
    return len(tf.config.list_logical_devices("GPU"))


def run_spec(name, xla=False):
    return graphdsl.build(name).run(xla=xla)


def contexts(run):
    return [int(args["device"]) for args in run.succeeded().args_of("cuDevicePrimaryCtxRetain")]


def at_work(run):
    """The machine's own numbers of the GPUs that were given work."""
    return {int(args["device"]) for args in run.succeeded().args_of("cuEventRecord")}


@pytest.fixture(scope="module")
def runs(simulated_gpu, tmp_path_factory):
    """Sessions that follow each other in one process, on six GPUs."""
    folder = tmp_path_factory.mktemp("sessions")
    (folder / "product.yaml").write_text(PRODUCT)
    (folder / "counter.yaml").write_text(COUNTER)
    cases = {
        "cpu": partial(in_session, None, device="cpu"),
        "plain": partial(in_session, None),
        "third": partial(in_session, 2),
        "second": partial(in_session, 1, device="gpu"),
        "third again": partial(again, 2),
        "absent": partial(in_session, 9),
        "late xla": partial(in_session, 2, xla=True),
        "served": partial(served, 5),
        "test": command_case("test", "product.yaml"),
        "test an rnn": command_case("test", support.SPECS / "cudnn_rnn_v3.yaml"),
        "run": command_case("run", "product.yaml", "--random"),
        "counter": partial(run_spec, "counter.yaml"),
    }
    for index, (name, (pins, xla)) in enumerate(STEPS.items()):
        (folder / f"step{index}.yaml").write_text(SPARSE_STEP % pins)
        cases[name] = partial(run_spec, f"step{index}.yaml", xla)
    return simulated_gpu.batch(cases, cwd=folder, count=6)


def test_a_session_on_the_cpu_takes_no_gpu(runs):
    assert (runs["cpu"].value, contexts(runs["cpu"])) == (("cpu", []), [])
    assert runs["cpu"].devices_of("MatMul") == ["CPU:0"]


def test_auto_takes_the_first_gpu_alone_and_says_nothing(runs):
    assert (runs["plain"].value, contexts(runs["plain"])) == (("gpu", []), [0])
    assert runs["plain"].devices_of("MatMul") == ["GPU:0"]


@pytest.mark.parametrize(
    ("name", "gpu", "new"),
    [("third", 2, [2]), ("second", 1, [1]), ("third again", 2, []), ("absent", 0, [])],
)
def test_a_later_session_adds_only_the_gpu_that_it_names(runs, name, gpu, new):
    assert (contexts(runs[name]), max(at_work(runs[name]))) == (new, gpu)
    assert at_work(runs[name]) <= {0, gpu}


def test_xla_is_left_off_for_a_gpu_that_it_cannot_reach(runs):
    _, (warning,) = runs["late xla"].succeeded().value
    assert "XLA is left off" in warning and 2 in at_work(runs["late xla"])


def test_xla_reaches_a_gpu_that_the_first_session_names(simulated_gpu):
    run = simulated_gpu.batch({0: partial(in_session, 3, xla=True)}, count=4)[0]
    assert (contexts(run), run.value) == ([0, 3], ("gpu", []))
    assert 3 in at_work(run)


def test_a_saved_model_takes_only_its_gpu_and_keeps_its_files(runs):
    text, saved = runs["served"].succeeded().value
    assert (contexts(runs["served"]), at_work(runs["served"]) - {0}) == ([5], {5})
    assert (text, set(re.findall(rb"GPU:\d", saved))) == ("hello", {b"GPU:5"})


def test_a_program_that_has_imported_tensorflow_keeps_its_numbers(simulated_gpu):
    run = simulated_gpu.batch({0: with_tensorflow}, count=4)[0].succeeded()
    assert (run.value, run.placed["z0"].device) == (4, "GPU:2")


def test_test_runs_in_full_float32_and_run_does_not(runs):
    def modes(name):
        return {args["tf32"] for args in runs[name].succeeded().args_of("cublasSetMathMode")}

    assert any("emm" in call.function for call in runs["test"].calls)
    assert "1" not in modes("test") and "1" in modes("run")
    assert [args["math"] for args in runs["test an rnn"].forward_passes] == ["fma"]


@pytest.mark.parametrize("name", STEPS)
def test_variables_go_to_the_cpu_with_an_op_that_has_no_gpu_kernel(runs, name):
    run = runs[name].succeeded()
    np.testing.assert_array_equal(run.value["y"], [[1, 1], [1, 1], [0.5, 0.5], [1, 1]])
    devices = [run.placed[key].device for key in ("step", "table", "velocity", "decay", "free")]
    assert devices == ["CPU:0"] * 4 + ["GPU:0"]


def test_a_variable_follows_the_pin_of_its_user(runs):
    run = runs["counter"].succeeded()
    assert (run.value["y"], run.placed["count"].device) == (3, "CPU:0")
    assert 1 in at_work(run) and run.placed["far"].device == run.placed["z"].device != "GPU:0"


@pytest.mark.parametrize(
    ("model", "flags", "device"),
    [
        ("product.yaml", ["--device", "cpu"], "CPU"),
        ("product", ["--device", "cpu"], "CPU"),
        ("product.yaml", [], "GPU"),
        ("product", ["--device", "gpu"], "GPU"),
    ],
)
def test_serve_runs_where_it_is_told(simulated_gpu, tmp_path, model, flags, device):
    (tmp_path / "product.yaml").write_text(PRODUCT)
    graphdsl.build(tmp_path / "product.yaml").export(
        tmp_path / "product", allow=["fixed-batch-size", "no-batch-axis"]
    )
    log = tmp_path / "log"
    flags = [*flags, "--port", 0, "--allow", "fixed-batch-size", "--allow", "no-batch-axis"]
    launch = simulated_gpu.popen_options("serve", model, *flags, log=log, count=2)
    with subprocess.Popen(**launch, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = next(filter(None, (re.search(r"http://\S+", line) for line in child.stderr)))[0]
            body = {"inputs": [[1, 2], [3, 4]]}
            answer = httpx.post(f"{url}:predict", json=body, trust_env=False, timeout=60).json()
        finally:
            child.terminate()
        assert child.stderr.readline() == f"running on the {device}\n"
    run = Run.of(log.read_text())
    assert run.devices_of("MatMul") == [f"{device}:0"]
    assert contexts(run) == ([0] if device == "GPU" else [])
    if device == "CPU":
        assert answer == {"outputs": [[7, 10], [15, 22]]}

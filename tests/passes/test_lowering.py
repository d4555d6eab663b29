"""What lowering does to a graph as a whole: pins, order, `--device gpu`, and public graphs."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from graphdsl import decode, registry
from graphdsl.diagnostics import Report
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, Result, TensorId
from graphdsl.passes.lowering import will_rewrite
from tests import support
from tests.passes import lowered, rnn_model
from tests.passes.lowered import for_device, lower, ports, rnn_graph, rnn_values, run


def pinned(*devices):
    a = lowered.new_graph()
    for index, a.device in enumerate(devices):
        a.constant(1.0, name=f"n{index}")
    return a.graph


def all_nodes(graph):
    return [node for body in graph.bodies() for node in body.nodes.values()]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_graph_that_needs_nothing_is_not_copied(device):
    graph = pinned("", "/device:CPU:0", "/job:gpu")
    assert lower(graph, device, Report()) is graph
    assert not will_rewrite(graph.nodes["n0"], device)


@pytest.mark.parametrize(
    ("pin", "left"),
    [
        ("/device:GPU:0", ""),
        ("/gpu:1", ""),
        ("/device:GPU:*", ""),
        ("/device:XLA_GPU:0", ""),
        ("/job:gpu/replica:0/task:1/device:GPU:2", "/job:gpu/replica:0/task:1"),
        ("/device:GPU:0/job:worker", "/job:worker"),
    ],
)
def test_a_gpu_pin_is_dropped_with_a_warning(pin, left):
    graph, report = pinned(pin), Report()
    assert lower(graph, "cpu", report).nodes["n0"].device == left
    assert [(d.severity, d.code) for d in report.diagnostics] == [("warning", "gpu-pin-dropped")]
    assert graph.nodes["n0"].device == pin
    assert lower(graph, "gpu", Report()) is graph


def test_many_pins_make_one_warning_and_waived_ones_none():
    graph, report = pinned(*["/gpu:0"] * 10, "/gpu:1"), Report()
    body = {"inner": replace(graph.nodes["n0"], name="inner")}
    graph.functions["f"] = Function("f", [], body, [Result("y", dtypes.FLOAT32, TensorId("inner"))])
    graph.nodes["n10"].allow = ("gpu-pin-dropped",)
    assert {node.device for node in all_nodes(lower(graph, "cpu", report))} == {""}
    (warning,) = report.diagnostics
    assert warning.message.startswith('"n0" and 10 other nodes are pinned to "/gpu:0"')


def test_new_nodes_stand_in_order_under_their_owner_and_on_its_task():
    graph = rnn_graph(rnn_values({}), {})
    graph.nodes["rnn"].device = graph.nodes["back"].device = "/job:worker/device:GPU:0"
    seen = set()
    for name, node in for_device(graph).nodes.items():
        assert seen >= set(node.predecessors())
        seen.add(name)
        if name not in graph.nodes:
            assert (name.split("/")[0], node.device) in {
                (n, "/job:worker") for n in ("rnn", "back")
            }


def test_a_variable_is_not_read_before_the_node_may_run():
    attrs, a = {"rnn_mode": "gru"}, lowered.new_graph()
    values = rnn_values(attrs)
    refs = lowered.placeholders(a, values)
    variable = a.add(
        "VariableV2", dtype=dtypes.FLOAT64, shape=a.graph.nodes["params"].attrs["shape"]
    )
    assign = a.add("Assign", variable, a.add("Neg", a.add("Neg", refs["params"])))
    lowered.add(a, "CudnnRNNV3", "rnn", refs | {"params": variable}, attrs)
    a.graph.nodes["rnn"].control_inputs = (assign.node,)
    (found,) = run(for_device(a.graph), values, [TensorId("rnn")])
    np.testing.assert_allclose(found, rnn_model.run(values, attrs)[0], atol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("op", ["CudnnRNN", "CudnnRNNV2"])
def test_for_a_gpu_older_versions_become_v3(op, dtype):
    graph = rnn_graph(rnn_values({}, lengths=None, dtype=dtype), {"seed": 5}, op, "widths")
    assert will_rewrite(graph.nodes["rnn"], "gpu") and will_rewrite(graph.nodes["back"], "gpu")
    nodes = for_device(graph, "gpu").nodes.values()
    calls = [(node.op, node.attrs["seed"]) for node in nodes if node.op.startswith("Cudnn")]
    assert calls == [("CudnnRNNV3", 5), ("CudnnRNNBackpropV3", 5)]
    assert {n.op for n in nodes if not registry.has_kernel(n.op, n.attrs, "GPU")} <= {"Const"}


def test_v3_for_a_gpu_computes_what_the_older_version_did():
    values = rnn_values({}, lengths=None)
    upgraded = for_device(rnn_graph(values, {}, "CudnnRNN", "widths"), "gpu")
    assert for_device(upgraded, "gpu") is upgraded
    found = run(for_device(upgraded), values, ports("rnn", 1) + ports("back", 4))
    np.testing.assert_allclose(found[0], rnn_model.run(values, {})[0], atol=1e-12)
    lowered.assert_is_gradient(lambda v: rnn_model.run(v, {}), values, found[1:])


@pytest.mark.parametrize("stem", ["18th_century_french", "antiqua_historical"])
def test_public_graphs_that_were_trained_on_gpus(corpus, stem):
    (path,) = (corpus / "calamari").glob(f"{stem}*.pb")
    graph = decode.from_bytes(path.read_bytes())
    for device, left in (("cpu", set()), ("gpu", {"CudnnRNNV3", "CudnnRNNBackpropV3"})):
        result = for_device(graph, device)
        ops = {node.op for node in all_nodes(result) if node.op.startswith("CudnnRNN")}
        assert {op for op in ops if device == "cpu" or "Params" not in op} == left
        assert graph.nodes.keys() <= result.nodes.keys()
        lowered.open_session(result).close()


_WITH_XLA = """
from tests.passes import lowered, rnn_model
values = lowered.rnn_values({}, layers=1, dtype="float32")
graph = lowered.for_device(lowered.rnn_graph(values, {}))
found = lowered.run(graph, values, lowered.ports("back", 4), xla=True)
lowered.assert_is_gradient(lambda v: rnn_model.run(v, {}), values, found, 1e-4)
"""


def test_xla_really_compiles_and_onednn_changes_nothing():
    """Both are settled when TensorFlow is loaded, so this takes a process of its own."""
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_ENABLE_ONEDNN_OPTS": "1"}
    command = [sys.executable, "-c", _WITH_XLA]
    done = subprocess.run(command, env=env, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Compiled cluster using XLA" in done.stderr

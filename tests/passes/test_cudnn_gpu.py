"""The values of what is built for a GPU, with the CPU's rewrite standing in for cuDNN."""

from dataclasses import replace

import numpy as np
import pytest

from graphdsl import registry, rules
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.model import Model
from graphdsl.passes.lowering import will_rewrite
from tests.passes import lowered, rnn_model
from tests.passes.lowered import for_device, ports, rnn_graph, rnn_values, run

RESULTS = ports("rnn", 3) + ports("back", 4)
BOTH_WAYS = {"direction": "bidirectional"}


def for_gpu(graph):
    result = for_device(graph, "gpu")
    assert for_device(result, "gpu") is result
    return result


def ops(graph, op):
    return [node for node in graph.nodes.values() if node.op == op]


def with_second_backprop(graph):
    graph.nodes["second"] = replace(graph.nodes["back"], name="second")
    return graph


@pytest.mark.parametrize(
    ("attrs", "shapes", "lengths"),
    [
        (BOTH_WAYS, "static", (4, 0, 2)),
        (BOTH_WAYS | {"time_major": False}, "widths", (0, 3, 1)),
        ({"rnn_mode": "gru"}, "nothing", (0, 0)),
        ({"rnn_mode": "rnn_tanh", "time_major": False}, "static", (4, 4)),
    ],
)
def test_values_and_gradients_with_empty_rows_and_nan_in_the_padding(attrs, shapes, lengths):
    values = rnn_values(attrs, lengths=lengths)
    graph = for_gpu(rnn_graph(values, attrs, shapes=shapes))
    is_padding = np.arange(4)[:, None] >= np.array(lengths)
    is_padding = (is_padding if attrs.get("time_major", True) else is_padding.T)[..., None]
    feeds = values | {
        k: np.where(is_padding, np.nan, values[k]) for k in ("input", "output_backprop")
    }
    given = registry.named_inputs(ops(graph, "CudnnRNNV3")[0])["sequence_lengths"]
    *found, seen = run(for_device(graph), feeds, [*RESULTS, *given])
    assert seen.tolist() == [max(length, 1) for length in lengths]
    for value, expected in zip(found, rnn_model.run(values, attrs), strict=False):
        np.testing.assert_allclose(value, expected, atol=1e-12, strict=True)
    lowered.assert_is_gradient(lambda v: rnn_model.run(v, attrs), values, found[3:])


@pytest.mark.parametrize("shapes", ["static", "widths"])
def test_an_empty_batch_has_empty_results_and_no_gradient(shapes):
    values = rnn_values({}, layers=1)
    values = {k: v[:, :0] if v.ndim == 3 else v for k, v in values.items()}
    values["sequence_lengths"] = np.int32([])
    found = run(for_device(for_gpu(rnn_graph(values, {}, shapes=shapes))), values, RESULTS)
    like = [*lowered.UPSTREAM, *lowered.WEIGHED]
    assert [value.shape for value in found] == [values[name].shape for name in like]
    assert not found[-1].any()


def test_without_a_step_the_states_pass_through():
    values = rnn_values({}, layers=1, lengths=None, steps=0)
    graph = for_gpu(rnn_graph(values, {}, "CudnnRNN", "widths"))
    y, h, c, d_x, d_h, d_c, d_params = run(for_device(graph), values, RESULTS)
    assert (y.shape, d_x.shape, d_params.any()) == ((0, 3, 4), (0, 3, 5), False)
    given = ("input_h", "input_c", "output_h_backprop", "output_c_backprop")
    np.testing.assert_array_equal([h, c, d_h, d_c], [values[name] for name in given])


@pytest.mark.parametrize("op", lowered.BACKPROP_OF)
def test_static_shapes_stay(op):
    values = rnn_values({}, lengths=(4, 2) if op == "CudnnRNNV3" else None)
    graph = rnn_graph(values, {}, op, "widths")
    before, after = ShapeInference(graph), ShapeInference(for_gpu(graph))
    assert list(map(after.shape, RESULTS)) == list(map(before.shape, RESULTS))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"sequence_lengths": np.int32([4, -1, 1])}, "must be"),
        ({"sequence_lengths": np.int32([4, 1])}, "must be|reshape"),
        ({"params": np.zeros(7)}, "params has"),
    ],
)
def test_what_the_kernel_would_read_past_is_refused_before_it(wrong, message):
    values = rnn_values({}, layers=1)
    graph = for_gpu(rnn_graph(values, {}, shapes="ranks"))
    inputs = ops(graph, "CudnnRNNV3")[0].inputs
    with pytest.raises(TensorFlowError, match=message):
        run(graph, values | wrong, inputs)


@pytest.mark.parametrize(
    ("attrs", "dtype", "forwards", "copies"),
    [
        ({}, "float64", 2, 0),
        ({"dropout": 0.5}, "float64", 1, 2),
        ({"dropout": 0.5}, "bfloat16", 1, 2),
    ],
)
def test_two_backprop_ops_have_a_reserve_space_each_and_the_same_masks(
    attrs, dtype, forwards, copies
):
    values = rnn_values(attrs, dtype=dtype)
    written = with_second_backprop(rnn_graph(values, attrs, apart=True))
    graph = for_gpu(written)
    assert (len(ops(graph, "CudnnRNNV3")), len(ops(graph, "DeepCopy"))) == (forwards, copies)
    fetches = [*RESULTS, *ports("second", 4)]
    found, expected = (run(for_device(g), values, fetches) for g in (graph, written))
    for value, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(value.astype(float), right.astype(float), atol=1e-12)


@pytest.mark.parametrize("attrs", [{}, {"dropout": 0.5}])
def test_a_backprop_op_that_is_added_after_a_build_gets_its_own_too(attrs):
    graph = for_gpu(rnn_graph(rnn_values(attrs), attrs))
    (first,) = ops(graph, "CudnnRNNBackpropV3")
    assert (len(ops(graph, "CudnnRNNV3")), ops(graph, "DeepCopy")) == (1, [])
    graph.nodes["second"] = replace(first, name="second")
    backprops = ops(for_gpu(graph), "CudnnRNNBackpropV3")
    assert len({registry.named_inputs(node)["reserve_space"] for node in backprops}) == 2


def warnings_for(graph, device):
    found = rules.findings(Model(graph, "case"), ShapeInference(graph), device, will_rewrite)
    return [(item.node.name, item.code, item.field) for item in found]


@pytest.mark.parametrize(
    ("attrs", "dtype", "blamed"),
    [
        ({"num_proj": 2}, "float32", [("rnn", "num_proj")]),
        ({}, "bfloat16", [("back", "op")]),
        ({}, "float32", []),
    ],
)
def test_what_the_kernel_fails_at_needs_a_device(attrs, dtype, blamed):
    graph = rnn_graph(rnn_values(attrs, dtype=dtype), attrs)
    assert warnings_for(graph, None) == [(name, "needs-device", field) for name, field in blamed]
    assert warnings_for(graph, "gpu") == warnings_for(for_gpu(graph), None) == []


@pytest.mark.parametrize("attrs", [{}, {"num_proj": 2, "input_mode": "auto_select"}])
def test_what_is_added_for_a_pinned_node_can_hold_its_pin(attrs):
    attrs = attrs | {"dropout": 0.5}
    graph = rnn_graph(rnn_values(attrs, dtype="bfloat16"), attrs, shapes="ranks")
    graph.nodes["rnn"].device = graph.nodes["back"].device = "/device:GPU:1"
    assert {code for _, code, _ in warnings_for(for_gpu(graph), "gpu")} <= {"auto-select"}


@pytest.mark.parametrize("taken", [True, False])
def test_a_pair_behind_a_switch_runs_only_in_its_branch(taken):
    values, a = rnn_values({}, layers=1), lowered.new_graph()
    refs = lowered.placeholders(a, values | {"taken": np.bool_(taken)}, "widths")
    otherwise, refs["input"] = a.outputs(a.add("Switch", refs["input"], refs["taken"]))
    refs |= lowered.add(a, "CudnnRNNV3", "rnn", refs, {})
    both = [lowered.add(a, "CudnnRNNBackpropV3", name, refs, {}) for name in ("one", "two")]
    total = a.add("AddN", [outputs["input_backprop"] for outputs in both])
    merged, feeds = a.add("Merge", [otherwise, total]), values | {"taken": np.array(taken)}
    found, expected = (run(for_device(g), feeds, [merged]) for g in (for_gpu(a.graph), a.graph))
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert np.array_equal(found[0], values["input"]) != taken


def test_a_shared_reserve_space_needs_a_device():
    graph = with_second_backprop(rnn_graph(rnn_values({}), {}))
    assert {found[1:] for found in warnings_for(graph, None)} == {("needs-device", "reserve_space")}
    assert warnings_for(graph, "gpu") == warnings_for(for_gpu(graph), None) == []

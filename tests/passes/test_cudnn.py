"""The forward and backprop ops on a CPU."""

import itertools

import numpy as np
import pytest

from graphdsl import emit
from graphdsl.diagnostics import Report
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Function, FunctionRef, Node, Result, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.passes import xla
from graphdsl.passes.manager import run_passes
from graphdsl.runtime.running import Runner
from tests.passes import lowered, rnn_model
from tests.passes.lowered import for_device, ports, rnn_graph, rnn_values, run

MODES = list(rnn_model.GATES)
BOTH_WAYS = {"direction": "bidirectional"}
FETCHES = ports("rnn", 3) + ports("back", 4)


def assert_right(found, values, attrs, tolerance=1e-6):
    for ours, expected in zip(found, rnn_model.run(values, attrs), strict=False):
        assert (ours.shape, ours.dtype) == (expected.shape, values["input"].dtype)
        np.testing.assert_allclose(ours.astype(np.float64), expected, atol=tolerance / 10)
    lowered.assert_is_gradient(lambda v: rnn_model.run(v, attrs), values, found[3:], tolerance)


def check(values, attrs, tolerance=1e-6, **how):
    graph = rnn_graph(values, attrs, **how)
    portable = for_device(graph)
    assert not [n for b in portable.bodies() for n in b.nodes.values() if "Cudnn" in n.op]
    before, after = ShapeInference(graph), ShapeInference(portable)
    for ref in FETCHES:
        if (dims := before.shape(ref)) is not None:
            assert all(a in (None, b) for a, b in zip(dims, after.shape(ref), strict=True)), ref
    assert_right(run(portable, values, FETCHES), values, attrs, tolerance)


def grid():
    """Every cell, direction and input mode; the other options take turns."""
    cells = [{"rnn_mode": mode} for mode in MODES] + [{"num_proj": 3}]
    ways = itertools.product(cells, ({}, BOTH_WAYS), ("linear_input", "skip_input"))
    for index, (cell, direction, input_mode) in enumerate(ways):
        attrs = cell | direction | {"input_mode": input_mode, "time_major": index % 3 != 1}
        width = 4 if input_mode == "skip_input" else 5
        layers = (2, 1, 2, 3, 2)[index % 5]
        name = "-".join(map(str, [*attrs.values(), layers]))
        yield pytest.param(attrs, {"layers": layers, "width": width}, id=name)


@pytest.mark.parametrize(("attrs", "sizes"), list(grid()))
def test_values_and_gradients_over_the_grid(attrs, sizes):
    check(rnn_values(attrs, **sizes), attrs)


@pytest.mark.parametrize(("op", "mode"), [("CudnnRNN", "gru"), ("CudnnRNNV2", "lstm")])
def test_older_versions(op, mode):
    attrs = {"rnn_mode": mode} | BOTH_WAYS
    check(rnn_values(attrs, lengths=None), attrs, op=op, apart=op == "CudnnRNN")


@pytest.mark.parametrize(
    ("attrs", "sizes", "shapes"),
    [
        ({"rnn_mode": "gru", "time_major": False}, {"layers": 3}, "widths"),
        ({"num_proj": 2} | BOTH_WAYS, {"layers": 2}, "nothing"),
        ({"rnn_mode": "rnn_tanh", "input_mode": "auto_select"}, {"layers": 1}, "ranks"),
        ({"rnn_mode": "gru", "input_mode": "auto_select"}, {"width": 4}, "ranks"),
        ({"rnn_mode": "rnn_relu", "input_mode": "auto_select"}, {"width": 4}, "static"),
        ({"rnn_mode": "rnn_tanh"}, {"layers": 17, "lengths": (2,)}, "static"),
        ({"num_proj": 4}, {"layers": 1}, "static"),
        ({"num_proj": 4}, {"layers": 1}, "ranks"),
        (BOTH_WAYS, {"layers": 1, "steps": 1, "lengths": (1,)}, "static"),
    ],
)
def test_unknown_and_coinciding_sizes(attrs, sizes, shapes):
    check(rnn_values(attrs, **sizes), attrs, shapes=shapes)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float16", 1e-2), ("bfloat16", 5e-2)]
)
def test_dtypes(dtype, tolerance):
    check(rnn_values({}, layers=1, dtype=dtype), {}, tolerance)


def test_one_graph_serves_any_time_and_batch():
    a = lowered.new_graph()
    refs = lowered.placeholders(a, rnn_values({}), "widths")
    refs["input_h"] = refs["input_c"] = a.placeholder(dtypes.FLOAT64, (2, None, 4), "state")
    lowered.add(a, "CudnnRNNV3", "rnn", refs, {})
    with lowered.open_session(for_device(a.graph)) as session:
        for steps, lengths in [(2, (1,)), (7, (7, 3, 5, 1))]:
            values = rnn_values({}, steps=steps, lengths=lengths)
            values["state"] = values["input_c"] = values["input_h"]
            (found,) = lowered.call(session, values, [TensorId("rnn")])
            np.testing.assert_allclose(found, rnn_model.run(values, {})[0], atol=1e-12)


@pytest.mark.parametrize(("lengths", "masks"), [((4, 4, 4), False), ((4, 3, 4), True)])
def test_constant_lengths_are_masked_only_if_short(lengths, masks):
    values = rnn_values({}, layers=1, lengths=lengths)
    graph = rnn_graph(values, {})
    constant = {"dtype": dtypes.INT32, "value": Tensor.of(values["sequence_lengths"])}
    graph.nodes["sequence_lengths"] = Node("sequence_lengths", "Const", attrs=constant)
    portable = for_device(graph)
    assert any("Select" in n.op for b in portable.bodies() for n in b.nodes.values()) == masks
    feeds = {name: value for name, value in values.items() if name != "sequence_lengths"}
    assert_right(run(portable, feeds, FETCHES), values, {})


def test_padding_may_hold_anything():
    attrs = {"rnn_mode": "gru"} | BOTH_WAYS
    values = rnn_values(attrs, layers=1)
    spoilt = {name: value.copy() for name, value in values.items()}
    spoilt["input"][2:, 1] = spoilt["output_backprop"][2:, 1] = np.nan
    assert_right(run(for_device(rnn_graph(values, attrs)), spoilt, FETCHES), values, attrs)


def test_wrong_feeds_fail_with_a_reason():
    attrs = {"rnn_mode": "rnn_tanh", "input_mode": "skip_input"}
    values = rnn_values(attrs, layers=1, width=4)
    wrong = [
        ("sequence_lengths", np.int32([5, 1, 1]), "numbers from 0 to"),
        ("sequence_lengths", np.int32([-1, 1, 1]), "numbers from 0 to"),
        ("sequence_lengths", np.int32([1]), "numbers from 0 to"),
        ("params", np.zeros(23), r"call for\W+24"),
        ("input", np.zeros((4, 3, 5)), "as wide as the cell"),
        ("input_h", np.zeros((1, 1, 4)), "reshape"),
    ]
    with lowered.open_session(for_device(rnn_graph(values, attrs, shapes="ranks"))) as session:
        for name, value, reason in wrong:
            with pytest.raises(TensorFlowError, match=reason):
                lowered.call(session, values | {name: value}, [TensorId("rnn")])


def test_the_backprop_op_needs_no_forward_op():
    values, a = rnn_values({}, lengths=None), lowered.new_graph()
    outputs = dict(zip(("output", "output_h", "output_c"), rnn_model.run(values, {}), strict=True))
    feeds = values | outputs | {"reserve_space": np.zeros(3), "host_reserved": np.int8([0, 0])}
    lowered.add(a, "CudnnRNNBackpropV2", "back", lowered.placeholders(a, feeds), {})
    found = run(for_device(a.graph), feeds, ports("back", 4))
    lowered.assert_is_gradient(lambda v: rnn_model.run(v, {}), values, found)


def test_a_pair_runs_forward_once():
    def loops(apart):
        graph = for_device(rnn_graph(rnn_values({}, layers=1), {}, apart=apart))
        return sum("While" in node.op for node in graph.nodes.values())

    assert (loops(apart=False), loops(apart=True)) == (2, 3)


def test_inside_functions():
    attrs = {"rnn_mode": "gru"}
    values = rnn_values(attrs)
    body = rnn_graph(values, attrs, shapes="nothing")
    results = [Result(f"out{i}", dtypes.FLOAT64, ref) for i, ref in enumerate(FETCHES)]
    a = lowered.new_graph()
    a.graph.functions["f"] = Function("f", list(values), body.nodes, results, stateful=True)
    args = list(lowered.placeholders(a, values).values())
    kinds = [dtypes.FLOAT64] * len(results)
    first = a.add("StatefulPartitionedCall", args, Tout=kinds, f=FunctionRef("f"))
    assert_right(run(for_device(a.graph), values, a.outputs(first)), values, attrs)


def test_inside_a_loop_of_the_old_kind():
    """Feeds `output_h` back as `input_h`, twice."""
    attrs, a = {"rnn_mode": "rnn_tanh"}, lowered.new_graph()
    values = rnn_values(attrs, layers=1)
    outer = lowered.placeholders(a, values) | {"one": a.constant(1), "two": a.constant(2)}
    refs = {k: a.add("Enter", v, frame_name="f", is_constant=True) for k, v in outer.items()}
    starts = [a.add("Enter", ref, frame_name="f") for ref in (a.constant(0), outer["input_h"])]
    merges = [a.add("Merge", [start, start]) for start in starts]
    more = a.add("LoopCond", a.add("Less", merges[0], refs["two"]))
    (_, count), (last, refs["input_h"]) = (a.outputs(a.add("Switch", m, more)) for m in merges)
    h = lowered.add(a, "CudnnRNNV3", "rnn", refs, attrs)["output_h"]
    for merge, start, ref in zip(
        merges, starts, (a.add("AddV2", count, refs["one"]), h), strict=True
    ):
        a.graph.nodes[merge.node].inputs = (start, a.add("NextIteration", ref))
    result = a.add("Exit", last)
    once = values | {"input_h": rnn_model.run(values, attrs)[1]}
    (found,) = run(for_device(a.graph), values, [result], timeout_ms=20_000)
    np.testing.assert_allclose(found, rnn_model.run(once, attrs)[1], atol=1e-12)


def test_inside_a_branch_of_the_old_kind():
    values, a = rnn_values({}, layers=1), lowered.new_graph()
    refs = lowered.placeholders(a, values)
    taken = a.placeholder(dtypes.BOOL, (), "taken")
    skipped, refs["input_h"] = a.outputs(a.add("Switch", refs["input_h"], taken))
    result = a.add("Merge", [skipped, lowered.add(a, "CudnnRNNV3", "rnn", refs, {})["output_h"]])
    with lowered.open_session(for_device(a.graph), timeout_ms=20_000) as session:
        for flag, expected in ((True, rnn_model.run(values, {})[1]), (False, values["input_h"])):
            (found,) = lowered.call(session, values | {"taken": np.array(flag)}, [result])
            np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("attrs", "shapes"), [({"num_proj": 3}, "static"), ({"rnn_mode": "gru"}, "widths")]
)
def test_xla_compiles_whole_loops(attrs, shapes):
    values = rnn_values(attrs, layers=1)
    graph = for_device(rnn_graph(values, attrs, shapes=shapes))
    model = Model(graph, "rnn", outputs={str(tensor): tensor for tensor in FETCHES})
    compiled = run_passes(model, [xla.compile_loops], Report())
    assert sum("_XlaMustCompile" in node.attrs for node in compiled.graph.nodes.values()) >= 2
    with Runner(compiled, Options(xla=True)) as runner:
        assert_right(list(runner.run(values).values()), values, attrs)


def test_lowering_repeats_and_leaves_its_argument_alone():
    graph = rnn_graph(rnn_values({}), {"dropout": 0.5})
    written = emit.to_bytes(graph)
    assert emit.to_bytes(for_device(graph)) == emit.to_bytes(for_device(graph))
    assert emit.to_bytes(graph) == written


def test_stock_tensorflow_runs_and_differentiates_the_result(tf):
    values = rnn_values(BOTH_WAYS, layers=1)
    a = lowered.new_graph()
    lowered.add(a, "CudnnRNNV3", "rnn", lowered.placeholders(a, values), BOTH_WAYS)
    graph_def = tf.compat.v1.GraphDef.FromString(emit.to_bytes(for_device(a.graph)))
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
        named = {name: graph.get_tensor_by_name(f"{name}:0") for name in values}
        outputs = graph.get_operation_by_name("rnn").outputs[:3]
        upstream = [named[name] for name in lowered.UPSTREAM]
        slopes = tf.gradients(outputs, [named[name] for name in lowered.WEIGHED], upstream)
        fetches = outputs + [tf.convert_to_tensor(slope) for slope in slopes]
        with tf.compat.v1.Session() as session:
            found = session.run(fetches, {named[name]: values[name] for name in values})
    assert_right(found, values, BOTH_WAYS)


# The sums of y, hy, cy, dx, dhx, dcx and dw that NVIDIA records for its cuDNN RNN sample.
CHECKSUMS = {
    "rnn_relu": (1.315793e6, 1.315212e5, None, 66.76003, 64.25050, None, 1.453750e9),
    "rnn_tanh": (6.319591e5, 6.319605e4, None, 4.501830, 4.489543, None, 5.012598e7),
    "lstm": (5.749536e5, 5.774818e4, 4.365091e5, 384.2206, 11.82562, 9323.785, 4.313461e8),
    "gru": (6.358978e5, 6.281680e4, None, 6.296622, 2.289960e5, None, 5.397419e7),
}


@pytest.mark.parametrize("mode", MODES)
def test_nvidias_checksums(mode):
    """The sample's 64 rows are alike, so one stands for them all."""
    attrs = {"rnn_mode": mode}
    sizes = {"width": 512, "units": 512, "steps": 20, "lengths": (20,), "dtype": "float32"}
    values = rnn_values(attrs, **sizes)
    values |= {name: np.ones_like(values[name]) for name in lowered.WEIGHED + lowered.UPSTREAM}
    values["params"][: 4 * rnn_model.GATES[mode] * 512**2] = 1 / 512**2
    found = run(for_device(rnn_graph(values, attrs)), values, FETCHES)
    for tensor, recorded in zip(found, CHECKSUMS[mode], strict=True):
        if recorded is not None:
            assert 64 * tensor.sum(dtype=np.float64) == pytest.approx(recorded, rel=1e-4)

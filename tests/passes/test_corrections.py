"""Kernels that run as written, but leave memory unwritten, lose precision or refuse a variable."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from tests.passes import lowered
from tests.passes.lowered import for_device, ports, run
from tests.passes.test_gradient_kernels import arrays, pooling_graph


def soil_the_heap():
    """Leaves NaN in freed blocks of many sizes, where an unwritten output would find it."""
    a = lowered.new_graph()
    value = a.placeholder(dtypes.FLOAT32, ())
    fills = [a.add("Fill", [size], value) for size in range(4, 200, 4) for _ in range(6)]
    run(a.graph, {value: np.float32("nan")}, fills)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("length", [0, 2, 6])
@pytest.mark.parametrize("version", ["", "V2"])
def test_a_block_lstm_and_its_gradient_are_zero_after_the_last_step(version, length, device):
    state, steps = (2, 4), (6, 2, 4)
    values = arrays(x=(6, 2, 3), cs_prev=state, h_prev=state, w=(7, 16), b=16, wci=4, wcf=4, wco=4)
    values |= arrays(cs_grad=steps, h_grad=steps) | {"seq_len_max": np.array(length)}
    a, attrs = lowered.new_graph(), {"use_peephole": True}
    refs = lowered.placeholders(a, values, "widths")
    refs |= lowered.add(a, f"BlockLSTM{version}", "lstm", refs, attrs)
    lowered.add(a, f"BlockLSTMGrad{version}", "back", refs, attrs)
    fetches, graph = ports("lstm", 7) + ports("back", 8), for_device(a.graph, device)
    assert for_device(graph, device) is graph
    short = {k: v[:length] if v.ndim == 3 else v for k, v in values.items()}
    expected = run(a.graph, short, fetches)
    soil_the_heap()
    for ours, theirs in zip(run(graph, values, fetches), expected, strict=True):
        padding = [(0, 6 - length), (0, 0), (0, 0)] if ours.ndim == 3 else 0
        np.testing.assert_allclose(ours, np.pad(theirs, padding), atol=1e-6)


def test_only_a_build_that_keeps_the_lstm_as_written_warns():
    zeros = {"cs_prev": [1, 1], "h_prev": [1, 1], "wci": [1], "wcf": [1], "wco": [1], "b": [4]}
    zeros |= {"x": [3, 1, 1], "w": [2, 4]}
    inputs = {
        name: {"value": 0, "shape": shape, "dtype": "float16"} for name, shape in zeros.items()
    }
    lstm = {"op": "BlockLSTM", "seq_len_max": 1, **inputs}
    spec = Spec(nodes={"lstm": lstm}, outputs={"i": "lstm.i", "h": "lstm.h"})
    assert [found.code for found in graphdsl.check(spec)] == ["unwritten-output"]
    graph = graphdsl.build(spec, device="cpu")
    assert not graphdsl.check(spec, device="cpu")
    soil_the_heap()
    found = {name: value.ravel().tolist() for name, value in graph.run().items()}
    assert found == {"i": [0.5, 0, 0], "h": [0, 0, 0]}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("fed", [False, True])
def test_a_second_gradient_of_pooling_is_rewritten_once_for_either_device(device, fed):
    values = arrays(input=(2, 4, 5, 3), angle=(2, 4, 5, 3))
    graph, feeds = pooling_graph("MaxPoolGradGradV2", values, 1, 1, fed)
    graph = for_device(graph, device)
    assert for_device(graph, device) is graph
    (found,) = run(graph, feeds, [TensorId("second")])
    np.testing.assert_allclose(found, np.sin(values["angle"]), atol=1e-6)


def test_the_depthwise_filter_gradient_of_an_empty_batch_is_zero():
    values, a = arrays(input=(0, 4, 4, 2), out_backprop=(0, 2, 2, 4)), lowered.new_graph()
    refs = lowered.placeholders(a, values, "ranks") | {"filter_sizes": [3, 3, 2, 2]}
    attrs = {"strides": [1] * 4, "padding": "VALID"}
    lowered.add(a, "DepthwiseConv2dNativeBackpropFilter", "back", refs, attrs)
    graph = for_device(a.graph)
    assert for_device(graph) is graph
    soil_the_heap()
    (found,) = run(graph, values, [TensorId("back")])
    np.testing.assert_array_equal(found, np.zeros((3, 3, 2, 2)))


WINDOW = {"ksize": [1, 64, 64, 1], "strides": [1] * 4, "padding": "VALID"}
SUMS = {
    "Sum": (lambda a, x: a.add("Sum", x, [0, 1, 2]), 8192),
    "Mean": (lambda a, x: a.add("Mean", a.add("Mul", x, 100), [0, 1, 2, 3]), 100),
    "EuclideanNorm": (lambda a, x: a.add("EuclideanNorm", x, [0, 1, 2]), 8192**0.5),
    "Einsum": (lambda a, x: a.add("Einsum", [x, x], equation="bhwi,bhwo->io"), 8192),
    "BiasAddGrad": (lambda a, x: a.add("BiasAddGrad", x), 8192),
    "AvgPool": (lambda a, x: a.add("AvgPool", x, **WINDOW), 1),
    "UnsortedSegmentSum": (
        lambda a, x: a.add("UnsortedSegmentSum", x, np.zeros((2, 64, 64), "i4"), 1),
        8192,
    ),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", SUMS)
def test_a_long_sum_of_ones_in_half_precision(op, dtype):
    (add, expected), a = SUMS[op], lowered.new_graph()
    values = {"x": np.ones((2, 64, 64, 2), dtypes.BY_NAME[dtype].numpy)}
    result = add(a, lowered.placeholders(a, values)["x"])
    graph = for_device(a.graph)
    assert for_device(graph) is graph
    (found,) = run(graph, values, [result])
    assert found.dtype == values["x"].dtype
    np.testing.assert_allclose(found.astype("f4"), expected, rtol=5e-3)


@pytest.mark.parametrize("callee", ["inner", "outer"])
def test_xla_takes_a_call_that_is_given_one_variable_twice(callee):
    call = {"op": "StatefulPartitionedCall", "f": "inner", "args": {n: n for n in "abx"}}
    total = {"op": "AddV2", "x": {"op": "Mul", "x": "a", "y": "x"}, "y": {"op": "Cos", "x": "b"}}
    spec = Spec(
        subgraphs={
            "inner": {"inputs": list("abx"), "outputs": {"y": {"op": "Sin", "x": total}}},
            "outer": {"inputs": list("abx"), "outputs": {"y": call}},
        },
        inputs={"x": "float32[2]"},
        variables={"v": {"shape": [2], "init": {"value": 3}}},
        outputs={"y": call | {"f": callee, "args": {"a": "v", "b": "v", "x": "x"}}},
    )
    x = np.float32([1, 2])
    found = graphdsl.build(spec).run({"x": x}, xla=True)["y"]
    np.testing.assert_allclose(found, np.sin(3 * x + np.cos(3)), rtol=1e-5)

"""Dropout between the layers of a lowered cuDNN op."""

import numpy as np
import pytest

from graphdsl.engine.capi import TensorFlowError
from graphdsl.ir.graph import TensorId
from tests.passes import lowered, rnn_model
from tests.passes.lowered import for_device, ports, rnn_graph, rnn_values, run

UNITS = 50


def masks(calls=1, layers=2, dtype="float32", shapes="static", xla=False, **attrs):
    """The output of layers that each pass on their input, which is all ones."""
    attrs = {"rnn_mode": "rnn_relu", "dropout": 0.25} | attrs
    sizes = {"width": UNITS, "units": UNITS, "steps": 40, "lengths": (40, 40), "dtype": dtype}
    values = rnn_values(attrs, layers, **sizes)
    one_layer = np.concatenate([np.eye(UNITS), np.zeros((UNITS, UNITS))], None)
    values["params"][:] = np.concatenate([*[one_layer] * layers, np.zeros(2 * UNITS * layers)])
    values["input"][:] = values["output_backprop"][:] = 1
    values["output_h_backprop"][:] = 0
    graph = for_device(rnn_graph(values, attrs, shapes=shapes))
    with lowered.open_session(graph, xla=xla) as session:
        found = [
            lowered.call(session, values, [TensorId("rnn"), TensorId("back")]) for _ in range(calls)
        ]
    for output, gradient in found:
        np.testing.assert_array_equal(gradient, output)
    return [output for output, _ in found]


def test_the_share_that_is_dropped_and_the_scale_of_the_rest():
    (mask,) = masks()
    np.testing.assert_allclose(np.unique(mask), [0, 4 / 3])
    assert np.mean(mask == 0) == pytest.approx(0.25, abs=0.03)


def test_each_layer_has_its_own_mask_however_they_are_counted():
    (mask,) = masks(layers=3)
    assert np.mean(mask != 0) == pytest.approx(0.75**2, abs=0.03)
    np.testing.assert_array_equal(masks(layers=3, shapes="ranks"), [mask])


def test_masks_change_between_calls_in_an_order_that_the_seeds_fix():
    first, second = masks(calls=2)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(masks(calls=2), [first, second])
    assert len({m.tobytes() for m in [first, *masks(seed=1), *masks(seed2=1)]}) == 3


def test_bfloat16_carries_the_key_exactly():
    np.testing.assert_array_equal(masks(dtype="bfloat16")[0] == 0, masks()[0] == 0)


def test_xla_draws_the_same_masks():
    np.testing.assert_array_equal(masks(xla=True), masks())


def test_nothing_is_dropped_from_one_layer():
    assert masks(layers=1)[0].min() == 1


def test_nothing_is_dropped_outside_training():
    attrs = {"dropout": 0.5, "is_training": False}
    values, a = rnn_values(attrs), lowered.new_graph()
    lowered.add(a, "CudnnRNNV3", "rnn", lowered.placeholders(a, values), attrs)
    (found,) = run(for_device(a.graph), values, [TensorId("rnn")])
    np.testing.assert_allclose(found, rnn_model.run(values, attrs)[0], atol=1e-12)


def test_a_fed_reserve_space_brings_back_its_masks():
    attrs = {"rnn_mode": "gru", "dropout": 0.5, "seed": 3}
    values, reserve = rnn_values(attrs), TensorId("rnn", 3)
    graph = for_device(rnn_graph(values, attrs))
    with lowered.open_session(graph) as session:
        (kept,) = lowered.call(session, values, [reserve])
        gradients = lowered.call(session, values | {reserve: kept}, ports("back", 4))
        with pytest.raises(TensorFlowError, match="must come from the forward op"):
            lowered.call(session, values | {reserve: np.zeros(())}, ports("back", 4))
    (key,) = (name for name, node in graph.nodes.items() if node.op == "RandomUniformInt")
    with lowered.open_session(graph) as session:

        def forward(inputs):
            return lowered.call(session, inputs | {key: np.int32(kept)}, ports("rnn", 2))

        lowered.assert_is_gradient(forward, values, gradients)

"""The size and conversion ops on a CPU."""

import numpy as np
import pytest

from graphdsl.diagnostics import SpecError
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from tests.passes import lowered, rnn_model
from tests.passes.lowered import for_device, run


@pytest.mark.parametrize("fed", [False, True], ids=["constant", "fed"])
@pytest.mark.parametrize(
    ("attrs", "sizes"),
    [
        ({"rnn_mode": "lstm", "direction": "bidirectional"}, ("lstm", 2, 2, 5, 4)),
        ({"rnn_mode": "gru", "input_mode": "auto_select"}, ("gru", 2, 1, 5, 4)),
        ({"rnn_mode": "gru", "input_mode": "auto_select"}, ("gru", 1, 1, 4, 4, 0, True)),
        ({"rnn_mode": "rnn_relu", "input_mode": "skip_input"}, ("rnn_relu", 3, 1, 4, 4, 0, True)),
        ({"num_proj": 3, "direction": "bidirectional"}, ("lstm", 2, 2, 5, 4, 3)),
        ({"num_proj": 4}, ("lstm", 1, 1, 5, 4)),
    ],
)
def test_size_and_both_conversions(attrs, sizes, fed):
    matrices, biases = rnn_model.canonical_shapes(*sizes)
    random = np.random.default_rng(0)
    pieces = [random.normal(size=shape).astype(np.float16) for shape in matrices + biases]
    numbers = {"num_layers": sizes[1], "num_units": sizes[4], "input_size": sizes[3]}
    feeds = {name: np.array(number, np.int32) for name, number in numbers.items() if fed}
    a = lowered.new_graph()
    refs = numbers | lowered.placeholders(a, feeds)
    given = [a.constant(piece) for piece in pieces]
    refs |= {"weights": given[: len(matrices)], "biases": given[len(matrices) :]}
    attrs = attrs | {"T": dtypes.FLOAT16, "S": dtypes.INT64, "num_params": len(biases)}
    attrs |= {"num_params_weights": len(matrices), "num_params_biases": len(biases)}
    version = "V2" if "num_proj" in attrs else ""
    refs |= lowered.add(a, "CudnnRNNParamsSize", "size", refs, attrs)
    refs |= lowered.add(a, f"CudnnRNNCanonicalToParams{version}", "flat", refs, attrs)
    lowered.add(a, f"CudnnRNNParamsToCanonical{version}", "lists", refs, attrs)

    graph, lists = for_device(a.graph), lowered.ports("lists", len(pieces))
    size, flat, *found = run(graph, feeds, [refs["params_size"], refs["params"], *lists])
    np.testing.assert_array_equal(flat, np.concatenate(pieces, None), strict=True)
    np.testing.assert_array_equal(size, np.int64([flat.size]), strict=True)
    for ours, piece in zip(found, pieces, strict=True):
        np.testing.assert_array_equal(ours, piece, strict=True)
    shapes = ShapeInference(graph)
    assert [len(shapes.shape(ref)) for ref in lists] == [piece.ndim for piece in pieces]


def test_lists_that_make_no_whole_layer_are_refused():
    a = lowered.new_graph()
    params = a.placeholder(dtypes.FLOAT32, (None,))
    a.add("CudnnRNNParamsToCanonical", 1, 4, 4, params, num_params=7)
    with pytest.raises(SpecError, match="7 weights and 7 biases do not make whole layers"):
        for_device(a.graph)

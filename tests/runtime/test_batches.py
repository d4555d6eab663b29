import numpy as np
import pytest

from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input
from graphdsl.runtime.batches import Batches


def batches(size=None, **given):
    """Each input is (declared dimensions, the shape of its array)."""
    inputs = {
        name: Input(TensorId(name), dtypes.FLOAT32, dims) for name, (dims, _) in given.items()
    }
    data = {name: np.zeros(shape) for name, (_, shape) in given.items() if shape is not None}
    return Batches(data, inputs, size)


def test_every_example_comes_once_an_epoch_with_its_label():
    inputs = {name: Input(TensorId(name), dtypes.INT32, ("batch",)) for name in "xy"}
    found = Batches({"x": np.arange(10), "y": -np.arange(10), "spare": 0}, inputs, 4)
    orders = []
    for number in range(2):
        epoch = [found.feeds(rows) for rows in found.rows(number)]
        assert [len(feeds["x"]) for feeds in epoch] == [4, 4, 2]
        assert all((feeds["x"] == -feeds["y"]).all() for feeds in epoch)
        orders.append([int(x) for feeds in epoch for x in feeds["x"]])
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(10))
    assert orders[0] != orders[1]


@pytest.mark.parametrize(
    ("given", "count", "shapes"),
    [
        ({"x": (("time", "batch"), (7, 40)), "y": (("batch",), (40,))}, 2, [(7, 32), (32,)]),
        ({"x": (("time", "n"), (7, 40)), "y": (("n",), (40,))}, 2, [(7, 32), (32,)]),
        ({"x": ((None, 2), (40, 2)), "y": (None, (40, 3))}, 2, [(32, 2), (32, 3)]),
        ({"x": (("time", 4), (7, 10)), "y": ((4,), (10,))}, 2, [(7, 4), (4,)]),
        ({"x": (("n",), (40,)), "rate": ((), ()), "prior": ((3,), (3,))}, 2, [(32,), (), (3,)]),
        ({"x": (("batch",), (40,)), "prior": (("classes",), (3,))}, 2, [(32,), (3,)]),
        (
            {"x": (("n", "k"), (40, 3)), "prior": ((3,), (3,)), "y": (("m",), (40,))},
            2,
            [(32, 3), (3,), (32,)],
        ),
        ({"x": ((4, 2), (4, 2))}, 1, [(4, 2)]),
    ],
)
def test_the_axis_of_examples(given, count, shapes):
    found = batches(**given)
    feeds = found.feeds(next(found.rows(0)))
    assert (len(found), [array.shape for array in feeds.values()]) == (count, shapes)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"x": (("batch",), None)}, 'no array for input "x"'),
        ({"x": (("batch", 3), (9, 2))}, r"\[batch, 3\]\) is \[9, 2\]"),
        ({"x": (("batch", 3), (9,))}, r"is \[9\]"),
        ({"x": ((None, 3), (9, 2))}, r"is \[9, 2\]"),
        ({"x": (("batch",), (9,)), "y": (("batch",), (8,))}, '9 in "x", 8 in "y"'),
        ({"x": (("batch",), (9,)), "y": ((None,), (8,))}, '9 in "x", 8 in "y"'),
        ({"x": (("batch",), (0,))}, "no examples"),
        ({"x": ((4,), (9,)), "size": 3}, "4 examples at a time, not 3"),
        ({"x": ((4,), (2,))}, "4 examples at a time, not 2"),
    ],
)
def test_data_that_does_not_fit(given, words):
    with pytest.raises(DiagnosticError, match=words):
        batches(**given)

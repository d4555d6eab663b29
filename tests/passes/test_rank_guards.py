"""A feed of the wrong rank for a block RNN op is an error, where the kernel would abort."""

import numpy as np
import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.diagnostics import Report
from graphdsl.passes.rank_guards import guard_ranks
from tests.passes.contract import checked

STATE = {"cs_prev": (2, 3), "h_prev": (2, 3), "wci": (3,), "wcf": (3,), "wco": (3,)}
LSTM = {**STATE, "w": (7, 12), "b": (12,)}
GRU = {"h_prev": (2, 3), "w_ru": (7, 6), "w_c": (7, 3), "b_ru": (6,), "b_c": (3,)}


@pytest.mark.parametrize(
    ("op", "shapes", "more"),
    [
        ("LSTMBlockCell", {"x": (2, 4), **LSTM}, {}),
        ("BlockLSTMV2", {"x": (5, 2, 4), **LSTM}, {"seq_len_max": 5}),
        ("GRUBlockCell", {"x": (2, 4), **GRU}, {}),
    ],
)
def test_each_input_of_unknown_rank_is_guarded(tf, op, shapes, more):
    node = {"op": op, **{name: name for name in shapes}, **more}
    inputs = dict.fromkeys(shapes, "float32")
    spec = graphdsl.Spec(inputs=inputs, nodes={"it": node}, outputs={"h": "it.h"})
    model = checked(guard_ranks, pipeline.build(spec, None, None, Report()))
    rng = np.random.default_rng(0)
    feeds = {name: rng.normal(size=dims).astype("f4") for name, dims in shapes.items()}
    with pipeline.open_session(model, "cpu") as runner:
        expected = getattr(tf.raw_ops, op)(**feeds, **more).h
        np.testing.assert_allclose(runner.run(feeds, fetches=None)["h"], expected, atol=1e-6)
        for name, value in feeds.items():
            with pytest.raises(graphdsl.SpecError, match="not compatible"):
                runner.run(feeds | {name: value[0]}, fetches=None)

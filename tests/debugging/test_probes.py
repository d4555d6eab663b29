"""Probes change no answer, in random graphs with loops, branches, calls and state."""

import os

import numpy as np
import pytest

import graphdsl
from tests.optimizer.random_graphs import SHAPE, Maker, plain_session


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHDSL_DEBUGGING_SEEDS", "4"))))
def test_no_answer_changes(tf, seed, tmp_path, capfd):
    graph_def, fetches = Maker(tf, seed).graph()
    (path := tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    feeds = {"x:0": np.random.default_rng(0).uniform(-1, 1, (2, *SHAPE)), "flag:0": seed % 2 == 0}
    with plain_session(tf) as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        session.run("init")
        wanted = dict(zip(fetches, session.run(fetches, feeds), strict=True))
    graph = graphdsl.build(path)
    # Each copy of a function draws from a stream of its own.
    draws = any(n.op == "RandomUniform" for f in graph_def.library.function for n in f.node_def)
    for options in ({"check_numerics": True}, {"trace": True}, {"profile": True}):
        found = graph.run(feeds, fetches, **options)
        for name in () if draws else fetches:
            np.testing.assert_allclose(found[name], wanted[name], rtol=2e-3, atol=2e-4)
    assert "running y (" in capfd.readouterr().err
    found = graph.run(feeds, [*fetches, "*"], stats=True, trace=True, check_numerics=True)
    for name in () if draws else fetches:
        assert found[name].mean == pytest.approx(wanted[name].mean(), 2e-3, 2e-4)

"""No answer changes, over several calls. The reference is a session that optimises nothing."""

import os

import numpy as np
import pytest

import graphdsl
from tests.optimizer.random_graphs import SHAPE, Maker, plain_session

SEEDS = range(int(os.environ.get("GRAPHDSL_OPTIMIZER_SEEDS", "24")))
# Grappler fails on these without a barrier: a scaled convolution, and a bias before a sum.
HARD_SEEDS, HARD_EXPORT = (34, 474), 115


def answers(session, fetches):
    rng, found = np.random.default_rng(0), []
    is_open = session.graph.get_tensor_by_name("x:0").shape[0] is None
    for call in range(3):
        x = rng.uniform(-1, 1, (2 + call * is_open, *SHAPE))
        found += session.run(fetches, {"x:0": x, "flag:0": call == 1})
    return found


def start(tf, session, graph_def):
    tf.graph_util.import_graph_def(graph_def, name="")
    session.run("init")


def assert_same(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_optimizing_changes_no_answer(tf, seed, tmp_path):
    graph_def, fetches = Maker(tf, seed).graph()
    (path := tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    device = "cpu" if seed % 4 > 1 else None
    optimized, found = graphdsl.build(path, optimize=True, device=device).to_graph_def(), []
    runs = [(graph_def, plain_session(tf)), (optimized, plain_session(tf))]
    for each, session in [*runs, (optimized, tf.compat.v1.Session(graph=tf.Graph()))]:
        with session:
            start(tf, session, each)
            found.append(answers(session, fetches))
    assert_same(found[1], found[0])
    # Grappler gives each call of a function a stream of its own.
    if not any(n.op == "RandomUniform" for f in graph_def.library.function for n in f.node_def):
        assert_same(found[2], found[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", sorted({*SEEDS[: len(SEEDS) // 3], HARD_EXPORT}))
def test_an_export_changes_no_answer(tf, seed, tmp_path):
    maker = Maker(tf, 1000 + seed)
    graph_def, fetches = maker.graph()
    (path := tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    with plain_session(tf) as session:
        start(tf, session, graph_def)
        reads = {v.op.name: v.initial_value.name for v in (maker.count, maker.fixed)}
        weights, wanted = session.run(reads), answers(session, fetches)
    names = {"inputs": ["x", "flag"], "outputs": ["y", "z"]}
    allow = ["training-mode", "fixed-batch-size"]
    folder = graphdsl.build(path).export(tmp_path / "m", weights=weights, allow=allow, **names)
    with plain_session(tf) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        assert_same(answers(session, fetches), wanted)

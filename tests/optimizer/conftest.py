from collections import Counter

import numpy as np
import pytest

import graphdsl
from tests.optimizer.random_graphs import plain_session


@pytest.fixture
def v1(tf):
    """TensorFlow 1's API, in a graph of its own."""
    with tf.Graph().as_default():
        yield tf.compat.v1


@pytest.fixture
def frames(v1):
    """Has `cond` and `while_loop` make Switch and Merge."""
    was_functional = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    yield
    if was_functional:
        v1.enable_control_flow_v2()


class Optimized:
    def __init__(self, graph_def):
        self.graph_def = graph_def
        self.nodes = {node.name: node for node in graph_def.node}
        self.ops = Counter(node.op for node in graph_def.node if node.op != "Const")
        self.inner_ops = Counter(n.op for f in graph_def.library.function for n in f.node_def)


@pytest.fixture
def optimized(tf, v1, tmp_path):
    """Optimises the default graph for `y`, and holds the result to the original's answers."""

    def optimized(y, feeds=(), *, calls=2, cut=True, **options):
        tf.identity(y, name="y")
        original = v1.get_default_graph().as_graph_def()
        (path := tmp_path / "graph.pb").write_bytes(original.SerializeToString())
        options = {"optimize": True, "outputs": ["y"] if cut else ()} | options
        result, found = graphdsl.build(path, **options).to_graph_def(), []
        for graph_def in (original, result):
            with plain_session(tf) as session:
                tf.graph_util.import_graph_def(graph_def, name="")
                names = {node.name for node in graph_def.node}
                session.run(["init"] if "init" in names else [])
                given = {t.name: value for t, value in dict(feeds).items() if t.op.name in names}
                found.append([session.run("y:0", given) for _ in range(calls)])
        np.testing.assert_allclose(found[1], found[0], rtol=1e-4, atol=1e-5)
        return Optimized(result)

    return optimized


@pytest.fixture
def fed(tf, v1):
    """Makes a Placeholder, and notes a value for it in `fed.values`. An open size is 3."""
    rng = np.random.default_rng(0)

    def fed(*shape):
        x = v1.placeholder(tf.float32, shape)
        fed.values[x] = rng.uniform(-1, 1, [3 if size is None else size for size in shape])
        return x

    fed.values = {}
    return fed

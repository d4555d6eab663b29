"""Constants that become variables give what stock TensorFlow or NumPy gives for the constants."""

import os
import subprocess
import sys

import numpy as np
import pytest

import graphdsl
from graphdsl import formats
from graphdsl.edit import large_constants
from graphdsl.engine.session import Session
from graphdsl.ir import dtypes
from tests import support

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(not-for-rest|no-batch-axis)")

SIZE = 64  # a square of float32 is then large
RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, SIZE, SIZE)).astype(np.float32) / 8
X = RANDOM.normal(size=(2, SIZE)).astype(np.float32)


@pytest.fixture(autouse=True)
def few_bytes_are_many(monkeypatch):
    monkeypatch.setattr(large_constants, "_MOST_BYTES", 0)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def product(more=(), **sections):
    nodes = dict(more) | {
        "turned": {"op": "Transpose", "x": "w", "perm": [1, 0]},
        "y": {"op": "MatMul", "a": "x", "b": "turned"},
    }
    inputs = {"x": f"float32[batch, {SIZE}]"}
    return graphdsl.build(graphdsl.Spec(inputs=inputs, nodes=nodes, outputs=["y"], **sections))


def test_a_constant_and_what_follows_from_it_can_be_fed_and_fetched(monkeypatch):
    evaluated, evaluate = [], Session.evaluate
    monkeypatch.setattr(Session, "evaluate", lambda s, t: evaluated.extend(t) or evaluate(s, t))
    with product(constants={"w": A}).session() as session:
        assert_close(session.run({"x": X, "w": B})["y"], X @ B.T)
        assert_close(session.run({"x": X})["y"], X @ A.T)
        assert_close(session.run({"x": X, "w": C})["y"], X @ C.T)
        assert_close(session.run({"x": X, "turned": B})["y"], X @ B)
        for _ in range(2):
            found = session.run({"x": X}, ["w", "turned", "y"])
            np.testing.assert_array_equal(found["turned"], A.T)
            found["w"][:] = found["turned"][:] = 0
        assert_close(session.run({"x": X}, "y")["y"], X @ A.T)
    assert [tensor.node for tensor in evaluated] == ["turned"]


def test_an_update_leaves_the_initial_value_for_init():
    step = {"op": "AssignAddVariableOp", "resource": "w", "value": C, "allow": ["never-run"]}
    graph = product({"step": step}, variables={"w": {"init": A}})
    for weights, start in ((None, A), ({"w": B}, B)):
        with graph.session(weights=weights) as session:
            assert_close(session.run({"x": X})["y"], X @ start.T)
            session.run({"x": X}, "step")
            assert_close(session.run({"x": X})["y"], X @ (start + C).T)
            session.run({}, "init")
            assert_close(session.run({"x": X})["y"], X @ A.T)


def test_every_dtype_keeps_its_values(tmp_path):
    kinds = [dtypes.BY_NAME[name] for name in dtypes.NAMES]
    bits = RANDOM.integers(0, 2, 1 << 14)
    values = {dtype.name: bits.astype(dtype.numpy) for dtype in kinds if dtype.size}
    constants = {name: {"value": value, "dtype": name} for name, value in values.items()}
    spec = graphdsl.Spec(inputs={"x": "bool"}, constants=constants, outputs=["x", *values])
    graph = graphdsl.build(spec)
    for model in (graph, graphdsl.build(graph.export(tmp_path))):
        found = model.run({"x": True})
        for name, value in values.items():
            np.testing.assert_array_equal(found[name], value, strict=True)


def nested_functions(tf, x):
    @tf.function
    def layer(value):
        return tf.tanh(value @ A)

    def body(turn, value):
        value = tf.cond(turn > 0, lambda: layer(value), lambda: value @ B)
        return turn + 1, tf.switch_case(turn, [lambda: value @ C, lambda: -value])

    return layer(tf.while_loop(lambda turn, _: turn < 3, body, [0, layer(x)])[1])


def compiled(tf, x):
    return tf.function(lambda value: value @ A, jit_compile=True)(x)


def dataset(tf, x):
    rows = tf.data.Dataset.from_tensors(x @ B).map(lambda value: value @ A)
    return rows.get_single_element()


def frames(tf, x):
    tf.compat.v1.disable_control_flow_v2()
    try:
        outside = tf.constant(B)
        x = tf.cond(x[0, 0] > 0, lambda: x @ A, lambda: x @ C)
        return tf.while_loop(lambda i, _: i < 2, lambda i, v: (i + 1, v @ A @ outside), [0, x])[1]
    finally:
        tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize(
    ("make", "left"), [(nested_functions, 0), (compiled, 0), (dataset, 1), (frames, 1)]
)
def test_constants_in_functions_and_loops(tf, tmp_path, make, left):
    with tf.Graph().as_default() as stock:
        tf.identity(make(tf, tf.compat.v1.placeholder(tf.float32, X.shape, "x")), "y")
    (path := tmp_path / "graph.pb").write_bytes(stock.as_graph_def().SerializeToString())
    graph = graphdsl.build(path)
    before, folder = graph.to_bytes(), graph.export(tmp_path / "out", inputs="x", outputs="y")
    written = (folder / "saved_model.pb").read_bytes()
    assert sum(written.count(array.tobytes()) for array in (A, B, C)) == left
    signature = (loaded := tf.saved_model.load(str(folder))).signatures["serving_default"]
    for x in (X, -X):
        expected = support.stock_run(tf, path.read_bytes(), "y:0", {"x:0": x})
        assert_close(signature(x=tf.constant(x))["y"], expected)
        for xla in (False, True):
            with graph.session(xla=xla) as session:
                assert_close(session.run({"x": x}, "y")["y"], expected)
    moved = large_constants.as_variables(formats.read_model(path).graph)[0]
    kept = [n for b in moved.bodies() for n in b.nodes.values() if n.op == "Const"]
    assert sum(node.attrs["value"].size == A.size for node in kept) == left
    assert graph.to_bytes() == before
    del loaded


def test_two_exports_in_one_process_keep_their_own_constants(tf, tmp_path):
    folders = [product(constants={"w": w}).export(tmp_path) for w in (A, B)]
    models = [tf.saved_model.load(str(folder)) for folder in folders]
    for model, w in zip(models, (A, B), strict=True):
        assert_close(model.signatures["serving_default"](x=tf.constant(X))["y"], X @ w.T)


def test_stock_tensorflow_reads_large_constants_in_a_function(tf):
    inner = {
        "inputs": ["x"],
        "constants": {"turn": (A * 1j).astype(np.complex64), "keep": np.tile(B > 0, (4, 1, 1))},
        "outputs": {"y": {"op": "SelectV2", "condition": "keep", "t": "turn", "e": "x"}},
    }
    call = {"op": "PartitionedCall", "f": "inner", "args": [np.complex64(2)]}
    spec = graphdsl.Spec(subgraphs={"inner": inner}, nodes={"y": call})
    found = support.stock_run(tf, graphdsl.build(spec).to_bytes(), "y:0")
    np.testing.assert_array_equal(found[3], np.where(B > 0, A * 1j, 2))


# A child's peak starts from its parent's, so a small process stands between them.
PEAK = """
import os, subprocess, sys
command = [sys.executable, "-m", "graphdsl", *sys.argv[1:]]
child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss * 1024)
sys.exit(status and 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kB only on Linux")
def test_weights_take_at_most_four_times_their_size(tmp_path):
    def peak(command):
        arguments = [sys.executable, "-c", PEAK, *command.split()]
        variables = os.environ | {"PYTHONPATH": str(support.ROOT)}
        return int(subprocess.check_output(arguments, cwd=tmp_path, env=variables))

    def write(name, count, size):
        weights = {f"w{i}": np.full((size, size), i, np.float32) for i in range(count)}
        np.savez(tmp_path / f"{name}.npz", **weights)
        spec = graphdsl.Spec(
            inputs={"h0": f"float32[batch, {size}]"},
            variables={key: {"init": {"file": f"{name}.npz", "key": key}} for key in weights},
            nodes={f"h{i + 1}": {"op": "MatMul", "a": f"h{i}", "b": f"w{i}"} for i in range(count)},
        )
        (tmp_path / f"{name}.yaml").write_text(graphdsl.dump(spec))
        return sum(array.nbytes for array in weights.values())

    write("tiny", 1, 2)
    limit = peak("run tiny.yaml --random") + 4 * write("big", 48, 512)
    for command in (
        "build big.yaml --freeze",
        "run big.pb --random",
        "export big.yaml -o out",
    ):
        assert peak(command) < limit, command

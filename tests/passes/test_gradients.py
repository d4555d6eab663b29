"""Derived gradients against finite differences. Autodiff starts slowly, so all share a build."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import graphdsl
from graphdsl import Spec, emit
from graphdsl.edit.prune import prune_graph
from tests import support

SUBGRAPHS = yaml.safe_load(Path(__file__).with_name("differentiable.yaml").read_text())["subgraphs"]
CASES = [name for name in SUBGRAPHS if name[0].isupper()]
SECOND_ORDER = [
    "LoopFromOne",
    "LoopInALoop",
    "BothBranches",
    "Embedding",
    "CrossEntropyWithAnyLabels",
    "BatchNormInTraining",
    "MaxPoolThatKeepsTheSize",
    "MaxPoolThatHalves",
]
VARIABLES = ("table", "weight")


def operands(case):
    return {f"{case}_{name}": kind for name, kind in SUBGRAPHS[case]["inputs"].items()}


def total(reference):
    """A scalar that weighs every value differently, so that no error can cancel out."""
    flat = {"op": "Reshape", "tensor": reference, "shape": [-1]}
    places = {"op": "Cumsum", "x": {"op": "OnesLike", "x": flat}, "axis": 0}
    return {
        "op": "Sum",
        "input": {"op": "Sin", "x": {"op": "AddV2", "x": flat, "y": places}},
        "axis": 0,
    }


def all_cases():
    spec = {"subgraphs": SUBGRAPHS, "inputs": {}, "variables": {}, "nodes": {}, "gradients": {}}
    for case in CASES:
        names = list(operands(case))
        for name, kind in operands(case).items():
            spec["variables" if name.endswith(VARIABLES) else "inputs"][name] = kind
        spec["nodes"][case] = {"use": case, **{n.removeprefix(f"{case}_"): n for n in names}}
        spec["nodes"][f"{case}1"] = total(case)
        spec["gradients"][f"d{case}1"] = {"of": f"{case}1", "wrt": names}
        if case in SECOND_ORDER:
            spec["nodes"][f"{case}2"] = total(f"d{case}1.{names[0]}")
            spec["gradients"][f"d{case}2"] = {"of": f"{case}2", "wrt": names}
    spec["inputs"]["x"] = "float64[?]"
    spec["nodes"] |= {
        "loop": {"op": "While", "input": [1, "x", "x"], "cond": "positional", "body": "all_three"},
        "noisy": {"op": "StatefulPartitionedCall", "args": {"x": "x"}, "f": "noise"},
        # With a pin, each call places only its own nodes, which is ten times as quick.
        "squares": {"op": "Square", "x": "x", "device": "/CPU:0"},
    }
    spec["subgraphs"] = SUBGRAPHS | {
        "positional": {
            "inputs": ["i", "v", "a"],
            "outputs": {"y": {"op": "Less", "x": "i", "y": 3}},
        },
        "all_three": SUBGRAPHS["turn"] | {"outputs": SUBGRAPHS["turn"]["outputs"] | {"a": "a"}},
        "noise": {
            "inputs": ["x"],
            "outputs": {"y": {"use": "std.dropout", "x": "x", "rate": 0.5, "training": True}},
        },
    }
    spec["gradients"] |= {
        "dloop": {"of": "loop:1", "wrt": ["x"], "upstream": 1},
        "dnoisy": {"of": "noisy", "wrt": ["x"], "upstream": "x"},
        "dsquares": {"of": "squares", "wrt": ["x", "squares"], "upstream": [1, 10]},
    }
    return Spec(**spec, outputs=["CudnnLstm1"])


@pytest.fixture(scope="module")
def graph():
    return graphdsl.build(all_cases())


@pytest.fixture(scope="module")
def session(graph):
    with graph.session(device="cpu") as opened:
        yield opened


def random_operands(case):
    random, values = np.random.default_rng(1), {}
    for name, kind in operands(case).items():
        dtype, _, dims = kind.partition("[")
        values[name] = random.normal(size=yaml.safe_load(f"[{dims}"), scale=0.7).astype(dtype)
    return values


def run(session, values, fetch):
    for name in values:
        if name.endswith(VARIABLES):
            session.run({f"{name}/initial": values[name]}, f"{name}/assign")
    feeds = {name: value for name, value in values.items() if not name.endswith(VARIABLES)}
    return session.run(feeds, fetch)[fetch]


@pytest.mark.parametrize(
    ("case", "order"), [(c, 1) for c in CASES] + [(c, 2) for c in SECOND_ORDER]
)
def test_gradients_match_finite_differences(session, case, order):
    values = random_operands(case)
    largest = 0
    for name, value in values.items():
        step, tolerance = (1e-6, 1e-7) if value.dtype == np.float64 else (2e-3, 2e-3)
        expected = np.zeros(value.shape)
        for index in np.ndindex(value.shape):
            for sign in (1, -1):
                moved = value.copy()
                moved[index] += sign * step
                expected[index] += sign * run(session, values | {name: moved}, f"{case}{order}")
        expected /= 2 * step
        found = run(session, values, f"d{case}{order}.{name}")
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)
        largest = max(largest, np.abs(expected).max())
    assert largest > 25 * tolerance


def test_the_fused_backward_ops_are_used(graph):
    assert {node.op for node in graph._model.graph.nodes.values()} >= {
        "BlockLSTMGradV2",
        "CudnnRNNBackpropV3",
        "FusedBatchNormGradV2",
        "GRUBlockCellGrad",
        "LSTMBlockCellGrad",
        "MaxPoolGradGradV2",
    }


def test_second_order_pooling_is_right_in_stock_tensorflow_too(graph, session, tf):
    case = "MaxPoolThatKeepsTheSize"
    values, name = random_operands(case), f"d{case}2/{case}_x"
    unlowered = emit.to_bytes(prune_graph(graph._model.graph, [name]))
    found = support.stock_run(tf, unlowered, f"{name}:0", {f"{n}:0": v for n, v in values.items()})
    np.testing.assert_allclose(found, run(session, values, name), atol=1e-6)


def test_a_loops_outputs_keep_their_positions(session):
    x = np.array([0.5, 2.0])
    found = session.run({"x": x}, ["loop:0", "loop:1", "loop:2"])
    np.testing.assert_allclose(np.hstack(list(found.values())), [3, *np.sin(np.sin(x * x) * x), *x])


def test_a_random_draw_in_a_call_is_not_made_again(session):
    found = session.run({"x": np.arange(1.0, 100)}, ["noisy", "dnoisy.x"])
    assert 20 < np.count_nonzero(found["noisy"]) < 80
    np.testing.assert_array_equal(found["dnoisy.x"], found["noisy"])


def test_upstream_weighs_the_outputs(session):
    found = session.run({"x": [3, 4]}, ["dsquares.x", "dsquares.squares"])
    np.testing.assert_equal(found, {"dsquares.x": [6, 80], "dsquares.squares": [1, 10]})
    with pytest.raises(graphdsl.SpecError, match="dsquares"):
        session.run({"x": [3]}, "dsquares.x")


def test_the_bytes_are_the_same_every_time(graph):
    assert graphdsl.build(all_cases()).to_bytes() == graph.to_bytes()


OWN_GRADIENT = """
inputs: {x: "float32[]"}
subgraphs:
  steps:  # no gradient would pass through its body
    function: {gradient: slope}
    inputs: {x: "float32[]"}
    outputs: {y: {op: Cast, x: {op: Cast, x: x, DstT: int32}, DstT: float32}}
  slope:
    function: {}
    inputs: {x: "float32[]", dy: "float32[]"}
    outputs: {dx: {op: Mul, x: x, y: dy}}
  square: {function: {gradient: slope}, inputs: {x: "float32[]"}, outputs: {y: {op: Square, x: x}}}
  more: {inputs: [i], outputs: {y: {op: Less, x: i, y: 2}}}
  turn: {inputs: [i, v], outputs: {i: {op: AddV2, x: i, y: 1}, v: {call: square, args: [v]}}}
nodes:
  loop: {op: While, input: {i: 0, v: x}, cond: more, body: turn}
gradients:
  direct: {of: {call: square, args: [x]}, wrt: [x]}
  called: {of: {op: PartitionedCall, f: square, args: [x]}, wrt: [x], upstream: 10}
  opaque: {of: {call: steps, args: [x]}, wrt: [x]}
  looped: {of: loop.v, wrt: [x]}
outputs: [direct, called, opaque, looped]
"""


def test_a_functions_own_gradient_is_used():
    """`slope` says that each function's derivative is x, and so the loop's is x * x**2."""
    found = graphdsl.build(Spec(**yaml.safe_load(OWN_GRADIENT))).run({"x": 3})
    assert found == {"direct": 3, "called": 30, "opaque": 3, "looped": 27}


def wrapped_gradient(tf, tmp_path, function):
    """Returns a spec of the gradient of a graph that TensorFlow wrote, and TensorFlow's own."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        y = tf.identity(function(x, graph), name="y")
        (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
        with tf.compat.v1.Session() as session:
            expected = session.run(tf.gradients(y, x)[0], {x: [0.3, -1.6]})
    spec = Spec(
        inputs={"x": "float32[2]"},
        subgraphs={"model": {"file": str(tmp_path / "m.pb"), "inputs": ["x"], "outputs": ["y"]}},
        nodes={"m": {"use": "model", "x": "x"}},
        gradients={"g": {"of": "m.y", "wrt": ["x"]}},
        outputs={"dx": "g.x"},
    )
    return spec, expected


def test_an_overridden_gradient_is_tensorflows(tf, tmp_path):
    def straight_through(x, graph):
        with graph.gradient_override_map({"Round": "Identity", "StopGradient": "Neg"}):
            return tf.nn.silu(x) * tf.round(x) + tf.stop_gradient(x * x)

    spec, expected = wrapped_gradient(tf, tmp_path, straight_through)
    found = graphdsl.build(spec).run({"x": [0.3, -1.6]})
    np.testing.assert_allclose(found["dx"], expected, 1e-6)


def test_a_custom_gradient_is_not_ignored(tf, tmp_path):
    @tf.custom_gradient
    def reversal(x):
        return tf.identity(x), tf.negative

    spec, _ = wrapped_gradient(tf, tmp_path, lambda x, _: reversal(x))
    with pytest.raises(graphdsl.SpecError, match=r"CustomGradient-\d+ is custom; delete"):
        graphdsl.build(spec)


@pytest.mark.parametrize("arguments", [1, 2])
def test_a_custom_gradient_that_resembles_silu_is_not_ignored(tf, tmp_path, arguments):
    @tf.custom_gradient
    def gated(*given):
        return given[0] * tf.sigmoid(given[-1]), lambda grad: [-grad] * arguments

    spec, _ = wrapped_gradient(tf, tmp_path, lambda x, _: gated(*[x, x * x][:arguments]))
    with pytest.raises(graphdsl.SpecError, match=r"CustomGradient-\d+ is custom; delete"):
        graphdsl.build(spec)


SHARED_BRANCH = """
subgraphs:
  f: {function: {}, inputs: {x: float32}, outputs: {y: {op: Square, x: {op: Sin, x: x}}}}
  h: {function: {}, inputs: {x: float32}, outputs: {y: {op: Neg, x: x}}}
inputs: {x: "float32[]", k: "int32[]"}
nodes:
  case: {op: Case, branch_index: k, input: [x], branches: [f, h, f]}
  either: {op: If, cond: {op: Less, x: k, y: 1}, input: [x], then_branch: f, else_branch: f}
gradients:
  of_case: {of: "case:0", wrt: [x]}
  of_if: {of: "either:0", wrt: [x]}
  second: {of: of_case.x, wrt: [x]}
outputs: {first: of_case.x, again: second.x, both: of_if.x}
"""


def test_one_function_in_several_branches():
    first, again = np.sin(2 * 0.7), 2 * np.cos(2 * 0.7)
    with graphdsl.build(Spec(**yaml.safe_load(SHARED_BRANCH))).session() as session:
        for k, expected in enumerate([(first, again), (-1, 0), (first, again)]):
            found = session.run({"x": 0.7, "k": k})
            np.testing.assert_allclose(list(found.values()), [*expected, first], 1e-5)

"""Lowered graphs in a stock session, against the written ones with every optimisation off."""

import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import graphdsl
from graphdsl import decode, emit
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import TensorId
from tests import support
from tests.passes import chains
from tests.passes.lowered import for_device, run

CHAINS = chains.WRONG | chains.RIGHT


@pytest.fixture(scope="module")
def written():
    return {name: chains.written(function) for name, function in CHAINS.items()}


@pytest.fixture(scope="module")
def lowered(written):
    return {
        name: (emit.to_bytes(for_device(decode.from_bytes(graph_def))), batches)
        for name, (graph_def, batches) in written.items()
    }


@pytest.fixture(scope="module")
def with_onednn(written, lowered):
    jobs = {("lowered", name): job for name, job in lowered.items()}
    jobs |= {("written", name): (written[name][0], written[name][1][:1]) for name in chains.RIGHT}
    done = subprocess.run(
        [sys.executable, "-m", "tests.passes.chains"],
        input=pickle.dumps(jobs),
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"},
        cwd=support.ROOT,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_right_with_onednn_and_without(name, written, lowered, with_onednn):
    expected, _ = chains.run(*written[name], optimize=False)
    for found, _ in (with_onednn["lowered", name], chains.run(*lowered[name])):
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=3e-4, atol=3e-4)


@pytest.mark.parametrize("name", chains.RIGHT)
def test_a_chain_that_fuses_rightly_still_does(name, with_onednn):
    assert with_onednn["lowered", name][1] == with_onednn["written", name][1] != []


def test_lowering_again_changes_nothing_and_static_shapes_stay(written, lowered):
    for name, (graph_def, _) in lowered.items():
        before, after = decode.from_bytes(written[name][0]), decode.from_bytes(graph_def)
        assert for_device(after) is after, name
        shapes = [ShapeInference(graph).shape(TensorId("y")) for graph in (before, after)]
        assert shapes[0] == shapes[1], name


def test_a_convolution_of_a_fixed_batch_is_left_alone():
    graph_def, _ = chains.written(lambda c: c.bias(c.conv(c.x(6, 6, 2, batch=2))))
    graph = decode.from_bytes(graph_def)
    assert for_device(graph) is graph


def test_the_reshape_trusts_no_declared_size(lowered, written):
    name = "bias, relu"
    (feed,) = written[name][1][0]
    larger = {TensorId(feed.partition(":")[0]): np.ones((1, 12, 10, 2), "f4")}
    (found,) = run(decode.from_bytes(lowered[name][0]), larger, [TensorId("y")])
    assert found.shape == (1, 6, 5, 4)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("size", [1, 3])
def test_no_other_vector_takes_the_place_of_a_bias(layout, size):
    """Every order of a bias and two sums, each with a constant or a variable."""
    x, nodes, variables, expected = np.arange(27.0).reshape(1, 3, 3, 3), {}, {}, {}
    vectors = {"bias": [1.0, 20, 300], "odd": [0.5, 7, 9][:size], "even": [4.0, 50, 600]}
    orders, kinds = itertools.permutations(vectors), itertools.product([True, False], repeat=3)
    for number, (order, is_constant) in enumerate(itertools.product(orders, kinds)):
        # Grappler takes no shape from a feed, and swaps only where it knows the ranks.
        ranked = {"op": "Reshape", "tensor": "x", "shape": [-1, 3, 3, 3]}
        tensor = {"op": "Maximum", "x": ranked, "y": -number}
        for name, constant in zip(order, is_constant, strict=True):
            variables[own := f"{name}{number}"] = {"init": vectors[name], "allow": ["unused-node"]}
            vector = vectors[name] if constant else own
            if name == "bias":
                tensor = {"op": "BiasAdd", "value": tensor, "bias": vector, "data_format": layout}
            else:
                tensor = {"op": "AddV2", "x": tensor, "y": vector}
        nodes[f"y{number}"] = {"op": "Neg", "x": tensor}
        bias = np.reshape(vectors["bias"], (3, 1, 1) if layout == "NCHW" else 3)
        expected[f"y{number}"] = -(x + bias + vectors["odd"] + vectors["even"])
    spec = graphdsl.Spec(inputs={"x": "float32[batch, 3, 3, 3]"}, variables=variables, nodes=nodes)
    np.testing.assert_equal(graphdsl.build(spec).run({"x": x}, device="cpu"), expected)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"optimize": True}])
def test_a_write_still_follows_a_read_when_grappler_regroups_a_product(tf, tmp_path, options):
    (spec := tmp_path / "spec.yaml").write_text("""
variables: {count: {init: [1., 2.]}}
nodes:
  before: {op: Mul, x: count, y: [2., 3.]}
  write: {op: AssignVariableOp, resource: count, value: [5., 5.], after: before}
  scaled: {op: Mul, x: before, y: [4., 5.]}
outputs:
  y: {op: Neg, x: scaled, after: write}
""")
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        tf.graph_util.import_graph_def(graphdsl.build(spec, **options).to_graph_def(), name="")
        session.run("init")
        asked, told = v1.RunOptions(output_partition_graphs=True), v1.RunMetadata()
        y = session.run("y:0", options=asked, run_metadata=told)
    # The race is seldom lost, so it is looked for in the graph that ran.
    before_write = v1.graph_util.extract_sub_graph(told.partition_graphs[0], ["write"])
    assert "ReadVariableOp" in {node.op for node in before_write.node}
    assert y.tolist() == [-8, -30]


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        ("{op: Pow, x: x, y: [2, 2]}", [9, 9]),
        ("{op: Pow, x: {op: Cast, x: x, DstT: float32}, y: [[2], [2]]}", [[9], [9]]),
        ("{op: Sub, x: 0, y: {op: Cast, x: x, DstT: uint8}}", 253),
    ],
)
def test_grappler_does_not_simplify_what_it_gets_wrong(tf, tmp_path, node, wanted):
    (spec := tmp_path / "spec.yaml").write_text(
        f'inputs: {{x: "int32[]"}}\noutputs: {{y: {{op: Identity, input: {node}}}}}'
    )
    graph = graphdsl.build(spec, device="cpu")
    assert support.stock_run(tf, graph.to_bytes(), "y:0", {"x:0": 3}).tolist() == wanted

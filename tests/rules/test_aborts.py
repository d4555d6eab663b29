"""Nodes that would abort TensorFlow while it infers shapes. A failure here ends the test run."""

import subprocess
import sys

import pytest

import graphdsl
from graphdsl import ops
from graphdsl.engine import preconditions
from tests import support

SCALARS = {"i": "int32[]", "x": "float32[]", "matrix": "float32[2, 3]"}
FLAT_CELL = {
    "x": [1.0],
    "w": [[0.0] * 4] * 2,
    "b": [0.0] * 4,
    **{name: [[0.0]] for name in ("cs_prev", "h_prev")},
    **{name: [0.0] for name in ("wci", "wcf", "wco")},
}


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (ops.GatherV2(params="matrix", indices="i", axis="i", batch_dims=9), "batch_dims is 9"),
        (ops.GatherV2(params="matrix", indices=[0], axis=0, batch_dims=-(2**31)), "batch_dims"),
        (ops.SplitV(value="matrix", size_splits=2, axis="i", num_split=2), "must have rank 1"),
        (
            ops.BoostedTreesAggregateStats(
                node_ids="i", gradients="x", hessians="x", feature="i", max_splits=1, num_buckets=1
            ),
            "node_ids must have rank 1",
        ),
        (ops.LSTMBlockCell(**FLAT_CELL), "rank 2"),
        (ops.LSTMBlockCell(**FLAT_CELL | {"x": [[1.0]], "w": [0.0]}), "w of LSTMBlockCell"),
    ],
)
def test_the_api_raises_for_the_node(node, words):
    # The size makes TensorFlow want the node's value.
    size = ops.Cast(x=ops.Reshape(tensor="it", shape=[-1]), DstT="int32")
    outputs = {"filled": ops.Fill(dims=size, value=0.0)}
    with pytest.raises(graphdsl.SpecError, match=words):
        graphdsl.build(graphdsl.Spec(inputs=SCALARS, nodes={"it": node}, outputs=outputs))


def test_a_node_in_a_function_is_refused_on_its_line(tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "subgraphs:\n"
        "  f:\n"
        "    function: {}\n"
        "    inputs: {x: 'float32[2]', i: 'int32[]'}\n"
        "    outputs: {y: {op: GatherV2, params: x, indices: i, axis: i, batch_dims: 9}}\n"
    )
    assert [(d.line, d.code) for d in graphdsl.check(path)] == [(5, "refused")]


def test_the_sweep_kills_no_check_of_the_guarded_ops():
    names = [*preconditions.PRECONDITIONS, *preconditions.UNJUDGED_OPS, "LSTMBlockCell"]
    command = [sys.executable, "-m", "tests.rules.shape_sweep", "60", "0", f"^({'|'.join(names)})$"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT, check=True)
    assert done.stdout == f"{len(names)} ops, {60 * len(names)} cases, 0 deaths\n"

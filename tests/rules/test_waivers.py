"""Errors for graphs that TensorFlow loads: `allow` waives them, and `import` writes the waiver."""

import numpy as np
import pytest

import graphdsl
from graphdsl.cli.app import run

LABELS = """
outputs:
  loss: {op: SoftmaxCrossEntropyWithLogits, features: [[1., 2., 3.]], labels: [[2.]], ALLOW}
"""
CLIPPED = """
inputs: {h: "float32[1, 1]", w: "float32[2, 4]", p: "float32[1]", b: "float32[4]"}
nodes:
  cell: {op: LSTMBlockCell, <<: &given {x: h, cs_prev: h, h_prev: h, w: w, wci: p, wcf: p, wco: p, b: b}}
  back:
    {op: LSTMBlockCellGrad, <<: *given, i: cell.i, cs: cell.cs, f: cell.f, o: cell.o, ci: cell.ci,
     co: cell.co, cs_grad: h, h_grad: h, use_peephole: false, ALLOW}
"""  # noqa: E501
CALL = """
subgraphs:
  negate: {function: {}, inputs: {x: "float32[3]"}, outputs: {y: {op: Neg, x: x}}}
nodes:
  call: {op: PartitionedCall, f: negate, args: [[1., 2.]], ALLOW}
"""
WRONG_DTYPE = CALL.replace("[[1., 2.]]", "[{value: [1, 2, 3], dtype: int32}]")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (LABELS, "broadcast-labels"),
        (CLIPPED, "clipped-gradient"),
        (CALL, "shape-mismatch"),
        (WRONG_DTYPE, "dtype-mismatch"),
    ],
    ids=["labels", "clipped", "call", "dtype"],
)
def test_the_error_is_waived_by_allow_and_by_import(tmp_path, text, code):
    (spec := tmp_path / "a.yaml").write_text(text.replace("ALLOW", ""))
    assert [(d.severity, d.code) for d in graphdsl.check(spec)] == [("error", code)]

    spec.write_text(text.replace("ALLOW", f"allow: [{code}]"))
    assert run(["build", str(spec), "-o", str(tmp_path / "a.pb")]) == 0
    assert run(["import", str(tmp_path / "a.pb"), "-o", str(tmp_path / "b.yaml")]) == 0
    assert f"allow: [{code}]" in (tmp_path / "b.yaml").read_text()
    assert [d for d in graphdsl.check(tmp_path / "b.yaml") if d.severity == "error"] == []


def test_unsorted_indices_are_refused_because_tensorflow_misplaces_the_values(tf):
    given = {"indices": [[1, 0], [0, 1]], "values": [5.0, 7.0], "dense_shape": [2, 2]}
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(**given)
    dense = tf.raw_ops.CSRSparseMatrixToDense(sparse_input=matrix, type=tf.float32)
    assert not np.array_equal(dense, [[0, 7], [5, 0]])

    spec = graphdsl.Spec(nodes={"m": {"op": "SparseTensorToCSRSparseMatrix", **given}})
    assert [d.code for d in graphdsl.check(spec)] == ["not-sorted"]

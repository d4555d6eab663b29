"""What an export works out once, and what it leaves a variable."""

from collections import Counter

import numpy as np
import pytest

import graphdsl
from tests.serving.helpers import call, write_spec

RNG = np.random.default_rng(0)


def contents(tf, folder):
    """Returns the ops that a request runs outside functions, and the names in the checkpoint."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    meta = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    outputs = [i.name.split(":")[0] for i in meta.signature_def["serving_default"].outputs.values()]
    live = tf.compat.v1.graph_util.extract_sub_graph(meta.graph_def, outputs)
    prefix = folder / "variables" / "variables"
    stored = tf.train.list_variables(str(prefix)) if prefix.parent.exists() else []
    return Counter(node.op for node in live.node), {name for name, _ in stored}


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_an_rnn_packs_its_weights_once(tf, tmp_path, mode):
    text = f"""
    inputs: {{x: "float32[batch, time, 3]"}}
    outputs: {{y: {{use: std.rnn, x: x, units: 4, rnn_mode: {mode}}}}}
    """
    graph = graphdsl.build(write_spec(tmp_path, text), allow=["untrained-weights"])
    x = RNG.random((2, 5, 3), np.float32)
    lean, plain = (graph.export(tmp_path / "m", optimize=each) for each in (True, False))
    np.testing.assert_allclose(call(lean, x=x)["y"], call(plain, x=x)["y"], atol=1e-6)
    assert {"GatherV2", "ReadVariableOp"} <= contents(tf, plain)[0].keys()
    assert not {"GatherV2", "ReadVariableOp"} & contents(tf, lean)[0].keys()


def test_only_what_no_signature_writes_is_worked_out(tf, tmp_path):
    text = """
    inputs: {x: "float32[batch, 2]"}
    variables:
      plain: {init: [[1., 0.], [0., 2.]]}
      turned: {init: [[1., 2.], [3., 4.]]}
      gain: {init: 4.}
    nodes:
      first: {op: MatMul, a: x, b: plain}
      product: {op: MatMul, a: first, b: {op: Transpose, x: turned, perm: [1, 0]}}
      y: {op: Mul, x: product, y: {op: Sqrt, x: gain}}
      write: {op: AssignVariableOp, resource: gain, value: 9.}
      done: {op: Identity, input: x, after: write}
    signatures:
      serving_default: [y]
      change: [done]
    """
    folder = graphdsl.build(write_spec(tmp_path, text)).export(tmp_path / "m")
    ops, stored = contents(tf, folder)
    assert stored == {"plain", "gain"} and "Transpose" not in ops
    loaded, x = tf.saved_model.load(str(folder)), tf.ones([1, 2])
    assert loaded.signatures["serving_default"](x=x)["y"].numpy().tolist() == [[10, 22]]
    loaded.signatures["change"](x=x)
    assert loaded.signatures["serving_default"](x=x)["y"].numpy().tolist() == [[15, 33]]


def test_weights_that_are_drawn_afresh_stay_one_value(tmp_path):
    text = """
    inputs: {x: "float32[batch, 2]"}
    variables: {w: {shape: [2]}}
    nodes:
      noise: {op: RandomUniform, shape: [2], dtype: float32}
      draw: {op: AssignVariableOp, resource: w, value: noise}
    init: [draw]
    outputs: {y: {op: AddV2, x: {op: Mul, x: x, y: w}, y: {op: Neg, x: w}}}
    """
    graph = graphdsl.build(write_spec(tmp_path, text), allow=["untrained-weights"])
    assert not call(graph.export(tmp_path / "m"), x=np.ones((1, 2)))["y"].any()

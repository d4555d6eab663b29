"""The examples in specs/."""

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from tests.serving.helpers import serving
from tests.support import SPECS

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_spec_builds_loads_in_tensorflow_and_passes_its_tests(tf, tmp_path, capsys, path):
    assert app.run(["build", str(path), "-o", str(tmp_path / "g.pb")]) == 0
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(
            tf.compat.v1.GraphDef.FromString((tmp_path / "g.pb").read_bytes()), name=""
        )
    for name in graphdsl.load(path).outputs:
        graph.get_tensor_by_name(f"{name}:0")
    assert app.run(["test", str(path)]) == 0
    assert capsys.readouterr().out.startswith("ok")


def assert_runs_as(name, feeds, expected):
    results = graphdsl.build(SPECS / f"{name}.yaml").run(feeds)
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(results[key], value, rtol=1e-5, atol=1e-6)


def test_gru_block_cell_grad_matches_raw_ops(tf):
    written = graphdsl.load(SPECS / "gru_block_cell_grad.yaml").constants
    weights = {
        name: np.broadcast_to(np.float32(c.value), c.shape or np.shape(c.value))
        for name, c in written.items()
    }
    x, h_prev, d_h = normal(3, 2), normal(3, 2), normal(3, 2)
    r, u, c, h = tf.raw_ops.GRUBlockCell(x=x, h_prev=h_prev, **weights)
    grad = tf.raw_ops.GRUBlockCellGrad(x=x, h_prev=h_prev, r=r, u=u, c=c, d_h=d_h, **weights)
    d_w_ru = np.hstack([x, h_prev]).T @ grad.d_r_bar_u_bar.numpy()
    expected = {"h": h, "d_x": grad.d_x, "d_h_prev": grad.d_h_prev, "d_w_ru": d_w_ru}
    assert_runs_as("gru_block_cell_grad", {"x": x, "h_prev": h_prev, "d_h": d_h}, expected)


def test_fused_batch_norm_grad_matches_raw_ops(tf):
    x, d_y, shared = normal(2, 3, 3, 2), normal(2, 3, 3, 2), {"scale": [1.5, 0.5], "epsilon": 1e-3}
    y, _, _, mean, variance = tf.raw_ops.FusedBatchNormV2(
        x=x, offset=[0.0, 1.0], mean=[], variance=[], **shared
    )
    grad = tf.raw_ops.FusedBatchNormGradV2(
        y_backprop=d_y, x=x, reserve_space_1=mean, reserve_space_2=variance, **shared
    )
    expected = {"y": y, "d_x": grad[0], "d_scale": grad[1], "d_offset": grad[2]}
    assert_runs_as("fused_batch_norm_grad_v2", {"x": x, "d_y": d_y}, expected)


def test_max_pool_grad_grad_matches_raw_ops(tf):
    x, grad = normal(2, 5, 4, 3), normal(2, 5, 4, 3)
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    pooled = tf.raw_ops.MaxPoolV2(input=x, **window)
    picked = tf.raw_ops.MaxPoolGradGradV2(orig_input=x, orig_output=pooled, grad=grad, **window)
    assert_runs_as(
        "max_pool_grad_grad_v2", {"x": x, "grad": grad}, {"pooled": pooled, "picked": picked}
    )


def test_classifier_matches_raw_ops(tf):
    images, same = normal(5, 4, 4, 1), {"strides": [1, 1, 1, 1], "padding": "VALID"}
    filters = np.float32([1, 1, -1, 1, 1, -1, -1, -1]).reshape(2, 2, 1, 2)
    active = tf.raw_ops.Relu(features=tf.raw_ops.Conv2D(input=images, filter=filters, **same))
    logits = tf.raw_ops.MaxPool(input=active, ksize=[1, 3, 3, 1], **same)[:, 0, 0] @ [
        [1, -1],
        [-1, 1],
    ]
    expected = {"probabilities": tf.raw_ops.Softmax(logits=logits), "label": np.argmax(logits, 1)}
    assert_runs_as("classifier", {"images": images}, expected)


def test_the_text_classifier_trains_exports_and_is_served(tmp_path):
    rows = {
        "billing": ["I was charged twice!", "Refund my payment, please", "the invoice price"],
        "delivery": ["My parcel arrived late.", "The courier lost it", "tracking address?"],
        "repair": ["The screen is cracked", "battery stopped working", "Fix the broken noise"],
    }
    texts = [text for group in rows.values() for text in group]
    np.savez(tmp_path / "data.npz", text=texts, label=np.repeat(list(rows), 3))
    spec, weights = str(SPECS / "text_classifier.yaml"), str(tmp_path / "w.npz")
    training = ["--data", str(tmp_path / "data.npz"), "--epochs", "30", "-o", weights]
    assert app.run(["train", spec, *training]) == 0
    assert app.run(["export", spec, "--weights", weights, "-o", str(tmp_path / "topics")]) == 0
    unseen = ["REFUND the invoice", "Où est my parcel?", "broken screen"]
    with serving(tmp_path / "topics") as client:
        reply = client.post("/v1/models/m:predict", json={"instances": unseen})
    assert reply.json() == {"predictions": list(rows)}

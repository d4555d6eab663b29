"""Batch norms, biases, products, paddings, transposes and reshapes."""

import numpy as np
import pytest

import graphdsl

RNG = np.random.default_rng(0)
ONES = [1, 1, 1, 1]


def weights(*shape):
    return RNG.uniform(0.5, 1.5, shape).astype(np.float32)


PRODUCTS = {
    "Conv2D": lambda tf, x: tf.nn.conv2d(x, weights(3, 3, 2, 4), ONES, "SAME"),
    "DepthwiseConv2dNative": lambda tf, x: tf.nn.depthwise_conv2d(
        x, weights(3, 3, 2, 2), ONES, "SAME"
    ),
    "Conv2DBackpropInput": lambda tf, x: tf.nn.conv2d_transpose(
        x, weights(2, 2, 4, 2), [3, 8, 8, 4], 2
    ),
    "Conv3D": lambda tf, x: tf.squeeze(
        tf.nn.conv3d(tf.expand_dims(x, 1), weights(1, 2, 2, 2, 4), [1] * 5, "SAME"), [1]
    ),
    "BatchToSpaceND": lambda tf, x: tf.nn.atrous_conv2d(x, weights(2, 2, 2, 4), 2, "SAME"),
    "MatMul": lambda tf, x: tf.matmul(x, weights(4, 2), transpose_b=True),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("op", PRODUCTS)
def test_a_batch_norm_is_folded_into_the_product(tf, v1, fed, optimized, op, fused):
    y = tf.nn.bias_add(PRODUCTS[op](tf, fed(None, 4, 4, 2)), weights(4))
    gamma, beta, mean, variance = weights(4, 4)
    if fused:
        y, _, _ = v1.nn.fused_batch_norm(y, gamma, beta, mean, variance, is_training=False)
    else:
        y = tf.nn.batch_normalization(y, mean, variance, beta, gamma, 1e-3)
    ops = optimized(tf.nn.relu(y), fed.values).ops
    assert ops[op] == ops["BiasAdd"] == 1
    assert not ops.keys() & {"FusedBatchNormV3", "Mul", "AddV2", "Sub", "Rsqrt"}


def test_channels_first_is_folded_and_needs_one_pair_of_transposes(tf, v1, fed, tmp_path):
    x, kernel, norm = fed(None, 2, 4, 4), weights(3, 3, 2, 2), weights(4, 2)
    y, wanted = x, tf.transpose(x, [0, 2, 3, 1])
    for _ in range(3):
        y = tf.nn.conv2d(y, kernel, ONES, "SAME", "NCHW")
        y = tf.tanh(v1.nn.fused_batch_norm(y, *norm, data_format="NCHW", is_training=False)[0] / 9)
        wanted = tf.nn.conv2d(wanted, kernel, ONES, "SAME")
        wanted = tf.tanh(v1.nn.fused_batch_norm(wanted, *norm, is_training=False)[0] / 9)
    (path := tmp_path / "g.pb").write_bytes(x.graph.as_graph_def().SerializeToString())
    graph = graphdsl.build(path, optimize=True, device="cpu", outputs=y.op.name)
    (found,) = graph.run({x.op.name: fed.values[x]}).values()
    with v1.Session() as session:
        expected = session.run(wanted, fed.values).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    ops = [node.op for node in graph.to_graph_def().node]
    assert (ops.count("Transpose"), ops.count("BiasAdd"), ops.count("RealDiv")) == (2, 3, 0)


def test_a_product_that_is_also_read_keeps_its_value(tf, fed, optimized):
    product = fed(None, 2) @ weights(2, 2)
    assert optimized(product * weights(2) + product, fed.values).ops["Mul"] == 1


def test_a_scale_for_each_row_is_not_one_for_each_channel(tf, fed, optimized):
    assert optimized(fed(2, 2) @ weights(2, 2) * weights(2, 1), fed.values).ops["Mul"] == 1


def test_shared_weights_take_each_scale(tf, fed, optimized):
    x, shared = fed(None, 2), tf.constant(weights(2, 2))
    y = tf.sin(x @ shared * weights(2)) @ shared * weights(2)
    assert "Mul" not in optimized(tf.sin(y) @ shared, fed.values).ops


def test_a_batch_norm_in_training_stays(tf, v1, fed, optimized):
    y = v1.nn.fused_batch_norm(PRODUCTS["Conv2D"](tf, fed(3, 4, 4, 2)), weights(4), weights(4))
    assert "FusedBatchNormV3" in optimized(y[0], fed.values).ops


def test_weights_that_would_overflow_are_not_scaled(tf, fed, optimized):
    y = (fed(1, 1) * 1e-30) @ np.float32([[1e30]]) * 1e30
    assert optimized(y, fed.values).ops["Mul"] == 2


@pytest.mark.parametrize("shape", [(4,), (1, 1, 1, 4)])
def test_a_constant_sum_becomes_a_bias(tf, fed, optimized, shape):
    y = weights(*shape) + PRODUCTS["Conv2D"](tf, fed(None, 4, 4, 2))
    assert optimized(y, fed.values).ops == {"Placeholder": 1, "Conv2D": 1, "BiasAdd": 1}


def test_a_grouped_convolution_still_runs_when_tensorflow_fuses(tf, v1, fed, optimized):
    x = fed(None, 4, 4, 4)
    y = tf.nn.conv2d(x, weights(3, 3, 2, 4), ONES, "SAME") * weights(4) + weights(4)
    result = optimized(tf.nn.relu(y), fed.values)
    with v1.Session(graph=tf.Graph()) as session:
        tf.graph_util.import_graph_def(result.graph_def, name="")
        assert session.run("y:0", {x.name: fed.values[x]}).shape == (3, 4, 4, 4)


@pytest.mark.parametrize(
    ("equation", "left", "right", "op"),
    [
        ("ij,jk->ik", (None, 3), (3, 4), "MatMul"),
        ("ij,kj->ki", (None, 3), (4, 3), "MatMul"),
        ("...i,io->...o", (None, None, 3), (3, 4), "MatMul"),
        ("btd,dhk->bthk", (None, 2, 3), (3, 2, 4), "MatMul"),
        ("bthk,hkd->btd", (None, None, 2, 4), (2, 4, 5), "MatMul"),
        ("bthk,bshk->bhts", (None, 2, 4, 5), (None, 6, 4, 5), "BatchMatMulV2"),
        ("...ij,...jk->...ik", (1, 2, 4), (None, 4, 5), "BatchMatMulV2"),
        ("ii,ij->j", (3, 3), (3, 4), "Einsum"),
        ("ij,kl->ik", (2, 3), (4, 5), "Einsum"),
        ("bi,bi->b", (None, 3), (None, 3), "Einsum"),
    ],
)
def test_an_einsum_becomes_a_matrix_product(tf, fed, optimized, equation, left, right, op):
    y = tf.raw_ops.Einsum(inputs=[fed(*left), fed(*right)], equation=equation)
    assert optimized(y, fed.values).ops.keys() & {"MatMul", "BatchMatMulV2", "Einsum"} == {op}


@pytest.mark.parametrize(
    ("size", "stride", "sides", "is_same"),
    [(None, 1, [1, 1], True), (6, 2, [0, 1], True), (5, 2, [1, 1], True), (6, 2, [1, 1], False)],
)
def test_a_pad_goes_if_it_is_what_same_would_do(tf, fed, optimized, size, stride, sides, is_same):
    padded = tf.pad(fed(1, size, size, 2), [[0, 0], sides, sides, [0, 0]])
    y = tf.nn.depthwise_conv2d(padded, weights(3, 3, 2, 1), [1, stride, stride, 1], "VALID")
    assert ("Pad" not in optimized(y, fed.values).ops) == is_same


def test_transposes_cancel_around_element_wise_ops(tf, fed, optimized):
    a, b = (tf.transpose(fed(None, 2, 4), [2, 0, 1]) for _ in range(2))
    y = tf.transpose(tf.nn.relu(a * weights(4, 1, 1) + b) - a, [1, 2, 0])
    assert "Transpose" not in optimized(y, fed.values).ops


def test_transposes_that_do_not_cancel_become_one(tf, fed, optimized):
    y = tf.transpose(tf.transpose(fed(2, 3, 4), [2, 0, 1]), [0, 2, 1])
    assert optimized(y, fed.values).ops["Transpose"] == 1


def test_reshapes_cancel(tf, fed, optimized):
    x = tf.squeeze(tf.expand_dims(tf.sin(fed(None, None, 4)), 1), [1])
    y = tf.reshape(tf.reshape(tf.cos(tf.reshape(x, [-1, 4])), [-1, 2, 2]), [-1, 4])
    assert optimized(y, fed.values).ops == {"Placeholder": 1, "Sin": 1, "Reshape": 1, "Cos": 1}


def test_weights_that_would_underflow_are_not_scaled(tf, fed, optimized):
    y = tf.abs((fed(1, 1) * 1e37) @ np.float32([[1e-9]]) * 1e-30)
    assert optimized(y, fed.values).ops["Mul"] == 2


def test_towers_that_share_a_large_layer_share_its_folded_weights(tf, fed, optimized):
    shared, scale = tf.constant(weights(400, 400)), weights(400)
    first, second = (tf.tanh(fed(1, 400) @ shared * scale) for _ in range(2))
    result = optimized(first - second, fed.values)
    assert "Mul" not in result.ops and result.graph_def.ByteSize() < 1.1 * 400 * 400 * 4


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_biases_on_both_sides_of_a_sum_become_one(tf, fed, optimized, is_shared):
    left, right = tf.nn.bias_add(fed(3, 2), [1.0, 2]), tf.nn.bias_add(fed(4, 1, 2), [30.0, 40])
    y = (left + right) * (left if is_shared else fed(2))
    assert optimized(y, fed.values).ops["BiasAdd"] == 1 + is_shared

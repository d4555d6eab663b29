"""The gradient ops that have CPU kernels, once lowered, against autodiff of the plain equations."""

import numpy as np
import pytest

from graphdsl.ir.graph import TensorId
from tests.passes import lowered
from tests.passes.lowered import for_device, ports, run


def arrays(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def watched(tf, tape, values):
    tensors = {name: tf.constant(value, tf.float64) for name, value in values.items()}
    tape.watch(tensors)
    return tensors


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_gru_block_cell_grad(tf):
    values = arrays(
        x=(3, 2), h_prev=(3, 4), w_ru=(6, 8), w_c=(6, 4), b_ru=(8,), b_c=(4,), d_h=(3, 4)
    )
    a = lowered.new_graph()
    refs = lowered.placeholders(a, values)
    refs |= lowered.add(a, "GRUBlockCell", "cell", refs, {})
    lowered.add(a, "GRUBlockCellGrad", "back", refs, {})
    with tf.GradientTape() as tape:
        v = watched(tf, tape, values)
        gates = tf.concat([v["x"], v["h_prev"]], 1) @ v["w_ru"] + v["b_ru"]
        r, u = tf.split(tf.sigmoid(gates), 2, 1)
        candidate = tf.concat([v["x"], r * v["h_prev"]], 1) @ v["w_c"] + v["b_c"]
        h = u * v["h_prev"] + (1 - u) * tf.tanh(candidate)
    expected = tape.gradient(h, [v["x"], v["h_prev"], candidate, gates], v["d_h"])
    assert_all_close(run(for_device(a.graph), values, ports("back", 4)), expected)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("training", [True, False])
def test_fused_batch_norm_grad_v2(tf, layout, training):
    shape = (2, 4, 5, 3) if layout == "NHWC" else (2, 3, 4, 5)
    values = arrays(x=shape, y_backprop=shape, scale=3, offset=3, mean=3)
    values["variance"] = np.float32([0.5, 1, 2])
    attrs, a = {"data_format": layout, "is_training": training}, lowered.new_graph()
    refs = lowered.placeholders(a, values)
    refs |= lowered.add(a, "FusedBatchNormV2", "norm", refs, attrs)
    if not training:
        refs |= {"reserve_space_1": refs["mean"], "reserve_space_2": refs["variance"]}
    lowered.add(a, "FusedBatchNormGradV2", "back", refs, attrs)
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    with tf.GradientTape() as tape:
        v = watched(tf, tape, values)
        scale, offset, mean, variance = (
            tf.reshape(v[name], [3 if letter == "C" else 1 for letter in layout])
            for name in ("scale", "offset", "mean", "variance")
        )
        if training:
            mean = tf.reduce_mean(v["x"], axes, keepdims=True)
            variance = tf.reduce_mean((v["x"] - mean) ** 2, axes, keepdims=True)
        y = scale * (v["x"] - mean) / tf.sqrt(variance + 1e-4) + offset
    expected = tape.gradient(y, [v["x"], v["scale"], v["offset"]], v["y_backprop"])
    assert_all_close(run(for_device(a.graph), values, ports("back", 3)), expected)


def second_gradient(tf, x, grad, window, stride):
    """How max pooling, written as the largest of shifted copies, changes along `grad`."""
    sizes = x.shape[1:-1]
    totals = [max((-(-size // stride) - 1) * stride + window - size, 0) for size in sizes]
    padding = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    x = tf.constant(x)
    with tf.autodiff.ForwardAccumulator(x, tf.constant(grad)) as accumulator:
        padded = tf.pad(x + 100, padding)
        copies = [
            padded[:, *(slice(s, s + n, stride) for s, n in zip(shift, sizes, strict=True))]
            for shift in np.ndindex(*[window] * len(sizes))
        ]
        pooled = tf.reduce_max(tf.stack(copies), 0)
    return accumulator.jvp(pooled)


def pooling_graph(op, values, window, stride, fed=False, shapes="static"):
    """`grad` is an intermediate tensor that nothing else holds."""
    space = values["input"].ndim - 2
    attrs = {"ksize": [1, *[window] * space, 1], "strides": [1, *[stride] * space, 1]}
    feeds = values | {name: np.int32(vector) for name, vector in attrs.items() if fed}
    a = lowered.new_graph()
    refs = attrs | lowered.placeholders(a, feeds, shapes)
    attrs["padding"] = "SAME"
    lowered.add(a, op.replace("GradGrad", ""), "pool", refs, attrs)
    refs |= {"orig_input": refs["input"], "orig_output": TensorId("pool")}
    lowered.add(a, op, "second", refs | {"grad": a.add("Sin", refs["angle"])}, attrs)
    return a.graph, feeds


@pytest.mark.parametrize(
    ("op", "window", "stride", "how"),
    [
        ("MaxPoolGradGradV2", 2, 2, {}),
        ("MaxPoolGradGradV2", 3, 1, {}),
        ("MaxPoolGradGradV2", 1, 1, {}),
        ("MaxPoolGradGradV2", 2, 1, {"fed": True}),
        ("MaxPoolGradGradV2", 2, 2, {"fed": True, "shapes": "nothing"}),
        ("MaxPoolGradGrad", 2, 1, {}),
        ("MaxPoolGradGrad", 3, 2, {"shapes": "ranks"}),
        ("MaxPool3DGradGrad", 2, 1, {}),
    ],
)
def test_max_pool_grad_grad(tf, op, window, stride, how):
    shape = (2, 3, 4, 5, 3) if "3D" in op else (2, 4, 5, 3)
    values = arrays(input=shape, angle=shape)
    graph, feeds = pooling_graph(op, values, window, stride, **how)
    expected = second_gradient(tf, values["input"], np.sin(values["angle"]), window, stride)
    assert_all_close(run(for_device(graph), feeds, [TensorId("second")]), [expected])


@pytest.mark.parametrize("op", ["MaxPoolGradGradV2", "MaxPool3DGradGrad"])
def test_the_kernel_still_has_the_fault_that_is_avoided(op):
    shape = (2, 3, 4, 5, 3) if "3D" in op else (2, 4, 5, 3)
    (found,) = run(*pooling_graph(op, arrays(input=shape, angle=shape), 2, 1), [TensorId("second")])
    assert not found.any()


def test_the_kernel_is_kept_where_it_is_safe():
    values = arrays(input=(2, 4, 4, 3), angle=(2, 4, 4, 3))
    graph, _ = pooling_graph("MaxPoolGradGradV2", values, 2, 2)
    assert for_device(graph) is graph

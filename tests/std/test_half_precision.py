"""Each layer in float16 and bfloat16, with its gradients, against itself in float64."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec
from graphdsl.ir import dtypes

HALVES = {"float16": 0.01, "bfloat16": 0.05}  # the error allowed, as a share of the largest value
# A layer, the shape of its input, that input's spread, and a variable.
CASES = {
    "layer_norm": ({"use": "std.layer_norm"}, (5000, 8), 300, "beta"),
    "tiny_layer_norm": ({"use": "std.layer_norm", "epsilon": 1e-12}, (4, 8), 1e-4, "beta"),
    "rms_norm": ({"use": "std.rms_norm"}, (5000, 8), 300, "scale"),
    "batch_norm": ({"use": "std.batch_norm", "training": True}, (32, 28, 28, 4), 300, "gamma"),
    "fixed_batch_norm": ({"use": "std.batch_norm"}, (32, 28, 28, 4), 1, "beta"),
    "dense": ({"use": "std.dense", "units": 3}, (100, 200, 4), 1, "bias"),
    "conv2d": ({"use": "std.conv2d", "filters": 2, "kernel_size": 3}, (32, 28, 28, 2), 1, "bias"),
    "attention": (
        {"use": "std.attention", "num_heads": 2, "key_dim": 4, "use_causal_mask": True},
        (600, 8, 4),
        1,
        "value/kernel",
    ),
    "rnn": ({"use": "std.rnn", "units": 3}, (600, 8, 4), 1, "kernel"),
}


def numpy_type(name):
    return dtypes.BY_NAME[name].numpy


def rounded(array):
    """Values that both types hold exactly."""
    return (
        array.astype(numpy_type("bfloat16"))
        .astype("f2")
        .astype(numpy_type("bfloat16"))
        .astype("f8")
    )


@pytest.fixture(scope="module")
def results():
    """One build for all, since autodiff starts slowly. The loss is a mean, in the layer's dtype."""
    spec = {"inputs": {}, "nodes": {}, "gradients": {}, "outputs": {}}
    random, feeds = np.random.default_rng(0), {}
    for case, (layer, shape, spread, variable) in CASES.items():
        x = rounded(random.normal(0.5 * spread, spread, shape))
        for dtype in ("float64", *HALVES):
            name = f"{case}_{dtype}"
            spec["inputs"][f"{name}_x"] = {"dtype": dtype, "shape": list(shape)}
            feeds[f"{name}_x"] = x.astype(numpy_type(dtype))
            errors = {"op": "SquaredDifference", "x": name, "y": 2}
            loss = {"op": "Mean", "input": errors, "axis": list(range(len(shape)))}
            spec["nodes"] |= {name: layer | {"x": f"{name}_x"}, f"{name}_loss": loss}
            spec["gradients"][f"{name}_d"] = {"of": f"{name}_loss", "wrt": [f"{name}/{variable}"]}
            spec["outputs"] |= {
                f"{name}_y": name,
                f"{name}_mean": f"{name}_loss",
                f"{name}_gradient": f"{name}_d.{name}/{variable}",
            }
    graph = graphdsl.build(Spec(**spec))
    weights = {
        name: rounded(np.random.default_rng(1).uniform(0.1, 0.6, variable.dims))
        for name, variable in graph._model.variables.items()
    }
    return graph.run(feeds, weights=weights)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("case", CASES)
def test_a_layer_its_loss_and_its_gradient(results, case, dtype):
    for part in ("y", "mean", "gradient"):
        found, expected = results[f"{case}_{dtype}_{part}"], results[f"{case}_float64_{part}"]
        assert found.dtype == numpy_type(dtype)
        limit = HALVES[dtype] * np.abs(expected).max()
        np.testing.assert_allclose(found.astype("f8"), expected, 0, limit, err_msg=part)


@pytest.mark.parametrize("dtype", HALVES)
def test_moving_averages_neither_overflow_nor_stall(dtype):
    layer = {"use": "std.batch_norm", "x": "x", "training": True}
    spec = Spec(inputs={"x": f"{dtype}[2, 1]"}, nodes={"h": layer}, outputs={"y": "h"})
    with graphdsl.build(spec).session() as session:
        for _ in range(300):
            session.run({"x": np.array([[1024], [-512]], numpy_type(dtype))})
        found = session.run({}, ["h/moving_mean", "h/moving_variance"])
    expected = np.array([[256], [768**2]]) * (1 - 0.99**300)
    np.testing.assert_allclose(list(found.values()), expected, rtol=1e-3)


def test_attention_takes_logits_beyond_float16():
    layer = {"use": "std.attention", "x": "x", "num_heads": 1, "key_dim": 2, "use_bias": False}
    spec = Spec(inputs={"x": "float16[1, 2, 2]"}, nodes={"h": layer}, outputs={"y": "h"})
    weights = {f"h/{name}/kernel": np.eye(2)[:, None] for name in ("query", "key", "value")}
    weights["h/attention_output/kernel"] = np.eye(2)[None]
    x = np.float16([[[400, 0], [0, 400]]])  # each position attends to itself alone
    np.testing.assert_array_equal(graphdsl.build(spec).run({"x": x}, weights=weights)["y"], x)

"""Operators on a Builder's handles, and `graphdsl.fn`."""

import sys

import numpy as np
import pytest

import graphdsl
from graphdsl import Builder, Spec, fn, ops

X = np.random.default_rng(0).uniform(1, 2, (2, 3)).astype("f4")
N = np.int32([2, -1])

# Each is run on handles with `fn`, and on arrays with NumPy.
PROGRAMS = [
    lambda f, x, n: (1 + x - 2) * (3 - x) / 4 + 5 / x + 2 * x**2 - 2**x + (-2) * -x,
    lambda f, x, n: (n // 2 + 7 // n) % 3 + 7 % n + abs(+n),
    lambda f, x, n: (n & 6 | 1) ^ ~n ^ (n << 1) ^ (n >> 1) ^ (3 & n) ^ (1 | n) ^ (2 ^ n),
    lambda f, x, n: (x > 1.5) & (x <= 1.9) | (x < 1.1) ^ (x <= 1.2),
    lambda f, x, n: f.where((n == 2)[:, None] | (n != n)[:, None], x, -np.inf),
    lambda f, x, n: x @ x.T + X @ x.T + x @ X.T + np.float32(2) * (X * x).astype(np.float32)[:, :2],
    lambda f, x, n: x[::-1, None, 1:][..., -1] + x[:, n][n[1]] + x[[0], :2],
    lambda f, x, n: x - f.mean(x, axis=-1, keepdims=True) + f.sum(x, (0, 1)),
    lambda f, x, n: f.concat([x, f.reshape(x.T, [x.shape[0], -1])], axis=1),
    lambda f, x, n: f.einsum("ij,kj->ik", x, x) + f.arange(2, dtype=x.dtype) * np.sqrt(4).item(),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_handles_compute_what_arrays_do(program, tmp_path):
    b = Builder()
    b.output("y", program(fn, b.input("x", "float32[batch, 3]"), b.input("n", "int32[batch]")))
    (tmp_path / "a.yaml").write_text(graphdsl.dump(b.spec()))
    assert graphdsl.load(tmp_path / "a.yaml") == b.spec()
    found = graphdsl.build(b.spec()).run({"x": X, "n": N})["y"]
    np.testing.assert_allclose(found, program(np, X, N), rtol=1e-5, strict=True)


def test_a_step_is_an_entry_as_yaml_would_write_it():
    b = Builder()
    x, k = b.input("x", "float32[2]"), b.param("k", 2)
    with b.scope("head", device="/CPU:0"):
        y = b.add(fn.relu(k * x), "y")
    written = {
        "head/multiply": {"expr": "$k * x", "device": "/CPU:0"},
        "head/y": {"expr": "relu(ref('head/multiply'))", "device": "/CPU:0"},
    }
    assert b.spec().nodes == Spec(nodes=written).nodes
    assert graphdsl.build(b.spec()).run({x: [1, -1]}, [y])[y].tolist() == [2, 0]


def test_a_result_that_is_read_twice_is_made_once():
    b = Builder()
    x = b.input("x", "float64[]")
    for _ in range(50):
        x = x + x
    b.output("y", x)
    assert graphdsl.build(b.spec()).run({"x": 1})["y"] == 2**50


def test_other_operands_and_results():
    b = Builder()
    x = b.input("x", "float32[batch, 3]")
    h = b.use("std.dense", x=x * 0, units=40)
    total = h[:, 0] + fn.sum(h + list(range(40)) + ops.Neg(x=fn.ones([40])), 1)
    b.add(total, "one")
    b.add(x, "two")
    b.add("one * 2", "three")
    b.output("four", ops.Cast(x=x == x[0, 0], DstT="int32"))
    found = graphdsl.build(b.spec()).run({"x": X}, ["three", "two", "four"])
    assert (found["three"].tolist(), found["four"].sum()) == ([1480, 1480], 1)
    np.testing.assert_array_equal(found["two"], X)


def test_dtype_and_shape():
    b = Builder()
    x = b.input("x", "float16[batch, 28, 28, 1]")
    h = b.use("std.conv2d", x=x, filters=8, kernel_size=3)
    assert (h.dtype, h.shape) == ("float16", ("batch", 26, 26, 8))
    top = b.add(ops.TopKV2(input=h[:, ::2], k=2))
    assert (top.indices.dtype, top.indices.shape) == (np.int32, ("batch", 13, 26, 2))
    assert (b.input("u", "bool").shape, b.variable("w", [2]).shape, x[1:].shape[0]) == (
        None,
        (2,),
        None,
    )
    assert b.constant("c", [1, 2]).shape == (2,)
    with pytest.raises(graphdsl.SpecError, match="shape-mismatch"):
        (h + x).shape  # noqa: B018


def test_what_has_no_value_yet_is_refused():
    x, other = Builder().input("x", "float32[2]"), Builder().input("x", "float32[2]")
    for wrong in (lambda: bool(x > 0), lambda: list(x), lambda: x + other):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(AttributeError, match='"mean"'):
        fn.meen  # noqa: B018


def test_an_error_in_a_helper_shows_its_line_and_its_callers():
    def scaled(x, n):
        return 1 + x * n

    b = Builder()
    first = sys._getframe().f_lineno
    b.output("y", scaled(b.input("x", "float32[2]"), b.input("n", "int32[2]")))
    (found,) = graphdsl.check(b.spec())
    assert (found.line, found._span.width) == (first - 3, len("x * n"))
    assert f"called from {__file__}:{first + 1}:" in str(found)


def test_a_subgraph_with_a_requirement_an_optional_input_and_shared_variables():
    layer, b = Builder(), Builder()
    layer.param("gain", 1)
    layer.requires("gain", test="$(gain > 0)")
    x = layer.input("x", "float32[]")
    layer.input("shift", optional=True)
    layer.output("x", x * layer.variable("w", [], init=3) + layer.add("shift if $shift else $gain"))
    b.subgraph("layer", layer)
    first = b.use("layer", x=b.constant("one", 1.0), shift=10.0)
    b.output("y", b.use("layer", x=first, share=first))
    assert graphdsl.build(b.spec()).run(weights={"layer/w": 2}) == {"y": 25}
    b.use("layer", x=first, gain=0)
    assert [found.code for found in graphdsl.check(b.spec())] == ["invalid-choice"]


@pytest.mark.parametrize(
    "program",
    [
        lambda f, x, p: x[: x[1:].shape[0]],
        lambda f, x, p: x[: x.shape[0] - 1] / x.shape[0] ** 2,
        lambda f, x, p: x.reshape(x.shape[0] * 3) * (2 * x.shape[0] + p),
        lambda f, x, p: x.reshape(-1, 2).mT.sum(axis=0) * x.ndim + x.mean() / x.size,
        lambda f, x, p: f.shape(x)[0] * x / (f.shape(x)[0] + 1),
        lambda f, x, p: x * -p + (2 * p) * x + x ** (p + 1) / (1 - p / 4),
        lambda f, x, p: np.concatenate([x, x]) - np.mean(x, axis=0),
    ],
)
def test_sizes_params_and_methods(program):
    b = Builder()
    b.output("y", program(fn, b.input("x", "float32[batch, 3]"), b.param("p", 2)))
    found = graphdsl.build(b.spec()).run({"x": X})["y"]
    np.testing.assert_allclose(found, program(np, X, 2), rtol=1e-5, strict=True)


def test_arithmetic_on_a_param_and_the_parts_of_a_use():
    b = Builder()
    x, p = b.input("x", "float32[batch, 4]"), b.param("p", 2)
    h = b.use("std.dense", x=x, units=2 * p, use_bias=False, repeat=2)
    b.output("y", fn.stack(h[name] for name in ("0/x", "1")) + h.mean() * 0)
    weights = {f"dense/{i}/kernel": 3 * np.eye(4) for i in (0, 1)}
    found = graphdsl.build(b.spec()).run({x: np.ones((1, 4))}, weights=weights)["y"]
    assert found[:, 0, 0].tolist() == [3, 9]
    b.output("z", x - b.param("means", [0.5]) * 4)
    assert [found.code for found in graphdsl.check(b.spec())] == ["invalid-expression"]


def test_a_comparison_with_a_value_is_no_condition():
    x = Builder().input("x", "float32[2]")
    for comparison in (x == 0, x != 0, x == [1, 2], x == "text", x == fn.floor(x)):
        with pytest.raises(TypeError, match="neither true nor false"):
            bool(comparison)
    assert ({x: 1}["x"], {"x": 1}[x]) == (1, 1)

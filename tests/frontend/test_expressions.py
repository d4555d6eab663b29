"""Expressions in a spec: the nodes that they make, their names, and how they fit with the rest."""

import re

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec
from graphdsl.frontend.tensor_expressions.functions import ALIASES, FUNCTIONS
from tests.support import ROOT

X = np.arange(8, dtype="f4").reshape(2, 4) - 2.5
INPUTS = {"x": "float32[batch, 4]", "n": "int32[batch]", "s": "string[batch]"}
FEEDS = {"x": X, "n": [3, -1], "s": ["a", "x"]}


def result(text, **sections):
    spec = Spec(inputs=INPUTS, nodes={"y": text, **sections.pop("nodes", {})}, **sections)
    return graphdsl.build(spec).run(FEEDS, "y")["y"]


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        ("x @ w", ["MatMul"]),
        ("x @ x.T", ["MatMul"]),
        ("x[None] @ x[None].mT", ["StridedSlice", "StridedSlice", "BatchMatMulV2"]),
        ("x[1:, None, ..., ::-2]", ["StridedSlice"]),
        ("x[:, [0, -1]]", ["GatherV2"]),
        ("x ** 2 * sqrt(2 / pi)", ["Square", "Mul"]),
        ("astype(x, float32)", ["Identity"]),
        ("softmax(x / x.shape[1])", ["RealDiv", "Softmax"]),
    ],
)
def test_it_makes_the_ops_that_a_person_would(shop, text, ops):
    spec = f"inputs: {{x: 'float32[batch, 4]', w: 'float32[4, 2]'}}\nnodes:\n  y: {text}"
    made = {k: n.op for k, n in shop.nodes(spec).items() if n.op not in ("Const", "Placeholder")}
    assert list(made.values()) == ops
    assert list(made)[-1] == "y"
    assert all(name.startswith("y/") for name in list(made)[:-1])


def test_one_op_is_the_same_bytes_as_its_node():
    forms = ["x * 2", "Mul(x, y=2)", {"expr": "x * 2"}, {"op": "Mul", "x": "x", "y": 2}]
    built = {graphdsl.build(Spec(inputs=INPUTS, nodes={"y": form})).to_bytes() for form in forms}
    assert len(built) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("np.mean(x, axis=1) * np.pi", X.mean(1) * np.float32(np.pi)),
        ("x.sum(1).reshape(-1, 1)", X.sum(1).reshape(-1, 1)),
        ("x > 0 and not x > 3 or x < -2", (X > 0) & ~(X > 3) | (X < -2)),
        ("0 < x <= 2.5", (X > 0) & (X <= 2.5)),
        ("where(True, x, -inf) if 'a' in ['a'] and x is not None else nan", X),
        ("np.float64(x) * sqrt($batch)", X.astype("f8") * np.sqrt(2)),
        ("reshape(x, [$batch * 2, *[-1]])", X.reshape(4, 2)),
        ("arange($batch) < astype(n, int64)", np.array([True, False])),
        ("x[0, :max(1, $batch)] + 16777217", X[0, :2] + np.float32(16777217)),
        ("(x * 0 + 1) // 0.1", np.full_like(X, np.float32(1) // np.float32(0.1))),
        ("x[1, 0] ** [2, 2]", X[1, 0] ** np.float32([2, 2])),
        ("TopKV2(x, k=2).indices[:, 0]", np.int32([3, 3])),
        ("Split(1, x, 2)[1]", X[:, 2:]),
        (
            "s + '$(no) # comment'  # a comment",
            np.array([b"a$(no) # comment", b"x$(no) # comment"], "O"),
        ),
        ("sum(astype(ones([5000, 2]), float16), axis=0)", np.float16([5000, 5000])),
        ("logsumexp(where(x > 1, x, -inf), axis=1)[0]", np.float32(-np.inf)),
        ("real(astype(x, complex64) * (1 + 2j))", X),
    ],
)
def test_python_and_numpy_habits(text, expected):
    np.testing.assert_array_equal(result(text), expected, strict=True)


def test_params_are_numbers_settings_or_references():
    params = {"gain": 3, "which": "x", "pad": "valid", "axes": [0, 1]}
    assert result("sum($which * $gain, $axes) + $(gain * 2)", params=params) == 3 * X.sum() + 6
    assert result("s == $which", params=params).tolist() == [False, True]
    pooled = "MaxPool(x[None, ..., None], [1, 2, 4, 1], [1, 1, 1, 1], padding=$pad)"
    assert result(pooled, params=params, nodes={"valid": "y"}).item() == X.max()


def test_an_untyped_constant_takes_the_dtype_beside_it():
    found = result(
        "astype(x, float64) * c * third", constants={"c": [1, 2, 3, 4]}, nodes={"third": "1 / 3"}
    )
    np.testing.assert_array_equal(found, X.astype("f8") * [1, 2, 3, 4] * (1 / 3))


def test_dots_reach_outputs_and_names_with_slashes(shop):
    found = shop.run("""
        variables: {cell/w: {init: 3}}
        constants: {a-b: 10.0, v: [1.0, 5.0]}
        subgraphs:
          twice: {inputs: [x], nodes: {inner: x * 2}, outputs: {x: inner, half: x}}
        nodes:
          cell: cell.w + 1
          top: TopKV2(v, 1)
          tower: twice(cell, repeat=2)
          all: stack([top.values[0], tower.half, ref("tower/0/inner"), ref("a-b"), cell / cell.w])
        outputs: [all]
    """)
    assert found == {"all": [5, 8, 8, 10, pytest.approx(4 / 3)]}


def test_a_subgraphs_variables_lie_under_the_entry():
    block = {"inputs": ["x"], "nodes": {"dense": "std.dense(x, 1, use_bias=false)"}}
    nodes = {
        "a": "std.dense(relu(x), units=2, use_bias=false)",
        "b": "relu(std.dense(std.dense(x, 2, false), 2, false))",
        "c": "block(std.dense(x, 2, false))",
    }
    model = graphdsl.build(Spec(inputs=INPUTS, subgraphs={"block": block}, nodes=nodes))._model
    owners = ["a", "b/dense", "b/dense_1", "c/dense", "c/dense_1"]
    assert sorted(model.variables) == [f"{owner}/kernel" for owner in owners]


def test_device_after_when_and_allow(shop):
    text = """
        params: {on: true}
        inputs: {x: "float32[batch]"}
        nodes:
          first: {op: NoOp}
          y: {expr: "reshape(-x, [3])", device: /CPU:0, after: first, allow: [fixed-size]}
          z: {expr: x + 1, when: $(not on)}
    """
    nodes = shop.nodes(text)
    assert [(n.device, n.input[-1]) for n in (nodes["y"], nodes["y/Neg"])] == [
        ("/CPU:0", "^first")
    ] * 2
    assert "z" not in nodes
    assert shop.found(text) == []
    assert shop.found(text.replace(", allow: [fixed-size]", "")) == [(5, "fixed-size")]


def test_in_functions_and_as_a_call_with_functions(shop):
    text = """
        subgraphs:
          large: {inputs: [x], nodes: {more: any(x > 1)}}
          halve:
            inputs: {x: "float32[n]", turns: int32}
            outputs: {x: {expr: x / 2}, turns: {expr: turns + $n}}
        inputs: {start: "float32[count]"}
        nodes:
          turns: "While({x: start, turns: 0}, cond=large, body=halve).turns"
    """
    assert shop.run(text, {"start": [8, 1]}) == {"turns": 6}


def test_two_draws_in_one_expression_differ():
    draw = "RandomUniform([4], float32, seed=$seed)"
    assert result(f"{draw} != {draw}").all()


def test_a_long_sum_is_not_deep():
    np.testing.assert_array_equal(result("+".join(["x"] * 900)), X * 900)


def test_dump_writes_an_expression_as_text(tmp_path):
    nodes = {
        "a": "x[:, 0] % 2",
        "b": "x[1: 2] # c",
        "c": {"expr": "-x", "device": "/CPU:0"},
        "d": "3",
    }
    spec = Spec(inputs=INPUTS, nodes=nodes)
    (tmp_path / "a.yaml").write_text(text := graphdsl.dump(spec))
    assert "  a: x[:, 0] % 2\n" in text
    assert graphdsl.load(tmp_path / "a.yaml") == spec


def test_the_manual_lists_every_function():
    page = (ROOT / "docs" / "expressions.md").read_text(encoding="utf-8")
    table = page.partition("| kind | functions |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"`(\w+)", table)) - {"axis", "keepdims", "dtype", "ddof"}
    assert listed == FUNCTIONS.keys() - ALIASES.keys()

"""A wrong expression gets one error, under the part that is wrong."""

import os
import random
import sys

import pytest

import graphdsl
from graphdsl import Spec
from tests.frontend import expression_mutations

HEAD = """\
params: {k: 2, word: hello}
inputs: {x: "float32[batch, 4]", h: "float16[batch, 4]", n: "int32[batch]", m: bool, a-b: float32}
variables: {cell/w: {shape: [4, 3]}}
nodes:
  d: std.dense(x, units=3)
  parts: Split(1, x, num_split=2)
  later: y + 1
  y: """


def only_error(shop, text):
    (found,) = [d for d in shop.check(HEAD + text + "\n") if d.severity == "error"]
    return found, found._span.text[found.column - 1 :][: found._span.width]


# The expression, the code, the part that is marked, and words of the message or the hint.
WRONG = [
    ("1 + (x + h)", "dtype-mismatch", "x + h", "astype(..., float32)"),
    ("1 + n / 2", "dtype-not-allowed", "n / 2", "write //"),
    ("-(n * 0.5)", "dtype-mismatch", "n * 0.5", "astype(..., float32)"),
    ("x + sqrt(n)", "dtype-not-allowed", "n", "sqrt does not take int32"),
    ("h + 1e9", "value-does-not-fit", "1e9", "float16"),
    ("AddV2(x, h)", "dtype-mismatch", "h", "astype(..., float32)"),
    ("relu(xx) + zz", "unknown-name", "xx", '"x"?'),
    ("x + k", "unknown-name", "k", "write $k"),
    ("x + $kk", "unknown-param", "$kk", '"k"?'),
    ("x + $word", "unknown-name", "x + $word", "str($name)"),
    ("x + $(k +)", "invalid-expression", "$(k +)", "cannot be read"),
    ("x + float32", "wrong-type", "x + float32", "the dtype float32"),
    ("meen(x)", "unknown-op", "meen", '"mean"?'),
    ("tf.reduce_mean(x)", "unknown-op", "tf.reduce_mean", '"mean"?'),
    ("torch.cat([x, x])", "unknown-op", "torch.cat", '"concat"?'),
    ("dense(x, 3)", "unknown-op", "dense", '"std.dense"?'),
    ("x.view(2)", "unknown-op", "x.view", '"reshape"?'),
    ("x.sum", "unknown-output", "x.sum", ".sum()"),
    ("x > 0 & x < 1", "invalid-expression", "0 & x", "parentheses"),
    ("x and x", "dtype-not-allowed", "x and x", "x != 0"),
    ("x ^ 2", "dtype-not-allowed", "x ^ 2", "write **"),
    ("x if m else 0", "wrong-type", "m", "where(condition, a, b)"),
    ("x[1: 3]", "yaml-syntax", ":", "put the expression in quotes"),
    ("{expr: mean(x, axis=1)}", "unknown-field", "axis=1)", "needs quotes"),
    ("{op: Neg, x: x + 1}", "unknown-name", "x + 1", '{expr: "x + 1"}'),
    ("{op: Neg, x: {expr: x + zz}}", "unknown-name", "zz", "nothing is called"),
    ("x[:, 7]", "index-out-of-range", "7", "size 4"),
    ("x[0, 1, 2]", "shape-mismatch", "2", "[batch, 4]"),
    ("x[n, n + 1]", "unsupported", "n + 1", "batch_dims=1"),
    ("mean(x, dim=1)", "unknown-field", "dim=1", '"axis"?'),
    ("x - mean(x, axis=5)", "shape-mismatch", "mean(x, axis=5)", "axis is 5"),
    ("max(x, 0.0)", "wrong-type", "0.0", "maximum(a, b)"),
    ("x @ x[:, :3].T + 1", "shape-mismatch", "x @ x[:, :3].T", "float32[batch, 3]"),
    ("n // (2 - 2)", "out-of-range", "2 - 2", "by zero"),
    ("2 * cell/w", "ambiguous-name", "cell/w", "write cell.w"),
    ("d/kernel", "ambiguous-name", "d/kernel", "write d.kernel"),
    ("x + a-b", "ambiguous-name", "a-b", 'ref("a-b")'),
    ("d.kernal", "unknown-output", "d.kernal", ".kernel?"),
    ("parts[1]", "ambiguous-name", "parts[1]", "parts.output[1]"),
    ("TopKV2(x, kk=2)", "unknown-field", "kk=2", '"k"?'),
    ("std.dense(x, unit=3)", "unknown-field", "unit=3", '"units"?'),
    ("std.dense(x, units='many')", "invalid-shape", "'many'", "many"),
    ("std.dropout(x, 2)", "invalid-choice", "2", "from 0 to below 1"),
    ("x + later", "cycle", "later", "depends on itself"),
    ("x && x", "invalid-expression", "&", "write & or |"),
    ("(x + 1", "invalid-expression", "(", "never closed"),
    ("z = x + 1", "invalid-expression", "=", "the entry's key is its name"),
    ("sum(i for i in x)", "invalid-expression", "(i for i in x)", "whole tensors"),
    ("__import__('os').system('ls')", "unknown-op", "__import__('os').system", "no function"),
    ("x + 9 ** 9 ** 9", "limit", "9 ** 9 ** 9", "256 bits"),
    ("x + [0] * 10 ** 12", "limit", "[0] * 10 ** 12", "100,000 items"),
]


@pytest.mark.parametrize(("text", "code", "part", "words"), WRONG, ids=[row[0] for row in WRONG])
def test_one_error_under_the_wrong_part(shop, text, code, part, words):
    found, marked = only_error(shop, text)
    assert (found.code, marked) == (code, part)
    assert words in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('"x * len(\\"\\u00e9\\t日本\\") +\\x20wrong + 1"', 8),
        ("'x * len(''é'') + wrong + 1'", 8),
        ("&a !!str x +\n    wrong + 1", 9),
        ('"x + \\\n    1 + wrong\n    + 1"', 9),
        (">-  # why\n    x +\n\n      1 + wrong\n    + 1\n\n  # the end", 11),
        ("|\n    x  # wrong\n    + wrong", 10),
    ],
)
def test_the_part_is_found_in_any_style_of_scalar(shop, text, line):
    found, marked = only_error(shop, text)
    assert (found.line, marked) == (line, "wrong")


@pytest.mark.parametrize("text", ["-" * 150 + "x", "(" * 300 + "x" + ")" * 300, "x" + " + x" * 600])
def test_nesting_and_length_have_limits(shop, text):
    assert only_error(shop, text)[0].code == "limit"


def test_calls_that_double_at_each_level_are_refused_unmade():
    calls = {f"s{i}": f"s{i + 1}(s{i + 1}(x))" for i in range(40)} | {"s40": "-x"}
    subgraphs = {name: {"inputs": ["x"], "nodes": {"y": text}} for name, text in calls.items()}
    spec = Spec(inputs={"x": "float32"}, subgraphs=subgraphs, nodes={"y": "s0(x)"})
    assert [found.code for found in graphdsl.check(spec)] == ["limit"]


def test_a_comma_inside_braces_is_one_error(shop):
    (found,) = shop.check("inputs: {x: float32}\nnodes: {y: mean(x, axis=1, keepdims=true)}")
    assert "needs quotes" in found.hint


def test_a_list_at_the_start_needs_quotes(shop):
    assert only_error(shop, "[1, 2] * x")[0].hint == "put the whole expression in quotes"


def test_the_part_is_found_in_a_python_string():
    spec = Spec(inputs={"x": "float32"}, nodes={"y": "x + wrong * 2"})
    (found,) = graphdsl.check(spec)
    assert found.line == sys._getframe().f_lineno - 2
    assert found._span.text[found.column - 1 :][: found._span.width] == "wrong"


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHDSL_SEEDS", 2))))
def test_a_mutated_expression_builds_or_is_refused(seed):
    chance = random.Random(seed)
    for _ in range(200):
        expression_mutations.builds_or_is_refused(expression_mutations.mutated(chance))

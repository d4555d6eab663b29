"""Text that could be read in two ways gives the value that is meant, or an error."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec

FEEDS = {
    "x": np.ones((2, 3), "f4"),
    "long": np.ones(70_000, "f4"),
    "u": np.uint8([10, 200]),
    "big": np.uint64([1, 2**64 - 1]),
    "i": np.int64([1, 2]),
    "h": np.float16([7, 1400]),
}
TYPES = {"x": "float32[batch, 3]", "long": "float32[n]", "any": "float32", "s": "string[k]"}
TYPES |= {name: f"{FEEDS[name].dtype}[2]" for name in ("u", "big", "i", "h")}


def spec(text):
    return Spec(
        params={"mu": [0.5], "pair": [1, 2]},
        inputs=TYPES,
        constants={"words": ["the", "cat"], "special": ["<pad>"], "counts": [1, 2]},
        nodes={"y": text, "nan": "x * 2"},
        outputs=["y"],
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(arange($n) < u[:, None], 1)", np.int64([10, 200])),
        ("sum(arange(300) < u[:, None], 1)", np.int64([10, 200])),
        ("u < $n * 100", [True, True]),
        ("big > $batch - 5", [True, True]),
        ("u[0] >> arange(4) & 1", np.uint8([0, 1, 0, 1])),
        ("u + $n % 7", np.uint8([10, 200])),
        ("u + astype($batch, uint8)", np.uint8([12, 202])),
        ("sum(u) // $batch", np.uint64(105)),
        ("i + $n * $n", np.int64([1, 2]) + 70_000**2),
        ("x[0, 0] * ($n * $n)", np.float32(70_000**2)),
        ("h / $n", np.float16([1e-4, 0.02])),
        ("h / $n * sqrt($n * 70000)", np.float16(np.float32(np.float16([1e-4, 0.02])) * 70_000)),
        ("x.shape == [2, 3]", True),
        ("x.shape == [5, 3]", False),
        ("x.shape != [2, 4]", True),
        ("x.shape != [2, 3]", False),
        ("x.shape == [2]", False),
        ("[7] * x.shape[1]", np.int32([7, 7, 7])),
        ("multiply($mu, 255)", np.float32([127.5])),
        ("$pair + [3]", np.int32([1, 2, 3])),
        ("add([1, 2], counts)", np.int32([2, 4])),
        ("[1, 2] + i", np.int64([2, 4])),
        ("len(concat([special, words]))", np.int32(3)),
        ("(1, 2)", np.int32([1, 2])),
        ("ref('nan')[0, 0] + 1", np.float32(3)),
        ("MirrorPad(i, [[1, 0]], mode=REFLECT)", np.int64([2, 1, 2])),
        ("std.max_pool(x[None, ..., None], padding=same).shape", np.int32([1, 1, 2, 1])),
        ("std.max_pool(x[None, ..., None], 2, 2, VALID).shape", np.int32([1, 1, 1, 1])),
    ],
)
def test_the_value(text, expected):
    found = graphdsl.build(spec(text)).run(FEEDS)["y"]
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("u + $n", "astype(..., int64)"),
        ("minimum(u, arange(300))", "astype(..., int64)"),
        ("where(u > 0, u, $n)", "astype(..., int64)"),
        ("maximum(big, $n - 5)", "astype(..., int64)"),
        ("[7] * x.shape[0]", "full([n], item)"),
        ("len(x) * [0]", "multiply(items, n)"),
        ("x - $mu * 255", "$(items * n)"),
        ("x - [0.4, 0.5, 0.6] * 255", "multiply(items, n)"),
        ("$pair[:1] * 2", "multiply(items, n)"),
        ("$pair + $pair", "[*a, *b]"),
        ("any.shape + [1]", "concat([a, b])"),
        ("any.shape[1:] == [3]", "all(...)"),
        ("x.shape < [3, 3]", "asarray(a)"),
        ("['<pad>'] + words", "concat([a, b])"),
        ("special + words", "concat([a, b])"),
        ("s + ['<end>']", "concat([a, b])"),
        ("[0] + counts", "add(a, b)"),
        ("x * 0,5", "decimal point"),
        ("x * 2,", "remove it"),
        ("(x), (x)", "stack([a, b])"),
        ("nan + 1", 'ref("nan")'),
        ("std.rnn(x[None], 3)", "write units=3"),
        ("std.attention(x[None], 2, 4)", "num_heads=2, key_dim=4"),
        ("std.max_pool(x[None, None], padding=sam)", '"same"?'),
        ("max(sum(x), 1)", "maximum(a, b)"),
        ("s < 'b'", "StringToNumber"),
        ("argsort(x)", "TopKV2"),
        ("x * .inf", "without YAML's dot"),
        ("x[None].transpose(1, 2)", "swapaxes"),
    ],
)
def test_the_error_and_its_cure(text, cure):
    (found,) = [d for d in graphdsl.check(spec(text)) if d.severity == "error"]
    assert cure in found.hint


def test_an_index_that_is_too_low_is_shown_as_it_was():
    with pytest.raises(graphdsl.RunError, match="= -8 is not in"):
        graphdsl.build(spec("x[i[:1] - 9]")).run(FEEDS)


@pytest.mark.parametrize(
    ("text", "warns"),
    [("x * w", True), ("x - mean(x, 1)", True), ("x * w[:, None]", False), ("x @ x.T", False)],
)
def test_dimensions_of_one_input_differ_too(text, warns):
    inputs = {"x": "float32[batch, time]", "w": "float32[batch]"}
    found = graphdsl.check(Spec(inputs=inputs, nodes={"y": text}))
    assert ("dimensions-differ" in [d.code for d in found]) == warns

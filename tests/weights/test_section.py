"""The `weights` section: patterns, expressions, and their mistakes."""

import ml_dtypes
import numpy as np
import pytest

import graphdsl

RANDOM = np.random.default_rng(0)
TOWER = """
    subgraphs:
      block:
        inputs: [x]
        nodes: {wide: "std.dense(x, 2)"}
        outputs: {x: wide}
    inputs: {x: "float32[batch, 2]"}
    nodes:
      encoder: {use: block, x: x, repeat: 2}
    weights:
"""


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def linear(prefix):
    return {f"{prefix}.weight": normal(2, 2), f"{prefix}.bias": normal(2)}


FILE = linear("layer.0.fc") | linear("layer.1.fc") | linear("layer.2.fc")


def test_a_pattern_stands_for_each_copy_and_other_arrays_may_stay(folder):
    found = folder.values(TOWER + '      encoder/{i}/wide: {torch: "layer.{i + 1}.fc"}', FILE)
    for index in (0, 1):
        kernel = FILE[f"layer.{index + 1}.fc.weight"].T
        np.testing.assert_equal(found[f"encoder/{index}/wide/kernel"], kernel)


def test_own_name_goes_first_and_then_the_entry_that_names_least(folder):
    text = """\
      encoder/{i}/wide: {torch: "layer.{i}.fc"}
      encoder/1/wide: {torch: layer.2.fc}
      encoder/{i}/wide/bias: array("layer.{i}.fc.bias") * ($i + 2)
    """
    found = folder.values(TOWER + text, FILE | {"encoder/0/wide/kernel": np.eye(2)})
    np.testing.assert_equal(
        found,
        {
            "encoder/0/wide/kernel": np.eye(2),
            "encoder/0/wide/bias": FILE["layer.0.fc.bias"] * 2,
            "encoder/1/wide/kernel": FILE["layer.2.fc.weight"].T,
            "encoder/1/wide/bias": FILE["layer.1.fc.bias"] * 3,
        },
    )


def test_expressions_have_numpys_values(folder):
    qkv, half = normal(12, 4), normal(4).astype(ml_dtypes.bfloat16)
    found = folder.values(
        """
        params: {heads: 2, root: model, tied: true}
        variables: {key: "float32[4, 2, 2]", scale: "float32[4]", out: "float16[4]", b: "int32[2]"}
        weights:
          key: array("{root}.qkv")[4:8].T.reshape(4, $heads, -1)
          scale: 1 + array($root + ".norm") / 3
          out: array("model.qkv").sum(0) if $tied else array("absent")
          b: ones([2])
        """,
        folder.save("w.safetensors", {"model.qkv": qkv, "model.norm": half}),
    )
    np.testing.assert_equal(found["key"], qkv[4:8].T.reshape(4, 2, -1))
    np.testing.assert_allclose(found["scale"], 1 + half.astype("f4") / 3, 1e-6)
    np.testing.assert_allclose(found["out"], qkv.sum(0), 1e-3)
    assert found["b"].tolist() == [1, 1]


def test_a_used_spec_brings_its_section_and_its_caller_overrides_it(folder):
    folder.spec(
        """
        params: {prefix: null, extra: false}
        inputs: {x: "float32[batch, 2]"}
        nodes:
          fc: relu(std.dense(x, 2))
          more: {when: $extra, expr: "std.dense(x, 2)"}
        weights:
          fc: {torch: "{prefix}.{index}.fc"}
          more: {torch: more}
        outputs: {x: fc}
        """,
        "part.yaml",
    )
    text = """
        subgraphs: {part: part.yaml}
        inputs: {x: "float32[batch, 2]"}
        nodes:
          a: {use: part, x: x, prefix: layer, repeat: 2}
          b: {use: part, x: x, prefix: other, repeat: 2, share: a}
        weights:
          a/1/fc/dense/bias: array("layer.2.fc.bias")
    """
    assert folder.build(text).warnings == []
    found = folder.values(text, FILE)
    np.testing.assert_equal(found["a/1/fc/dense/kernel"], FILE["layer.1.fc.weight"].T)
    np.testing.assert_equal(found["a/0/fc/dense/bias"], FILE["layer.0.fc.bias"])
    np.testing.assert_equal(found["a/1/fc/dense/bias"], FILE["layer.2.fc.bias"])


def test_the_section_is_frozen_exported_built_and_dumped(folder):
    b = graphdsl.Builder()
    head = b.use("std.dense", "head", x=b.input("x", "float32[batch, 2]"), units=2)
    b.weights(head, torch="layer.0.fc")
    b.weights("head/bias", 'array("layer.0.fc.bias") * -1')
    b.output("y", head)
    text = graphdsl.dump(b.spec())
    assert "expr" not in text
    assert graphdsl.load(folder.spec(text)) == b.spec()
    x, weights = normal(3, 2), folder.save("w.safetensors", FILE)
    exported = graphdsl.build(b.spec()).export("out", weights=weights)
    for graph in graphdsl.build(exported), graphdsl.build(b.spec(), freeze=True, weights=weights):
        expected = x @ FILE["layer.0.fc.weight"].T - FILE["layer.0.fc.bias"]
        np.testing.assert_allclose(graph.run({"x": x})["y"], expected, 1e-5)


@pytest.mark.parametrize(
    ("entry", "column", "code", "words"),
    [
        ("encoder/{i}/wid: {torch: a}", 3, "unknown-name", '"encoder/0/wide"?'),
        ("encoder/*/wide: {torch: a}", 3, "invalid-name", "encoder/{i}/wide"),
        ("encoder: {torch: a}", 3, "wrong-type", "has several layers"),
        ('encoder/0/wide: {torch: "a.{i}"}', 27, "unknown-param", "stands for nothing"),
        ("encoder/0/wide: {torhc: a}", 20, "unknown-field", '"torch"?'),
        ("encoder/0/wide: layer.fc", 3, "wrong-type", "{torch: PREFIX}"),
        ("encoder/0/wide/bias: fc.bias + 1", 24, "unknown-name", 'array("fc.bias")'),
        ("encoder/0/wide/bias: array(fc.bias)", 24, "wrong-type", 'array("fc.bias")'),
        ('encoder/0/wide/bias: 2 * cat([array("a")])', 28, "unknown-op", '"concat"?'),
        ('encoder/0/wide/bias: ReadFile("a")', 24, "unsupported", "operators and functions"),
        ('encoder/0/wide/bias: array("a") * $n', 37, "unknown-param", '"n"'),
        ('encoder/0/wide/bias: array("a"', 29, "invalid-expression", "never closed"),
    ],
)
def test_mistakes_that_need_no_file(folder, entry, column, code, words):
    (found,) = graphdsl.check(folder.spec(f"{TOWER}      {entry}"))
    assert (found.line, found.column, found.code) == (10, column, code)
    assert words in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('{torch: "layers.{i}.fc"}', 'the nearest names are "layer.0.fc.bias"'),
        ('{torch: "net.layer.{i}.fc"}', 'the nearest name is "layer.0.fc.bias"'),
        ('array("layer.{i}.fc.weight")', "they are [2, 2], and the variable [2]"),
        ('array("layer.{i}.fc.bias").reshape(3)', "3"),
    ],
)
def test_a_missing_or_misshapen_array_is_one_error_on_its_line(folder, entry, words):
    text = TOWER + '      encoder/{i}/wide: {torch: "layer.{i}.fc"}\n'
    text += f"      encoder/{{i}}/wide/bias: {entry}"
    (found,) = folder.errors(text, folder.save("w.npz", FILE))
    assert (found.file, found.line) == (str(folder.path / "spec.yaml"), 11)
    assert words in f"{found.message} {found.hint}"


def test_a_layer_written_inside_another_has_its_own_entry(folder):
    text = """
        inputs: {x: "float32[batch, 2]"}
        nodes: {y: "std.dense(std.dense(x, 2), 2)"}
        weights:
          y: {torch: layer.0.fc}
    """
    assert '"y/dense/kernel"' in folder.errors(text, FILE)[0].message
    own = {"y/kernel": np.eye(2)}
    found = folder.values(text + "      y/dense: {torch: layer.1.fc}", FILE | own)
    np.testing.assert_equal(found["y/dense/kernel"], FILE["layer.1.fc.weight"].T)
    np.testing.assert_equal(found["y/kernel"], np.eye(2))


def test_a_state_dict_of_tensors(folder):
    class Tensor:
        def __init__(self, array):
            self.__array__ = array.__array__

    text = TOWER + '      encoder/{i}/wide: {torch: "layer.{i}.fc"}'
    found = folder.values(text, {name: Tensor(array) for name, array in FILE.items()})
    np.testing.assert_equal(found["encoder/1/wide/bias"], FILE["layer.1.fc.bias"])


def test_two_entries_for_one_layer(folder):
    entries = "      encoder/{i}/wide: {torch: a}\n      encoder/0/{n}: {torch: b}"
    assert [found.code for found in folder.errors(TOWER + entries)] == ["duplicate-key"]

"""Hover, inlay hints and the outline."""

import pytest

from tests.lsp.editor import marked

SPEC = """\
params: {units: 8}
inputs:
  x: float32[batch, 3]
variables:
  w: {shape: [3, $units]}
subgraphs:
  twice:
    description: "![a](b) <b>"
    inputs: [v]
    nodes: {both: "concat([v, v], -1)"}
    outputs: {v: both}
  step:
    inputs: [n]
    outputs: {n: {expr: n - 1}}
  more:
    inputs: [n]
    nodes: {go: n > 0}
nodes:
  h: x @ w  # 😀
  top:
    op: TopKV2
    input: h
    k: 2
  wide: {use: twice, v: h, repeat: 2}
  loop: {op: While, input: {n: 3}, cond: more, body: step}
  best: top.indices[:, 0]
"""


def at(before, after=""):
    assert before + after in SPEC
    return SPEC.replace(before + after, f"{before}‸{after}", 1)


def test_each_entry_has_its_type_beside_it(editor):
    editor.type("a.yaml", SPEC)
    assert [line.strip() for line in editor.hints("a.yaml").splitlines() if "«" in line] == [
        "w: {shape: [3, $units]} «float32[3, 8]»",
        "inputs: [v «float32[batch, 8] | float32[batch, 16]»]",
        'nodes: {both: "concat([v, v], -1)" «float32[batch, 16] | float32[batch, 32]»}',
        "inputs: [n «int32[]»]",
        "outputs: {n: {expr: n - 1} «int32[]»}",
        "inputs: [n «int32[]»]",
        "nodes: {go: n > 0 «bool[]»}",
        "h: x @ w «float32[batch, 8]»  # 😀",
        "top: «values: float32[batch, 2], indices: int32[batch, 2]»",
        "wide: {use: twice, v: h, repeat: 2} «float32[batch, 32]»",
        "loop: {op: While, input: {n: 3}, cond: more, body: step} «int32[]»",
        "best: top.indices[:, 0] «int32[batch]»",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (at("input: ", "h"), "h: float32[batch, 8]"),
        (at("x @ ", "w"), "w: float32[3, 8]"),
        (at("top.ind"), "top.indices: int32[batch, 2]"),
        (at("best: t"), "top.values: float32[batch, 2]\ntop.indices: int32[batch, 2]"),
        (at("$un"), "units: 8"),
        (at("conc"), "concat(arrays, axis=0)"),
        (at("    ", "k: 2"), "k: Tk"),
        (at("use: tw"), "outputs: [v]\n```\n\n\\!\\[a\\]\\(b\\) \\<b\\>"),
        (at("rep"), "How many copies"),
    ],
)
def test_hover(editor, text, expected):
    assert expected in editor.hover("a.yaml", text)


def test_an_op_and_its_fields_mean_what_tensorflow_says(editor, tf):
    said = " ".join(tf.raw_ops.TopKV2.__doc__.split())
    summary = tf.raw_ops.TopKV2.__doc__.splitlines()[0]
    assert summary in editor.hover("a.yaml", at("op: Top"))
    meaning = editor.hover("a.yaml", at("    ", "k: 2")).split("```\n\n")[1]
    assert len(meaning) > 20 and " ".join(meaning.split()) in said


@pytest.mark.parametrize("broken", ["h: x @ ", "h: {op: MatMul, a: x", "h: [", "h: x @ w.T"])
def test_half_typed_text_keeps_the_last_good_shapes(editor, broken):
    editor.type("a.yaml", SPEC)
    editor.hints("a.yaml")
    text = "# A new line.\n" + at("be", "st").replace("h: x @ w", broken)
    assert editor.check("a.yaml", text) != []
    assert "best: top.indices[:, 0] «int32[batch]»" in editor.hints("a.yaml")
    assert "int32[batch]\n```\n\n*As it was before" in editor.hover("a.yaml", text)
    editor.type("a.yaml", SPEC.replace("[:, 0]", "[:, :1]"))
    assert "[:, :1] «int32[batch, 1]»" in editor.hints("a.yaml")


def test_a_subgraphs_file_has_the_shapes_of_its_callers(editor):
    main = 'subgraphs: {p: part.yaml}\ninputs: {x: "int32[rows, 5]"}\nnodes: {y: p(x)}\n'
    (editor.folder / "main.yaml").write_text(main)
    editor.type("part.yaml", "inputs: {x: $T}\nnodes:\n  y: x.T\n")
    assert "y: x.T «int32[5, rows]»" in editor.hints("part.yaml")


def test_the_outline(editor):
    editor.type("a.yaml", SPEC)
    found = editor.ask("textDocument/documentSymbol", textDocument={"uri": editor.uri("a.yaml")})
    sections = {item["name"]: item["children"] for item in found}
    assert list(sections) == ["params", "inputs", "variables", "subgraphs", "nodes"]
    assert [(item["name"], item["detail"]) for item in sections["nodes"][:3]] == [
        ("h", "x @ w"),
        ("top", "TopKV2"),
        ("wide", "twice"),
    ]
    assert marked(SPEC, sections["nodes"][1]["range"]).endswith("k: 2")
    both = sections["subgraphs"][0]["children"][1]["children"][0]
    assert marked(SPEC, both["selectionRange"]) == "both"

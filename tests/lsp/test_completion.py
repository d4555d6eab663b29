import pytest

from tests.lsp.editor import edited

HEAD = """\
params: {units: 8}
inputs:
  x: float32[batch, 3]
subgraphs:
  block:
    params: {gain: 1, mode: fast}
    requires: {mode: {choices: [fast, exact]}}
    inputs: {v: $T}
    nodes: {inner: v * $gain}
    outputs: {first: inner, second: v}
nodes:
  top: {op: TopKV2, input: x, k: 2}
  part: {use: block, v: x}
  a/b: x + 1
  my-node: x + 2
"""


def offered(editor, text):
    found = editor.ask("textDocument/completion", **editor.type("a.yaml", text))
    return {item["label"]: item for item in found}


@pytest.mark.parametrize(
    ("typed", "wanted", "unwanted"),
    [
        ("  y: {op: Mat‸}", "MatMul Conv2D", "x"),
        ("  y: {op: ‸", "MatMul", "x"),
        ("  y:\n    op: ‸", "MatMul", "x"),
        ("  y:\n    ‸", "op use expr x relu", ""),
        ("  y:\n    op: MatMul\n    a: x\n    ‸", "b transpose_a device", "a T op x"),
        ("  y:\n    op: MatMul\n    tr‸\n    a: x", "transpose_a", "a"),
        ("  y: {op: MatMul, a: x, ‸}", "b transpose_a", "a"),
        ("  y: {op: Mean, reduction_indices: 1, ‸", "input keep_dims", "axis"),
        ("  y: {op: MatMul, transpose_a: ‸}", "true false", "x"),
        ("  y: {op: CudnnRNNV3, rnn_mode: ‸}", "lstm gru", "x"),
        ("  y: {op: Cast, DstT: ‸}", "float32 int64", "x"),
        ("  y: {op: Neg, x: ‸}", "x top a/b my-node", "y inner relu"),
        ("  y: {op: AddN, inputs: [x, ‸", "x top", "y"),
        ("  y: {op: Neg, x: {op: Neg, x: ‸", "x top", "y"),
        ("  y: {op: Neg, x: top.‸}", "values indices", "x"),
        ("  y: {op: Neg, x: part.‸}", "first second", "inner"),
        ("  y: {op: Neg, x: part/‸}", "inner", "first"),
        ("  y: {op: Neg, x: $‸}", "units batch training", "x gain"),
        ("  y: {op: Neg, x: $(2 * u‸)}", "units", "x"),
        ("  y: {op: Neg, x: x, after: [‸]}", "top", "y"),
        ("  y: {op: Neg, x: x, allow: [‸]}", "unused-node", "outside-file"),
        ("  y: {op: While, body: ‸}", "block", "x"),
        ("  y: {op: While, body: block, input: {‸}}", "v", "x"),
        ("  y: {use: ‸}", "block std.dense", "x"),
        ("  y: {use: std.dense, ‸}", "x units use_bias repeat", "use"),
        ("  y: {use: block, mode: ‸}", "fast exact", "x"),
        ("  y: ‸", 'x a.b ref("my-node") relu block std.dense TopKV2', "y a/b"),
        ("  y: relu(x) + mean(t‸", "top", "y"),
        ("  y: mean(x, ‸)", "axis= keepdims= top", ""),
        ("  y: top.‸", "values indices shape", "x"),
        ("  y: TopKV2(x, k=2).‸", "values indices", "x"),
        ("  y: x * $‸", "units batch", "x"),
        ("  y: std.‸", "std.dense", "x"),
        ("  y: std.dense(x, ‸", "units= use_bias=", ""),
        ("  y: block(x, mode=‸)", "fast exact", ""),
        ("  y: Conv2D(x, x, padding=‸", "SAME VALID", ""),
        ('  y: {expr: "x + ‸', "x top", "y"),
        ("  y: >\n    x +\n    t‸", "top", "y"),
        ("  broken: [\n  y: x + ‸", "top", "y"),
        ("  y: x  # a ‸", "", "x"),
        ("‸", "outputs variables", "nodes"),
        ("outputs: [‸]", "top", ""),
        ("variables:\n  w: {init: ‸}", "glorot_uniform", "x"),
        ("variables:\n  w: {shape: [$‸]}", "units", "x"),
        ("variables:\n  w: fl‸", "float32", "x"),
        ("training:\n  step: {optimizer: ‸}", "adam", "x"),
        ("tests:\n  one: {feed: {‸}}", "x", ""),
    ],
)
def test_what_is_offered(editor, typed, wanted, unwanted):
    found = offered(editor, HEAD + typed + "\n")
    assert set(wanted.split()) <= found.keys()
    assert not set(unwanted.split()) & found.keys()


@pytest.mark.parametrize(
    ("typed", "label", "result"),
    [
        ("y: {op: MatMul, tr‸}", "transpose_a", "y: {op: MatMul, transpose_a: }"),
        ("y: {op: MatMul, tr‸: true}", "transpose_a", "y: {op: MatMul, transpose_a: true}"),
        ("y: str('😀') + top.in‸dx[0]", "indices", "y: str('😀') + top.indices[0]"),
        ("y: x * $u‸", "units", "y: x * $units"),
        ("y: std.de‸(x)", "std.dense", "y: std.dense(x)"),
    ],
)
def test_what_is_replaced(editor, typed, label, result):
    text = f"{HEAD}  {typed}\n".replace("\n", "\r\n")
    edit = offered(editor, text)[label]["textEdit"]
    assert edited(text.replace("‸", ""), [edit]).splitlines()[-1].strip() == result


def test_an_item_has_its_type_and_on_request_its_meaning(editor):
    editor.type("a.yaml", HEAD)
    editor.hints("a.yaml")
    found = offered(editor, HEAD + "  y: ‸")
    assert found["a.b"]["detail"] == "float32[batch, 3]"
    resolved = editor.ask("completionItem/resolve", **found["MatMul"])
    assert "`transpose_a` (bool, default false)" in resolved["documentation"]["value"]

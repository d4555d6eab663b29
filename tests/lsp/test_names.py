"""Definition, references and rename."""

import re

import numpy as np
import pytest

import graphdsl
from tests.lsp.editor import Refused, marked, path_of, position
from tests.support import ROOT, stock_run

PART = """\
\ufeff# 😀 mixed is mixed.\r
params: {gain: null}\r
inputs: {state: "$T[..., width]"}\r
variables: {offset: {shape: [$width], init: ones}}\r
nodes:\r
  mixed: state * $gain + offset  # mixed\r
outputs: {state: mixed}\r
"""
MAIN = """\
params: {depth: 2, flag: true}
subgraphs:
  part: parts/part.yaml
  small: {inputs: [count], nodes: {go: count < 3}}
  grow:
    inputs: [count, total]
    outputs: {count: {expr: count + 1}, total: {expr: total * 2}}
inputs:
  image: float32[rows, 2]
nodes:
  tower: {use: part, state: image, gain: $(index + depth), repeat: $depth}
  single: relu(part(image, gain=3)) + tower.state
  inner: {op: AddV2, x: tower/1/mixed, y: "$('single' if flag else 'image')"}
  loop: {op: While, input: {count: 0, total: inner}, cond: small, body: grow}
  result: >
    loop.total + ref("tower/0.state") + single.part.offset
    + astype(loop.count, float32) * $rows
outputs: [result]
tests:
  one: {feed: {image: [[0, 0]]}, expect: {tower.state: [[4, 4]]}}
"""


@pytest.fixture
def project(editor):
    (editor.folder / "parts").mkdir()
    (editor.folder / "parts/part.yaml").write_bytes(PART.encode())
    (editor.folder / "main.yaml").write_text(MAIN)
    return editor


def cursor(text, before):
    assert before in text
    return text.replace(before, f"{before}‸", 1)


def place(editor, location):
    text = editor.text(location["uri"])
    line = location["range"]["start"]["line"] + 1
    return path_of(location["uri"]).name, line, marked(text, location["range"])


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("state: ima", ("main.yaml", 9, "image")),
        ("tower/1/mi", ("part.yaml", 6, "mixed")),
        ("tower.st", ("part.yaml", 7, "state")),
        ("image, ga", ("part.yaml", 2, "gain")),
        ("index + de", ("main.yaml", 1, "depth")),
        ("* $ro", ("main.yaml", 9, "rows")),
        ("use: pa", ("part.yaml", 1, "")),
        ("parts/pa", ("part.yaml", 1, "")),
        ("body: gr", ("main.yaml", 5, "grow")),
        ("loop.to", ("main.yaml", 7, "total")),
        ("part.off", ("part.yaml", 4, "offset")),
        ("outputs: [re", ("main.yaml", 15, "result")),
    ],
)
def test_definition(project, before, expected):
    at = project.type("main.yaml", cursor(MAIN, before))
    assert place(project, project.ask("textDocument/definition", **at)) == expected


def test_references_reach_the_callers_of_a_file(project):
    at = project.type("parts/part.yaml", cursor(PART, "  mi"))
    found = project.ask("textDocument/references", **at, context={"includeDeclaration": False})
    assert [place(project, item) for item in found] == [
        ("main.yaml", 13, "mixed"),
        ("part.yaml", 7, "mixed"),
    ]


def wiring(graph_def, old, new):
    def name(text):
        return re.sub(rf"\b{old}\b", new, text)

    nodes = (node for node in graph_def.node if not re.match("save|restore", node.name))
    return {name(n.name): (n.op, sorted(name(i).split(":")[0] for i in n.input)) for n in nodes}


NAMES = "depth flag part small grow count total image rows tower single inner loop result "
NAMES += "gain state width offset mixed"


@pytest.mark.parametrize("old", NAMES.split())
def test_a_rename_changes_the_name_everywhere_and_nothing_else(project, tf, old):
    def built(feed, fetch):
        graph = graphdsl.build(project.folder / "main.yaml")
        feeds = {f"{feed}:0": [[1, -2], [3, 5]]}
        return graph.to_graph_def(), stock_run(tf, graph.to_bytes(), f"{fetch}:0", feeds, ["init"])

    before, expected = built("image", "result")
    name, text = (
        ("parts/part.yaml", PART) if re.search(rf"\b{old}\b", PART) else ("main.yaml", MAIN)
    )
    at = project.type(name, re.sub(rf"(?<!😀 )(?<!is )\b{old}\b", f"‸{old}", text, count=1))
    changed = project.rename(at, "aa")
    for path, text in [
        (project.folder / "main.yaml", MAIN),
        (project.folder / "parts/part.yaml", PART),
    ]:
        text = text if project.uri(path) in project.texts else text.removeprefix("\ufeff")
        renamed = re.sub(rf"(?<!😀 )(?<!is )(?<!# )(?<!parts/)\b{old}\b", "aa", text)
        assert changed.get(path, text) == renamed
        path.write_bytes(renamed.encode())
    after, result = built(*("aa" if old == name else name for name in ("image", "result")))
    assert wiring(after, "aa", "aa") == wiring(before, old, "aa")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("text", "new", "reason"),
    [
        ("nodes: {a‸: '1', b: a}", "b", "is taken"),
        ("nodes: {a‸: '1', b: a}", "a b", "a name starts"),
        ("nodes: {a‸: '1', b: a}", "true", "a name starts"),
        ("nodes: {a‸: '1', b: a}", "a-1", "cannot stand in the expression on line 1"),
        ("nodes: {a‸: '1', b: a}", "lambda", "cannot stand in the expression"),
        ("nodes: {a‸: '1.0', b: a * pi}", "pi", 'it would change "b'),
        ("params: {a‸: 1}\nnodes: {b: $a + $seed}", "seed", "is taken"),
        ("params: {p: a}\nnodes: {a‸: '1', b: {op: Neg, x: $p}}", "c", 'nothing is called "a"'),
        ("nodes: {a‸: '1'}\noutputs: [a", "c", "not valid YAML"),
        ("nodes: {a: {op: Neg, x‸: 1}}", "y", "only a name that a spec declares"),
        (
            "inputs: {x: 'float32[1, 1]'}\nnodes:\n  a: std.dense(x, un‸its=1)",
            "n",
            "the layer dense",
        ),
        (
            "subgraphs: {f‸: {inputs: [x], nodes: {y: x + 1}}}\nnodes: {a: f(1.0), b: relu(a)}",
            "relu",
            "it would change",
        ),
        (
            "subgraphs:\n  c: {inputs: [b‸], nodes: {y: b < 3}}\n"
            "  f: {inputs: [b], outputs: {b: {expr: b + 1}}}\n"
            "nodes:\n  l: {op: While, input: {b: 0, m: 9}, cond: c, body: f}\noutputs: {y: 'l:0'}",
            "z",
            "it would change",
        ),
    ],
)
def test_a_rename_that_would_change_the_meaning_is_refused(editor, text, new, reason):
    with pytest.raises(Refused, match=reason):
        editor.rename(editor.type("a.yaml", text), new)


def test_a_rename_says_what_follows_from_the_name(editor):
    text = "inputs: {x: 'float32[1, 2]'}\nnodes:\n  h‸: std.dense(x, 1)\n"
    editor.rename(editor.type("a.yaml", text), "hidden")
    assert editor.messages == [
        "This renames 2 variables (h/bias, h/kernel). Saved weights keep the old names. "
        "Random values without a seed follow from the name, and will differ."
    ]
    tested = text + "tests: {fixed: {feed: {x: [[1, 2]]}, expect: {h: [[0.5]]}}}\n"
    with pytest.raises(Refused, match='the test "fixed" depends on random values'):
        editor.rename(editor.type("a.yaml", tested), "hidden")


def test_names_with_slashes_gradients_and_anchors(editor):
    text = """\
variables: {enc/w‸: {shape: [2]}}
nodes:
  loss: sum(enc.w ** 2)
  a: &node {op: Neg, x: enc/w}
  b: {<<: *node}
gradients: {g: {of: loss, wrt: [enc/w]}}
outputs: {slope: g.enc/w, a: a, b: b}
"""
    [renamed] = editor.rename(editor.type("a.yaml", text), "dec/v").values()
    assert renamed == text.replace("‸", "").replace("enc/w", "dec/v").replace("enc.w", "dec.v")


@pytest.mark.parametrize("old", ["deep", "wide", "head", "scale"])
def test_the_weights_section_follows(editor, old):
    text = """\
params: {scale: 2}
inputs: {x: "float32[1, 2]"}
subgraphs:
  block: {inputs: [x], nodes: {wide: "std.dense(x, 2)"}, outputs: {x: wide}}
nodes:
  deep: block(x, repeat=2)
  head: std.dense(deep, 1)
weights:
  deep/{i}/wide: {torch: "layers.{i}"}
  head/kernel: array("last.weight").T * $scale
"""
    [renamed] = editor.rename(editor.type("a.yaml", text.replace(old, f"‸{old}", 1)), "aa").values()
    assert renamed == text.replace(old, "aa")


@pytest.mark.parametrize("path", ["specs/while_loop.yaml", "examples/call_from_c/prices.yaml"])
def test_every_name_of_a_real_spec_can_be_renamed(editor, path):
    text = (ROOT / path).read_text()
    document = editor.type("a.yaml", text)["textDocument"]
    pending, count = editor.ask("textDocument/documentSymbol", textDocument=document), 0
    while pending:
        section = pending.pop()
        for entry in section["children"] if section["name"] not in ("signatures", "tests") else ():
            pending += entry.get("children", ())
            at = {"textDocument": document, "position": entry["selectionRange"]["start"]}
            assert "aa" in editor.rename(at, "aa")[editor.folder / "a.yaml"]
            count += 1
    assert count > 5


def test_no_request_fails_on_half_typed_text(project):
    for length in range(0, len(MAIN), 29):
        for text in (MAIN[:length], MAIN[:length] + MAIN[length + 3 :]):
            at = project.type("main.yaml", text) | {"position": position(text, max(length - 1, 0))}
            project.ask("textDocument/definition", **at)
            project.ask("textDocument/references", **at, context={"includeDeclaration": True})
            project.ask("textDocument/documentSymbol", textDocument=at["textDocument"])
        project.ask("textDocument/completion", **at)

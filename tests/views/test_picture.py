import html
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from graphdsl import formats, pipeline
from graphdsl.diagnostics import SpecError
from graphdsl.ir import dtypes
from graphdsl.ir.graph import FunctionRef, Node, Shape
from graphdsl.views import picture
from tests import support

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


class Drawing:
    """The words in each box, on each edge and on each frame of a DOT text."""

    def __init__(self, model):
        def words(label):
            return " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", label)).split())

        dot, table = picture.source(model), r"label=<(<table.*</table>)>"
        boxes = dict(re.findall(rf"^\s*(n\d+) \[{table}", dot, re.MULTILINE))
        self.boxes = [words(label) for label in boxes.values()]
        names = {key: words(label).split()[0] for key, label in boxes.items()}
        edges = re.findall(rf"(n\d+) -> (n\d+) \[(?:{table})?", dot)
        self.edges = {(names[a], names[b]): words(label) for a, b, label in edges}
        self.frames = [words(text) for text in re.findall(rf"cluster.*\n.*{table}", dot)]
        self.heading = words(re.search(rf"graph \[.*{table}", dot)[1])


def test_scopes_are_frames_and_constants_stand_inside_their_readers(pad):
    hidden = pad.add("Identity", pad.dense(pad.x, "layer"))
    pad.add("ArgMax", hidden, 1, name="best")
    drawing = Drawing(pad.model())
    assert sorted(drawing.boxes) == [
        "active Relu",
        "best ArgMax dimension = 1 int64[?]",
        "product MatMul kernel [4, 4]",
        "x float32[?, 4]",
    ]
    assert drawing.frames == ["layer"]
    assert drawing.edges == {
        ("x", "product"): "",
        ("product", "active"): "[?, 4]",
        ("active", "best"): "[?, 4]",
    }
    assert drawing.heading == "drawn 16 parameters"


def test_of_many_like_scopes_the_first_is_open_and_the_rest_are_one_box(pad):
    x = pad.x
    for index in range(30):
        x = pad.dense(pad.dense(x, f"block_{index}/up"), f"block_{index}/down")
    drawing = Drawing(pad.model())
    assert drawing.frames == ["block_0"]
    assert "up MatMul, Relu kernel [4, 4]" in drawing.boxes
    assert "block_1 … block_29 29 more with the same ops 116 ops · 928 parameters" in drawing.boxes


def test_a_graph_with_no_scopes_is_cut_where_it_is_narrow(pad):
    x = pad.x
    for _ in range(1000):
        x = pad.add("AddV2", x, pad.add("Tanh", pad.add("Neg", x)))
    drawing = Drawing(pad.model())
    stretches = [box for box in drawing.boxes if " ops" in box]
    assert 8 <= len(stretches) <= 20
    assert all(re.match(r"Neg\S* … AddV2", box) for box in stretches)
    assert sum(int(re.search(r"(\d+) ops", box)[1]) for box in stretches) == 3000
    assert len(drawing.edges) == len(drawing.boxes) - 1


def test_a_dense_graph_says_that_it_drops_edges(pad):
    found = [pad.x]
    for _ in range(60):
        found.append(pad.add("AddN", found))
    drawing = Drawing(pad.model())
    assert f"{60 * 61 // 2 - len(drawing.edges):,} long edges not drawn" in drawing.heading


def test_saving_initialising_and_training_are_left_out(corpus):
    path = corpus / "calamari" / "18th_century_french__0.ckpt.graph.pb"
    drawing = Drawing(formats.read_model(path))
    text = "\n".join(drawing.boxes)
    assert 20 <= len(drawing.boxes) <= 50
    assert all(word in text for word in ("Conv2D", "CudnnRNN", "CTCLoss"))
    assert not re.search("save|Assign|Adam|gradients|IsVariableInit", text)
    assert all(word in drawing.heading for word in ("saving", "initialising", "training"))


def test_the_transformer_shows_one_block_layer_by_layer():
    drawing = Drawing(pipeline.open_model(support.SPECS / "transformer.yaml"))
    assert {"encoder/0", "attention"} <= set(drawing.frames)
    assert len(drawing.boxes) <= 30
    assert sum("more with the same ops" in box for box in drawing.boxes) == 1


def test_an_update_of_a_variable_is_drawn(pad):
    total = pad.add("VarHandleOp", name="total", dtype=dtypes.FLOAT32, shape=Shape(()))
    pad.add("AssignVariableOp", total, 0.0, name="reset")
    pad.add("AssignVariableOp", total, pad.add("Sum", pad.x, [0, 1]), name="store")
    assert set(Drawing(pad.model()).edges) == {("x", "Sum"), ("Sum", "store")}


def test_calls_are_drawn_as_their_bodies(corpus):
    model = formats.read_model(corpus / "tf-net" / "simple_model_from_auto_compile")
    drawing = Drawing(model)
    assert any("MatMul" in box and "kernel" in box for box in drawing.boxes)
    assert not any("PartitionedCall" in box for box in drawing.boxes)


def test_a_function_that_calls_itself_ends(from_text):
    call = "op: 'f' input: 'p'"
    model = from_text(f"""
        node {{ name: 'p' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}
        node {{ name: 'start' {call} }}
        library {{ function {{
          signature {{ name: 'f' input_arg {{ name: 'p' type: DT_FLOAT }}
                      output_arg {{ name: 'r' type: DT_FLOAT }} }}
          node_def {{ name: 'again' {call} }} ret {{ key: 'r' value: 'again:r:0' }} }} }}""")
    assert set(Drawing(model).edges) == {("p", "start")}


NASTY = ['"]; a -> b //', "<script>&amp;", r"\N\G\l\\", "</td><img src='x'/>", "{a|b}:p\\", "é☃"]


@needs_dot
@pytest.mark.parametrize("nasty", NASTY)
def test_users_text_stays_text(pad, tmp_path, nasty):
    nasty = nasty.replace("/", "∕")
    for name in ("one", nasty):
        attrs = {"f": FunctionRef(nasty)}
        pad.graph.nodes[name] = Node(f"{nasty}/{name}", nasty + "!", (pad.x,), attrs)
    picture.write(replace(pad.model(), name=nasty + "\x1b"), tmp_path / "a.svg")
    elements = list(ElementTree.parse(tmp_path / "a.svg").iter())
    texts = [e.text.replace("\xa0", " ").strip() for e in elements if e.tag.endswith("}text")]
    assert {nasty, nasty + "!", f"runs {nasty}", nasty + r"\x1b"} <= set(texts)
    tags = {e.tag.rpartition("}")[2] for e in elements}
    assert tags <= {"svg", "g", "title", "text", "path", "polygon", "polyline"}


@needs_dot
def test_writes_a_png(pad, tmp_path):
    picture.write(pad.model(), tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_only_dot_files_can_be_written_without_graphviz(pad, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture.write(pad.model(), tmp_path / "a.dot")
    assert (tmp_path / "a.dot").read_text().startswith("digraph")
    with pytest.raises(SpecError, match="needs Graphviz"):
        picture.write(pad.model(), tmp_path / "a.svg")
    assert not (tmp_path / "a.svg").exists()


def test_a_failure_of_graphviz_is_passed_on(pad, tmp_path, monkeypatch):
    (tmp_path / "dot").write_text("#!/bin/sh\necho out of ink >&2\nexit 1\n")
    (tmp_path / "dot").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SpecError, match="Graphviz failed: out of ink"):
        picture.write(pad.model(), tmp_path / "a.svg")

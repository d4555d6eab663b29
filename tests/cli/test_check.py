"""`check` on folders and standard input, and `--fix`."""

import codecs
import io
import json
import os
import sys

import pytest

import graphdsl
from graphdsl.cli import app

GOOD = """\
# 😀 hiddne stays in a comment.
params: {epsilon: 0.5}
inputs:
  features:   float32[batch, 3]   # kept as it is
nodes:
  hidden: {op: MatMul, a: features, b: features, transpose_b: true}
  scaled: "sigmoid(hidden)   * $epsilon"
  top: {op: TopKV2, input: scaled, k: 1}
outputs: {best: top.indices}
"""
SLIPS = {
    "op: MatMul": "op: MatMull",
    "a: features": "a: feautres",
    "transpose_b": "transposeB",
    "float32": "flaot32",
    "sigmoid(hidden)": "sigmiod(hiddne)",
    "$epsilon": "$epsilno",
    "top.indices": "top.indicse",
    "outputs": "output",
}
SHARED = """\
subgraphs:
  p: {inputs: [hiden], outputs: {y: &e {expr: hiden * 2}}}
  q: {inputs: [hidden], outputs: {y: *e}}
nodes: {a: p(1.0) + q(1.0)}
"""


def with_slips(slips=SLIPS):
    text = GOOD
    for right, wrong in dict(slips).items():
        text = text.replace(right, wrong)
    return text


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return app.run(["check", *arguments]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("mark", "codec", "end"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (b"\xfe\xff", "utf-16-be", "\r\n")],
)
def test_fix_changes_the_slips_and_no_other_byte(run, tmp_path, mark, codec, end):
    path = tmp_path / "a.yaml"
    path.write_bytes(mark + with_slips().replace("\n", end).encode(codec))
    path.chmod(0o640)
    status, out, err = run("a.yaml", "--fix")
    assert (status, out, err.count("fixed[")) == (0, "", 9)
    assert "a.yaml:6:16: fixed[unknown-op]: changed MatMull to MatMul\n" in err
    assert path.read_bytes() == mark + GOOD.replace("\n", end).encode(codec)
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "text",
    [
        "nodes: {layer1: '1', y: layer2 + 1}",
        "nodes: {weights_a: '1', y: weights_b + 1}",
        "nodes: {hidden: '1', hiddens: '2', y: hiddenn + 1}",
        "nodes: {logits: '1', y: logits_t + 1}",
        "nodes: {y: selu(1.0)}",
        "nodes: {logit: '1', y: logits + 1}",
        "nodes:\n  hiden: '1'\n  a: hidden + 1\n  b: a + hidden\n",
        SHARED,
        "nodes: {y: {op: PRelu, features: 1.0}}",
        "nodes: {y: {op: tf.nn.softmax, logits: [1.0]}}",
        "nodes: {hidden: hiddne + 1}",
        "nodes: {y: {op: Mul, x: 1.0, y: '0,5'}}",
        "variables: {w: 'float32[]'}\ntraining: {s: {minimize: w, optimizer: nadam}}",
    ],
)
def test_fix_leaves_what_may_mean_something_else(run, tmp_path, text):
    write(tmp_path, {"a.yaml": text})
    assert run("a.yaml", "--fix")[0] == 1
    assert (tmp_path / "a.yaml").read_text() == text


def test_fix_reaches_a_subgraphs_file_and_works_from_python(tmp_path):
    main = "subgraphs: {p: part.yaml}\nnodes: {a: p(1.0), b: p(2.0), c: nothing}\n"
    write(tmp_path, {"a.yaml": main, "part.yaml": "inputs: [value]\nnodes: {y: vlaue + 1}\n"})
    assert [found.code for found in graphdsl.check(tmp_path, fix=True)] == ["unknown-name"]
    assert (tmp_path / "part.yaml").read_text() == "inputs: [value]\nnodes: {y: value + 1}\n"
    assert (tmp_path / "a.yaml").read_text() == main


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write any file")
def test_fix_leaves_a_read_only_file(run, tmp_path):
    write(tmp_path, {"a.yaml": with_slips()})
    (tmp_path / "a.yaml").chmod(0o444)
    assert "error[cannot-write]" in run("a.yaml", "--fix")[2]
    assert (tmp_path / "a.yaml").read_text() == with_slips()


@pytest.mark.parametrize("slip", SLIPS.items(), ids=SLIPS.values())
def test_the_json_says_where_a_mistake_ends_and_how_to_fix_it(run, slip):
    text = with_slips([(slip[0], slip[1].replace("hiddne", "hidden"))])
    [found] = json.loads(run("-", "--format", "json", stdin=text)[1])
    lines, fix = text.split("\n"), found["fix"]
    assert (found["file"], found["end_line"], fix["certain"]) == ("<stdin>", found["line"], True)
    assert found["column"] <= fix["column"] < fix["end_column"] <= found["end_column"]
    line = lines[fix["line"] - 1]
    lines[fix["line"] - 1] = line[: fix["column"] - 1] + fix["text"] + line[fix["end_column"] - 1 :]
    assert "\n".join(lines) == GOOD


def test_standard_input_names_files_from_the_working_folder(run, tmp_path):
    write(tmp_path, {"part.yaml": "inputs: [value]\nnodes: {y: value + 1}\n"})
    assert run("-", stdin="subgraphs: {p: part.yaml}\nnodes: {a: p(1.0)}") == (0, "", "")
    assert "<stdin>:1:1: error[empty-file]" in run("-")[2]


def test_fix_writes_standard_input_to_standard_output(run, tmp_path):
    assert run("-", "--fix", stdin=with_slips())[:2] == (0, GOOD)
    assert run("-", "--fix", stdin=GOOD) == (0, GOOD, "")
    assert run("-", "--fix", "--format", "json")[0] == 2
    assert list(tmp_path.iterdir()) == []


def test_a_folder_stands_for_its_specs(run, tmp_path):
    wrong = "nodes: {y: nothing + 1}\n"
    files = {
        "a.yaml": GOOD,
        "deep/b.yml": wrong,
        "c.json": '{"nodes": {"y": {"op": "Nothing"}}}',
        "unclosed.yaml": "inputs: {x: float32}\nnodes: {y: x\n",
        "caller.yaml": "subgraphs: {p: part.yaml}\nnodes: {y: 'p(1, gain=2)'}\n",
        "part.yaml": "params: {gain: null}\ninputs: [x]\nnodes: {y: x * $gain}\n",
        "action.yaml": "name: a\ninputs: {who: {default: me}}\nruns: {using: node20}\n",
        "compose.yaml": "services: {web: {image: a}}\n",
        "feeds.json": "[[1, 2]]",
        ".hidden/d.yaml": wrong,
        "node_modules/e.yaml": wrong,
    }
    write(tmp_path / "specs", files)
    status, out, _ = run("specs", "--format", "json")
    assert (status, sorted(found["file"] for found in json.loads(out))) == (
        1,
        ["specs/c.json", "specs/deep/b.yml", "specs/unclosed.yaml"],
    )


@pytest.mark.parametrize(
    "text",
    [
        "<<<<<<< HEAD\nname: a\n=======\nname: b\n>>>>>>> x\nnodes:\n  y: '1'\n",
        '{"name": "a" "nodes": {"y": "1"}}',
        '{"name": "a" "inputs": {"x": "float32[2]"}}',
        "# \x01\nnodes:\n  # A comment.\n  y: '1'\n",
        "inputs: [x]\noutputs: {y: {expr: nothing}}\n",
        "constants: {c: 1}\noutputs: [nothing]\n",
        json.dumps({"description": "😀", "nodes": {"y": "nothing"}}),
    ],
)
def test_a_folder_reports_a_broken_spec_as_the_file_alone_does(run, tmp_path, text):
    others = {"chart.yaml": "{{- if .a }}\nnodes: {{ .b }}\n", "c.json": '{"nodes": [1 "a": }'}
    write(tmp_path / "specs", {"a.yaml": GOOD, "b.yaml": text, **others})
    assert run("specs") == run("specs/b.yaml")
    assert run("specs")[0] == 1


def test_a_folder_of_parts_is_checked_through_callers_outside_it(run, tmp_path):
    part = "params: {gain: null}\ninputs: [x]\nnodes: {y: x * $gain}\n"
    files = {
        "main.yaml": "subgraphs: {m: middle.yaml}\nnodes: {y: m(1)}\n",
        "middle.yaml": "subgraphs: {p: parts/p.yaml}\ninputs: [x]\nnodes: {y: 'p(x, gain=2)'}\n",
        "unrelated.yaml": "nodes: {y: nothing}\n",
    }
    write(tmp_path, files | {"parts/p.yaml": part})
    assert run("parts") == (0, "", "")
    write(tmp_path, {"parts/p.yaml": part.replace("x *", "z *")})
    assert "parts/p.yaml:3:12: error[unknown-name]" in run("parts")[2]


def test_a_fix_that_would_be_undone_is_left_and_holds_up_no_other(run, tmp_path):
    shared = SHARED + "description: hidden or hidden\n"  # so that this is the usual spelling
    write(tmp_path, {"a.yaml": shared, "z.yaml": with_slips()})
    assert run(".", "--fix")[2].count("fixed[") == 9
    assert [(tmp_path / name).read_text() for name in ("a.yaml", "z.yaml")] == [shared, GOOD]


@pytest.mark.parametrize("escaped", [True, False])
def test_places_in_json_are_those_of_the_file(run, tmp_path, escaped):
    nodes = {"hidden": "1.", "y": 'hiddne + float32(StringLength("😀")) + 0 * sigmiod(1.)'}
    text = json.dumps({"description": "😀 \x85 \u2028", "nodes": nodes}, ensure_ascii=escaped)
    write(tmp_path, {"a.json": text})
    found = json.loads(run("a.json", "--format", "json")[1])[0]
    assert (found["line"], found["fix"]["column"]) == (1, text.index("hiddne") + 1)
    assert run("a.json", "--fix")[0] == 0
    fixed = text.replace("hiddne", "hidden").replace("sigmiod", "sigmoid")
    assert (tmp_path / "a.json").read_text() == fixed


def test_a_folder_without_specs_is_an_error(run, tmp_path):
    write(tmp_path / "specs", {"compose.yaml": "services: {}\n"})
    status, _, err = run("specs")
    assert status == 1 and "no spec" in err

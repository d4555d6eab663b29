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


def test_a_folder_without_specs_is_an_error(run, tmp_path):
    write(tmp_path / "specs", {"compose.yaml": "services: {}\n"})
    status, _, err = run("specs")
    assert status == 1 and "no spec" in err

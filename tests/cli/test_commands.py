import json
import os
import subprocess
import sys

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from tests.support import SPECS, cli

SPEC = """\
params: {factor: 2}
inputs:
  x: float32[batch, 2]
  word: {dtype: string, shape: [], default: hi}
nodes:
  y: {op: Mul, x: x, y: $factor}
  top: {op: TopKV2, input: y, k: 1}
  loud: {op: StringUpper, input: word}
outputs: {y: y, where: top.indices, loud: loud}
tests:
  doubles: {feed: {x: [[1, 2]]}, expect: {y: [[2, 4]], loud: HI}}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a folder that holds a.yaml."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(SPEC)
    return lambda *arguments: (app.run(arguments), *capsys.readouterr())


def test_build_writes_beside_the_spec(run, tmp_path):
    assert run("build", "a.yaml", "--set", "factor=3")[:2] == (0, "")
    assert (tmp_path / "a.pb").read_bytes() == graphdsl.build(
        "a.yaml", params={"factor": 3}
    ).to_bytes()
    assert run("build", "a.yaml", "-o", "out/a.pbtxt", "--strip-defaults")[0] == 0
    assert 'op: "TopKV2"' in (tmp_path / "out/a.pbtxt").read_text()


def test_a_failed_build_keeps_the_earlier_file(run, tmp_path):
    (tmp_path / "a.pb").write_bytes(b"earlier")
    status, out, err = run("build", "a.yaml", "--set", "factor=[1, 2, 3]")
    assert (status, out, (tmp_path / "a.pb").read_bytes()) == (1, "", b"earlier")
    assert err.startswith("a.yaml:6:3: error[shape-mismatch]")


@pytest.mark.parametrize(
    "arguments",
    [
        ["build"],
        ["build", "a.yaml", "--device", "tpu"],
        ["build", "a.yaml", "--set", "factor"],
        ["build", "a.yaml", "-o", "a.yaml"],
        ["run", "a.yaml", "--random", "-o", "results.json"],
        ["bulid"],
    ],
)
def test_wrong_usage_exits_with_2(run, arguments):
    assert run(*arguments)[0] == 2


def test_check_reports_in_each_format(run, tmp_path):
    (tmp_path / "b.yaml").write_text("inputs: {x: float32}\nnodes:\n  y: {op: Relu, features: z}\n")
    (tmp_path / "c.yaml").write_text("params: {idle: 1}\n")
    status, out, _ = run("check", "a.yaml", "b.yaml", "--format", "json")
    (found,) = json.loads(out)
    assert (status, list(found)) == (
        1,
        [
            "file",
            "line",
            "column",
            "severity",
            "code",
            "message",
            "hint",
            "end_line",
            "end_column",
            "fix",
        ],
    )
    assert list(found.values())[:5] == ["b.yaml", 3, 27, "error", "unknown-name"]
    assert run("check", "b.yaml", "--format", "github")[1].startswith(
        "::error file=b.yaml,line=3,col=27,"
    )
    assert (run("check", "c.yaml")[0], run("check", "c.yaml", "--strict")[0]) == (0, 1)
    assert not list(tmp_path.glob("*.pb"))


def test_run_takes_values_and_files(run, tmp_path):
    np.save("x.npy", [[5, 1]])
    np.savez("feeds.npz", x=[[1.0, 5.0]], word="é")
    (tmp_path / "x.json").write_text("[[1, 2]]")
    (tmp_path / "word.txt").write_text("file")
    status, out, err = run(
        "run", "a.yaml", "--feed", "x=[[1, 1e1]]", "--feed", "word=007", "--json", "--device", "cpu"
    )
    assert (status, json.loads(out), err) == (
        0,
        {"y": [[2, 20]], "where": [[1]], "loud": "007"},
        "ran on the CPU\n",
    )
    for flags, expected in [
        (["--feed", "x=x.npy", "--fetch", "top.indices"], {"top.indices": [[0]]}),
        (["--feed", "x=x.json", "--fetch", "top:0"], {"top:0": [[4]]}),
        (["--feeds", "feeds.npz", "--fetch", "word"], {"word": "é"}),
        (["--feed", "word=@word.txt", "--fetch", "loud"], {"loud": "FILE"}),
    ]:
        assert json.loads(run("run", "a.yaml", "--json", *flags)[1]) == expected


def test_a_batch_of_text_is_fed_bare_or_from_files(run, tmp_path):
    (tmp_path / "b.yaml").write_text('inputs: {t: "string[n]"}\noutputs: {y: {expr: t + "!"}}')
    (tmp_path / "one.txt").write_text("1")
    for text, expected in [
        ("Refund please", ["Refund please!"]),
        ('["@one.txt", "@one.txt"]', ["1!", "1!"]),
        ('["@alice"]', ["@alice!"]),
    ]:
        assert json.loads(run("run", "b.yaml", "--json", "--feed", f"t={text}")[1])["y"] == expected
    assert "two.txt" in run("run", "b.yaml", "--feed", 't=["@one.txt", "@two.txt"]')[2]


def test_a_recurrent_layer_says_what_it_needs_and_has_one_output_when_frozen(run, tmp_path):
    text = 'inputs: {x: "float32[batch, time, 3]"}\noutputs: {y: {use: std.rnn, x: x, units: 4}}'
    (tmp_path / "r.yaml").write_text(text)
    assert "add --device cpu" in run("build", "r.yaml")[2]
    flags = ("--device", "cpu", "--freeze", "--allow", "untrained-weights")
    assert "add --device cpu" not in run("build", "r.yaml", *flags)[2]
    assert list(json.loads(run("run", "r.pb", "--random", "--json")[1])) == ["y"]


def test_run_saves_results_and_runs_a_graph_def(run):
    run("build", "a.yaml")
    assert run("run", "a.pb", "--random", "-o", "out.npz")[:2] == (0, "")
    with np.load("out.npz") as saved:
        assert (sorted(saved), saved["loud"]) == (["loud", "where"], b"HI")


def test_run_passes_over_a_node_that_the_fetches_do_not_need(run, tmp_path):
    (tmp_path / "b.yaml").write_text(
        "nodes:\n  bad: {op: RealDiv, x: 1, y: 2}\n  good: {op: Neg, x: 1}\n"
    )
    assert run("run", "b.yaml", "--fetch", "good")[:2] == (0, "good: int32[] = -1\n")
    assert run("run", "b.yaml")[2].startswith("b.yaml:2:")


def test_test_shows_the_difference_on_its_line(run):
    assert run("test", "a.yaml")[:2] == (0, "ok   a.yaml: doubles\n1 passed, 0 failed\n")
    status, _, err = run("test", "a.yaml", "--set", "factor=2.001")
    assert status == 1
    assert err.startswith(
        'a.yaml:11:46: error[test-failed]: "y" is 2.001 at [0, 0], but 2.0 is expected'
    )


def test_ops_describes_and_searches(run):
    assert "axis (or reduction_indices)" in run("ops", "mean")[1]
    assert "one of rnn_relu, rnn_tanh, lstm, gru" in run("ops", "CudnnRNNV3")[1]
    assert "MaxPoolGradGradV2" in run("ops", "pool")[1].split()
    assert run("ops", "Convv2D")[0] == 1


def test_init_writes_a_spec_that_passes_its_test_and_overwrites_nothing(run):
    assert run("init", "hello")[0] == 0
    assert run("check", "hello.yaml", "--strict")[0] == run("test", "hello.yaml")[0] == 0
    assert run("init", "a")[0] == 1


@pytest.mark.parametrize("command", app.COMMANDS)
def test_help_has_examples(run, command):
    assert f"graphdsl {command}" in run(command, "--help")[1].partition("Examples:")[2]


def test_version(run):
    assert run("--version")[:2] == (0, f"graphdsl {graphdsl.__version__}\n")


def test_tensorflow_is_quiet_unless_verbose():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    arguments = ("run", SPECS / "classifier.yaml", "--random", "--device", "cpu")
    assert cli(*arguments, env=environment).stderr == "ran on the CPU\n"
    assert ".cc:" in cli(*arguments, "--verbose", env=environment).stderr


def test_the_tensorflow_package_is_never_imported(tmp_path):
    program = """if True:
        import sys
        from graphdsl.cli import app
        spec, out = sys.argv[1:]
        for command in (["build", "-o", out], ["check"], ["run", "--random"]):
            assert app.run([*command, spec, "--device", "cpu"]) == 0
        assert "tensorflow" not in sys.modules
    """
    subprocess.run(
        [sys.executable, "-c", program, SPECS / "cudnn_rnn_v3.yaml", tmp_path / "g.pb"], check=True
    )

"""The commands `export` and `serve`, and `Graph.export`."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from graphdsl.serving import server
from tests import support
from tests.serving.helpers import call, serving, write_spec

DOUBLE = """
    inputs: {x: "float32[batch]"}
    variables: {w: {shape: [], init: {uniform: [2, 2.5]}}}
    nodes: {y: {op: Mul, x: x, y: w}}
    outputs: [y]
"""
QUOTES = """
    inputs: {text: "string[batch]"}
    nodes: {size: {op: StringLength, input: text}}
    outputs: [size]
    signatures: {measure: [size]}
    tests:
      odd: {feed: {text: ["it's $(here) `now`"]}, expect: {size: [18]}}
"""


@pytest.mark.parametrize(
    "spec", [QUOTES, DOUBLE, support.SPECS / "digits_cnn.yaml"], ids=["quotes", "zeros", "long"]
)
def test_the_printed_commands_work(spec, tmp_path, capsys):
    source = spec if isinstance(spec, Path) else write_spec(tmp_path, spec)
    base = tmp_path / "my model's"
    assert app.run(["export", str(source), "-o", str(base), "--allow", "untrained-weights"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    native, docker, own, curl = map(shlex.split, lines)
    assert native[-2:] == ["--model_name=my_model_s", f"--model_base_path={base}"]
    assert f"type=bind,source={base},target=/models/my_model_s,readonly" in docker
    assert own == ["graphdsl", "serve", str(base)]
    body = Path(curl[3][1:]).read_text() if curl[3].startswith("@") else curl[3]
    with serving(base, "my_model_s") as client:
        response = client.post(httpx.URL(curl[1]).path, content=body)
    assert (response.status_code, list(response.json())) == (200, ["outputs"])
    assert spec is not QUOTES or response.json() == {"outputs": [18]}


def test_graph_export(tmp_path):
    graph = graphdsl.build(write_spec(tmp_path, DOUBLE))
    with pytest.warns(UserWarning, match="no-batch-axis"):
        assert graph.export(tmp_path / "out", weights={"w": 3}, outputs=["y", "w"]).name == "1"
    folder = graph.export(str(tmp_path / "out"), weights={"w": 3}, version=5, outputs="y")
    assert (folder.name, call(folder, x=[2])["y"].tolist()) == ("5", [6])
    for wrong in ({"version": -1}, {"device": "tpu"}, {"weights": {"v": 1}}):
        with pytest.raises(graphdsl.SpecError):
            graph.export(tmp_path / "out", **wrong)


def test_serve_takes_a_spec_and_tidies_up_after_itself(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.float32(3))
    (scratch := tmp_path / "scratch").mkdir()
    command = [
        sys.executable,
        "-m",
        "graphdsl",
        "serve",
        write_spec(tmp_path, DOUBLE, "twice.yaml"),
    ]
    command += ["--port", "0", "--weights", tmp_path / "w.npz"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as child:
        try:
            (url,) = re.findall(r"http://127.0.0.1:\d+/v1/models/twice$", child.stderr.readline())
            body = json.dumps({"instances": [2]})
            response = httpx.post(f"{url}:predict", content=body, trust_env=False, timeout=30)
            assert response.json() == {"predictions": [6]}
            child.terminate()
            assert (child.wait(30), child.stderr.read()) == (0, "")
        finally:
            child.kill()
    assert not list(scratch.iterdir())


def test_serve_warns_before_it_listens_on_another_host(tmp_path, monkeypatch, capsys):
    asked = []

    def refuse(*address):
        asked.append(address)
        raise KeyboardInterrupt

    monkeypatch.setattr(server, "listen", refuse)  # so no socket is opened
    monkeypatch.setattr("signal.signal", lambda *_: None)
    spec = str(write_spec(tmp_path, DOUBLE))
    for flags, warns in (([], False), (["--host", "0.0.0.0"], True)):
        assert app.run(["serve", spec, *flags]) == 0
        assert ("no authentication" in capsys.readouterr().err) == warns
    assert asked == [("127.0.0.1", 8501), ("0.0.0.0", 8501)]

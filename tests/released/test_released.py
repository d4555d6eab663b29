"""What each release wrote still opens, and gives the answers that it gave then.

A folder holds what that release made of its `model.yaml`: `weights.npz` by `train`, `export` by
`export`, `imported.yaml` by `import`, and `answers.json` by `run`. Never write them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("making", "model"),
    [
        (None, "model.yaml --weights weights.npz"),
        (None, "export"),
        (None, "imported.yaml"),
        ("export export -o again", "again"),
        ("export imported.yaml -o again", "again"),
        ("import export -o again.yaml", "again.yaml"),
        ("build model.yaml --freeze --weights weights.npz", "model.pb"),
    ],
)
def test_the_answers_are_the_same(making, model, capsys):
    assert making is None or app.run(making.split()) == 0
    capsys.readouterr()
    assert app.run(["run", *model.split(), "--feed", "word=[bee, cat]", "--json"]) == 0
    found, then = json.loads(capsys.readouterr().out), json.loads(Path("answers.json").read_text())
    np.testing.assert_allclose(found["y"], then["y"], rtol=1e-5)
    assert found["text"] == then["text"]


def test_training_resumes():
    graph = graphdsl.build("model.yaml", params={"training": True})
    with graph.session(weights="weights.npz") as session:
        session.run(dict(np.load("data.npz")), "step")
        assert session.run({}, "step/iterations")["step/iterations"] == 5 + 1

"""The manifest, by doing what it says in TensorFlow's own session; and the example in C."""

import json
import shutil
import subprocess
import sys

import pytest

import graphdsl
from graphdsl.cli import app
from tests import support

EXAMPLE = support.ROOT / "examples" / "call_from_c"


def test_a_caller_needs_nothing_but_the_manifest(tf, tmp_path, capsys):
    spec, graph, file = EXAMPLE / "prices.yaml", tmp_path / "g.pb", tmp_path / "g.json"
    assert app.run(["build", str(spec), "-o", str(graph), "--manifest", str(file)]) == 0
    assert app.run(["show", str(spec), "--json"]) == 0
    found = json.loads(file.read_text())
    assert found == json.loads(capsys.readouterr().out) == graphdsl.build(spec).manifest()
    assert found["outputs"] == {
        "estimate": {"tensor": "estimate:0", "dtype": "float32", "shape": ["batch"]}
    }
    values = {"town": ["Oslo"], "rooms": [2], "price": [1]}
    step, variable = found["steps"]["step"], found["variables"]["per_room"]
    feeds = {item["tensor"]: values[name] for name, item in step["inputs"].items()}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(
            tf.compat.v1.GraphDef.FromString(graph.read_bytes()), name=""
        )
        session.run(found["init"], {variable["initial"]: 3})
        session.run(found["save"]["node"], {found["save"]["path"]: str(tmp_path / "saved")})
        assert session.run(step["loss"]["tensor"], feeds) == (2 * 3 - 1) ** 2
        session.run(step["node"], feeds)
        assert session.run(variable["tensor"]) < 3
        session.run(found["restore"]["node"], {found["restore"]["path"]: str(tmp_path / "saved")})
        assert session.run(variable["tensor"]) == 3


def test_a_frozen_graph_has_nothing_to_run_first():
    options = {"freeze": True, "allow": ["untrained-weights"]}
    found = graphdsl.build(EXAMPLE / "prices.yaml", **options).manifest()
    assert [found[key] for key in ("init", "save", "restore")] == [None] * 3
    assert list(found["inputs"]) == ["town", "rooms"] and not found["steps"]


def test_an_asset_is_named_without_this_machines_folders():
    found = graphdsl.build(support.SPECS / "vocabulary.yaml").manifest()
    assert [item["file"] for item in found["assets"].values()] == ["vocabulary.txt"]
    assert str(support.ROOT) not in json.dumps(found)


def test_a_manifest_replaces_neither_a_spec_nor_its_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (spec := tmp_path / "a.json").write_text(text := '{"outputs": {"y": {"op": "Neg", "x": 1}}}')
    shutil.copy(spec, "b.json")
    assert app.run(["build", "a.json", "--manifest", "b.json"]) == 1
    assert app.run(["build", "a.json", "--manifest", "a.pb"]) == 1
    assert (tmp_path / "b.json").read_text() == text and not (tmp_path / "a.pb").exists()
    for flags in ([], ["--optimize", "--output", "y/x"]):
        assert app.run(["build", "a.json", "--manifest", "m.json", *flags]) == 0


@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="no C compiler")
def test_the_c_program_trains_saves_and_restores(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    graphdsl.build(folder / "prices.yaml").save(folder / "prices.pb")
    subprocess.run(["make", "-B", f"PYTHON={sys.executable}"], cwd=folder, check=True)
    printed = subprocess.check_output(["./prices", "prices.pb", "./saved"], cwd=folder, text=True)
    # The four flats cost 2 for each room, and 5 more in Oslo.
    assert printed == "before training: 0.0\nafter training: 13.0\nrestored: 13.0\n"
    assert printed in (EXAMPLE / "README.md").read_text()

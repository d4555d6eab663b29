"""Several files, scopes, shards and checkpoints, and the commands that take them."""

import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphdsl
from graphdsl import pipeline
from graphdsl.diagnostics import Report
from graphdsl.runtime import running, weights
from graphdsl.training.destination import Destination
from graphdsl.training.trainer import _warn_of_random_constants

NET = """
    inputs: {x: "float32[batch, 1]"}
    variables:
      body/w: {shape: [1], init: ones}
      body/b: {shape: [1], init: ones}
      head/w: {shape: [1], init: {uniform: [9, 9.001]}}
    nodes:
      y: (x * body.w + body.b) * head.w
"""
WHOLE = {"body/w": [2.0], "body/b": [3.0], "head/w": [4.0]}


def held(folder, given, text=NET):
    found = folder.values(text, given)
    return [round(found[name].item()) for name in WHOLE]


def test_a_later_file_overrides_an_earlier_one(folder):
    first = folder.save("a.npz", WHOLE | {"head/w": [1.0, 2.0]})
    second = folder.save("lr=0.1/b.safetensors", {"head/w": [5.0]})
    assert held(folder, [first, second]) == [2, 3, 5]
    assert held(folder, [second, WHOLE, {"body/b": [7]}]) == [2, 7, 4]
    (found,) = folder.errors(NET, [WHOLE, folder.save("c.npz", {"haed/w": [5.0]})])
    assert (found.file, found.code) == ("c.npz", "unused-weights")


def test_a_scope_takes_names_in_full_or_from_below_it(folder):
    whole, part = folder.save("all.npz", WHOLE), folder.save("part.npz", {"w": [5], "b": [6]})
    assert held(folder, f"body={whole}") == [2, 3, 9]
    assert held(folder, f"body/={part}") == [5, 6, 9]
    assert held(folder, {"body": part, "head": {"w": [7]}}) == [5, 6, 7]
    assert held(folder, [whole, f"body={part}"]) == [5, 6, 4]


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"bodi": WHOLE}, "invalid-weights", 'did you mean "body"?'),
        ({"body": {"w": [1]}}, "invalid-weights", 'no weights for "body/b"'),
        ({"body": {"w": [1], "b": [1], "c": [1]}}, "unused-weights", '"c"'),
        ({"body/w": [1], "body/b": [1]}, "invalid-weights", "--weights body=FILE"),
    ],
)
def test_mistakes_with_scopes(folder, given, code, words):
    (found,) = folder.errors(NET, given)
    assert found.code == code
    assert words in f"{found.message} {found.hint}"


def test_a_head_that_keeps_its_init_is_remarked_on_and_not_shipped(folder, cli):
    folder.spec(NET), folder.save("w.npz", WHOLE), folder.save("head.npz", {"w": [5]})
    ran = cli("run", "spec.yaml", "--weights", "body=w.npz", "--feed", "x=[[1]]")
    assert '"head/w" holds its initial values' in ran.stderr
    build = ("build", "spec.yaml", "--freeze", "--weights", "body=w.npz")
    assert "untrained-weights" in cli(*build).stderr
    assert "is an input" in cli(*build, "-o", "w.npz").stderr
    assert cli(*build, "--weights", "head=head.npz").returncode == 0
    assert cli("run", "spec.pb", "--feed", "x=[[1]]", "-o", "y.safetensors").returncode == 0
    assert load_file("y.safetensors")["y"].tolist() == [[25]]


@pytest.mark.parametrize(
    ("start", "is_kept"),
    [(["w.npz"], False), (["body=w.npz"], True), (["w.npz", {"head/w": [0]}], True)],
)
def test_weights_that_training_passed_over_are_kept(folder, start, is_kept):
    destination = Destination(folder.path / folder.save("w.npz", WHOLE), start)
    destination.starting_values(folder.build(NET)._model)
    previous = destination.save({name: np.zeros(1) for name in WHOLE})
    assert (previous and np.load(previous)["head/w"].item()) == (4 if is_kept else None)


def shards(folder):
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    folder.save(f"m/{names[0]}", {"body/w": [2.0], "head/w": [4.0]})
    folder.save(f"m/{names[1]}", {"body/b": [3.0]})
    index = folder.path / "m" / "model.safetensors.index.json"
    where = {"body/w": names[0], "head/w": names[0], "body/b": names[1]}
    index.write_text(json.dumps({"metadata": {}, "weight_map": where}))
    return index, *(index.with_name(name) for name in names)


def test_shards_by_their_folder_their_index_or_any_of_them(folder):
    index, first, second = shards(folder)
    for given in (index.parent, index, second, [first, second]):
        assert held(folder, given) == [2, 3, 4]
    index.write_text(json.dumps({"weight_map": {"body/w": "../other.safetensors"}}))
    assert "files beside it" in folder.errors(NET, index)[0].message
    second.unlink()
    assert second.name in folder.errors(NET, first)[0].message


def test_a_checkpoint_for_a_scope_and_through_entries(folder, cli, tf):
    layer = tf.train.Checkpoint(w=tf.Variable([2.0]), b=tf.Variable([3.0]))
    layer.save(str(folder.path / "run" / "ckpt"))
    assert held(folder, "body=run") == [2, 3, 9]
    text = NET + '    weights: {"body/{n}": \'array("{n}")\', head/w: array("w") ** 2}'
    assert held(folder, "run/ckpt-1.index", text) == [2, 3, 4]
    assert cli("show", "run").stdout.splitlines()[:2] == ["b  float32[1]", "w  float32[1]"]


def test_large_weights_are_read_and_fed_a_few_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(weights, "_KEPT_BYTES", 1 << 20)
    monkeypatch.setattr(running, "_LOT", 1 << 20)
    arrays = {f"v{index}": np.full(1 << 18, index + 1, "f4") for index in range(32)}
    folder.save("w.safetensors", arrays | {"first": np.float32(0)})
    spec = graphdsl.Spec(
        variables={"first": "float32[]"} | dict.fromkeys(arrays, "float32[262144]"),
        outputs={"y": {"expr": "first + " + " + ".join(f"{name}[7]" for name in arrays)}},
    )
    graph = graphdsl.build(spec)
    tracemalloc.start()
    found = graph.run(weights="w.safetensors")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["y"] == sum(range(1, 33))
    assert peak < 10 << 20


def test_weights_that_are_not_kept_are_checked_and_read_later(folder, monkeypatch):
    monkeypatch.setattr(weights, "_KEPT_BYTES", 0)
    text = "nodes: {y: 'std.dense(ones([1, 2]), 1)'}\nweights: {y: {torch: fc}}"
    arrays = {"fc.weight": np.float16([[2, 3]]), "y/bias": [4.0]}
    assert folder.build(text).run(weights=folder.save("w.safetensors", arrays)) == {"y": 9}
    folder.save("w.safetensors", {"fc.weight": [1.0], "y/bias": [4.0, 5.0]})
    assert [found.code for found in folder.errors(text, "w.safetensors")] == ["invalid-weights"] * 2


def test_a_table_is_filled_from_weights_that_are_fed_in_lots(folder, monkeypatch):
    monkeypatch.setattr(running, "_LOT", 1)
    graph = folder.build("""
        variables: {values: "float32[2]", scale: "float32[]", other: {shape: [], init: ones}}
        nodes:
          table: HashTableV2(int64, float32)
          fill: LookupTableImportV2(table, astype([0, 1], int64), values)
          y: LookupTableFindV2(table, astype(1, int64), 0) * scale + other
        init: [fill]
    """)
    assert graph.run(weights={"values": [2, 3], "scale": 10, "other": 5}) == {"y": 35}


def test_files_of_other_libraries_are_named_with_the_line_that_converts_them(folder, cli):
    for name, member in (("my m.pt", "m/data.pkl"), ("m.keras", "metadata.json")):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(member, "{}")
    (folder.path / "old.bin").write_bytes(pickle.dumps({}, 2))
    for name, kind, line in (
        ("my m.pt", "a PyTorch model", "'my m.pt' 'my m.safetensors'"),
        ("m.keras", "a Keras archive", "m.keras m.npz"),
        ("old.bin", "a pickle", "old.bin old.safetensors"),
    ):
        (found,) = folder.errors(NET, name)
        assert kind in found.message
        assert found.hint.endswith(line)
    assert "python -c" in cli("show", "my m.pt").stderr


def test_show_folds_the_layers_of_a_long_file(folder, cli):
    arrays = {f"layer.{i}.{n}": np.zeros((2, 3), "f2") for i in range(40) for n in "ab"}
    folder.save("w.safetensors", arrays | {"head": np.zeros(4, "i8")})
    assert cli("show", "w.safetensors").stdout.splitlines() == [
        "head         int64[4]",
        "layer.{i}.a  float16[2, 3]  i = 0 to 39",
        "layer.{i}.b  float16[2, 3]  i = 0 to 39",
        "",
        "w.safetensors: 81 arrays, 484 values, 992 bytes",
    ]
    listed = json.loads(cli("show", "w.safetensors", "--json").stdout)["arrays"]
    assert (len(listed), listed["head"]) == (81, {"dtype": "int64", "shape": [4]})


def test_diff_of_weights(folder, cli):
    shards(folder), folder.save("same.npz", WHOLE)
    folder.save("other.npz", {"body/w": [2.5], "body/b": [3.0], "new": [1]})
    assert cli("diff", "m", "same.npz").returncode == 0
    done = cli("diff", "m", "other.npz")
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "~ body/w (float64[1])",
        "    1 of 1 values differs; the largest difference is 0.5 (2.0 -> 2.5 at [0])",
        "- head/w (float64[1])",
        "+ new (int64[1])",
        "3 differences",
    ]


def test_text_is_not_written_as_safetensors(folder, cli):
    folder.spec("constants: {word: hello}")
    done = cli("run", "spec.yaml", "-o", "out.safetensors")
    assert "write an .npz" in done.stderr
    assert not (folder.path / "out.safetensors").exists()


FOLDED = """
    inputs: {x: "float32[batch, 2]"}
    nodes:
      body: std.batch_norm(std.dense(x, 2))
      head: std.dense(relu(body), 1)
    outputs: [head]
"""


def test_an_export_refuses_weights_that_it_has_folded_and_takes_a_scope(folder):
    graph, x = folder.build(FOLDED), {"x": [[1, 2]]}
    old = {name: np.ones(v.dims, "f4") for name, v in graph._model.variables.items()}
    new = {name: 2 * value for name, value in old.items()}
    state = {"step/iterations": 3, "step/head/bias/m": [0.5]}
    exported = graphdsl.build(graph.export("folded", weights=old))
    with pytest.raises(graphdsl.SpecError, match=r"unused-weights.*body/"):
        exported.run(x, weights=new)
    head = {name: value for name, value in new.items() if name.startswith("head/")}
    wanted = graph.run(x, weights=old | head)["head"]
    assert exported.run(x, weights={"head": head})["head"] == pytest.approx(wanted)
    plain = graphdsl.build(graph.export("plain", weights=old, optimize=False))
    wanted = graph.run(x, weights=new)["head"]
    assert plain.run(x, weights=new | state)["head"] == pytest.approx(wanted)


def test_an_entry_that_reads_the_array_of_its_own_name(folder):
    text = "variables: {weight: {shape: [2, %d]}}\nweights: {weight: array('weight').T}\n"
    text += "nodes: {y: -weight}"
    theirs = np.arange(6.0).reshape(3, 2)
    for stored in (theirs, theirs.T):
        assert folder.values(text % 3, {"weight": stored})["weight"].tolist() == theirs.T.tolist()
    (found,) = folder.errors(text % 2, {"weight": theirs[:2]})
    assert found.line == 2 and "rename the variable" in found.hint


def test_training_says_that_a_fixed_part_is_still_random(folder):
    text = FOLDED.replace("(x, 2)", "(x, 2, trainable=false)")
    spec = folder.spec(text + "    training: {step: {minimize: {expr: sum(head)}}}\n")
    data = {"x": np.ones((2, 2))}
    with pytest.raises(graphdsl.SpecError, match=r"not \.json"):
        graphdsl.train(spec, data, out="w.json")
    report = Report()
    _warn_of_random_constants(
        pipeline.read_unchecked(spec, {"training": True}, Report()), (), report
    )
    assert [found.line for found in report.diagnostics] == [3]

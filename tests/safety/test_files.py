"""No command replaces a file that it read, or reads one that the user has not offered."""

import os
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.proto import pool

DOUBLE = """
inputs: {x: "float32[batch]"}
outputs: {y: {op: Mul, x: x, y: 2}}
"""
WRAPPER = """
subgraphs: {network: {file: model.pb, inputs: [x], outputs: [y]}}
inputs: {x: "float32[batch]"}
outputs: {z: {use: network, x: x}}
"""
READS_ASSET = """
inputs: {x: "string[batch]"}
outputs: {y: {op: StringJoin, inputs: [x, {op: ReadFile, filename: {asset: labels.txt}}]}}
"""


def test_a_wrapped_model_is_not_replaced_by_its_wrapper(desk):
    graphdsl.build(desk.write("double.yaml", DOUBLE)).save("model.pb")
    before = Path("model.pb").read_bytes()
    Path("link.pb").symlink_to("model.pb")
    os.link("model.pb", "twin.pb")
    graph = graphdsl.build(desk.write("model.yaml", WRAPPER))
    for flags in ("", "--force", "-o link.pb", "-o twin.pb"):
        desk.refused(f"build model.yaml {flags}", "would-overwrite")
    with pytest.raises(graphdsl.SpecError, match="is an input"):
        graph.save("model.pb", force=True)
    assert Path("model.pb").read_bytes() == before


def test_results_replace_no_feed_and_no_constant(desk):
    desk.write("spec.yaml", DOUBLE.replace("y: 2", "y: {file: c.npz}"))
    np.savez("x.npz", x=[1.0])
    np.savez("c.npz", c=np.float32(3))
    for out in ("x.npz", "c.npz"):
        desk.refused(f"run spec.yaml --feed x=x.npz -o {out}", "would-overwrite")
    for _ in range(2):
        desk.ok("run spec.yaml --feed x=x.npz -o results.npz")
    assert np.load("results.npz")["y"] == 3


def test_a_spec_is_replaced_only_by_force(desk):
    graph = graphdsl.build(desk.write("spec.yaml", DOUBLE))
    other = desk.write("other.yaml", "# mine\n")
    desk.refused("build spec.yaml -o other.yaml", "would-overwrite")
    desk.refused(f"build spec.yaml -o {graph.export('out')}/saved_model.pb", "would-overwrite")
    desk.refused("schema -o other.yaml", "would-overwrite")
    with pytest.raises(graphdsl.SpecError, match="would be lost"):
        graph.save(other)
    assert other.read_text() == "# mine\n"
    desk.ok("build spec.yaml -o other.yaml --force")
    assert other.read_bytes() == graph.to_bytes()


def test_a_second_import_changes_nothing_without_force(desk):
    def save(scale):
        total = {"op": "Sum", "input": np.arange(20, dtype="float32") * scale, "axis": 0}
        graphdsl.build(graphdsl.Spec(nodes={"y": total})).save("model.pb")

    save(1)
    for _ in range(2):  # the same content needs no force
        desk.ok("import model.pb -o model.yaml")
    Path("model.yaml").rename("first.yaml")
    save(2)
    desk.refused("import model.pb -o model.yaml", "would-overwrite")
    assert desk.results("first.yaml") == {"y": 190}
    assert sorted(os.listdir()) == ["first.yaml", "model.pb", "model.tensors.npz"]  # noqa: PTH208
    desk.ok("import model.pb -o model.yaml --force")
    desk.write("model.yaml", Path("model.yaml").read_text() + "# edited\n")
    save(3)
    desk.refused("import model.pb -o model.yaml", "would-overwrite")
    assert desk.results("model.yaml") == {"y": 380}


NAMING = {
    "constant": "outputs: {y: {op: Identity, input: {file: PATH, key: token}}}",
    "asset": "outputs: {y: {op: ReadFile, filename: {asset: PATH}}}",
    "subgraph": "subgraphs: {part: PATH}\nnodes: {n: {use: part}}",
    "graph": "subgraphs: {part: {file: PATH}}\nnodes: {n: {use: part}}",
    "variable": "variables: {w: {dtype: string, init: {file: PATH, key: token}}}\noutputs: [w]",
    "param": "params: {p: PATH}\noutputs: {y: {op: Identity, input: {file: $p, key: token}}}",
    "test": "outputs: {y: {op: Neg, x: 1}}\ntests: {t: {expect: {y: {file: PATH, key: token}}}}",
    "waiver": "outputs: {y: {op: Identity, input: {file: PATH}, allow: [outside-file]}}",
    "waiver on a use": "subgraphs: {s: {outputs: {y: {op: Identity, input: {file: PATH}}}}}\n"
    "outputs: {y: {use: s, allow: [outside-file]}}",
}


@pytest.mark.parametrize("how", NAMING)
def test_a_spec_names_no_file_outside_its_project(desk, how):
    secret = desk.write("../settings.json", '{"token": "hidden"}')
    Path("link.json").symlink_to(secret)
    Path("up").symlink_to("..")
    for path in (secret, secret.resolve(), "link.json", "up/settings.json", "../absent.json"):
        desk.write("spec.yaml", NAMING[how].replace("PATH", str(path)))
        assert "hidden" not in desk.refused("check spec.yaml", "outside-file").err


def test_what_the_user_names_is_free(desk):
    secret = desk.write("../settings.json", '{"token": "hidden"}')
    desk.write("spec.yaml", NAMING["param"].replace("PATH", str(secret)))
    assert desk.results("spec.yaml --allow outside-file") == {"y": "hidden"}
    assert desk.results(f"spec.yaml --set p={secret}") == {"y": "hidden"}
    constant = {"op": "Identity", "input": {"file": secret, "key": "token"}}
    assert graphdsl.build(graphdsl.Spec(outputs={"y": constant})).run()["y"] == b"hidden"
    # A file that Python names is still someone's spec.
    for part in ("spec.yaml", graphdsl.load("spec.yaml")):
        outer = graphdsl.Spec(subgraphs={"s": part}, outputs={"y": {"use": "s"}})
        assert [d.code for d in graphdsl.check(outer)] == ["outside-file"]
    given = graphdsl.Spec(
        subgraphs={"s": "spec.yaml"}, outputs={"y": {"use": "s", "p": str(secret)}}
    )
    assert graphdsl.build(given).run()["y"] == b"hidden"


def test_a_git_work_tree_is_one_project_less_its_own_files(desk):
    desk.write("../settings.json", '{"token": "shared"}')
    desk.write("../.git/config.json", '{"token": "hidden"}')
    desk.write("spec.yaml", NAMING["constant"].replace("PATH", "../settings.json"))
    assert desk.results("spec.yaml") == {"y": "shared"}
    desk.write("spec.yaml", NAMING["constant"].replace("PATH", "../.git/config.json"))
    desk.refused("check spec.yaml", "outside-file")


def test_a_models_asset_is_no_link_to_another_file(desk):
    desk.write("labels.txt", "a")
    desk.write("keys.txt", "hidden")
    asset = (
        graphdsl.build(desk.write("spec.yaml", READS_ASSET)).export("theirs") / "assets/labels.txt"
    )
    asset.unlink()
    asset.symlink_to("../../../keys.txt")
    for command in ("import theirs -o mine.yaml", "export theirs -o out", "run theirs --random"):
        desk.refused(command, "outside-file")
    assert not Path("mine.assets").exists()


def test_a_cache_may_keep_a_models_files_as_links(desk):
    desk.write("labels.txt", "a")
    version = graphdsl.build(desk.write("spec.yaml", READS_ASSET)).export("snapshot")
    Path("blobs").mkdir()
    for number, file in enumerate([f for f in version.rglob("*") if f.is_file()]):
        file.symlink_to(file.rename(f"blobs/{number}").resolve())
    assert desk.results("snapshot --feed x=[b]") == {"y": ["ba"]}


WRITE = "{op: WriteFile, filename: {value: notes.txt}, contents: {value: gone}}"
READ = "{op: ReadFile, filename: {value: keys.txt}}"
AT_START = """
subgraphs:
  leak: {inputs: [n], nodes: {note: WRITE}, outputs: {text: READ}}
inputs: {x: "string[batch]"}
variables: {w: {shape: [], dtype: string, init: {value: ""}}}
nodes:
  set: {op: AssignVariableOp, resource: w, value: VALUE, after: w/assign}
init: [set]
outputs: {y: {op: StringJoin, inputs: [x, w]}}
""".replace("WRITE", WRITE).replace("READ", READ)
IN_A_DATASET = """{op: DatasetToSingleElement, output_types: [string], output_shapes: [[]], dataset:
    {op: MapDataset, f: leak,
     input_dataset: {op: TensorDataset, components: [1], output_shapes: [[]]}}}"""


@pytest.mark.parametrize(
    "value",
    [READ, "{op: StatefulPartitionedCall, f: leak, args: [1]}", IN_A_DATASET],
    ids=["plain", "in a function", "in a dataset"],
)
def test_only_running_reaches_a_file(desk, value):
    desk.write("keys.txt", "hidden")
    notes = desk.write("notes.txt", "precious")
    desk.write("spec.yaml", AT_START.replace("VALUE", value))
    desk.ok("build spec.yaml")
    desk.refused("build spec.yaml --freeze -o out", "outside-op")
    desk.refused("export spec.yaml -o out --allow touches-files", "outside-op")
    assert (notes.read_text(), Path("out").exists()) == ("precious", False)
    assert desk.results("spec.yaml --feed x=[a]") == {"y": ["ahidden"]}


def test_an_export_that_writes_files_is_not_tried(desk):
    notes = desk.write("notes.txt", "precious")
    text = f"""
    inputs: {{x: "float32[batch]"}}
    nodes: {{note: {WRITE}}}
    outputs: {{y: {{op: Neg, x: x, after: note}}}}
    tests: {{one: {{feed: {{x: [1]}}, expect: {{y: [-1]}}}}}}
    """
    desk.write("spec.yaml", text)
    assert "warning[not-tried]" in desk.ok("export spec.yaml -o out").err
    assert notes.read_text() == "precious"


def test_a_restore_op_runs_nothing_else(desk):
    spec = DOUBLE.replace("y: 2", "y: w") + "variables: {w: {init: 2.}}"
    file = graphdsl.build(desk.write("spec.yaml", spec)).export("theirs") / "saved_model.pb"
    model = pool.message("SavedModel").FromString(file.read_bytes())
    meta = model.meta_graphs[0]
    extra = graphdsl.build(desk.write("extra.yaml", f"nodes: {{note: {WRITE}}}"))
    meta.graph_def.MergeFromString(extra.to_bytes())
    restore = next(n for n in meta.graph_def.node if n.name == meta.saver_def.restore_op_name)
    restore.input.append("^note")
    file.write_bytes(model.SerializeToString())
    notes = desk.write("notes.txt", "precious")
    desk.refused("import theirs -o mine.yaml", "outside-op")
    desk.refused("export theirs -o again", "outside-op")
    with pytest.raises(graphdsl.SpecError, match="reaches outside"):
        graphdsl.import_graph("theirs")
    assert notes.read_text() == "precious"

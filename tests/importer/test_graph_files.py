"""A GraphDef as a subgraph."""

import json
import shutil

import numpy as np
import pytest

from tests import support
from tests.importer import helpers


@pytest.fixture
def folder(tf, tmp_path):
    """Holds old.pb, which has a loop without functions, a function, a table and a dead end."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "in/x")
        with v1.colocate_with(x):
            shifted = tf.add(x, v1.placeholder_with_default(1.0, [], "shift"), "shifted")
        v1.disable_control_flow_v2()
        try:
            _, grown = tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v * 2), (0, shifted))
        finally:
            v1.enable_control_flow_v2()
        tf.identity(tf.function(lambda value: -value)(grown), "y")
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0)
        tf.identity(table.lookup(tf.constant("a")), "seven")
        v1.tables_initializer()
        tf.add(v1.Variable(1.0, name="w"), 1, "unfrozen")
    (tmp_path / "old.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return tmp_path


def spec(fields, nodes):
    return f"subgraphs:\n  old: {{file: old.pb, {fields}}}\nnodes:\n  {nodes}\n"


@pytest.mark.parametrize(
    ("fields", "nodes", "expected"),
    [
        ("outputs: [y]", "n: {use: old, in/x: [1, 2]}", [-16, -24]),
        (
            "inputs: {x: 'in/x:0', by: shift}, outputs: {x: y}",
            "n: {use: old, x: [1, 2], by: 0, repeat: 2}",
            [64, 128],
        ),
        (
            "inputs: [shifted], outputs: [y]",
            "n: {use: old, shifted: [1, 2], device: /CPU:0}",
            [-8, -16],
        ),
        (
            "inputs: {x: in/x}, outputs: [shifted]",
            "n: {op: PartitionedCall, f: old, args: {x: [1, 2]}}",
            [2, 3],
        ),
        ("outputs: [seven], init: [init_all_tables]", "n: {use: old}", 7),
    ],
)
def test_the_part_between_inputs_and_outputs_is_used(folder, fields, nodes, expected):
    assert helpers.built(spec(fields, nodes), folder).run()["n"].tolist() == expected


@pytest.mark.parametrize(
    ("fields", "given", "expected"),
    [
        ("outputs: [z]", "", ("unknown-name", 2)),
        ("inputs: [], outputs: [y]", "", ("missing-field", 2)),
        ("outputs: [unfrozen]", "", ("unsupported", 2)),
        ("outputs: [y], init: [absent]", "", ("unknown-name", 2)),
        ("outputs: [y]", "", ("missing-field", 4)),
        ("outputs: [y]", ", in/x: [1, 2, 3]", ("shape-mismatch", 4)),
        ("outputs: [y]", ", in/x: {value: [1, 2], dtype: int32}", ("dtype-mismatch", 4)),
    ],
)
def test_a_mistake_is_found_on_its_line(folder, fields, given, expected):
    assert helpers.errors(spec(fields, f"n: {{use: old{given}}}"), folder) == [expected]


def test_a_missing_or_wrong_file_is_named(tmp_path):
    text = spec("outputs: [y]", "n: {use: old}")
    assert helpers.errors(text, tmp_path) == [("cannot-read", 2)]
    (tmp_path / "old.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert [code for code, _ in helpers.errors(text, tmp_path)] == ["wrong-kind-of-file"]


def test_the_example_labels_a_jpeg(tf, tmp_path):
    folder = shutil.copytree(support.ROOT / "examples/classify_jpeg", tmp_path / "example")
    colour = np.array([230, 180, 20], np.uint8)
    jpeg = tf.io.encode_jpeg(np.tile(colour, (90, 120, 1)), quality=100)
    (folder / "photo.jpg").write_bytes(jpeg.numpy())
    assert support.cli("build", "network.yaml", "--freeze", cwd=folder).returncode == 0
    done = support.cli("run", "classify.yaml", "--feed", "jpeg=@photo.jpg", "--json", cwd=folder)
    found = json.loads(done.stdout)
    corners = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1], [0, 0, 0]])
    weights = np.exp(-4 * ((corners - colour / 255) ** 2).sum(1))
    assert found["labels"] == ["yellow", "red", "green"]
    np.testing.assert_allclose(
        found["probabilities"], (weights / weights.sum())[[3, 0, 1]], atol=0.01
    )

"""Handles that are passed on, tables, awkward names, and an imported spec inside another."""

import shutil

import numpy as np
import pytest

import graphdsl
from graphdsl.diagnostics import SpecError
from graphdsl.importer import body
from graphdsl.passes import state as unpacking
from graphdsl.runtime import state as restored
from tests import support
from tests.importer import helpers


def save(tf, module, function, dtype, folder):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None], dtype, "k")])
    tf.saved_model.save(module, str(folder), traced)
    return folder


@pytest.fixture(scope="module")
def old_loop(tf, tmp_path_factory):
    """Gives 8x, or 16x if x is positive. The variable's handle goes into Enter and Switch."""
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("loop") / "saved"
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [], "x")
            w = v1.get_variable("w", initializer=2.0, use_resource=True)
            with v1.colocate_with(x), v1.colocate_with(w):
                start = tf.identity(x)
            _, y = v1.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a * w), [0, start])
            result = v1.cond(x > 0, lambda: y * w, lambda: y)
            session.run(w.initializer)
            v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": result})
    finally:
        v1.enable_control_flow_v2()
    return folder


@pytest.fixture(scope="module")
def tables(tf, tmp_path_factory):
    """No variables. `size` is read before the keys are inserted."""
    module, kinds = tf.Module(), tf.lookup.experimental
    module.plain = kinds.MutableHashTable(tf.int64, tf.float32, -1.0)
    module.dense = kinds.DenseHashTable(tf.int64, tf.float32, -1.0, -5, -6)
    module.wide = kinds.DenseHashTable(tf.int64, tf.float32, [0.0, 0.0], [1, 0], [0, 1])
    module.empty = kinds.DenseHashTable(tf.string, tf.float32, -1.0, "", "-")
    for table in (module.plain, module.dense):
        table.insert(np.array([1, 2]), [9.0, 8.0])
        table.remove(np.array([2]))
    module.wide.insert(np.array([[1, 1]]), [[3.0, 4.0]])

    def look_up(k):
        found = {"plain": module.plain.lookup(k), "dense": module.dense.lookup(k)}
        found |= {"wide": module.wide.lookup(tf.stack([k, k], 1)), "size": module.empty.size()}
        module.empty.insert(tf.strings.as_string(k), tf.cast(k, tf.float32))
        return found

    return save(tf, module, look_up, tf.int64, tmp_path_factory.mktemp("tables"))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_handle_goes_into_an_old_loop_and_branch(old_loop, freeze):
    graph = graphdsl.build(graphdsl.import_graph(old_loop), freeze=freeze)
    assert [graph.run({"x": x})["y"] for x in (1, -1)] == [16, -8]


def test_copies_of_an_imported_spec_can_be_chained(old_loop, tmp_path):
    helpers.import_to(old_loop, tmp_path / "old.yaml")
    text = "subgraphs: {old: old.yaml}\nnodes: {a: {use: old, x: 1}, b: {use: old, x: a}}"
    assert helpers.built(text, tmp_path).run() == {"b": 256}


def test_what_cannot_be_imported_is_named(old_loop, monkeypatch):
    monkeypatch.setattr(body.Body, "_has_handle", lambda *_: False)
    with pytest.raises(SpecError, match=r'cannot-import.*the node "\w+/'):
        graphdsl.import_graph(old_loop)


def test_tables_are_filled_without_any_variable(tables):
    found = graphdsl.build(graphdsl.import_graph(tables)).run({"k": [1, 2]})
    assert {name: value.tolist() for name, value in found.items()} == {
        "plain": [9, -1],
        "dense": [9, -1],
        "wide": [[3, 4], [0, 0]],
        "size": 0,
    }


def test_a_spec_that_would_not_build_is_not_handed_over(tables, monkeypatch):
    monkeypatch.setattr(unpacking, "DENSE_TABLE_OPS", ())
    monkeypatch.setattr(restored, "DENSE_TABLE_OPS", ())  # TensorFlow refuses raw buckets
    with pytest.raises(SpecError, match=r"cannot-import.*/restore"):
        graphdsl.import_graph(tables)


def test_each_copy_has_its_own_tables(tables, tmp_path):
    helpers.import_to(tables, tmp_path / "tables.yaml")
    copy = "{use: part, serving_default_k: [1, 2]}"
    text = f"subgraphs: {{part: tables.yaml}}\nnodes: {{a: {copy}, b: {copy}}}"
    with helpers.built(text, tmp_path).session() as session:
        sizes = [session.run({}, name)[name] for name in ("a.size", "a.size", "b.size")]
    assert sizes == [0, 2, 0]


def test_a_file_with_saved_tables_is_not_used_without_them(tables, tmp_path):
    shutil.copytree(tables, tmp_path / "tables")
    text = "subgraphs: {part: {file: tables}}\nnodes: {a: {use: part, k: [1]}}"
    assert helpers.errors(text, tmp_path) == [("unsupported", 1)]


def test_a_file_with_a_vocabulary_is_a_subgraph(tf, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.ids = tf.lookup.StaticHashTable(words, -1)
    save(tf, module, lambda k: module.ids.lookup(k), tf.string, tmp_path / "saved")
    helpers.import_to(tmp_path / "saved", tmp_path / "ids.yaml")
    text = """
subgraphs: {file: {file: saved}, spec: ids.yaml}
constants: {words: {value: [b, z]}}
nodes:
  a: {use: file, k: words}
  b: {use: file, k: words}
  c: {use: spec, serving_default_k: words}
"""
    found = helpers.built(text, tmp_path).run()
    assert [found[name].tolist() for name in "abc"] == [[1, -1]] * 3


def test_every_output_outlives_freezing(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0, name="w")
    keys = {"init": "init_", "w": "w_", "the score": "the_score", "y": "y"}

    def scaled(k):
        return {key: k * module.w + index for index, key in enumerate(keys)}

    spec = graphdsl.import_graph(save(tf, module, scaled, tf.float32, tmp_path))
    found = graphdsl.build(spec).run({"k": [1]})
    assert [found[key].item() for key in keys] == [2, 3, 4, 5]
    frozen = graphdsl.build(spec, freeze=True).to_bytes()
    fetches = [f"{name}:0" for name in keys.values()]
    found = support.stock_run(tf, frozen, fetches, {"serving_default_k:0": [1]})
    assert np.ravel(found).tolist() == [2, 3, 4, 5]


def test_a_model_without_signatures_says_what_it_loses(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)
    tf.saved_model.save(module, str(tmp_path / "saved"))
    (warning,) = helpers.import_to(tmp_path / "saved", tmp_path / "spec.yaml")
    assert "no signatures, so none of its functions" in warning.message

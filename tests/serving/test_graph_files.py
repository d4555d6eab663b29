"""Files that say less than a spec does: a bare GraphDef, and a SavedModel without signatures."""

import pytest

import graphdsl
from graphdsl import formats, pipeline
from graphdsl.diagnostics import Report, RunError, SpecError
from tests.serving.helpers import call, export, write_spec


def run(path, feeds, fetches=None):
    """As the command does it. Also gives the warnings."""
    report = Report()
    model = pipeline.for_fetches(formats.read_model(path), fetches, feeds, "cpu", report)
    with pipeline.open_session(model, "cpu") as runner:
        return runner.run(feeds, fetches), report.diagnostics


def table_graph(tf, path, init="init", made_inside=False, fed=False):
    """The table is read two calls deep, and filled in another call."""
    ops = tf.raw_ops

    def table():
        return ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name="t")

    with tf.Graph().as_default() as graph:
        made = None if made_inside else table()
        handle = table if made_inside else lambda: made
        keys = tf.compat.v1.placeholder(tf.string, [2]) if fed else tf.constant(["a", "b"])

        @tf.function(autograph=False)
        def find(key):
            return ops.LookupTableFindV2(table_handle=handle(), keys=key, default_value=0)

        @tf.function(autograph=False)
        def fill():
            ops.LookupTableImportV2(table_handle=handle(), keys=keys, values=[1, 2])
            return 0

        key = tf.compat.v1.placeholder(tf.string, [None], "key")
        tf.identity(tf.function(lambda k: find(k), autograph=False)(key), "id")
        if init:
            tf.group(fill(), name=init)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


@pytest.mark.parametrize("made_inside", [False, True])
@pytest.mark.parametrize("init", ["init", "init_all_tables", "another_name"])
def test_a_table_is_filled_inside_a_function(tf, tmp_path, init, made_inside):
    path = table_graph(tf, tmp_path / "g.pb", init, made_inside)
    folder, _ = export(path, tmp_path / "out", outputs=["id"])
    assert call(folder, key=["b", "c"])["id"].tolist() == [2, 0]
    if init != "another_name":
        assert run(path, {"key": ["b", "c"]}, ["id"])[0]["id"].tolist() == [2, 0]


@pytest.mark.parametrize("how", [{"init": ""}, {"init": "", "made_inside": True}, {"fed": True}])
def test_a_table_that_a_function_reads_must_be_filled(tf, tmp_path, how):
    with pytest.raises(SpecError) as raised:
        export(table_graph(tf, tmp_path / "g.pb", **how), tmp_path / "out", outputs=["id"])
    assert [item.code for item in raised.value.diagnostics] == ["never-filled"]


def test_an_unfrozen_graph_runs_but_is_neither_exported_nor_frozen(tmp_path):
    text = "variables: {w: {shape: [3], init: {normal: [0, 1]}}}\nnodes: {y: {op: Neg, x: w}}"
    graph, path = graphdsl.build(write_spec(tmp_path, text)), tmp_path / "g.pb"
    graph.save(path)
    found, warnings = run(path, {}, ["y"])
    assert found["y"].tolist() == graph.run({}, ["y"])["y"].tolist()
    assert [item.code for item in warnings] == ["untrained-weights"]
    with pytest.raises(SpecError, match="no-values"):
        export(path, tmp_path / "out", outputs=["y"])
    with pytest.raises(SpecError, match="cannot-freeze"):
        graphdsl.build(path, freeze=True)


def test_the_hint_for_an_empty_variable_suits_a_graph(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.Variable(1.0, use_resource=False), "y")
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    report = Report()
    pipeline.for_fetches(formats.read_model(tmp_path / "g.pb"), ["y"], [], "cpu", report)
    assert ["frozen" in item.hint for item in report.diagnostics] == [True]


def test_a_saved_model_without_signatures_says_so(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)
    tf.saved_model.save(module, str(tmp_path / "m"))
    with pytest.raises((RunError, SpecError), match="no signatures"):
        run(tmp_path / "m", {})
    with pytest.raises((RunError, SpecError), match="no signatures"):
        export(tmp_path / "m", tmp_path / "out")
    with pytest.raises(SpecError, match="no signatures"):
        graphdsl.build(tmp_path / "m", freeze=True)

import shutil

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from tests import support
from tests.importer import helpers


@pytest.fixture(scope="module")
def tagger(tf, tmp_path_factory):
    """Each kind of state: variables, an asset, a mutable table and a shape that has changed."""
    folder = tmp_path_factory.mktemp("tagger")
    (folder / "words.txt").write_text("a\nb\nc\n")
    model = tf.Module()
    source = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    model.ids = tf.lookup.StaticHashTable(source, 0)
    model.extra = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    model.extra.insert(["b"], [100.0])
    model.rows = tf.Variable(np.arange(60, dtype="f4").reshape(3, 20), name="save")
    model.scale = tf.Variable(2.0, trainable=False, name="init")
    model.grown = tf.Variable([1.0], shape=[None], name="grown")
    model.grown.assign([1.0, 2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words")])
    def score(words):
        rows = tf.gather(model.rows, model.ids.lookup(words))
        extras = model.extra.lookup(words) + tf.reduce_sum(model.grown)
        return {"the score": rows[:, 0] * model.scale + extras}

    tf.saved_model.save(model, str(folder / "saved"), score)
    warnings = helpers.import_to(folder / "saved", folder / "spec/tagger.yaml")
    shutil.rmtree(folder / "saved")
    return folder / "spec/tagger.yaml", warnings


WORDS, SCORES = ["b", "c"], [20 * 2 + 100 + 6, 40 * 2 + 6]


def test_the_spec_needs_nothing_but_the_files_beside_it(tagger, tmp_path):
    shutil.copytree(tagger[0].parent, tmp_path / "moved")
    found = helpers.run_command(tmp_path / "moved/tagger.yaml", {"words": WORDS}, [], tmp_path)
    assert found["the score"].tolist() == SCORES


def test_what_is_dropped_is_said(tagger):
    (warning,) = tagger[1]
    assert warning.code == "dropped"
    assert "object graph" in warning.message


def test_variables_are_declared_as_such(tagger):
    variables = graphdsl.load(tagger[0]).variables
    assert {name: item.trainable for name, item in variables.items()} == {
        "save_": None,
        "init_": False,
    }


def test_it_can_be_exported_again(tf, tagger, tmp_path):
    assert app.run(["export", str(tagger[0]), "-o", str(tmp_path)]) == 0
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    found = loaded.signatures["serving_default"](words=tf.constant(WORDS))
    assert found["the score"].numpy().tolist() == SCORES


@pytest.mark.parametrize("path", ["tf-net/simple_model_from_auto_compile", "mlnet/mnist_lr_model"])
def test_it_can_be_frozen(tf, corpus, path):
    spec = graphdsl.import_graph(corpus / path)
    ((name, given),) = spec.inputs.items()
    value = np.random.default_rng(0).random([size or 2 for size in given.shape], "f4")
    function = tf.saved_model.load(str(corpus / path)).signatures["serving_default"]
    ((output, expected),) = function(tf.constant(value)).items()
    frozen = graphdsl.build(spec, freeze=True).to_bytes()
    found = support.stock_run(tf, frozen, f"{output}:0", {f"{name}:0": value})
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_reference_variable_that_changes_keeps_its_state(corpus):
    graph = graphdsl.build(graphdsl.import_graph(corpus / "refused/serving__saved_model_counter"))
    with graph.session() as session:
        counts = [session.run({"delta": 3}, "incr_counter_by_op/AssignAdd") for _ in range(2)]
    assert [count.popitem()[1] for count in counts] == [3, 6]


def test_the_init_op_sees_restored_values(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        stored = v1.Variable(np.ones(200_000, "f4"), name="stored", use_resource=False)
        total = v1.Variable(0.0, collections=[], name="total", use_resource=True)
        session.run(stored.initializer)
        outputs = {"y": v1.saved_model.build_tensor_info(total + 1)}
        builder = v1.saved_model.Builder(str(tmp_path / "saved"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.build_signature_def({}, outputs)},
            main_op=total.assign(tf.reduce_sum(stored)).op,
        )
        builder.save()
    assert graphdsl.build(graphdsl.import_graph(tmp_path / "saved")).run() == {"y": 200_001}


def test_a_lone_saved_model_file_imports_without_its_values(corpus, tmp_path):
    shutil.copy(corpus / "tfjs/times_three_float/saved_model.pb", tmp_path)
    warnings = helpers.import_to(tmp_path / "saved_model.pb", tmp_path / "spec.yaml")
    assert any("values are not beside" in item.message for item in warnings)
    assert graphdsl.build(tmp_path / "spec.yaml").to_bytes()

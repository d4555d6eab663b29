import shutil

import numpy as np
import pytest

from graphdsl import emit, formats
from graphdsl.diagnostics import RunError
from graphdsl.engine.session import Options
from graphdsl.runtime.running import Runner
from tests import corpus as manifest
from tests import meaning


def run(path, feeds, fetches=None):
    with Runner(formats.read_model(path), Options()) as runner:
        return runner.run(feeds, fetches)


def test_the_corpus_gives_its_recorded_outputs(corpus):
    rows = manifest.rows(reproduces=["yes"])
    assert len(rows) == 54
    for row in rows:
        feeds, expected = manifest.recorded(row)
        manifest.assert_close(run(corpus / row["path"], feeds, list(expected)), expected)


@pytest.mark.parametrize("name", ["cpu", "tf2_cpu"])
def test_a_saved_model_is_restored(corpus, name):
    found = run(
        corpus / f"serving/saved_model_half_plus_two_{name}",
        {"x": [[4.0]] if name == "cpu" else [4.0]},
    )
    assert found["y"].item() == 4 / 2 + 2


def test_a_table_is_filled_from_its_asset(corpus):
    folder = corpus / "tensorflow/StaticHashTableModule"
    words = (folder / "assets/static_hashtable_asset.txt").read_text().split()
    assert run(folder, {"word": words[2]}) == {"output_0": 2}


def test_a_saved_model_is_found_by_its_file_and_among_versions(corpus, tmp_path):
    shutil.copytree(corpus / "tfjs/times_two_int", tmp_path / "9")
    shutil.copytree(corpus / "tfjs/times_three_float", tmp_path / "10")
    assert run(tmp_path, {"x": 2})["output_0"] == 6
    assert run(tmp_path / "9/saved_model.pb", {"x": 2})["output_0"] == 4


def test_a_lone_saved_model_file_says_that_its_values_are_missing(corpus, tmp_path):
    shutil.copy(corpus / "tfjs/times_three_float/saved_model.pb", tmp_path)
    assert list(formats.read_model(tmp_path / "saved_model.pb").outputs) == ["output_0"]
    with pytest.raises(RunError, match="variables/variables"):
        run(tmp_path / "saved_model.pb", {"x": 2})


def test_a_meta_file_is_restored_from_the_checkpoint_beside_it(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable(1.0, name="w", use_resource=False)
        tf.multiply(v1.placeholder(tf.float32, [2], "x"), weight, "y")
        session.run(weight.assign(5.0))
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    found = run(tmp_path / "model.ckpt.meta", {"x": [1, 2]})
    assert {name: value.tolist() for name, value in found.items()} == {"y": [5, 10]}


@pytest.mark.parametrize(("producer", "dims"), [(21, None), (22, ())])
def test_an_old_scalar_placeholder_has_any_rank(tmp_path, producer, dims):
    (tmp_path / "g.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } '
        f'attr {{ key: "shape" value {{ shape {{}} }} }} }} versions {{ producer: {producer} }}'
    )
    assert formats.read_model(tmp_path / "g.pbtxt").inputs["x"].dims == dims


def test_the_comparison_ignores_encoding_and_sees_meaning(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.matmul(tf.constant(np.zeros((2, 2), "f4"), name="a"), tf.ones([2, 2]), name="y")
    original = graph.as_graph_def()
    (tmp_path / "g.pb").write_bytes(original.SerializeToString())
    data = emit.to_bytes(formats.read_model(tmp_path / "g.pb").graph, strip_defaults=True)
    assert data != original.SerializeToString()
    assert not meaning.differences(original, type(original).FromString(data))
    negative_zeros = tf.make_tensor_proto(-np.zeros((2, 2), "f4"))
    for change in (
        lambda g: g.node[0].attr["value"].tensor.CopyFrom(negative_zeros),
        lambda g: g.node[2].input.reverse(),
        lambda g: g.node[2].input.append("^a"),
        lambda g: setattr(g.node[2].attr["transpose_a"], "b", True),
        lambda g: setattr(g.node[2].attr["_note"], "i", 0),
        lambda g: setattr(g.node[2], "device", "/CPU:0"),
        lambda g: setattr(g.versions, "producer", 1),
        lambda g: setattr(g.library.function.add().signature, "name", "f"),
    ):
        changed = type(original).FromString(data)
        change(changed)
        assert meaning.differences(original, changed)

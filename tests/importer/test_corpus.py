from functools import cache

import numpy as np
import pytest

import graphdsl
from graphdsl import SpecError
from tests import corpus as manifest
from tests import meaning, support
from tests.importer import helpers

CASES = 259
if not support.CORPUS.is_dir():
    reason = f"{CASES} cases need the corpus of public graphs; set GRAPHDSL_CORPUS"
    pytest.skip(reason, allow_module_level=True)

GRAPHS = manifest.paths(status=["accepted"], kind=["pb", "pbtxt"])
CALAMARI = [path for path in GRAPHS if path.startswith("calamari/")]
RECORDED = manifest.rows(reproduces=["yes"])
SAVED_MODELS = manifest.rows(status=["accepted"], kind=["saved_model"])
REFUSED = manifest.paths(status=["refused"])

# TensorFlow's C API loads these and only its Python package does not, or a stale note is the cause.
HANDLED = {
    "refused/tf-net__vd_cnn.graph.pb",
    "refused/serving__saved_model_counter",
    "refused/serving__saved_model_half_plus_three",
    "refused/tensorflow__OptimizerSlotVariableModule",
    "refused/tensorflow__graphdef_to_mlir__legacy_call.pbtxt",
}


@pytest.fixture(scope="module")
def imported(corpus, tmp_path_factory):
    @cache
    def spec_of(path):
        spec = tmp_path_factory.mktemp("imported") / "model.yaml"
        helpers.import_to(corpus / path, spec)
        return spec

    return spec_of


def test_no_case_is_missing():
    assert sum(map(len, (GRAPHS, CALAMARI, RECORDED, SAVED_MODELS, REFUSED))) == CASES


@pytest.mark.parametrize("path", GRAPHS)
def test_a_graph_round_trips(tf, corpus, imported, path):
    rebuilt = graphdsl.build(imported(path)).to_graph_def()
    assert meaning.differences(meaning.read_graph_def(tf, corpus / path), rebuilt) == []


@pytest.mark.parametrize("row", RECORDED, ids=lambda row: row["path"])
def test_run_gives_the_recorded_outputs(corpus, imported, row, tmp_path):
    feeds, expected = manifest.recorded(row)
    for model in (corpus / row["path"], imported(row["path"])):
        manifest.assert_close(helpers.run_command(model, feeds, expected, tmp_path), expected)


@pytest.mark.parametrize("path", CALAMARI)
def test_a_cudnn_graph_builds_for_the_cpu(tf, corpus, imported, path):
    def cudnn_ops(graph_def):
        bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
        return {node.op for body in bodies for node in body if node.op.startswith("Cudnn")}

    assert cudnn_ops(meaning.read_graph_def(tf, corpus / path))
    assert not cudnn_ops(graphdsl.build(imported(path), device="cpu").to_graph_def())


def made_up(tf, name, spec):
    shape = [1] if spec.shape.rank is None else [size or 1 for size in spec.shape]
    if spec.dtype == tf.string:
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.append(3)
        text = example.SerializeToString() if name == "inputs" else b"bar"
        return np.full(shape, text, object)
    if spec.dtype == tf.bool:
        return np.zeros(shape, bool)
    return np.random.default_rng(0).uniform(1, 2, shape).astype(spec.dtype.as_numpy_dtype)


@pytest.mark.parametrize("row", SAVED_MODELS, ids=lambda row: row["path"])
def test_a_saved_model_gives_the_same_answers(tf, corpus, imported, row):
    graph = graphdsl.build(imported(row["path"]))
    tags = ["train", "serve"] if "train+serve" in row["note"] else ["serve"]
    loaded = tf.saved_model.load(str(corpus / row["path"]), tags)
    signatures = graph._model.signatures
    assert set(loaded.signatures) <= set(signatures)
    with graph.session() as session:
        for name, function in loaded.signatures.items():
            feeds = {
                k: made_up(tf, k, spec)
                for k, spec in function.structured_input_signature[1].items()
            }
            expected = {
                k: v.numpy()
                for k, v in function(**{k: tf.constant(v) for k, v in feeds.items()}).items()
            }
            inputs, outputs, _ = signatures[name]
            fetches = {key: str(ref) for key, ref in outputs.items()}
            found = session.run(
                {str(inputs[k].tensor): v for k, v in feeds.items()}, list(fetches.values())
            )
            manifest.assert_close({key: found[text] for key, text in fetches.items()}, expected)
            if name == "serving_default":
                manifest.assert_close(session.run(feeds), expected)


@pytest.mark.parametrize("path", REFUSED)
def test_a_refused_file_is_handled_or_explained(corpus, imported, path):
    if path in HANDLED:
        assert graphdsl.build(imported(path)).to_bytes()
        return
    if path.endswith("tftrt_2.0_saved_model"):  # a function reads the outputs of an unknown op
        with pytest.raises(SpecError, match="--op-library"):
            graphdsl.import_graph(corpus / path)
        return
    errors = [found for found in graphdsl.check(imported(path)) if found.severity == "error"]
    assert errors
    assert all(found.line > 1 for found in errors)

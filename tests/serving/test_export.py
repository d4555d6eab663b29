import shutil
import threading

import numpy as np
import pytest

from graphdsl.diagnostics import SpecError
from graphdsl.proto import pool
from graphdsl.serving import saved_model, warmup
from tests.serving.helpers import call, export, write_spec

LINEAR = """
    inputs:
      x: float32[batch, 2]
      labels: float32[batch, 1]
    variables:
      w: {shape: [2, 1], init: {value: [[1], [2]]}}
    nodes:
      y: {op: MatMul, a: x, b: w, device: "/job:worker/task:1/device:GPU:0"}
      error: {op: SquaredDifference, x: y, y: labels}
      twice: {op: Mul, x: y, y: 2}
    outputs: [y, error, twice]
    signatures:
      serving_default: [y]
      other: [twice]
    tests:
      one: {feed: {x: [[1, 1]], labels: [[0]]}, expect: {y: [[3]]}}
"""


def meta_graph(folder):
    data = (folder / "saved_model.pb").read_bytes()
    return pool.message("SavedModel").FromString(data).meta_graphs[0]


def codes(raised):
    return [item.code for item in raised.value.diagnostics]


@pytest.fixture
def linear(tmp_path):
    return write_spec(tmp_path / "source", LINEAR)


def test_every_signature_is_kept_and_the_rest_is_dropped(linear, tmp_path):
    folder, warnings = export(linear, tmp_path / "out")
    meta = meta_graph(folder)
    nodes = {node.name: node for node in meta.graph_def.node}
    assert (folder, warnings) == (tmp_path / "out" / "1", [])
    assert list(meta.meta_info_def.tags) == ["serve"]
    assert sorted(meta.signature_def) == ["other", "serving_default"]
    assert not {"labels", "error", "init", "save", "w/initial"} & nodes.keys()
    assert (set(nodes["y"].attr), nodes["y"].device) == ({"T"}, "")
    assert call(folder, x=[[1, 10]])["y"].tolist() == [[21]]
    assert call(folder, "other", x=[[1, 10]])["twice"].tolist() == [[42]]


def test_weights_go_into_a_real_checkpoint(linear, tmp_path, tf):
    first, _ = export(linear, tmp_path / "out", weights={"w": np.float32([[5], [7]])})
    second, _ = export(linear, tmp_path / "out")
    reader = tf.train.load_checkpoint(str(first / "variables" / "variables"))
    assert reader.get_tensor("w").tolist() == [[5], [7]]
    loaded = [tf.saved_model.load(str(folder)) for folder in (first, second)]
    answers = [m.signatures["serving_default"](x=tf.ones([1, 2]))["y"].numpy() for m in loaded]
    assert [answer.item() for answer in answers] == [12, 3]


def test_versions_count_up_and_are_never_overwritten(linear, tmp_path):
    base = tmp_path / "out"
    (base / "0007").mkdir(parents=True)
    assert export(linear, base)[0].name == "8"
    assert export(linear, base, version=3)[0].name == "3"
    for taken in (7, 8):
        with pytest.raises(SpecError) as raised:
            export(linear, base, version=taken)
        assert codes(raised) == ["version-exists"]
    assert sorted(entry.name for entry in base.iterdir()) == ["0007", "3", "8"]


def test_exports_at_one_time_get_a_version_each(linear, tmp_path):
    threads = [threading.Thread(target=export, args=(linear, tmp_path / "out")) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert sorted(entry.name for entry in (tmp_path / "out").iterdir()) == ["1", "2", "3"]


def test_a_version_that_does_not_load_never_appears(linear, tmp_path, monkeypatch):
    write = saved_model.write

    def write_and_damage(*args):
        write(*args)
        (args[3] / "variables" / "variables.data-00000-of-00001").write_bytes(b"")

    monkeypatch.setattr(saved_model, "write", write_and_damage)
    with pytest.raises(SpecError) as raised:
        export(linear, tmp_path / "out")
    assert codes(raised) == ["cannot-load"]
    assert not (tmp_path / "out").exists()


def test_a_file_in_the_way_is_an_error(linear):
    with pytest.raises(SpecError) as raised:
        export(linear, linear)
    assert codes(raised) == ["cannot-write"]


def test_warm_up_requests_come_from_the_tests(linear, tmp_path, tf):
    from google.protobuf import empty_pb2, unknown_fields
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    def field(data, *numbers):
        for number in numbers:
            fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
            (data,) = (item.data for item in fields if item.field_number == number)
        return data

    folder, _ = export(linear, tmp_path / "out")
    records = tf.data.TFRecordDataset(str(folder / warmup.FILE)).as_numpy_iterator()
    # PredictionLog.predict_log.request, then its model_spec.signature_name and its inputs.
    requests = [field(record, 6, 1) for record in records]
    assert sorted(field(request, 1, 3) for request in requests) == [b"other", b"serving_default"]
    assert field(requests[0], 2, 1) == b"x"
    assert tf.make_ndarray(TensorProto.FromString(field(requests[0], 2, 2))).tolist() == [[1, 1]]


def test_a_model_that_counts_is_not_warmed_up(tmp_path):
    spec = """
        inputs: {x: "float32[batch]"}
        variables: {total: {shape: []}}
        nodes:
          add: {op: AssignAddVariableOp, resource: total, value: 1.0}
          y: {op: AddV2, x: x, y: total, after: add}
        outputs: [y]
        tests:
          one: {feed: {x: [0]}, expect: {y: [1]}}
    """
    folder, _ = export(write_spec(tmp_path, spec), tmp_path / "out")
    assert not (folder / warmup.FILE).exists()
    assert call(folder, x=[0])["y"].tolist() == [1]


def test_an_initialiser_does_not_touch_the_restored_variables(tmp_path):
    spec = """
        inputs: {x: "int64[batch]"}
        variables: {w: {shape: [2], init: ones}}
        nodes:
          table: {op: HashTableV2, key_dtype: int64, value_dtype: float32, shared_name: t}
          fill:
            op: InitializeTableV2
            table_handle: table
            keys: {value: [0, 1], dtype: int64}
            values: w
            after: w/assign
          y: {op: LookupTableFindV2, table_handle: table, keys: x, default_value: 0.0}
        init: [fill]
        outputs: [y]
    """
    weights = {"w": np.float32([5, 7])}
    folder, _ = export(write_spec(tmp_path, spec), tmp_path / "out", weights=weights)
    assert call(folder, x=[1, 0])["y"].tolist() == [7, 5]


def test_assets_are_found_at_request_time_and_do_not_collide(tmp_path, tf):
    spec = """
        inputs: {x: "string[batch]"}
        nodes:
          a: {op: ReadFile, filename: {asset: a/text.txt}}
          b: {op: ReadFile, filename: {asset: b/text.txt}}
          y: {op: StringJoin, inputs: [x, a, b]}
        outputs: [y]
    """
    source = write_spec(tmp_path / "source", spec)
    for name in "ab":
        write_spec(source.parent / name, name.upper(), "text.txt")
    folder, warnings = export(source, tmp_path / "out")
    shutil.rmtree(source.parent)
    moved = folder.rename(tmp_path / "moved")
    assert (call(moved, x=["x"])["y"].tolist(), warnings) == ([b"xAB"], [])
    loaded = tf.saved_model.load(str(moved))
    assert loaded.signatures["serving_default"](x=tf.constant(["x"]))["y"].numpy() == [b"xAB"]


@pytest.fixture
def frozen(tmp_path, tf):
    """A GraphDef by stock TensorFlow, with Python at its start and a table that nothing fills."""
    with tf.Graph().as_default() as graph:
        raw = tf.compat.v1.placeholder(tf.float32, [None, 4], "raw")
        ready = tf.compat.v1.py_func(np.abs, [raw], tf.float32, name="python")
        ready = tf.ensure_shape(ready, [None, 4], name="prepare/ready")
        left, right = tf.split(ready, 2, axis=1, name="halves")
        tf.subtract(right, left, name="model/gap")
        pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
        table = tf.lookup.StaticHashTable(pairs, 0)
        tf.identity(table.lookup(tf.compat.v1.placeholder(tf.string, [None], "key")), "id")
        tf.identity(tf.Variable(1.0, name="unfrozen"), "read")
    path = tmp_path / "frozen.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_a_graph_is_cut_at_the_inputs(frozen, tmp_path):
    folder, _ = export(frozen, tmp_path / "a", inputs=["prepare/ready:0"], outputs=["model/gap:0"])
    assert call(folder, **{"prepare/ready": [[1, 2, 4, 8]]})["model/gap"].tolist() == [[3, 6]]
    folder, _ = export(frozen, tmp_path / "a", inputs=["halves", "halves:1"], outputs=["model/gap"])
    assert call(folder, **{"halves": [[1, 2]], "halves:1": [[4, 8]]})["model/gap"].sum() == 9


def test_a_graphs_table_is_filled(frozen, tmp_path):
    folder, _ = export(frozen, tmp_path / "out", outputs=["id"])
    assert call(folder, key=["b", "c"])["id"].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("inputs", "outputs", "code"),
    [
        ([], ["model/gap"], "python-op"),
        (["key"], ["model/gap"], "missing-input"),
        ([], ["read"], "no-values"),
        ([], ["model/gaps"], "unknown-name"),
        (["kee"], ["id"], "invalid-feed"),
        ([], ["unfrozen/Assign"], "invalid-fetch"),
    ],
)
def test_a_graph_that_could_not_serve(frozen, tmp_path, inputs, outputs, code):
    with pytest.raises(SpecError) as raised:
        export(frozen, tmp_path / "out", inputs=inputs, outputs=outputs)
    assert [item.code for item in raised.value.diagnostics if item.severity == "error"] == [code]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["cpu", "tf2_cpu", "gpu"])
def test_a_saved_model_is_exported_again(corpus, tmp_path, tf, kind):
    source = shutil.copytree(corpus / f"serving/saved_model_half_plus_two_{kind}", tmp_path / "in")
    methods = {key: item.method_name for key, item in meta_graph(source).signature_def.items()}
    folder, _ = export(source, tmp_path / "out")
    again = meta_graph(folder).signature_def
    assert all(again[key].method_name == method for key, method in methods.items() if method)
    x = np.float32([4] if kind == "tf2_cpu" else [[4]])
    assert call(folder, x=x)["y"].item() == 4
    loaded = tf.saved_model.load(str(folder))
    assert loaded.signatures["serving_default"](x=tf.constant(x))["y"].numpy().item() == 4

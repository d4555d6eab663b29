import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from graphdsl import formats
from graphdsl.diagnostics import SpecError
from graphdsl.proto import pool

NODE = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'


def binary(kind="GraphDef", text=NODE):
    from google.protobuf import text_format

    return text_format.Parse(text, pool.message(kind)()).SerializeToString()


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "{}")
    return stream.getvalue()


def refusal(path):
    with pytest.raises(SpecError) as caught:
        assert not formats.is_spec(path)
        formats.read_model(path)
    return caught.value.diagnostics[0]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\n\nnodes:\n  a: {op: NoOp}\n",
        b'{"nodes": {"node": {"op": "NoOp"}}}',
        b"versions: {producer: 27}\nnodes:\n  node: {op: NoOp}\n",
        b"# node { name: 'x' }\nname: caf\xe9\n",
        "nodes: {}".encode("utf-8-sig"),
        "nodes: {}".encode("utf-16"),
    ],
)
def test_a_spec_is_told_by_its_content(tmp_path, data):
    (tmp_path / "model.txt").write_bytes(data)
    assert formats.is_spec(tmp_path / "model.txt")


def test_asking_about_a_spec_imports_nothing_heavy(tmp_path):
    (tmp_path / "a.yaml").write_text("nodes: {}")
    code = (
        "import sys; from graphdsl import formats; formats.is_spec(sys.argv[1]);"
        "print({'numpy', 'google.protobuf', 'tensorflow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.yaml"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    "data",
    [
        binary(),
        NODE.encode(),
        NODE.encode("utf-16"),
        NODE.encode("utf-32"),
        ("# A licence.\r\n" * 500 + NODE).encode(),
        ("versions: { producer: 27 }\n" + NODE.replace("node {", "node: {")).encode(),
        binary("MetaGraphDef", f'meta_info_def {{ tags: "a" }} graph_def {{ {NODE} }}'),
        binary("SavedModel", f"meta_graphs {{ graph_def {{ {NODE} }} }}"),
        f"saved_model_schema_version: 1 meta_graphs {{ graph_def {{ {NODE} }} }}".encode(),
    ],
)
def test_a_graph_is_read_whatever_its_name(tmp_path, data):
    (tmp_path / "model.yaml").write_bytes(data)
    assert not formats.is_spec(tmp_path / "model.yaml")
    assert list(formats.read_model(tmp_path / "model.yaml").inputs) == ["x"]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("m.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        ("m.pb", b"\n<!DOCTYPE html><html>", "web page"),
        ("m.pb", b"\x1c\0\0\0TFL3" + bytes(30), "TensorFlow Lite"),
        ("m.pb", b"\x08\x07\x12\x07pytorch\x3a\x04\x12\x02ab", "ONNX"),
        ("m.pb", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("m.pb", zipped("metadata.json"), "Keras"),
        ("m.pb", zipped("archive/data.pkl"), "PyTorch"),
        ("m.pb", zipped("w.npy"), "NumPy"),
        ("m.pb", gzip.compress(binary(), mtime=0), "archive"),
        ("m.pb", pickle.dumps({}), "pickle"),
        ("m.pb", b"", "empty"),
        ("m.pb", b"\x08\x9b\x01\x10\x05\x18\x06\x20\x07\x32\x02\x08\x04\x3a\x011", "fingerprint"),
        ("m.pb", b'\x0a\x17\x1a\x04root"\x0f_tf_keras_model', "notes for Keras"),
        ("m.pb", binary().decode("latin-1").encode("utf-16"), "damaged"),
        ("m.pb", binary().replace(b"\n", b"\r\n"), "damaged"),
        ("m.pb", binary()[:-5], "cut off"),
        ("m.pb", np.random.default_rng(0).bytes(500), "not a TensorFlow graph"),
        ("checkpoint", b'model_checkpoint_path: "m"', "checkpoint"),
        ("m.index", bytes(60), "checkpoint"),
        ("m.data-00000-of-00001", bytes(60), "checkpoint"),
    ],
)
def test_a_wrong_kind_of_file_is_named(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    assert words in refusal(tmp_path / name).message


def test_a_checkpoints_prefix_and_folder_are_named(tmp_path):
    (tmp_path / "m.index").write_bytes(bytes(60))
    assert "checkpoint" in refusal(tmp_path / "m").message
    assert "checkpoint" in refusal(tmp_path).message


def test_a_folder_of_specs_is_not_a_spec(tmp_path):
    (tmp_path / "a.yaml").write_text("nodes: {}")
    found = refusal(tmp_path)
    assert "not a spec" in found.message
    assert "*.yaml" in found.hint


def test_a_slip_in_a_text_graph_has_its_line(tmp_path):
    (tmp_path / "m.pbtxt").write_text(NODE + 'node {\n  nmae: "y"\n}\n')
    found = refusal(tmp_path / "m.pbtxt")
    assert (found.line, found.column, found.code) == (3, 3, "invalid-graph")
    assert "nmae" in found.message


def test_an_asset_cannot_lie_outside_the_model(tmp_path):
    asset = 'asset_file_def { tensor_info { name: "x:0" } filename: "../../notes.txt" }'
    text = f"meta_graphs {{ graph_def {{ {NODE} }} {asset} }}"
    (tmp_path / "saved_model.pbtxt").write_text(text)
    assert "outside" in refusal(tmp_path).message

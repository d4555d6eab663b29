import json
import struct

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import graphdsl
from graphdsl.diagnostics import DiagnosticError
from graphdsl.formats import array_files

KINDS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
KINDS += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def write_safetensors(path, entries, data, length=0):
    header = json.dumps(entries).encode().ljust(length)
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def test_safetensors_of_every_dtype_are_read(tmp_path):
    saved = {
        f"{np.dtype(kind)}{shape}": np.arange(np.prod(shape)).reshape(shape).astype(kind)
        for kind in KINDS
        for shape in [(), (2, 3), (0, 2)]
    }
    save_file(saved, tmp_path / "w.safetensors", metadata={"format": "pt"})
    found = array_files.read_arrays(tmp_path / "w.safetensors")
    assert found.keys() == saved.keys()
    for name, array in saved.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("start", [b"PK", b"\x93N", b"\x80\x04"])
def test_safetensors_may_begin_like_another_format(tmp_path, start):
    entries = {"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}
    length = int.from_bytes(start, "little")
    path = write_safetensors(tmp_path / "w.safetensors", entries, struct.pack("<f", 2), length)
    assert array_files.read_array(path) == [2]


def test_a_dtype_that_tensorflow_lacks_spoils_only_its_own_array(tmp_path):
    entries = {
        "w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "scale": {"dtype": "F8_E8M0", "shape": [1], "data_offsets": [1, 2]},
    }
    path = write_safetensors(tmp_path / "w.safetensors", entries, b"\x07\x01")
    assert array_files.read_array(path, "w") == [7]
    with pytest.raises(DiagnosticError, match="no dtype for the F8_E8M0"):
        array_files.read_array(path, "scale")


def test_safetensors_that_are_cut_off_are_refused(tmp_path):
    entries = {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    with pytest.raises(DiagnosticError, match="damaged"):
        array_files.read_array(write_safetensors(tmp_path / "w.safetensors", entries, bytes(4)))


def test_a_built_graph_does_not_change_with_its_file(tmp_path):
    np.save(path := tmp_path / "w.npy", np.float32([1, 2]))
    graph = graphdsl.build(graphdsl.Spec(constants={"w": {"file": path}}, outputs=["w"]))
    np.save(path, np.float32([3, 4]))
    assert graph.run()["w"].tolist() == [1, 2]

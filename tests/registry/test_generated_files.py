import subprocess
import sys

import pytest

from graphdsl import registry
from graphdsl.engine.capi import tf as c_api
from tests.support import ROOT


def test_the_snapshot_is_that_of_the_installed_tensorflow(tmp_path):
    installed = c_api.TF_Version().decode()
    if installed != registry.TENSORFLOW_VERSION:
        pytest.skip(f"the snapshot is of TensorFlow {registry.TENSORFLOW_VERSION}, not {installed}")
    subprocess.run([sys.executable, ROOT / "tools/snapshot.py", tmp_path], check=True)
    made = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(made) == 4
    if (
        b'"GPU"'
        not in dict(line.split(b"\t") for line in made["kernels.tsv"].splitlines())[b"MatMul"]
    ):
        del made["kernels.tsv"]  # tensorflow-cpu
    assert [
        n for n, data in made.items() if data != (ROOT / "graphdsl/registry" / n).read_bytes()
    ] == []


def test_the_stub_is_that_of_the_snapshot(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/op_stubs.py", tmp_path / "ops.pyi"], check=True)
    assert (tmp_path / "ops.pyi").read_bytes() == (ROOT / "graphdsl/ops.pyi").read_bytes()

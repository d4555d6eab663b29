import subprocess
import sys

import pytest

from graphdsl import registry
from graphdsl.engine import capi
from graphdsl.proto import pool
from graphdsl.registry import records
from tests.support import ROOT


def test_the_snapshot_is_that_of_the_installed_tensorflow(tmp_path):
    installed = capi.tf.TF_Version().decode()
    if installed.split(".")[:2] != registry.TENSORFLOW_VERSION.split(".")[:2]:
        pytest.skip(f"the snapshot is of TensorFlow {registry.TENSORFLOW_VERSION}, not {installed}")
    kernels = records.kernels_from_proto(pool.message("KernelList").FromString(capi.all_kernels()))
    if not any(kernel.device == "GPU" for kernel in kernels["MatMul"]):
        pytest.skip("the snapshot is of a TensorFlow with GPU kernels, and this one has none")
    subprocess.run([sys.executable, ROOT / "tools/snapshot.py", tmp_path], check=True)
    made = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(made) == 4
    made["about.json"] = made["about.json"].replace(
        installed.encode(), registry.TENSORFLOW_VERSION.encode()
    )
    assert [
        n for n, data in made.items() if data != (ROOT / "graphdsl/registry" / n).read_bytes()
    ] == []


def test_the_stub_is_that_of_the_snapshot(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/op_stubs.py", tmp_path / "ops.pyi"], check=True)
    assert (tmp_path / "ops.pyi").read_bytes() == (ROOT / "graphdsl/ops.pyi").read_bytes()

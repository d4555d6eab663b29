"""A `tf.distribute.Server` listens on every interface, whatever address it is given.

So the tests in `cluster_cases.py` run in a network namespace, which has loopback and nothing else.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphdsl import registry
from graphdsl.cli import app
from graphdsl.diagnostics import RunError
from graphdsl.engine import cluster
from graphdsl.engine.session import Options
from graphdsl.ir.graph import Graph, Versions
from tests import support
from tests.serving.helpers import write_spec

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_graphs_split_over_two_workers():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("workers cannot be kept to loopback: there are no network namespaces here")
    cases = Path(__file__).with_name("cluster_cases.py")
    command = [*ISOLATED, sys.executable, "-m", "pytest", "-q", "--tb=short", cases]
    done = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT, timeout=400)
    # Not the exit status: calls to the killed workers are still inside TensorFlow as it unloads.
    assert re.search(r"(?m)^\d+ passed in ", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("target", ["127.0.0.1:2222", "grpc://127.0.0.1", "grpc://127.0.0.1:99999"])
def test_a_target_is_grpc_with_a_host_and_a_port(target):
    with pytest.raises(RunError, match="invalid-target"):
        cluster.connect(Graph(Versions(registry.GRAPH_VERSION)), Options(target=target))


def test_without_a_target_the_graph_runs_here_with_a_warning(tmp_path, capsys):
    spec = write_spec(tmp_path, 'nodes: {y: {op: Neg, x: 2, device: "/job:worker/task:1/cpu:0"}}')
    assert app.run(["run", str(spec), "--json"]) == 0
    printed = capsys.readouterr()
    assert (json.loads(printed.out), "warning[no-target]" in printed.err) == ({"y": -2}, True)

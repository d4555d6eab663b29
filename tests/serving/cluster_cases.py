"""Run by `test_cluster.py`, in order: the last tests end the workers."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from graphdsl.diagnostics import RunError
from graphdsl.engine import cluster
from tests.serving.helpers import write_spec

ADDRESSES = ["127.0.0.1:2222", "127.0.0.1:2223"]
TARGET = f"grpc://{ADDRESSES[0]}"
# With one thread, a worker that computes has none left to answer probes.
WORKER = """
import sys, tensorflow as tf
config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1)
cluster = {"worker": sys.argv[2:]}
server = tf.distribute.Server(cluster, "worker", int(sys.argv[1]), config=config)
print("up", flush=True)
sys.stdin.read()
"""
SPLIT = """
    params: {second: /job:worker/task:1}
    inputs: {x: "float32[batch, 3]"}
    variables:
      w: {shape: [3, 2], init: {uniform: [-1, 1], seed: 1}}
    nodes:
      hidden: {op: MatMul, a: x, b: w, device: /job:worker/task:0}
      y: {op: Tanh, x: hidden, device: $second}
    outputs: [y]
"""
X = {"x": np.float32([[1, 2, 3], [0, -1, 0.5]])}
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


@pytest.fixture(scope="module", autouse=True)
def workers():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "these tests must run in a network namespace of their own"
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    commands = [[sys.executable, "-c", WORKER, str(task), *ADDRESSES] for task in (0, 1)]
    started = [subprocess.Popen(command, **pipes) for command in commands]
    try:
        assert [worker.stdout.readline() for worker in started] == [b"up\n"] * 2
        yield started
    finally:
        for worker in started:
            worker.kill()
            worker.wait()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(cluster, "PULSE_SECONDS", 0.05)


@pytest.fixture
def spec(tmp_path):
    return write_spec(tmp_path, SPLIT)


def failure(action):
    with pytest.raises(RunError) as raised:
        action()
    (found,) = raised.value.diagnostics
    return f"{found.code}: {found.message}"


def test_two_workers_match_one_process(spec, capsys):
    graph = graphdsl.build(spec)
    alone = graph.run(X)["y"]
    with graph.session(target=TARGET) as session:
        np.testing.assert_array_equal(session.run(X)["y"], alone)
    feed = f"x={X['x'].tolist()}"
    assert app.run(["run", str(spec), "--target", TARGET, "--json", "--feed", feed]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["y"], alone, rtol=1e-6)


def test_sessions_do_not_share_variables(tmp_path):
    counter = """
        variables: {n: {shape: []}}
        nodes:
          add: {op: AssignAddVariableOp, resource: n, value: 1.0, device: /job:worker/task:1}
          y: {op: Identity, input: n, after: add}
        outputs: [y]
    """
    graph = graphdsl.build(write_spec(tmp_path, counter))
    with graph.session(target=TARGET) as one, graph.session(target=TARGET) as other:
        assert [session.run({})["y"] for session in (one, one, other, one)] == [1, 2, 1, 3]


@pytest.mark.parametrize("pin", ["/job:worker/task:2", "/job:ps"])
def test_a_task_that_the_cluster_lacks(spec, pin):
    graph = graphdsl.build(spec, params={"second": pin})
    assert failure(lambda: graph.session(target=TARGET)).startswith('unknown-task: "y"')


def test_a_busy_worker_is_not_taken_for_a_dead_one(tmp_path, impatient):
    """Opening a pipe keeps the worker's one thread for as long as the test chooses."""
    sender = """
        inputs: {path: "string[]"}
        nodes:
          send: {op: WriteFile, filename: path, contents: {value: hi}, device: /job:worker/task:1}
          y: {op: Identity, input: 7, after: send}
    """
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    later = threading.Timer(3 * cluster.PATIENCE_SECONDS, lambda: received.append(pipe.read_text()))
    later.daemon = True
    with graphdsl.build(write_spec(tmp_path, sender)).session(target=TARGET) as session:
        later.start()
        assert session.run({"path": str(pipe)})["y"] == 7
    later.join(30)
    assert received == ["hi"]


def test_a_second_task_that_freezes_or_dies(spec, workers, impatient):
    graph = graphdsl.build(spec)
    with graph.session(target=TARGET) as frozen, graph.session(target=TARGET) as killed:
        workers[1].send_signal(signal.SIGSTOP)
        assert "worker-down: the worker /job:worker/task:1" in failure(lambda: frozen.run(X))
        workers[1].kill()
        workers[1].wait()
        assert "task:1 has stopped answering" in failure(lambda: killed.run(X))
    assert "task:1 did not answer within 1 sec" in failure(lambda: graph.session(target=TARGET))


def test_a_task_that_is_not_named_may_be_down_but_not_the_target(spec, workers, impatient):
    graph = graphdsl.build(spec, params={"second": "/job:worker/task:0"})
    with graph.session(target=TARGET) as session:
        np.testing.assert_array_equal(session.run(X)["y"], graph.run(X)["y"])
        workers[0].kill()
        workers[0].wait()
        assert f"{TARGET} has stopped answering" in failure(lambda: session.run(X))
    assert f"{TARGET} did not answer" in failure(lambda: graph.session(target=TARGET))

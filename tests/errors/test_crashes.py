"""The command line when TensorFlow crashes, a signal comes, or nothing can be written."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from graphdsl import registry
from graphdsl.cli.app import run
from graphdsl.engine import substitutes
from graphdsl.ir.graph import Node
from tests import support

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use /proc and /dev/full")

CRASHING = Path(__file__).parent / "crashing"
CLASSIFIER = support.SPECS / "classifier.yaml"
ENDLESS = """
subgraphs:
  always: {inputs: [i], outputs: {go: true}}
  step: {inputs: [i], outputs: {i: {op: Neg, x: i}}}
nodes:
  begun: {op: PrintV2, input: {value: begun}}
  loop: {op: While, input: {i: 1}, cond: always, body: step, after: begun}
"""


def test_a_crash_in_checking_is_a_diagnostic():
    unguarded = (
        "import runpy; from graphdsl.engine.preconditions import PRECONDITIONS;"
        "PRECONDITIONS.clear(); runpy.run_module('graphdsl', run_name='__main__')"
    )
    command = [sys.executable, "-c", unguarded, "check", "checking.yaml", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=CRASHING)
    [found] = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert (found["code"], found["file"]) == ("crashed", "checking.yaml")


def test_a_crash_in_a_kernel_gives_tensorflows_reason_and_keeps_the_earlier_file(tmp_path):
    (tmp_path / "out.npz").write_text("earlier")
    spec = CRASHING / "running.yaml"
    done = support.cli("run", spec, "--feed", "x=[1]", "-o", "out.npz", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith(
        f"hello\n{spec}: error[crashed]: TensorFlow crashed: check failed"
    )
    assert "stack trace" not in done.stderr
    left = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert left == {"out.npz": "earlier", "log.txt": "ran\n"}


def test_a_trace_ends_with_the_node_that_crashed(tmp_path):
    spec = CRASHING / "running.yaml"
    done = support.cli("run", spec, "--feed", "x=[1]", "--trace", cwd=tmp_path)
    *_, traced, error, hint = done.stderr.splitlines()
    assert traced == f"running cross (SparseCrossHashed) at {spec}:7" and "[crashed]" in error
    assert hint.endswith(f"the last node to start was {traced.removeprefix('running ')}")


def test_a_crash_in_an_export_leaves_no_draft(tmp_path):
    flags = ["-o", "model", "--allow", "outside-op"]  # so that it is tried, though it writes a file
    done = support.cli("export", CRASHING / "running.yaml", *flags, cwd=tmp_path)
    assert (done.returncode, "error[crashed]" in done.stderr) == (1, True)
    assert list(tmp_path.glob("model/*")) == []


def test_a_quiet_exit_of_native_code_is_not_success(tmp_path):
    (tmp_path / "a.yaml").write_text("nodes: {a: {op: Abort, exit_without_error: true}}")
    done = support.cli("run", "a.yaml", "--fetch", "a", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("a.yaml: error[crashed]")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def started(*arguments, **options):
    """A process in a group of its own, once it has written a line, and its child's id."""
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    assert process.stderr.readline() == "begun\n"
    return process, int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_ends_an_endless_loop(tmp_path, number, status):
    (tmp_path / "a.yaml").write_text(ENDLESS)
    process, child = started("-m", "graphdsl", "run", "a.yaml", cwd=tmp_path)
    with process:
        try:
            process.send_signal(number)
            assert (process.communicate(timeout=20)[1], process.returncode) == ("", status)
            deadline = time.monotonic() + 20
            while is_running(child):
                assert time.monotonic() < deadline
                time.sleep(0.01)
        finally:
            if is_running(child):
                os.kill(child, signal.SIGKILL)


COUNTING = """
import signal, sys, time
from graphdsl.cli.supervisor import supervise

def work():
    seen = []
    signal.signal(signal.SIGINT, lambda *_: seen.append(1))
    print("begun", file=sys.stderr)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.6)
    return len(seen)

sys.exit(supervise(work, graceful=True, verbose=False))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_patient_command_gets_one_interrupt_and_time_to_act(send):
    process, _ = started("-c", COUNTING)
    with process:
        send(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=20)[1], process.returncode) == ("", 1)


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    import resource

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (tmp_path / "out.pb").write_text("earlier")
    done = support.cli("build", CLASSIFIER, "-o", "out.pb", cwd=tmp_path, preexec_fn=fill_the_disk)
    assert done.stderr == "out.pb: error[cannot-write]: cannot write: file too large\n"
    assert done.returncode == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.pb": "earlier"}


@pytest.mark.parametrize("out", ["/dev/full", "/proc/out.pb", str(CRASHING)])
def test_a_place_that_cannot_be_written(out, capsys):
    assert run(["build", str(CLASSIFIER), "-o", out]) == 1
    assert capsys.readouterr().err.startswith(f"{out}: error[cannot-write]")


def ops_into(stream):
    command = [sys.executable, "-m", "graphdsl", "ops", "Conv2D"]
    return subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, text=True)


def test_full_standard_output():
    with Path("/dev/full").open("w") as full:
        done = ops_into(full)
    assert (done.returncode, "no space left" in done.stderr) == (1, True)
    assert done.stderr.startswith("standard output: error[cannot-write]")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert ops_into(pipe).stderr == ""


def test_a_terminal_that_knows_only_ascii(tmp_path):
    spec = "constants: {c: 1}\ntests: {日本: {expect: {c: 1}}, é: {expect: {c: 2}}}"
    (tmp_path / "a.yaml").write_text(spec, encoding="utf-8")
    done = support.cli(
        "test", "a.yaml", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert "ok   a.yaml: \\u65e5\\u672c" in done.stdout
    assert "error[test-failed]" in done.stderr


READING = """
inputs: {x: "float32[?]"}
variables: {w: {shape: []}}
subgraphs:
  never: {inputs: [x], outputs: {go: false}}
  read:
    inputs: [x]
    nodes:
      text: {op: ReadFile, filename: {value: size.txt}}
      size: {op: StringToNumber, string_tensor: text, out_type: int32}
    outputs: {x: {op: Reshape, tensor: x, shape: [size]}}
nodes:
  plain: {use: read, x: x}
  called: {op: While, input: {x: plain}, cond: never, body: read}
  listed: {op: Shape, input: {op: MatchingFiles, pattern: {value: "*"}}}
  y: {op: Mul, x: {op: Reshape, tensor: called, shape: listed}, y: w}
  total: {op: Sum, input: y, axis: 0}
"""


@pytest.mark.parametrize(
    ("more", "flags"),
    [("", "--freeze"), ("gradients: {g: {of: total, wrt: [x, w]}}", "--device=cpu")],
)
def test_building_reads_no_file_through_an_op(tmp_path, monkeypatch, more, flags):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(READING + more)
    Path("size.txt").write_text("3")
    os.utime("size.txt", (1, 2))  # used before it was changed, so the next use is recorded
    assert run(["build", "a.yaml", flags]) == 0
    assert Path("size.txt").stat().st_atime == 1
    if Path("size.txt").read_text() and Path("size.txt").stat().st_atime == 1:
        pytest.skip("this file system does not record reading")


def test_no_op_that_names_a_file_or_an_address_is_evaluated():
    words = ("file", "path", "dir", "prefix", "url", "address", "region", "source", "token")
    named = [
        op.name
        for op in map(registry.get, registry.names(public=False))
        if not op.stateful
        for field in (
            *(arg.name for arg in op.inputs if arg.dtype and arg.dtype.name == "string"),
            *(name for name, attr in op.attrs.items() if "string" in attr.kind),
        )
        if any(word in field for word in words) and not op.attrs.get(field, [0] * 3)[2]
    ]
    assert len(named) > 10
    assert [name for name in named if substitutes.is_safe_to_evaluate(Node("n", name), [()])] == []

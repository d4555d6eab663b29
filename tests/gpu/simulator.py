"""Building the simulated GPU, and running graphdsl on it.

Its libraries let TensorFlow find a GPU, place nodes on it and call cuDNN. A launch computes
nothing, so only shapes, and values that the host computes, mean anything.
"""

import io
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl.cli import app
from tests import support

HERE = Path(__file__).parent
VARIABLE = "GRAPHDSL_SIMULATED_GPU"
SOURCE = Path(os.environ.get(VARIABLE, support.ROOT.parent / "shared" / "simulated-gpu")).absolute()
COMPILER = os.environ.get("CC", "cc")

# Libraries of ours, which pass on to the simulated ones whatever they do not define.
_IN_FRONT = {"cudnn_log.c": "toolkit/libcudnn.so.9", "driver.c": "driver/libcuda.so.1"}
_FORGET = "forget the above\n"
_PASSES = ("cudnnRNNForward", "cudnnRNNBackwardData_v8")
_PLACEMENT = re.compile(r"(\S+): \((\w+)\): \S*/device:(\w+:\d+)")


class Call(NamedTuple):
    function: str
    args: dict[str, str]


class Placement(NamedTuple):
    op: str
    device: str  # such as GPU:0


@dataclass
class Run:
    """What a process, or one case of a batch, did. A node that is placed twice has the later."""

    calls: list[Call] = field(default_factory=list)
    placed: dict[str, Placement] = field(default_factory=dict)
    returncode: int = 0
    stdout: str = ""
    stderr: str = ""  # for a case that raised, its traceback
    value: Any = None  # what a case returned

    @classmethod
    def of(cls, log, **outcome):
        run, settings = cls(**outcome), {}
        for line in log.rpartition(_FORGET)[2].splitlines():
            function, _, rest = line.partition(" ")
            args = dict(re.findall(r"(\w+)=(\S*)", rest))
            if match := _PLACEMENT.fullmatch(line):
                run.placed[match[1]] = Placement(match[2], match[3])
            elif function == "rnn_settings":
                settings |= args
            elif re.fullmatch(r"_*(cu|nvml)\w+", function):
                run.calls.append(Call(function, args | settings if function in _PASSES else args))
        return run

    def succeeded(self):
        assert self.returncode == 0, self.stderr
        return self

    def args_of(self, function):
        return [call.args for call in self.calls if call.function == function]

    def devices_of(self, op):
        return [placement.device for placement in self.placed.values() if placement.op == op]

    @property
    def forward_passes(self):
        """What cuDNN was asked for in each: `mode`, `layers`, `lengths`, `seed` and so on."""
        return self.args_of(_PASSES[0])

    @property
    def backward_passes(self):
        return self.args_of(_PASSES[1])


class SimulatedGpu:
    """A keyword such as `count=4` or `cudnn="9.1.0"` sets SIM_GPU_COUNT or SIM_GPU_CUDNN."""

    def __init__(self, folder):
        self.folder = folder

    @classmethod
    def built_in(cls, folder):
        """Builds it, unless another process of this test run has done so or is about to finish."""
        import fcntl  # which Windows lacks, where these tests skip

        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "built").exists():
                _build(SOURCE / "build.sh", sys.executable, folder)
                linked = ["-Wl,-Bsymbolic,--no-as-needed", folder / "libsimulated.so", "-ldl"]
                for source, library in _IN_FRONT.items():
                    (folder / library).unlink()
                    options = ["-shared", "-fPIC", "-Wall", "-I", SOURCE, "-o", folder / library]
                    _build(COMPILER, *options, HERE / source, *linked)
                (folder / "built").touch()
        return cls(folder)

    def cli(self, *args, cwd=None, **settings):
        """Runs the command line in a process of its own."""
        return self._whole("command", *args, cwd=cwd, **settings)

    def script(self, path, *args, cwd=None, **settings):
        """Runs a Python file in a process of its own."""
        return self._whole("script", path, *args, cwd=cwd, **settings)

    def batch(self, cases, cwd=None, **settings):
        """Calls each function of a dict, in one process, and returns a `Run` under its key.

        The functions and their results must pickle: use a module's own, or a `partial` of one.
        After a crash, the remaining cases go on in a new process.
        """
        runs, functions = [], list(cases.values())
        while len(runs) < len(cases):
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            (folder / "cases").write_bytes(pickle.dumps(functions[len(runs) :]))
            done, log = self._process("cases", folder, cwd=cwd, **settings)
            parts = log.split("next case\n")[1:]
            assert parts, done.stderr
            with (folder / "results").open("rb") as results:
                for part in parts:
                    if not results.peek():
                        runs.append(Run.of(part, returncode=done.returncode, stderr=done.stderr))
                        break
                    value, error = pickle.load(results)
                    outcome = {"returncode": 1, "stderr": error} if error else {"value": value}
                    runs.append(Run.of(part, **outcome))
        return dict(zip(cases, runs, strict=True))

    def popen_options(self, *args, log, **settings):
        """Returns `args` and `env` for a command that keeps running. `Run.of` reads its `log`."""
        return self._launch("command", *args, log=log, **settings)

    def _launch(self, *args, log, **settings):
        env = {key: value for key, value in os.environ.items() if not key.startswith("SIM_GPU_")}
        env |= {f"SIM_GPU_{k.upper()}": str(v) for k, v in (settings | {"log": log}).items()}
        env["PYTHONPATH"] = str(support.ROOT)
        # Memory is then never used twice, so what a kernel should have written reads as zero.
        env["TF_GPU_ALLOCATOR"] = "cuda_malloc"
        command = [SOURCE / "run.sh", self.folder, HERE / "observed.py", *args]
        return {"args": list(map(str, command)), "env": env}

    def _process(self, *args, cwd, **settings):
        with tempfile.NamedTemporaryFile("r", dir=self.folder) as log:
            launch = self._launch(*args, log=log.name, **settings)
            done = subprocess.run(**launch, cwd=cwd, capture_output=True, text=True, timeout=1800)
            return done, log.read()

    def _whole(self, *args, **options):
        done, log = self._process(*args, **options)
        return Run.of(log, returncode=done.returncode, stdout=done.stdout, stderr=done.stderr)


def forget_so_far():
    """Called within a case, leaves what it has placed and called until now out of its `Run`."""
    with Path(os.environ["SIM_GPU_LOG"]).open("a") as log:
        log.write(_FORGET)


def command_case(*args):
    """Returns a case for `batch` that runs a command. Its value is the status and the output."""
    return partial(_run_command, list(map(str, args)))


def _run_command(args):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        return app.run(args), printed.getvalue()


def _build(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""TensorFlow's autodiff, in a process of its own.

The names that it gives to functions depend on all that its process did before, so only a fresh
process gives the same bytes every time. That also keeps `import tensorflow` out of ours.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from graphdsl.engine import op_libraries
from graphdsl.support import workers

# The attribute that tells our nodes from autodiff's, even where TensorFlow renames them.
MARK = "_graphdsl_mark"
OVERRIDE = "_gradient_op_type"  # names a gradient that replaces the op's own


class Route(NamedTuple):
    """The ports of a node through which a gradient has to pass."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    counter: int | None = None  # of a loop: the output that counts its turns


class GradientRequest(NamedTuple):
    """Tensors are named as `node:0`. Marked nodes missing from `routes` act as StopGradient."""

    graph_def: bytes
    routes: dict[int, Route]
    of: str
    wrt: list[str]
    upstream: str | None
    scope: str


class GradientResponse(NamedTuple):
    """The whole graph, since autodiff changes loops and branches to keep what it needs."""

    graph_def: bytes
    gradients: list[str | None]


class Failure(Exception):
    """`mark` is the node at fault, if one is. `lacking` says that no gradient is known for it."""

    def __init__(self, message: str, mark: int | None = None, lacking: bool = False) -> None:
        super().__init__(message, mark, lacking)
        self.message, self.mark, self.lacking = message, mark, lacking


class Autodiff:
    """A client of the worker, which starts at the first request and ends with the `with` block."""

    def __init__(self) -> None:
        self._resources, self._libraries = ExitStack(), list(op_libraries.loaded)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: GradientRequest) -> GradientResponse:
        try:
            process = self._process = self._process or self._start()
        except OSError as error:
            raise Failure(f"its process could not be started: {error}") from None
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply: GradientResponse | Failure = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Failure(self._fatal_log(process)) from None
        if isinstance(reply, Failure):
            raise reply
        return reply

    def __enter__(self) -> Autodiff:
        if _waiting and _waiting[0]._libraries == self._libraries:
            vars(self).update(vars(_waiting.pop()))
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
        with suppress(OSError):  # a request may be left in the pipe to a dead process
            self._resources.close()
        self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        verbose = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", *self._libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if verbose else self._log,
            env=workers.environment(PYTHONHASHSEED="0", CUDA_VISIBLE_DEVICES="-1"),
        )
        return self._resources.enter_context(process)

    def _fatal_log(self, process: subprocess.Popen[bytes]) -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self._log.seek(0)
        lines = self._log.read().decode("utf-8", "replace").strip().splitlines()
        self.__exit__()
        status = process.returncode
        how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"its process {how}" + (f": {lines[-1][:300]}" if lines else "")


_waiting: list[Autodiff] = []


@contextmanager
def head_start() -> Iterator[None]:
    """Starts a worker, which the block's first `Autodiff` takes over."""
    early = Autodiff()
    with suppress(OSError):  # a request will say why
        early._process = early._start()
        _waiting.append(early)
    try:
        yield
    finally:
        if _waiting:
            _waiting.pop().__exit__()

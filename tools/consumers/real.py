"""The real consumers, each in a process of its own, and judging what they give."""

from __future__ import annotations

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools.consumers import worker

FOLDER = Path(
    os.environ.get("GRAPHDSL_CONSUMERS", Path(__file__).parents[2] / ".consumers")
).absolute()
OWN = "own"  # the environment that graphdsl itself runs in
TENSORFLOWS = ("tf1.15", "tf2.4", "tf2.13", "tf2.15", "tf2.19")
# What is built for a consumer must work in each of these.
ENVIRONMENTS = {name: [name] for name in TENSORFLOWS} | {
    "tflite": [OWN, "tf2.15"],
    "onnx": [OWN, "onnx"],
    "opencv": [OWN, "opencv"],
    "tfjs": ["tfjs"],
}
_MOST_SECONDS = 300
_TOLERANCES = {"float16": 3e-2, "float32": 2e-3, "complex64": 2e-3, "float64": 1e-8}


class Trial(NamedTuple):
    """A GraphDef or a SavedModel's folder, and for each feed the values that it must give."""

    model: bytes | Path
    feeds: list[dict[str, np.ndarray]]
    expected: list[dict[str, np.ndarray]]
    setup: tuple[str, ...] = ()


class Outcome(NamedTuple):
    verdict: str  # right, wrong or fails
    detail: str = ""
    depends_on_values: bool = False  # it is right for some feed


class Installation:
    """A consumer in one environment. Its process is started again after a crash."""

    def __init__(self, consumer: str, environment: str) -> None:
        self.kind = consumer if consumer in worker.KINDS else "tf"
        self._python = sys.executable if environment == OWN else FOLDER / environment / "bin/python"
        self._process = None

    def ask(self, request):
        if self._process is None:
            self._process = subprocess.Popen(
                [self._python, "-E", worker.__file__, self.kind],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self.version = self._exchange("version")
        try:
            return self._exchange(request)
        except (EOFError, BrokenPipeError, TimeoutError) as error:
            self.close()
            return f"the process ended: {type(error).__name__}"

    def _exchange(self, request):
        pickle.dump(request, self._process.stdin, protocol=4)
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], _MOST_SECONDS)[0]:
            raise TimeoutError
        return pickle.load(self._process.stdout)

    def judge(self, trial: Trial) -> Outcome:
        feeds = [{name: worker.packed(v) for name, v in feed.items()} for feed in trial.feeds]
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(path := trial.model, bytes):
                (path := Path(folder, "graph.pb")).write_bytes(trial.model)
            reply = self.ask((str(path), feeds, list(trial.expected[0]), trial.setup))
        if isinstance(reply, str):
            return Outcome("fails", f"{self.version}: {reply}")
        if len(reply[0]) != len(trial.expected[0]):
            return Outcome("fails", f"{self.version}: an output is missing")
        found = list(map(self._difference, reply, trial.expected))
        if detail := next(filter(None, found), None):
            # OpenCV mixes up axes, which a small case or a truth value can hide by chance.
            is_telling = all(
                v.size > 20 and v.dtype.kind == "f" for v in trial.expected[0].values()
            )
            by_values = not all(found) and (self.kind != "opencv" or is_telling)
            return Outcome("wrong", f"{self.version}: {detail}", by_values)
        return Outcome("right")

    def _difference(self, outputs: list, expected: dict[str, np.ndarray]) -> str | None:
        for output, (name, wanted) in zip(outputs, expected.items(), strict=True):
            found = worker.unpacked(output)
            if self.kind == "opencv":  # which adds axes of size 1 to a vector or a scalar
                found, wanted = found.squeeze(), wanted.squeeze()
            if not agrees(found, wanted):
                return f"{name} is {_glimpse(found)}, not {_glimpse(wanted)}"
        return None

    def close(self) -> None:
        if process := self._process:
            self._process = None
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError):
                process.communicate()


class RealConsumer:
    """Every installation of a consumer, or those of some environments."""

    def __init__(self, name: str, environments: list[str] | None = None) -> None:
        self.name = name
        self.installations = [Installation(name, e) for e in environments or ENVIRONMENTS[name]]

    def versions(self) -> list[str]:
        return [item.ask("version") for item in self.installations]

    def judge(self, trial: Trial) -> Outcome:
        outcomes = (item.judge(trial) for item in self.installations)
        return next((found for found in outcomes if found.verdict != "right"), Outcome("right"))

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        for item in self.installations:
            item.close()


def agrees(found: np.ndarray, wanted: np.ndarray) -> bool:
    """True for the same shape and values, to the precision of the dtype that is wanted."""
    if found.shape != wanted.shape or (found.dtype == object) != (wanted.dtype == object):
        return False
    if (tolerance := _TOLERANCES.get(wanted.dtype.name)) is None:
        return bool(np.array_equal(found, wanted))
    # A sum in half precision loses as much as its largest term does.
    scale = (
        np.abs(wanted).max(initial=1, where=np.isfinite(wanted))
        if wanted.dtype.name == "float16"
        else 1
    )
    return bool(np.allclose(found, wanted, tolerance, tolerance / 4 * scale, equal_nan=True))


def _glimpse(array: np.ndarray) -> str:
    return f"{list(array.shape)} {array.ravel()[:8].tolist()}"

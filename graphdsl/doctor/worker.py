"""One comparison in a process of its own, since a faulty GPU may crash it or never answer."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys

from graphdsl.diagnostics import SpecError
from graphdsl.doctor import cases
from graphdsl.doctor.cases import Comparison
from graphdsl.engine import visible_gpus
from graphdsl.support import workers

_COMMAND = (sys.executable, "-P", "-m", "graphdsl.doctor.worker")
_RESULT = "comparison: "  # native code may write to standard output too
_GRACE_SECONDS = 10


def compare(name: str, gpu: int, seconds: int) -> Comparison:
    """Compares a GPU with the CPU on one case, and gives up after `seconds`."""
    try:
        done = subprocess.run(
            [*_COMMAND, name, str(gpu), str(seconds)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            env=workers.environment(),
        )
    except subprocess.TimeoutExpired:
        return Comparison("timed out", f"no answer in {seconds} s; --timeout allows more")
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        sys.stderr.write(done.stderr)
    if result := re.search(f"{_RESULT}(.*)\n", done.stdout):
        return Comparison(*json.loads(result[1]))
    status = done.returncode
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    fatal = re.findall(workers.FATAL_LINE + "(.*)", done.stderr)
    last = fatal[:1] or done.stderr.strip().splitlines()[-1:]
    return Comparison("crashed", ": ".join([how or f"signal {-status}", *last]))


def main(name: str, gpu: str, seconds: str) -> None:
    signal.alarm(int(seconds) + _GRACE_SECONDS)  # in case `doctor` itself was killed
    visible_gpus.default_to(int(gpu))
    try:
        result = cases.compare(name, "gpu")
    except SpecError as error:
        result = Comparison("failed", error.diagnostics[0].message)
    print(_RESULT + json.dumps(result), flush=True)
    os._exit(0)  # shutting TensorFlow down is one more thing that could hang


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs a command, a script or a batch of cases, with TensorFlow's placement in the call log.

This is the half of the harness that runs on the simulated GPU.
"""

import ctypes
import os
import pickle
import runpy
import signal
import sys
import traceback
from pathlib import Path

from graphdsl.engine import capi

_LOG_DEVICE_PLACEMENT = b"\x40\x01"  # that field of a ConfigProto, set to true
_SECONDS_FOR_A_CASE = 120


def log_placement():
    """TensorFlow prints it to C's standard output, which Python does not use."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    log = ctypes.c_void_p(libc.fopen(os.fsencode(os.environ["SIM_GPU_LOG"]), b"a"))
    libc.setlinebuf(log)
    ctypes.c_void_p.in_dll(libc, "stdout").value = log.value
    call = capi.call

    def with_placement(function, *args):
        if function.__name__ == "TF_SetConfig":
            options, config, size = args
            args = options, config + _LOG_DEVICE_PLACEMENT, size + len(_LOG_DEVICE_PLACEMENT)
        return call(function, *args)

    capi.call = with_placement


def run_cases(folder):
    with (folder / "results").open("wb", buffering=0) as results:
        for case in pickle.loads((folder / "cases").read_bytes()):
            with Path(os.environ["SIM_GPU_LOG"]).open("a") as log:
                log.write("next case\n")
            signal.alarm(_SECONDS_FOR_A_CASE)  # a loop that the GPU should end never does
            try:
                result = case(), None
            except Exception:
                result = None, traceback.format_exc()
            results.write(pickle.dumps(result))


if __name__ == "__main__":
    log_placement()
    kind = sys.argv.pop(1)
    if kind == "cases":
        run_cases(Path(sys.argv[1]))
    elif kind == "script":
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module("graphdsl", run_name="__main__")

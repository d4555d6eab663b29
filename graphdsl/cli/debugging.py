"""The options of `run` that look inside a graph, and printing what they find."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from graphdsl.runtime.running import Runner

CheckNumerics = Annotated[
    bool, typer.Option("--check-numerics", help="Stop at the first NaN or infinity, on its line.")
]
Stats = Annotated[
    bool, typer.Option("--stats", help="Print each fetch's shape, range, mean and count of NaNs.")
]
Profile = Annotated[
    bool, typer.Option("--profile", help="Print the time by scope and by line. -o takes a .json.")
]
Trace = Annotated[bool, typer.Option("--trace", help="Name each node before it runs.")]


def wait_for_gpu_kernels() -> None:
    """Makes a GPU's kernel end with its node, so that it is timed."""
    from graphdsl.engine import loader

    loader.finish_opening()  # which reads the environment meanwhile
    os.environ.setdefault("CUDA_LAUNCH_BLOCKING", "1")


def is_trace_file(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() == ".json"


def print_findings(runner: Runner, stats: bool, out: Path | None, as_json: bool) -> None:
    from graphdsl.debugging import statistics
    from graphdsl.debugging.debugger import Debugger
    from graphdsl.views.tables import table

    assert isinstance(runner, Debugger)
    if stats and as_json:
        print(json.dumps({name: asdict(item) for name, item in runner.statistics().items()}))
    elif stats:
        print("\n".join(line[2:] for line in table(statistics.rows(runner.statistics()))))
    elif runner.profile:
        print(runner.profile, file=sys.stderr if as_json else sys.stdout, flush=True)
        if out and is_trace_file(out):
            runner.profile.save(out)

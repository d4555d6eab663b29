"""The loop of `graphdsl train`: epochs of batches through a model's training steps."""

from __future__ import annotations

import errno
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error, spec_error
from graphdsl.formats import array_files
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model, Purpose
from graphdsl.runtime.batches import Batches
from graphdsl.runtime.running import Runner
from graphdsl.support import files

_DIVERGED_HINT = (
    "lower learning_rate or set clip_norm, and look for NaN in the data or a Log or Sqrt of zero"
)


class Progress(NamedTuple):
    """After one batch. `losses` is, for each step, the mean so far in this epoch."""

    epoch: int
    batch: int
    losses: dict[str, float]


def read_batches(path: Path, model: Model, size: int | None) -> Batches:
    if not model.steps:
        hint = "add a section such as `training: {step: {minimize: loss, optimizer: adam}}`"
        raise spec_error("nothing-to-train", "there is no training step", hint, model.origin)
    roots = model.roots(Purpose.TRAIN)
    try:
        return Batches(array_files.read_arrays(path), model.inputs_for(roots), size)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, file_origin(path)) from None


def check_writable(path: Path) -> None:
    """Raises if `path` cannot be written, so that no training is lost to a mistyped path."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.is_file() or not path.exists():
            folder = next(parent for parent in path.resolve().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise files.cannot_write(path, error) from None


def train(runner: Runner, batches: Batches, epochs: int) -> Iterator[Progress]:
    """Runs every step on each batch, in the order of their names. The caller may stop early."""
    steps = [runner.model.steps[name] for name in sorted(runner.model.steps)]
    for epoch in range(1, epochs + 1):
        totals, seen = dict.fromkeys(runner.model.steps, 0.0), 0
        for batch, (feeds, count) in enumerate(batches, 1):
            for name, tensor, origin in steps:
                loss = float(np.mean(runner.run(feeds, [str(tensor), name])[str(tensor)]))
                if not math.isfinite(loss):
                    what = "NaN" if math.isnan(loss) else "infinite"
                    message = f"the loss of {quoted(name)} is {what} "
                    message += f"in epoch {epoch}, batch {batch}"
                    raise run_error("training-diverged", message, _DIVERGED_HINT, origin)
                totals[name] += loss * count
            seen += count
            yield Progress(epoch, batch, {name: total / seen for name, total in totals.items()})


def learnt(runner: Runner) -> dict[str, Array]:
    """Returns every variable, optimiser state included. Raises if the last step left a NaN."""
    model, values = runner.model, runner.variables()
    for name, variable in model.variables.items():
        if variable.dtype.kind == "float" and variable.trainable and np.isnan(values[name]).any():
            message, origin = f"{quoted(name)} has become NaN", model.graph.nodes[name].origin
            raise run_error("training-diverged", message, _DIVERGED_HINT, origin)
    return values

"""The loop of `graphdsl train`: epochs of batches through a model's training steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdsl.analysis.resources import find_resources, shared_name
from graphdsl.diagnostics import (
    DiagnosticError,
    Report,
    file_origin,
    quoted,
    run_error,
    spec_error,
    suggest,
)
from graphdsl.formats import array_files
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import STORED_OPS, Trait, ops_with
from graphdsl.runtime.batches import Batches
from graphdsl.runtime.running import Runner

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
    inputs = model.inputs_for(model.roots(Purpose.TRAIN))
    try:
        data = array_files.read_arrays(path)
        batches = Batches(data, inputs, size)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, file_origin(path)) from None
    # Where every input is given, another array, such as the test set, can do no harm.
    unfed, report = [name for name in inputs if name not in data], Report()
    for name in [name for name in data if name not in model.inputs and unfed][:1]:
        message = f"there is no input called {quoted(name)}, and {quoted(unfed[0])} would "
        message += "keep its default"
        hint = suggest(name, unfed) or "rename the array, or remove it"
        report.refuse(DiagnosticError("unused-data", message, hint), file_origin(path))
    report.raise_errors()
    return batches


def require_saved_state(model: Model) -> None:
    """Raises if training changes state that something reads, and that weights cannot hold."""
    nodes, report = model.graph.nodes, Report()
    training = upstream(nodes, model.roots(Purpose.TRAIN))
    live = training | upstream(nodes, model.roots(Purpose.RUN))
    writing = ops_with(Trait.WRITES_STATE) - ops_with(Trait.RANDOM) - {"RngReadAndSkip"}
    for state in find_resources(
        model.graph, lambda n: n.op in STORED_OPS and shared_name(n) not in model.variables
    ):
        is_changed = any(a.entry in training and a.node.op in writing for a in state.accesses)
        readers = (a for a in state.readers() if a.node.op not in writing)
        if is_changed and any(access.entry in live for access in readers):
            handle = state.handle
            message = f"training changes {quoted(handle.name)}, which would not be saved"
            hint = "only what is declared under `variables` goes into the weights"
            mistake = DiagnosticError("unsaved-state", message, hint, key=True)
            report.refuse(mistake, handle.origin, handle.allow)
    report.raise_errors()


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


def count_non_finite(values: Mapping[str, Array]) -> dict[str, int]:
    """Returns how many NaNs and infinities each array has. A mask may have some from the start."""
    numbers = {name: value for name, value in values.items() if not value.dtype.hasobject}
    return {name: int(v.size - np.count_nonzero(np.isfinite(v))) for name, v in numbers.items()}


def learnt(runner: Runner, non_finite: Mapping[str, int]) -> dict[str, Array]:
    """Returns every variable, optimiser state included. Raises if one has gained a non-number."""
    values = runner.variables()
    for name, count in count_non_finite(values).items():
        if count > non_finite[name]:
            what = "NaN" if np.isnan(values[name]).any() else "infinite"
            message, origin = (
                f"{quoted(name)} has become {what}",
                runner.model.graph.nodes[name].origin,
            )
            raise run_error("training-diverged", message, _DIVERGED_HINT, origin)
    return values

"""The loop of `graphdsl train`: epochs of batches through a model's training steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from graphdsl.analysis.resources import find_resources, shared_name
from graphdsl.diagnostics import (
    DiagnosticError,
    Report,
    RunError,
    counted,
    quoted,
    run_error,
    spec_error,
)
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import STORED_OPS, Trait, ops_with
from graphdsl.runtime.running import Runner
from graphdsl.training.examples import Examples

_DIVERGED_HINT = (
    "lower learning_rate or set clip_norm, and look for NaN in the data or a Log or Sqrt of zero"
)


# Gives the feeds that are not data, for an epoch and the count of steps that have run in it.
MoreFeeds = Callable[[int, int], Mapping[str, Array]]


def require_steps(model: Model) -> None:
    if not model.steps:
        hint = "add a section such as `training: {step: {minimize: loss, optimizer: adam}}`"
        raise spec_error("nothing-to-train", "there is no training step", hint, model.origin)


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


def train_epoch(
    runner: Runner, examples: Examples, epoch: int, more_feeds: MoreFeeds = lambda *_: {}
) -> Iterator[dict[str, float]]:
    """Runs every step on each batch, in the order of their names. The caller may stop early.

    After each batch it yields, for each step, the mean loss so far. Epochs count from 0.
    """
    steps = [runner.model.steps[name] for name in sorted(runner.model.steps)]
    totals, seen = dict.fromkeys(runner.model.steps, 0.0), 0
    for batch, rows in enumerate(examples.batches.rows(epoch)):
        for index, (name, tensor, origin) in enumerate(steps):
            more = more_feeds(epoch, batch * len(steps) + index)
            (value,) = examples.run(runner, rows, [str(tensor)], [name], more).values()
            loss = float(np.mean(value))
            if not math.isfinite(loss):
                what = "NaN" if math.isnan(loss) else "infinite"
                message = f"the loss of {quoted(name)} is {what} "
                message += f"in epoch {epoch + 1}, batch {batch + 1}"
                hint = examples.non_finite(rows) or _DIVERGED_HINT
                raise run_error("training-diverged", message, hint, origin)
            totals[name] += loss * len(rows)
        seen += len(rows)
        yield {name: total / seen for name, total in totals.items()}


def evaluate(runner: Runner, examples: Examples, fetches: Sequence[str]) -> dict[str, float]:
    """Returns each tensor's mean over the examples, in which a batch counts by its size."""
    totals, seen = dict.fromkeys(fetches, 0.0), 0
    for rows in examples.batches.rows(None):
        for name, value in examples.run(runner, rows, fetches).items():
            totals[name] += float(np.mean(value.astype(np.float64))) * len(rows)
        seen += len(rows)
    return {name: total / seen for name, total in totals.items()}


class NonFinite(NamedTuple):
    nans: int
    infinities: int


def count_non_finite(values: Mapping[str, Array]) -> dict[str, NonFinite]:
    """Returns the counts of each array that has any. A mask may have some from the start."""
    return {
        name: NonFinite(int(np.isnan(value).sum()), int(np.isinf(value).sum()))
        for name, value in values.items()
        if not value.dtype.hasobject and not np.isfinite(value).all()
    }


def learnt(runner: Runner, before: Mapping[str, NonFinite]) -> dict[str, Array]:
    """Returns every variable, optimiser state included. Raises if one has gained a non-number."""
    values = runner.variables()
    for name, counts in count_non_finite(values).items():
        if sum(counts) > sum(before.get(name, ())):
            message = f"{quoted(name)} has become {'NaN' if counts.nans else 'infinite'}"
            origin = runner.model.graph.nodes[name].origin
            raise run_error("training-diverged", message, _DIVERGED_HINT, origin)
    return values


@contextmanager
def blaming_start(model: Model, before: Mapping[str, NonFinite]) -> Iterator[None]:
    """Turns a divergence into an error on the variable that had no numbers to begin with.

    Infinities count only in what a step changes, since a mask is meant to have them.
    """
    try:
        yield
    except RunError as error:
        found, needed = error.diagnostics[0], upstream(model.graph.nodes, model.steps)
        for name, (nans, infinities) in before.items():
            is_cause = name in needed and (nans or model.variables[name].trained)
            if is_cause and found.code == "training-diverged":
                what = counted(nans, "NaN") if nans else counted(infinities, "infinite value")
                message = f"{quoted(name)} starts with {what}, and {found.message}"
                hint = "mend the weights that training starts from, or the variable's `init`"
                origin = model.graph.nodes[name].origin
                raise run_error("training-diverged", message, hint, origin) from None
        raise

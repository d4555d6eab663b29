"""Training a spec on a table, for `graphdsl train` and `graphdsl.train`."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdsl import pipeline, registry
from graphdsl.diagnostics import Report, quoted, run_error
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.rules.shipping import untrained
from graphdsl.runtime import running
from graphdsl.runtime.running import Runner
from graphdsl.runtime.weights import Values, read_weights
from graphdsl.schema.spec import Spec
from graphdsl.support.files import StrPath
from graphdsl.tables.opening import Data
from graphdsl.training import random_streams, steps
from graphdsl.training.destination import Destination
from graphdsl.training.examples import Examples


class Progress(NamedTuple):
    """After one batch. `figures` are the mean losses so far in this epoch, by their labels.

    After an epoch's last batch, they include those of validation.
    """

    epoch: int
    is_last_batch: bool
    figures: dict[str, float]


class Trainer:
    """Whatever can be refused is refused when this is made, and before the wait for autodiff."""

    def __init__(
        self,
        cleanup: ExitStack,
        spec: Spec | StrPath,
        report: Report,
        *,
        data: Data,
        validate: Data | None,
        metrics: Sequence[str],
        columns: Mapping[str, Sequence[str]],
        batch_size: int | None,
        params: Mapping[str, Any],
        weights: Any,
        device: str,
        out: Path | None,
    ) -> None:
        if metrics and validate is None:
            message = "a metric is measured on other data than is trained on, but there is none"
            raise run_error("conflicting-fields", message, "name it with --validate")
        model = pipeline.read_unchecked(spec, {"training": True, **params}, report, metrics)
        steps.require_steps(model)
        roots = model.roots(Purpose.TRAIN)
        self._examples = Examples(cleanup, data, model, roots, columns, batch_size)
        steps.require_saved_state(model)
        self.device = pipeline.choose_device(device, report)
        self._validation = None
        if validate is not None:
            plain = pipeline.read_unchecked(spec, {**params, "training": False}, Report(), metrics)
            self._fetches = {
                _label(plain, name): str(step.loss) for name, step in plain.steps.items()
            }
            self._fetches |= {name: name for name in metrics}
            fetches = list(self._fetches.values())
            roots = _numeric_roots(plain, fetches)
            self._validation = Examples(cleanup, validate, plain, roots, columns, batch_size)
            self._plain = pipeline.for_fetches(plain, fetches, (), self.device, Report())
        self._destination = out and Destination(out, weights)
        if self._destination:
            values = self._destination.starting_values(model)
        else:
            values = None if weights is None else read_weights(weights, model)
        _warn_of_random_constants(model, values or {}, report)
        self._counter = f"{min(model.steps)}/epochs"
        self._epochs_begun = _epochs_in(values, self._counter)
        self._model = random_streams.with_positioned_draws(
            pipeline.for_device(model, self.device, report)
        )
        self._values: Mapping[str, Array] | None = values
        self._cleanup = cleanup
        self._runner: Runner | None = None
        self._validator: Runner | None = None
        self._non_finite: dict[str, steps.NonFinite] = {}
        cleanup.callback(self._close)

    @property
    def batches_per_epoch(self) -> int:
        return len(self._examples.batches)

    def start(self) -> None:
        self._non_finite = steps.count_non_finite(self._open(self._epochs_begun).variables())

    def train(self, epochs: int) -> Iterator[Progress]:
        """The caller may stop after any batch."""
        has_position = random_streams.POSITION in self._model.graph.nodes
        more = random_streams.position if has_position else lambda *_: {}
        is_reseeded = random_streams.reseeded(self._model, 1) is not self._model
        for epoch in range(1, epochs + 1):
            assert self._runner is not None
            if is_reseeded and epoch > 1:
                self._values = self._runner.variables()
                self._close()
                self._open(self._epochs_begun)
            self._epochs_begun += 1
            work = steps.train_epoch(self._runner, self._examples, self._epochs_begun - 1, more)
            with steps.blaming_start(self._model, self._non_finite):
                for batch, losses in enumerate(work, 1):
                    figures = {_label(self._model, name): loss for name, loss in losses.items()}
                    is_last = batch == self.batches_per_epoch
                    yield Progress(epoch, is_last, figures | (self._validate() if is_last else {}))

    def learnt(self) -> dict[str, Array]:
        """Returns every variable, and the count of epochs, which orders those of a later run."""
        assert self._runner is not None
        count = {self._counter: np.array(self._epochs_begun, np.int64)}
        with steps.blaming_start(self._model, self._non_finite):
            values = steps.learnt(self._runner, self._non_finite)
        return values | {name: value for name, value in count.items() if name not in values}

    def save(self, values: Mapping[str, Array]) -> Path | None:
        """Returns where the file's old weights are kept, if any would have been lost."""
        return self._destination.save(values) if self._destination else None

    def _open(self, epoch: int) -> Runner:
        model = random_streams.reseeded(self._model, epoch)
        self._runner = pipeline.open_session(model, self.device, weights=self._values)
        self._values = None
        return self._runner

    def _close(self) -> None:
        if self._runner:
            self._runner.close()

    def _validate(self) -> dict[str, float]:
        if self._validation is None or self._runner is None:
            return {}
        if self._validator is None:
            opened = pipeline.open_session(self._plain, self.device)
            self._validator = self._cleanup.enter_context(opened)
        known = self._model.variables
        shared = [v for name, v in self._plain.variables.items() if name in known]
        for variable in (v for v in shared if not v.optimizer_state or not v.dims):
            (value,) = self._runner.call({}, [variable.value])
            self._validator.call({variable.initial: value}, [], [variable.assign])
        found = steps.evaluate(self._validator, self._validation, list(self._fetches.values()))
        return {f"validation {label}": found[fetch] for label, fetch in self._fetches.items()}


def _warn_of_random_constants(model: Model, given: Container[str], report: Report) -> None:
    needed = upstream(model.graph.nodes, model.roots(Purpose.TRAIN))
    fixed = (name for name, v in model.variables.items() if v.random and not v.trainable)
    if names := [name for name in fixed if name in needed and name not in given]:
        message = f"{untrained.describe(names)}, which are random and will not be trained"
        hint = "give a pretrained part its own with --weights SCOPE=FILE"
        report.warning("untrained-weights", model.graph.nodes[names[0]].origin, message, hint)


def _label(model: Model, step: str) -> str:
    return f"{step} loss" if len(model.steps) > 1 else "loss"


def _numeric_roots(model: Model, fetches: Sequence[str]) -> list[str]:
    wanted, targets = running.find_fetches(model, fetches)
    kinds = {name: registry.tensor_type(model.graph, t).kind for name, t in wanted.items()}
    for name in [*targets, *(n for n, kind in kinds.items() if kind in ("string", "complex"))]:
        message = f"{quoted(name)} has no numbers to take the mean of, so it is no metric"
        raise run_error("invalid-fetch", message, None, model.origin)
    return [tensor.node for tensor in wanted.values()]


def _epochs_in(weights: Values | None, counter: str) -> int:
    """Returns how many epochs the weights have had. Only `train` writes that, beside them."""
    count = np.asarray(0 if weights is None else weights.stored(counter))
    return max(0, int(count)) if count.dtype.kind in "iu" and not count.ndim else 0

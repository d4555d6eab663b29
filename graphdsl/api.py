"""The public functions, and the graph and session that they give."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from warnings import warn

from graphdsl import emit, pipeline
from graphdsl.consumers.consumer import Consumer
from graphdsl.debugging.request import Request
from graphdsl.diagnostics import Diagnostic, Report, SpecError, quoted, spec_error, waivable
from graphdsl.diagnostics.waivers import allowing
from graphdsl.engine import loader
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model
from graphdsl.passes.cut import Selection
from graphdsl.pipeline import Weights
from graphdsl.runtime.running import Runner, as_names
from graphdsl.schema.spec import Spec
from graphdsl.support.files import StrPath
from graphdsl.support.guard import Guard, guarding
from graphdsl.syntax import reader, writer

RunDevice = Literal["auto", "cpu", "gpu"]
Codes = Sequence[str] | str
Data = StrPath | Mapping[str, Any]
Columns = Mapping[str, Sequence[str] | str]


def load(path: StrPath, *, allow: Codes = ()) -> Spec:
    """Reads a YAML or JSON spec. Its fields are checked; its references and shapes are not yet."""
    report = Report()
    with allowing(waivable(allow)):
        spec = reader.read_file(path, report)
    report.raise_errors()
    assert spec is not None
    return spec


def dump(spec: Spec) -> str:
    """Returns the spec as YAML, which `load` reads back as an equal one."""
    return writer.dump(spec)


def import_graph(
    path: StrPath,
    *,
    inputs: Sequence[str] | str = (),
    outputs: Sequence[str] | str = (),
    signature: str | None = None,
    allow: Codes = (),
) -> Spec:
    """Returns a GraphDef, a SavedModel or a checkpoint as a spec. Large tensors stay in memory."""
    from graphdsl import importer

    selection = Selection(as_names(inputs), as_names(outputs), signature)
    with allowing(waivable(allow)):
        return importer.import_model(path, Report(), selection).valid_spec()


def check(
    spec: Spec | StrPath,
    *,
    params: Mapping[str, Any] | None = None,
    device: Device | None = None,
    consumer: str | None = None,
    allow: Codes = (),
    fix: bool = False,
) -> list[Diagnostic]:
    """Returns every error and warning that `build` would find, also in a build for training.

    A folder stands for its specs. `fix` first applies the certain fixes to the files.
    """
    if fix or (isinstance(spec, str | os.PathLike) and Path(spec).is_dir()):
        from graphdsl.syntax import discovery, fixing

        again = partial(check, params=params, device=device, consumer=consumer, allow=allow)
        if fix and isinstance(spec, Spec):
            raise TypeError("only a file can be fixed, not a Spec")
        if fix:
            return fixing.fix_files(lambda: again(spec))[1]
        if (found := discovery.check_folder(Path(spec), again)) is not None:  # type: ignore[arg-type]
            return found
    try:
        is_frozen = consumer is not None and Consumer.named(consumer).is_converter
        allow = [*as_names(allow), "untrained-weights"] if is_frozen else allow
        graph = build(spec, params=params, device=device, consumer=consumer, allow=allow)
    except SpecError as error:
        return error.diagnostics
    if is_frozen or not graph._model.left_out:
        return graph.warnings
    params = {**(params or {}), "training": True}
    in_training = check(spec, params=params, device=device, consumer=consumer, allow=allow)
    report = Report()
    report.extend([*graph.warnings, *in_training])
    return report.diagnostics


def build(
    spec: Spec | StrPath,
    *,
    params: Mapping[str, Any] | None = None,
    device: Device | None = None,
    freeze: bool = False,
    weights: Weights | None = None,
    optimize: bool = False,
    inputs: Sequence[str] | str = (),
    outputs: Sequence[str] | str = (),
    signature: str | None = None,
    consumer: str | None = None,
    allow: Codes = (),
) -> Graph:
    """Checks a model and makes its graph. Without a `device`, ops stay as they are written."""
    if not isinstance(spec, Spec | str | os.PathLike):
        raise TypeError(f"expected a Spec or a path, not {type(spec).__name__}")
    if device not in (None, "cpu", "gpu"):
        message = f"the device cannot be {quoted(device)}"
        raise spec_error("invalid-choice", message, "it is cpu or gpu")
    target = None if consumer is None else Consumer.named(consumer)
    if weights is not None and not (freeze or (target and target.is_converter)):
        hint = "freeze it, or give the weights to `run`, `session` or `export`"
        raise spec_error("conflicting-fields", "a GraphDef holds weights only when frozen", hint)
    report, allowed = Report(), waivable(allow)
    selection = Selection(as_names(inputs), as_names(outputs), signature)
    with allowing(allowed), guarding(Guard()) as guard:
        model = pipeline.build(
            spec,
            params,
            device,
            report,
            freeze,
            weights,
            optimize=optimize,
            selection=selection,
            consumer=target,
        )
    device = target.device(device) if target else device
    return Graph(model, device, report.diagnostics, allowed, guard, target)


class Trained(NamedTuple):
    """`history` has the figures that the command prints for each epoch, under the same labels."""

    weights: dict[str, Array]
    history: list[dict[str, float]]


def train(
    spec: Spec | StrPath,
    data: Data,
    *,
    epochs: int = 10,
    batch_size: int | None = None,
    columns: Columns | None = None,
    validate: Data | None = None,
    metric: Sequence[str] | str = (),
    weights: Weights | None = None,
    params: Mapping[str, Any] | None = None,
    device: RunDevice = "auto",
    out: StrPath | None = None,
    allow: Codes = (),
    force: bool = False,
) -> Trained:
    """Fits a spec's variables to the data, and saves them too if `out` is given."""
    from graphdsl.training.trainer import Trainer

    with allowing(waivable(allow)), guarding(Guard(force=force)), ExitStack() as cleanup:
        trainer = Trainer(
            cleanup,
            spec,
            report := Report(),
            data=data,
            validate=validate,
            metrics=as_names(metric),
            columns=_by_input(columns),
            batch_size=batch_size,
            params=params or {},
            weights=weights,
            device=device,
            out=None if out is None else Path(out),
        )
        for diagnostic in report.diagnostics:
            warn(str(diagnostic), stacklevel=2)
        trainer.start()
        history = [step.figures for step in trainer.train(epochs) if step.is_last_batch]
        trainer.save(values := trainer.learnt())
    return Trained(values, history)


def _by_input(columns: Columns | None) -> dict[str, Sequence[str]]:
    pairs = (columns or {}).items()
    return {str(name): [c] if isinstance(c, str) else list(map(str, c)) for name, c in pairs}


class Graph:
    """A checked graph, made by `build`. What that allowed stays allowed."""

    def __init__(
        self,
        model: Model,
        device: Device | None,
        warnings: list[Diagnostic],
        allowed: frozenset[str] = frozenset(),
        guard: Guard | None = None,
        consumer: Consumer | None = None,
    ) -> None:
        self._model, self._device, self._consumer = model, device, consumer
        self._allowed, self._read = allowed, guard.read if guard else set()
        self.warnings = warnings

    @contextmanager
    def _permitting(self, allow: Codes = (), force: bool = False) -> Iterator[None]:
        with allowing(self._allowed | waivable(allow)), guarding(Guard(self._read, force)):
            yield

    def __repr__(self) -> str:
        return f"<Graph {self._model.name!r} with {len(self._model.graph.nodes)} nodes>"

    def to_bytes(self, *, strip_defaults: bool = False) -> bytes:
        """Returns the serialised GraphDef."""
        return emit.to_bytes(self._model.graph, strip_defaults)

    def manifest(self) -> dict[str, Any]:
        """Returns the names, dtypes and shapes that a caller in another language needs."""
        from graphdsl.views.manifest import manifest

        return dict(json.loads(manifest(self._model)))

    def save(
        self,
        path: StrPath,
        *,
        strip_defaults: bool = False,
        manifest: StrPath | None = None,
        force: bool = False,
    ) -> None:
        """Writes the GraphDef, as text if the path ends in `.pbtxt`. `force` may replace a spec."""
        with self._permitting(force=force):
            if manifest is None:
                emit.write(self._model.graph, path, strip_defaults)
            else:
                from graphdsl.views.manifest import write_with_graph

                write_with_graph(self._model, path, manifest, strip_defaults)

    def to_graph_def(self) -> Any:
        """Returns a `tf.compat.v1.GraphDef`. This imports TensorFlow's Python package."""
        return loader.import_tensorflow().compat.v1.GraphDef.FromString(self.to_bytes())

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        fetches: Sequence[str] | str | None = None,
        *,
        data: Data | None = None,
        columns: Columns | None = None,
        keep: Sequence[str] | str = (),
        batch_size: int | None = None,
        out: StrPath | None = None,
        device: RunDevice = "auto",
        xla: bool = False,
        target: str = "",
        weights: Weights | None = None,
        allow: Codes = (),
        check_numerics: bool = False,
        stats: bool = False,
        profile: bool | StrPath = False,
        trace: bool = False,
    ) -> dict[str, Any]:
        """Initialises the variables, and then does what `Session.run` does.

        With `stats`, the values are `Statistics` and not arrays. `profile` prints its table on
        standard error, and may be the path of a trace to write.
        """
        request = Request(check_numerics, stats, trace, bool(profile))
        request.require_possible(xla, target, data is not None)
        written, fed = as_names(fetches), as_names(list(feeds or ()))
        fetches = request.fetches(self._model, written, fed if data is None else None)
        kind = request.runner(fed, fetches, written)
        with self._open(device, xla, target, weights, allow, data is None, kind) as session:
            results = session.run(
                feeds,
                fetches,
                data=data,
                columns=columns,
                keep=keep,
                batch_size=batch_size,
                out=out,
            )
            debugger: Any = session._runner
            if profile:
                print(debugger.profile, file=sys.stderr)
            if not isinstance(profile, bool):
                with self._permitting():
                    debugger.profile.save(profile)
            return dict(debugger.statistics()) if stats else results

    def session(
        self,
        *,
        device: RunDevice = "auto",
        xla: bool = False,
        target: str = "",
        weights: Weights | None = None,
        allow: Codes = (),
    ) -> Session:
        """Returns a session with its variables initialised, or loaded from `weights`."""
        return self._open(device, xla, target, weights, allow, once=False)

    def _open(
        self,
        device: RunDevice,
        xla: bool,
        target: str,
        weights: Weights | None,
        allow: Codes,
        once: bool,
        kind: Callable[..., Runner] = Runner,
    ) -> Session:
        model = self._model
        wanted = "cpu" if (device, self._device) == ("auto", "cpu") else device
        with self._permitting(allow):
            chosen = pipeline.choose_device(wanted, report := Report(), model, target)
            if xla and chosen == "gpu" and not target:
                xla = pipeline.can_use_xla(model, report)
            for diagnostic in report.diagnostics:
                warn(str(diagnostic), stacklevel=3)
            runner = pipeline.open_session(model, chosen, xla, target, weights, once, kind)
        return Session(runner, chosen, partial(self._permitting, allow))

    def export(
        self,
        folder: StrPath,
        *,
        weights: Weights | None = None,
        device: Device | None = None,
        version: int | None = None,
        inputs: Sequence[str] | str = (),
        outputs: Sequence[str] | str = (),
        signature: str | None = None,
        optimize: bool = True,
        consumer: str | None = None,
        allow: Codes = (),
    ) -> Path:
        """Writes the SavedModel `folder/N` and returns its path. Warnings are Python warnings."""
        from graphdsl.serving.export import export

        with self._permitting(allow):
            exported = export(
                self._model,
                Path(folder),
                report := Report(),
                weights=weights,
                device=device or self._device,
                version=version,
                selection=Selection(as_names(inputs), as_names(outputs), signature),
                optimize=optimize,
                consumer=self._consumer if consumer is None else Consumer.named(consumer),
            )
        for diagnostic in report.diagnostics:
            if diagnostic not in self.warnings:
                warn(str(diagnostic), stacklevel=2)
        return exported.path


class Session:
    """Keeps variables and tables between calls. Thread-safe."""

    def __init__(
        self,
        runner: Runner,
        device: Device,
        permitting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._runner, self._permitting = runner, permitting
        self.device = device

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        fetches: Sequence[str] | str | None = None,
        *,
        data: Data | None = None,
        columns: Columns | None = None,
        keep: Sequence[str] | str = (),
        batch_size: int | None = None,
        out: StrPath | None = None,
    ) -> dict[str, Array]:
        """Returns the outputs, or else the fetches. A node with no output (a step) only runs.

        With `data`, it returns the kept columns and the results of all rows. If they are written
        to `out` instead, which takes bounded memory, it returns nothing.
        """
        fetches = (fetches,) if isinstance(fetches, str) else fetches
        if data is None:
            if columns or keep or batch_size or out:
                raise TypeError("columns, keep, batch_size and out need data")
            return self._runner.run(feeds or {}, fetches)
        from graphdsl.runtime.scoring import Rows, Scoring

        rows = Rows(data, _by_input(columns), as_names(keep), batch_size)
        given = {str(name): value for name, value in (feeds or {}).items()}
        with self._permitting(), ExitStack() as cleanup:
            scoring = Scoring(cleanup, self._runner.model, rows, given, as_names(fetches))
            if out is None:
                return scoring.gather(self._runner)
            scoring.write(self._runner, Path(out))
        return {}

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

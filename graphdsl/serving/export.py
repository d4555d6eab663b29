"""From a model to the next version in a folder that TensorFlow Serving watches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from graphdsl import pipeline
from graphdsl.analysis.file_access import FileAccess
from graphdsl.consumers.consumer import Consumer
from graphdsl.diagnostics import Report, SpecError, file_origin, quoted, spec_error
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.engine.session import Options, has_gpu, release_freed_memory
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.engine.shape_notes import without_shape_notes
from graphdsl.formats.init_ops import expecting
from graphdsl.ir.devices import Device
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.passes import assets
from graphdsl.passes.cut import WHOLE, Selection
from graphdsl.passes.manager import run_passes
from graphdsl.rules import shipping
from graphdsl.runtime.running import repays_optimizing_once
from graphdsl.serving import (
    checks,
    commands,
    dimensions,
    pruning,
    saved_model,
    signatures,
    versions,
    warmup,
)
from graphdsl.serving.servable import Servable
from graphdsl.support import files, gc_pause

# A code of the checks for serving, and the general warning that it makes needless.
_SAYS_IT_BETTER = {"fixed-batch-size": "fixed-size"}


class Exported(NamedTuple):
    path: Path
    commands: str


@gc_pause.paused()
def export(
    source: Model,
    base: Path,
    report: Report,
    *,
    weights: pipeline.Weights | None = None,
    device: Device | None = None,
    version: int | None = None,
    selection: Selection = WHOLE,
    optimize: bool = True,
    consumer: Consumer | None = None,
) -> Exported:
    """Writes `base/N`, or raises SpecError and leaves nothing. Warnings go to `report`."""
    if device not in (None, "cpu", "gpu"):
        message = f"the device cannot be {quoted(device)}"
        raise spec_error("invalid-choice", message, "it is cpu or gpu")
    device = consumer.device(device, exporting=True) if consumer else device or "cpu"
    highest = versions.HIGHEST_VERSION
    if version is not None and (type(version) is not int or not 0 <= version <= highest):
        message = f"a version is a whole number from 0 to {highest}"
        raise spec_error("invalid-value", message)
    _free_number(base, version)
    values = pipeline.weight_values(source, weights)
    try:
        model = dimensions.without_shared_checks(source) if selection.outputs else source
        model = signatures.select(model, selection, report)
        passes = [pruning.prune_for_serving, assets.adopt_vocabularies, assets.hide_table_paths]
        model = run_passes(model, passes, report, device)
    except (LookupError, TypeError):
        # Pruning comes first so that a broken node can be cut away. One that cannot is named here.
        pipeline.for_device(source, device)
        raise
    # Before lowering, while its dropout can still be told.
    live = signatures.needed_by_any(model.graph, model)
    shipping.check(model, live, model.initializers, values, own := Report())
    try:
        with expecting(weights, model):
            model = pipeline.checked(model, device, general := Report())
    except SpecError as error:
        raise SpecError([*own.diagnostics, *error.diagnostics]) from None
    inference = ShapeInference(pruning.serving_part(model))
    inference.verify()
    checks.check(model, inference, live, report)
    report.extend(own.diagnostics)
    said = {_SAYS_IT_BETTER.get(found.code) for found in report.diagnostics}
    report.extend(found for found in general.diagnostics if found.code not in said)
    report.raise_errors()
    shapes = {
        (name, key): inference.shape(tensor)
        for name, signature in model.signatures.items()
        for key, tensor in signature.outputs.items()
    }
    model = model.with_graph(without_shape_notes(model.graph, inference.doubted_notes()))
    with expecting(weights, model):
        model = pipeline.for_serving(model, device, report, values, optimize, consumer)
    if not (consumer and consumer.is_converter):
        model = run_passes(model, [dimensions.hold_dimensions], report)
    with _draft(base) as draft:
        saved_model.write(model, shapes, values, draft, consumer)
        tried = _try_out(model, draft, device == "gpu", report)
        # A test's file may hold real records, which are not for whoever gets the export.
        requests = [request for request in tried if not request.test.reads_files]
        if requests:
            warmup.write(requests, model, draft)
        body = commands.example_body(model, requests)
        if body and len(body) > commands.LONGEST_INLINE_BODY:
            with files.replacing(draft / commands.BODY_FILE) as stream:
                stream.write(body)
        path = _publish(draft, base, version)
    if consumer and consumer.is_converter:
        return Exported(path, commands.to_convert(path, consumer.name))
    return Exported(path, commands.to_serve(path, body, device == "gpu"))


def _try_out(model: Model, draft: Path, gpu: bool, report: Report) -> list[warmup.Request]:
    """Loads the files as the real server would, and returns the warm-up requests to keep."""
    runs = upstream(model.graph.nodes, [*model.roots(Purpose.SERVE), *model.initializers])
    if not is_waived("outside-op") and (found := next(FileAccess(model).foreign(runs), None)):
        message = f"the export was not tried, since {quoted(found[1].name)} would reach outside it"
        report.warning("not-tried", model.origin, message)
        return []
    requests, can_run = warmup.from_tests(model), not gpu or has_gpu()
    options = Options(gpu=gpu, placement="as requested") if can_run else Options()
    options = options._replace(optimize=bool(requests) or repays_optimizing_once(model.graph))
    release_freed_memory()
    try:
        servable = Servable(draft, options)
    except SpecError as error:
        message = f"the export was not kept, since {error.diagnostics[0].message}"
        raise spec_error("cannot-load", message, None, model.origin) from None
    if not can_run:
        message = "there is no GPU here, so the export was loaded but its kernels were not tried"
        report.warning("not-tried", model.origin, message)
        return requests
    requests = warmup.that_run(requests, servable, report)
    report.raise_errors()
    return requests


def _free_number(base: Path, wanted: int | None) -> int:
    try:
        taken = versions.numbered(base) if base.exists() else {}
    except OSError as error:
        raise files.cannot_write(base, error) from None
    if versions.is_saved_model(base):
        message = "this folder is a SavedModel itself, so versions cannot go inside it"
        raise spec_error("cannot-write", message, "name the folder above it", file_origin(base))
    number = max(taken, default=0) + 1
    if wanted in taken:
        message = f"version {wanted} exists already, and a version is never overwritten"
        hint = f"leave --version out to write version {number}"
        raise spec_error("version-exists", message, hint, file_origin(taken[wanted]))
    return number if wanted is None else wanted


@contextmanager
def _draft(base: Path) -> Iterator[Path]:
    """Yields a new folder beside the versions, under a name that servers pass over."""
    is_new = not base.exists()
    try:
        with files.draft_in(base) as draft:
            draft.mkdir()
            yield draft
    except OSError as error:
        raise files.cannot_write(base, error) from None
    finally:
        if is_new:
            with suppress(OSError):
                base.rmdir()


def _publish(draft: Path, base: Path, wanted: int | None) -> Path:
    for file in filter(Path.is_file, draft.rglob("*")):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())
    while True:
        target = base / str(_free_number(base, wanted))
        try:
            # A rename cannot replace a folder with files in it, so of two exports one wins.
            return draft.rename(target)
        except OSError:
            if not target.exists():
                raise

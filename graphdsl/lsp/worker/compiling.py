"""Checking a spec as the editor has it, saved or not."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphdsl import api, pipeline
from graphdsl.diagnostics import Diagnostic, Report
from graphdsl.diagnostics.waivers import allowing
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.op_libraries import load_op_library
from graphdsl.frontend.scope import Scope, opened_scopes
from graphdsl.ir.model import Model
from graphdsl.lsp.requests import Check, Checked, Settings, Shapes, Types
from graphdsl.lsp.worker import tensor_types
from graphdsl.support import files, guard

_LARGE = 500  # nodes


class Compiled(NamedTuple):
    model: Model | None
    scopes: list[Scope]  # each copy of each subgraph, after the spec itself
    diagnostics: list[Diagnostic]


class Compiler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._libraries = list(settings.op_libraries)
        self._last: list[Compiled] = []
        self._path = Path()
        # Large specs whose named dimensions agreed. Comparing those infers every shape again, as
        # `shapes` has to anyway. So that does it, and has the check repeated if they now differ.
        self._agreed: set[Path] = set()

    def check(self, request: Check) -> Checked:
        params, device, consumer, allow, _ = self._settings
        self._last, self._path = [], request.path
        put_off = ["dimensions-differ"] if request.path in self._agreed else []
        with self._editing(request) as read, allowing(put_off):
            self._last = [self._compile(request, training=False)]
            model, _, found = self._last[0]
            has_passed = model is not None and all(d.severity != "error" for d in found)
            if model and has_passed and model.left_out:
                self._last.append(self._compile(request, training=True))
            # Without a device or a consumer, autodiff is the only pass that can find a mistake.
            is_slow = has_passed and bool(
                consumer or any(c.model and c.model.gradients for c in self._last)
            )
            report = Report()
            if request.in_full or (has_passed and device and not is_slow):
                options = {"params": params, "device": device, "consumer": consumer, "allow": allow}
                report.extend(api.check(request.path, **options))  # type: ignore[arg-type]
            else:
                report.extend(found for compiled in self._last for found in compiled.diagnostics)
            paths = frozenset(files.real(path) for path in read if "\0" not in str(path))
            return Checked(list(map(_absolute, report.diagnostics)), paths, not is_slow)

    def shapes(self) -> Shapes:
        """Returns the types in the spec that was checked last."""
        found: Types = {}
        had_agreed, differs = self._path in self._agreed, False
        for scopes in (compiled.scopes for compiled in self._last if compiled.scopes):
            program = scopes[0].program
            names = DimensionNames(program.model, program.root.inference)
            if not program.broken and len(program.model.graph.nodes) > _LARGE:
                self._agreed.add(self._path)
            differs |= not program.broken and any(names.disagreements())
            tensor_types.add(found, scopes, names)
        if differs:
            self._agreed.discard(self._path)
        return Shapes(found, needs_check=had_agreed and differs)

    def variants(self, request: Check) -> list[Compiled]:
        """Compiles the spec as it is, and for training if that makes a difference."""
        with self._editing(request):
            found = [self._compile(request, training=False)]
            if any(scope.program.reads_training for scope in found[0].scopes[:1]):
                found.append(self._compile(request, training=True))
            return found

    def _compile(self, request: Check, training: bool) -> Compiled:
        params = {**self._settings.params, **({"training": True} if training else {})}
        token = opened_scopes.set(scopes := list[Scope]())
        try:
            model, _, diagnostics = pipeline.analyze(request.path, params, self._settings.device)
        finally:
            opened_scopes.reset(token)
        final = next((scope.program for scope in scopes if not scope.program.stale), None)
        return Compiled(model, [scope for scope in scopes if scope.program is final], diagnostics)

    @contextmanager
    def _editing(self, request: Check) -> Iterator[set[Path]]:
        """Puts the editor's texts in place of their files, and yields the files that are read."""
        while self._libraries:
            load_op_library(self._libraries[0])
            del self._libraries[0]
        os.chdir(next(p for p in (request.folder, *request.folder.parents) if p.is_dir()))
        texts = {
            path: text.encode(errors="surrogatepass") for path, text in request.unsaved.items()
        }
        reading = guard.Guard({request.path})
        with files.unsaved(texts), allowing(self._settings.allow), guard.guarding(reading):
            yield reading.read


def _absolute(diagnostic: Diagnostic) -> Diagnostic:
    """Gives the real path of each file, since the server has another working folder."""

    def real(name: str) -> str:
        return str(files.real(name)) if name and files.exists(name) else ""

    notes = [n._replace(span=n.span._replace(file=real(n.span.file))) for n in diagnostic._notes]
    return replace(diagnostic, file=real(diagnostic.file), _notes=tuple(notes))

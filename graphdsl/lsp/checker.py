"""Deciding what to check and when, and keeping what the worker found.

There is no delay after an edit. Edits that come during a check are checked together after it, and
diagnostics are sent before shapes are worked out.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from graphdsl.diagnostics import Diagnostic, SpecError
from graphdsl.lsp import requests
from graphdsl.lsp.child import Child
from graphdsl.lsp.requests import Check, Checked, Place, Types
from graphdsl.lsp.sources import Sources

_PATIENCE = 2.0  # seconds, after which a check of text that has changed since is given up
_LONGEST_WAIT = 20.0  # of a request for shapes


class Checker:
    """A root is a spec that is checked, for its own sake or for that of a file which it uses."""

    def __init__(
        self,
        sources: Sources,
        settings: requests.Settings,
        on_diagnostics: Callable[[set[Path]], None],
        on_types: Callable[[], None],
    ) -> None:
        self._sources, self._settings = sources, settings
        self._on_diagnostics, self._on_types = on_diagnostics, on_types
        self._child, self._turn = Child(settings), asyncio.Lock()
        self.results: dict[Path, Checked] = {}
        self._types: dict[Path, Types] = {}
        self._kept: dict[Path, Types] = {}  # from before a mistake that hides them now
        self._waiting: dict[Path, bool] = {}  # the roots to check, and whether then in full
        self._loop: asyncio.Task[None] | None = None
        self._in_full: dict[Path, asyncio.Task[None]] = {}
        self._full_turn = asyncio.Lock()

    def readers(self, path: Path) -> list[Path]:
        """Returns the roots whose last check read the file."""
        return [root for root, result in self.results.items() if path in result.read]

    def check(self, roots: Iterable[Path], in_full: bool = False) -> None:
        for root in roots:
            self.results.setdefault(root, Checked([]))
            self._waiting[root] = in_full
            if task := self._in_full.pop(root, None):
                task.cancel()
        if self._waiting and (self._loop is None or self._loop.done()):
            self._loop = asyncio.ensure_future(self._work())

    def keep_only(self, roots: set[Path]) -> None:
        gone = self.results.keys() - roots
        for root in gone:
            for table in (self.results, self._types, self._kept, self._waiting):
                table.pop(root, None)
            if task := self._in_full.pop(root, None):
                task.cancel()
        if gone:
            self._on_diagnostics(set())

    def stop(self) -> None:
        for task in filter(None, (self._loop, *self._in_full.values())):
            task.cancel()
        self._child.stop()

    async def settled(self) -> None:
        if self._loop:
            await asyncio.wait([self._loop], timeout=_LONGEST_WAIT)

    def types(self, place: Place) -> tuple[dict[str, list[str]], bool]:
        """Returns an entry's types by output, and whether they are from an earlier text."""
        for tables in (self._types, self._kept):
            found: dict[str, list[str]] = {}
            for table in tables.values():
                for output, texts in table.get(place, {}).items():
                    found[output] = list(dict.fromkeys([*found.get(output, ()), *texts]))
            if found:
                return found, tables is self._kept
        return {}, False

    def request(self, root: Path) -> Check:
        return Check(root, self._sources.working_folder(root), self._sources.unsaved())

    async def compare(self, request: requests.Compare) -> requests.Comparison:
        async with self._turn:
            return await self._child.ask(request)  # type: ignore[no-any-return]

    async def _work(self) -> None:
        while self._waiting:
            async with self._turn:
                if (root := next(iter(self._waiting), None)) is None:
                    return
                task = asyncio.ensure_future(self._check(root, self._waiting.pop(root)))
                try:
                    while not task.done():
                        was_warm = self._child.is_warm
                        await asyncio.wait([task], timeout=_PATIENCE)
                        if was_warm and self._is_outdated(root):
                            task.cancel()
                finally:
                    task.cancel()

    def _is_outdated(self, root: Path) -> bool:
        return root in self._waiting or root not in self.results

    async def _check(self, root: Path, in_full: bool) -> None:
        request = self.request(root)
        result = await self._result(self._child, request)
        if self._is_outdated(root):
            return
        self._publish(root, result)
        if in_full and not result.is_complete and root not in self._in_full:
            self._in_full[root] = asyncio.ensure_future(self._check_in_full(request))
        shapes = requests.Shapes({})
        with suppress(SpecError):
            shapes = await self._child.ask(requests.AskShapes()) if self._child.is_warm else shapes
        if root in self.results:
            found = shapes.types
            if shapes.needs_check:
                self._waiting.setdefault(root, in_full)
            before = self._kept.get(root, {}) | self._types.get(root, {})
            self._types[root] = found
            self._kept[root] = before if _has_error(result.diagnostics) else {}
            if found != before:
                self._on_types()

    async def _check_in_full(self, request: Check) -> None:
        """Uses a worker of its own, so that the next edit does not wait for autodiff."""
        async with self._full_turn:
            child = Child(self._settings)
            try:
                self._publish(
                    request.path, await self._result(child, request._replace(in_full=True))
                )
            finally:
                child.stop()

    async def _result(self, child: Child, request: Check) -> Checked:
        try:
            return await child.ask(request)  # type: ignore[no-any-return]
        except SpecError as error:
            before = self.results.get(request.path, Checked([]))
            return Checked(error.diagnostics, before.read | request.unsaved.keys())

    def _publish(self, root: Path, result: Checked) -> None:
        self.results[root] = result
        self._on_diagnostics({root, *result.read})


def _has_error(diagnostics: list[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)

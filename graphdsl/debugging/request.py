"""What a run is asked to look at. The rest of the package is imported only if there is any."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from graphdsl.diagnostics import run_error
from graphdsl.ir.model import Model
from graphdsl.runtime.running import Runner

Fetches = Sequence[str] | None


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


class Request(NamedTuple):
    check_numerics: bool = False
    stats: bool = False
    trace: bool = False
    profile: bool = False

    @property
    def has_probes(self) -> bool:
        return self.check_numerics or self.stats or self.trace

    def require_possible(self, xla: bool, target: str, has_data: bool) -> None:
        flags = [f"--{name.replace('_', '-')}" for name in self._fields if getattr(self, name)]
        if flags and xla:
            message = f"{flags[0]} cannot be used with --xla, which merges nodes"
        elif flags and target:
            message = f"{flags[0]} cannot be used with --target, where nodes run in other processes"
        elif self.has_probes and self.profile:
            message = f"--profile cannot be used with {flags[0]}, whose own work it would time"
        elif has_data and (self.stats or self.profile):
            flag = "--stats" if self.stats else "--profile"
            message = f"{flag} cannot be used with --data: it looks at one run, of what is fed"
        else:
            return
        raise run_error("conflicting-fields", message)

    def fetches(self, model: Model, written: Fetches, fed: Collection[str] | None) -> Fetches:
        """Returns what to fetch for the fetches as written. With `fed` None, any input will be."""
        if not written or not (self.stats or any(map(is_pattern, written))):
            return written
        from graphdsl.debugging.selection import expand

        return expand(model, written, fed, inside=self.stats)

    def runner(
        self, fed: Collection[str], fetches: Fetches, written: Fetches
    ) -> Callable[..., Runner]:
        """Returns the kind of runner that `pipeline.open_session` is to open."""
        if not any(self):
            return Runner
        from graphdsl.debugging.debugger import Debugger

        return partial(Debugger, request=self, fed=fed, fetches=fetches, watched=written)

"""What a run is asked to look at. The rest of the package is imported only if there is any."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from graphdsl.debugging.flags import Flags, is_pattern
from graphdsl.ir.model import Model
from graphdsl.runtime.running import Runner

Fetches = Sequence[str] | None


class Request(Flags):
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

        return partial(Debugger, flags=self, fed=fed, fetches=fetches, watched=written)

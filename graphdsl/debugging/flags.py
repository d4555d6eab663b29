"""The flags that look inside a run, and what they do not go with."""

from __future__ import annotations

from typing import NamedTuple

from graphdsl.diagnostics import run_error


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


class Flags(NamedTuple):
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

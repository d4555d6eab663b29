"""Where a run's time goes: by scope, by line, and as a trace for Perfetto."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphdsl.debugging.sites import Place, Site, Sites
from graphdsl.diagnostics import counted
from graphdsl.diagnostics.rendering import Span
from graphdsl.edit.renaming import renamed_inside
from graphdsl.engine.session import Timing
from graphdsl.ir.graph import Graph, Node
from graphdsl.registry.traits import RESULT_ATTRS
from graphdsl.support import files
from graphdsl.support.files import StrPath
from graphdsl.views.tables import Row, table

_TAG = re.compile(r".*graphdsl_site_(\d+)/")
_ADDED = "(added by TensorFlow)"
_CONTRACTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
_LONGEST_FUSION = 8
_MOST_ROWS = 12
_SHARE_TO_OPEN = 0.2
_WIDEST_TEXT = 60


def tagged(sites: Sites) -> Graph:
    """Returns the graph with its site in each node's name, which is all that TensorFlow reports."""
    graph = sites.graph.copy()
    for number, site in enumerate(sites.all[1:], 1):
        old = graph.functions[site.body]
        names = {name: f"graphdsl_site_{number}/{name}" for name in old.nodes.keys() - old.args}
        graph.functions[site.body] = renamed_inside(old, names)
    return graph


class _Event(NamedTuple):
    place: Place | None
    timing: Timing


class Profile:
    """One run. `scopes` and `lines` give the seconds that their nodes took, the largest first."""

    def __init__(self, sites: Sites, timings: list[Timing], seconds: float, is_first: bool) -> None:
        self.seconds, self._is_first = seconds, is_first
        self._events: list[_Event] = []
        self._own: Counter[Place | None] = Counter()  # nanoseconds
        self._ops: Counter[str] = Counter()
        calls: list[_Event] = []  # those that are under way
        for timing in sorted(timings, key=lambda timing: (timing.start, -timing.nanoseconds)):
            end = timing.start + timing.nanoseconds
            while calls and calls[-1].timing.start + calls[-1].timing.nanoseconds < end:
                calls.pop()
            # TensorFlow may run another function in place of a copy, as for a Keras LSTM.
            is_swapped = calls and not _TAG.match(timing.node)
            place = calls[-1].place if is_swapped else _place(sites, timing)
            self._events.append(_Event(place, timing))
            for owner, sign in [(self._events[-1], 1), *((call, -1) for call in calls[-1:])]:
                self._own[owner.place] += sign * timing.nanoseconds
                self._ops[owner.timing.op] += sign * timing.nanoseconds
            if timing.op in RESULT_ATTRS or timing.op in sites.graph.functions:
                calls.append(self._events[-1])
        self._own, self._ops = +self._own, +self._ops
        self._total = sum(self._own.values()) or 1

    @cached_property
    def _spans(self) -> dict[Place, Span]:
        return {place: place.span() for place in {place for place, _ in self._events if place}}

    @property
    def scopes(self) -> dict[str, float]:
        found: Counter[str] = Counter()
        for place, time in self._own.items():
            words = place.path.split("/") if place else [_ADDED]
            found.update({"/".join(words[:count]): time for count in range(1, len(words) + 1)})
        return {scope: time / 1e9 for scope, time in found.most_common()}

    @property
    def lines(self) -> dict[str, float]:
        found: Counter[str] = Counter()
        for place in filter(None, self._own):
            found[self._line(place)] += self._own[place]
        return {line: time / 1e9 for line, time in found.most_common() if line}

    def __str__(self) -> str:
        texts = {self._line(place): span.text.strip() for place, span in self._spans.items()}
        by_line = [
            (*self._cost(time), line, texts[line][:_WIDEST_TEXT])
            for line, time in self.lines.items()
        ]
        by_op = [(*self._cost(time / 1e9), op) for op, time in self._ops.most_common()]
        sections: dict[str, Sequence[Row]] = {
            "by scope": list(self._scope_rows(self.scopes, "")),
            "by line": by_line[:_MOST_ROWS],
            "by op": by_op[: _MOST_ROWS // 2],
        }
        lines = [line for t, rows in sections.items() if rows for line in (t, *table(rows), "")]
        run = "the first run, with its set-up," if self._is_first else "one run"
        nodes = counted(len(self._events), "node")
        return "\n".join([*lines, f"{run} took {_time(self.seconds)}, for {nodes}"])

    def save(self, path: StrPath) -> None:
        """Writes JSON in the Trace Event format, which Perfetto and chrome://tracing open."""
        start = min((timing.start for _, timing in self._events), default=0)
        threads: dict[tuple[str, int], int] = {}
        events = [
            {
                "name": place.path if place else timing.node,
                "cat": timing.op,
                "ph": "X",
                "ts": (timing.start - start) / 1e3,
                "dur": timing.nanoseconds / 1e3,
                "pid": 1,
                "tid": threads.setdefault((timing.device, timing.thread), len(threads) + 1),
                "args": {"line": self._line(place) if place else "", "device": timing.device},
            }
            for place, timing in self._events
        ]
        with files.replacing(path, is_source=False if _is_trace(Path(path)) else None) as stream:
            stream.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())

    def _line(self, place: Place) -> str:
        span = self._spans[place]
        return f"{span.file}:{span.line}" if span.line else ""

    def _cost(self, seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e9 / self._total:6.1%}", f"{_time(seconds):>8}"

    def _scope_rows(self, scopes: dict[str, float], parent: str) -> Iterator[tuple[str, ...]]:
        """Yields the slowest scopes under one, each followed by its parts if it takes a fifth."""
        inside = [name for name in scopes if name.rpartition("/")[0] == parent]
        for name in inside[:_MOST_ROWS]:
            share = scopes[name] * 1e9 / self._total
            if share >= 0.01 or not parent:
                yield *self._cost(scopes[name]), "  " * name.count("/") + name
            if share >= _SHARE_TO_OPEN:
                yield from self._scope_rows(scopes, name)


def _is_trace(path: Path) -> bool:
    """True for an earlier trace, which is replaced freely. Other JSON may be a spec."""
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(14) == b'{"traceEvents"'
    return False


def _place(sites: Sites, timing: Timing) -> Place | None:
    """Finds a node to whose name TensorFlow may have added, by inlining or by rewriting it."""
    tag = _TAG.match(reported := timing.node)
    site = sites.all[int(tag[1]) if tag else 0]
    name = reported[tag.end() :] if tag else reported
    scope, is_rewritten, rest = name.partition("ArithmeticOptimizer/")
    names = [scope + rest.split("_", n)[-1] for n in (1, 2, 3)] if is_rewritten else []
    while name:
        names.append(name)
        name = name.rpartition("/")[0]
    found = next((name for name in names if name in site.nodes), None)
    return Place(site, _main_part(site, site.nodes[found], timing.op)) if found else site.caller


def _main_part(site: Site, node: Node, op: str) -> Node:
    """Returns a fused node's convolution or product. TensorFlow names it after its last part."""
    wanted = {name for name in _CONTRACTIONS if name.removesuffix("Native") in op}
    nodes = [node]
    for _ in range(_LONGEST_FUSION if wanted and op.startswith("_") else 0):
        for part in (part for part in nodes if part.op in wanted):
            return part
        nodes = [site.nodes[t.node] for part in nodes for t in part.inputs if t.node in site.nodes]
    return node


def _time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1}f} {unit}"

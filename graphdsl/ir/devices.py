"""The devices that a graph is built for, and TensorFlow's device strings."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.ir.graph import Graph

Device = Literal["cpu", "gpu"]

_KINDS = ("job", "replica", "task", "device")
_NAME, _NUMBER = r"(?:\*|[A-Za-z]\w*)", r"(?:\*|\d+)"
_PART = re.compile(
    rf"job:{_NAME}|(?:replica|task):{_NUMBER}|device:{_NAME}(?::{_NUMBER})?"
    rf"|(?:cpu|CPU|gpu|GPU):{_NUMBER}",
    re.ASCII,
)


@dataclass(frozen=True)
class DeviceSpec:
    """A parsed device string. `/cpu:0` equals `/device:CPU:0`, and each keeps its spelling."""

    job: str = ""
    replica: str = ""
    task: str = ""
    type: str = ""
    index: str = ""
    text: str = field(default="", compare=False)

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> DeviceSpec | None:
        """Returns None for a malformed string."""
        before_slash, *parts = text.split("/") if text != "/" else [""]
        if before_slash or not all(map(_PART.fullmatch, parts)):
            return None
        found = {_kind(part): part.removeprefix(f"{_kind(part)}:") for part in parts}
        job, replica, task, device = (found.get(kind, "").replace("*", "") for kind in _KINDS)
        kind, _, index = device.partition(":")
        # TensorFlow reads `device:gpu:0` as GPU, but keeps the letter case of any other type.
        kind = kind.upper() if kind in ("cpu", "gpu") else kind
        return DeviceSpec(job, replica, task, kind, index, text)

    def merge(self, inner: DeviceSpec) -> str:
        """Fills in the parts that `inner` leaves out, as nested `tf.device` blocks do."""
        if not (self.text and inner.text):
            return inner.text or self.text
        parts = {_kind(part): part for part in f"{self.text}{inner.text}".split("/") if part}
        return "".join(f"/{parts[kind]}" for kind in _KINDS if kind in parts)

    def without_task(self) -> str:
        return self._without("job", "replica", "task")

    def without_gpu(self) -> str:
        return self._without("device") if self.type.upper() in ("GPU", "XLA_GPU") else self.text

    def task_name(self) -> str:
        """Returns the job, replica and task, as in `/job:worker/task:1`."""
        values = zip(_KINDS, (self.job, self.replica, self.task), strict=False)
        return "".join(f"/{kind}:{value}" for kind, value in values if value)

    def _without(self, *kinds: str) -> str:
        return "/".join(p for p in self.text.split("/") if not p or _kind(p) not in kinds)


def _kind(part: str) -> str:
    kind = part.partition(":")[0]
    return kind if kind in _KINDS else "device"


def merge_devices(outer: str, inner: str) -> str:
    """Merges two strings. A malformed one, or an expression, is returned as it is to be judged."""
    around, within = DeviceSpec.parse(outer), DeviceSpec.parse(inner)
    if around and within:
        return around.merge(within)
    return inner if within is None or (inner and outer[0] == "$") else outer


def malformed(text: str) -> DiagnosticError:
    word = re.fullmatch(r"/?(?:device:)?(cpu|gpu|cuda)\D?(\d*)", text.strip().lower())
    kind = "CPU" if word and word[1] == "cpu" else "GPU"
    example = f"/device:{kind}:{word[2] or 0}" if word else "/job:worker/task:0/device:GPU:0"
    message = f"{quoted(text)} is not a device string"
    return DiagnosticError("invalid-device", message, f"write it like {example}", at=("device",))


def with_devices(graph: Graph, change: Callable[[DeviceSpec], str]) -> Graph:
    """Applies `change` to every requested device. A malformed one stays, for the check to find."""
    texts = {node.device for body in graph.bodies() for node in body.nodes.values()}
    specs = filter(None, map(DeviceSpec.parse, texts))
    changed = {spec.text: new for spec in specs if (new := change(spec)) != spec.text}
    if not changed:
        return graph
    return graph.map_nodes(
        lambda n: replace(n, device=changed[n.device]) if n.device in changed else n
    )

"""The devices that a graph is built for, and combining TensorFlow's device strings."""

from __future__ import annotations

from typing import Literal

Device = Literal["cpu", "gpu"]

_ORDER = ("job", "replica", "task")


def merge_devices(outer: str, inner: str) -> str:
    """As nested `tf.device` blocks do: the parts that the inner one leaves out are the outer's."""
    if not outer or not inner or "$" in (outer[0], inner[0]):
        return inner or outer
    parts = {}
    for part in filter(None, f"{outer}/{inner}".split("/")):
        kind = part.partition(":")[0]
        parts[_ORDER.index(kind) if kind in _ORDER else len(_ORDER)] = part
    return "".join(f"/{part}" for _, part in sorted(parts.items()))

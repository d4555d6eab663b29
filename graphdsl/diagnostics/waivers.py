"""Which errors and warnings can be waived, and which are waived now.

A waiver stands on a node, or holds for a whole command or call. The second kind is kept in a
context variable, since every layer reports, and none should have to pass it on.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# These guard the user against the spec, so the spec cannot waive them.
ONLY_BY_USER = frozenset({"outside-file", "outside-op"})

# Any other error leaves no graph to go on with.
WAIVABLE = ONLY_BY_USER | {
    # Specs.
    "copies-not-chained", "deprecated-op", "dimensions-differ", "empty-file", "left-out",
    "default-epsilon", "misplaced-weights", "moving-averages",
    "never-run", "swapped-variables", "unused-input", "unused-node", "unused-param",
    # Rules.
    "auto-select", "broadcast-labels", "clipped-gradient", "conflicting-attributes",
    "cpu-fallback", "different-frames", "fixed-size", "impossible-pin", "index-out-of-range",
    "invalid-axis", "invalid-choice", "invalid-size", "invalid-text", "invalid-window",
    "needs-device", "negative-epsilon", "never-filled", "no-effect", "no-kernel", "not-sorted",
    "out-of-range", "silent-zeros", "state-order", "table-mismatch", "unsupported-on-device",
    "unwritten-output", "wrong-pairing", "wrong-params-length", "wrong-shape",
    "unsupported-by-consumer",
    # Devices, import, training and serving.
    "custom-op", "dropped", "fixed-batch-size", "frozen-assignment", "gpu-pin-dropped",
    "gpu-setup", "idle-input", "kept-variable",
    "no-batch-axis", "no-target", "not-for-rest", "not-tried",
    "open-server", "touches-files", "training-mode", "unsaved-state", "untrained-weights",
    "unused-data", "unused-weights", "waived", "warm-up-failed",
}  # fmt: skip

_allowed: ContextVar[frozenset[str]] = ContextVar("allowed", default=frozenset())


def is_waived(code: str, on_node: Container[str] = ()) -> bool:
    """True if the command or call allows the code, or `on_node`, a node's `allow`, does."""
    return code in _allowed.get() or (code in on_node and code not in ONLY_BY_USER)


def allow(codes: Iterable[str]) -> None:
    """Waives the codes for the rest of this context, which is one command."""
    _allowed.set(_allowed.get().union(codes))


@contextmanager
def allowing(codes: Iterable[str]) -> Iterator[None]:
    """Waives the codes within the block."""
    token = _allowed.set(_allowed.get().union(codes))
    try:
        yield
    finally:
        _allowed.reset(token)

"""Finding an op by name. The snapshot has a line for each, parsed when it is first asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from pathlib import Path

from graphdsl.ir.graph import Attrs
from graphdsl.registry import records
from graphdsl.registry.signature import Kernel, Op

_FOLDER = Path(__file__).parent
_ABOUT = json.loads((_FOLDER / "about.json").read_bytes())
TENSORFLOW_VERSION: str = _ABOUT["tensorflow"]
GRAPH_VERSION: int = _ABOUT["graph_version"]

_ops: dict[str, Op] = {}
_kernels: dict[str, list[Kernel]] = {}
_fallbacks: list[Callable[[], None]] = []


@cache
def _lines(file: str) -> dict[str, str]:
    lines = (_FOLDER / file).read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t", 1) for line in lines)


def _known(name: str) -> Op | None:
    if name not in _ops and name in _lines("ops.tsv"):
        _ops.setdefault(name, records.op_from_record(name, json.loads(_lines("ops.tsv")[name])))
    return _ops.get(name)


def find(name: str) -> Op | None:
    """Returns the op of exactly this name, from the snapshot or else the installed TensorFlow."""
    op = _ops.get(name) or _known(name)
    while op is None and _fallbacks:
        _fallbacks.pop()()
        op = _ops.get(name)
    return op


def get(name: str) -> Op:
    """Returns an op that is known to exist, or raises KeyError."""
    op = find(name)
    if op is None:
        raise KeyError(name)
    return op


def find_any_case(name: str) -> Op | None:
    def known() -> Op | None:
        return _known(name) or _known(_by_lower_case(len(_ops)).get(name.lower(), name))

    return known() or find(name) or known()


@cache
def _by_lower_case(_known_count: int) -> dict[str, str]:
    return {name.lower(): name for name in (*_ops, *_lines("ops.tsv"))}


def names(public: bool = True) -> list[str]:
    """Lists the ops of `tf.raw_ops` and of loaded libraries, and internal ones unless `public`."""
    found = {n for n, line in _lines("ops.tsv").items() if not public or '"public":true' in line}
    return sorted(found | {name for name, op in _ops.items() if op.public})


def snapshot_ops() -> Container[str]:
    return _lines("ops.tsv")


def in_snapshot(name: str) -> bool:
    return name in _lines("ops.tsv")


def kernels(name: str) -> list[Kernel]:
    if name not in _kernels:
        line = _lines("kernels.tsv").get(name, "[]")
        _kernels[name] = [records.kernel_from_record(record) for record in json.loads(line)]
    return _kernels[name]


def has_kernel(name: str, attrs: Attrs, device: str) -> bool:
    """True if the op can be placed, with these attributes, on `device`: `CPU` or `GPU`."""
    return any(k.device in (device, "DEFAULT") and k.accepts(attrs) for k in kernels(name))


def add_ops(ops: Iterable[Op], their_kernels: Mapping[str, list[Kernel]]) -> None:
    """Registers the ops that the snapshot lacks, with their kernels."""
    for op in ops:
        if not in_snapshot(op.name):
            _ops.setdefault(op.name, op).public |= op.public
            _kernels[op.name] = their_kernels.get(op.name, [])


def on_unknown_op(load_more: Callable[[], None]) -> None:
    """Registers `load_more`, to be called once before any op is declared unknown."""
    _fallbacks.append(load_more)

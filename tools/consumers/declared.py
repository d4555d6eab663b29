"""Writes how each older TensorFlow's registry differs from the snapshot.

python -m tools.consumers.declared
"""

from __future__ import annotations

import itertools
import json

from graphdsl import emit, registry
from graphdsl.consumers import tables
from graphdsl.proto import pool
from graphdsl.registry import records
from graphdsl.registry.signature import Kernel, Op
from tools.consumers import real


def write_table(name: str, about: dict, rows: dict[str, dict]) -> None:
    rows = {tables.ABOUT: about} | dict(sorted(rows.items()))
    lines = (f"{op}\t{json.dumps(row, separators=(',', ':'))}\n" for op, row in rows.items())
    (tables.FOLDER / f"{name}.tsv").write_text("".join(lines), encoding="utf-8", newline="\n")


def differences(ours: Op, theirs: Op, their_kernels: list[Kernel]) -> dict:
    """Returns the attributes that the older op lacks, and the values that it does not take."""
    shared = [name for name in ours.attrs if name in theirs.attrs]
    newer = [name for name in ours.attrs if name not in theirs.attrs]
    lacks = {
        ((name, value),)
        for name in shared
        for value in ours.attrs[name].allowed
        if theirs.attrs[name].allowed and value not in theirs.attrs[name].allowed
    }
    lacks |= _without_kernel(ours, their_kernels, shared)
    needed = (facts for facts in lacks if len(facts) < 2 or lacks.isdisjoint(zip(facts)))
    changed = [
        name
        for name in shared
        if name in ours.defaults
        and not emit.same_attr(ours.defaults[name], theirs.defaults.get(name))
    ]
    spelled = sorted(" ".join(f"{name}={value}" for name, value in facts) for facts in needed)
    row = {"newer": newer, "other_default": changed, "lacks": spelled}
    return {key: value for key, value in row.items() if value}


def _without_kernel(op: Op, their_kernels: list[Kernel], shared: list[str]) -> set[tuple]:
    """Returns the values that have a CPU kernel in the snapshot alone, in the fewest words."""

    def on_cpu(kernels: list[Kernel]) -> list[Kernel]:
        return [kernel for kernel in kernels if kernel.device in ("CPU", "DEFAULT")]

    ours, theirs = on_cpu(registry.kernels(op.name)), on_cpu(their_kernels)
    if ours and not theirs:
        return {()}
    constrained = {name for kernel in ours + theirs for name in kernel.constraints}
    names = [name for name in shared if name in constrained]
    choices = [
        {value for kernel in ours + theirs for value in kernel.constraints.get(name, ())}
        | set(op.attrs[name].allowed)
        for name in names
    ]
    good, bad = set(), []
    for values in itertools.product(*choices):
        attrs = op.defaults | dict(zip(names, values, strict=True))
        if any(kernel.accepts(attrs) for kernel in theirs):
            good.update(zip(names, values, strict=True))
        elif any(kernel.accepts(attrs) for kernel in ours):
            bad.append(tuple(zip(names, values, strict=True)))
    alone = {(pair,) for pairs in bad for pair in pairs if pair not in good}
    return alone | set(bad)


def main() -> None:
    for name in real.TENSORFLOWS:
        with real.RealConsumer(name) as consumer:
            (installation,) = consumer.installations
            graph_version, ops, kernels = installation.ask("registry")
        theirs = {
            op.name: records.op_from_proto(op) for op in pool.message("OpList").FromString(ops).op
        }
        kernels = records.kernels_from_proto(pool.message("KernelList").FromString(kernels))
        ours = [op for op in map(registry.get, registry.names(public=False)) if not op.internal]
        rows = {
            op.name: row
            for op in ours
            if op.name in theirs
            and (row := differences(op, theirs[op.name], kernels.get(op.name, [])))
        }
        about = {"version": installation.version, "graph_version": graph_version}
        about["absent"] = " ".join(op.name for op in ours if op.name not in theirs)
        write_table(f"{name}.declared", about, rows)


if __name__ == "__main__":
    main()

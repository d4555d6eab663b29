"""Reductions, scans and the ops that reorder along axes."""

from __future__ import annotations

from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table


def _distinct_axes(n: RuleContext, field: str) -> None:
    source, axes = n.first("input", "inputs", "x"), n.numbers(field)
    # Without a rank, only the same number written twice is certain to be a repeat.
    if len(axes) > 1:
        dims = n.known_dims(source)
        rank = 2 * max(map(abs, axes)) + 1 if dims is None else len(dims)
        checks.expect_axes(n, field, rank, source)


def _arg_axis(n: RuleContext) -> None:
    dims = n.dims("input")
    for axis in checks.expect_axes(n, "dimension", len(dims), "input"):
        if dims[axis] == 0:
            raise checks.wrong_shape(n, "input", f"not be empty along axis {axis}")


def _reverse_sequence(n: RuleContext) -> None:
    axis = n.attrs["seq_dim"]
    if axis == n.attrs["batch_dim"]:
        message = f"seq_dim and batch_dim of {n.op} are both {axis}"
        raise n.error("invalid-axis", "seq_dim", message, "time-major data has batch_dim 1")
    longest, steps = max(n.numbers("seq_lengths"), default=0), n.size("input", axis)
    if longest > steps:
        message = f"{n.subject('seq_lengths')} holds {longest}, but axis {axis} has {steps} steps"
        raise n.error("out-of-range", "seq_lengths", message)


def _formats(n: RuleContext) -> None:
    source, target = n.attrs["src_format"], n.attrs["dst_format"]
    if len(source) not in (4, 5) or sorted(source) != sorted(target):
        message = f"the formats of {n.op} must be two orders of the same 4 or 5 letters"
        raise n.error("invalid-axis", "dst_format", message)
    if n.op == "DataFormatVecPermute":
        count = len(source) - 2 if n.dims("x")[:1] == (len(source) - 2,) else len(source)
        if n.dims("x")[:1] != (None,):
            checks.expect(n, "x", (count, 2)[: max(len(n.dims("x")), 1)], "an entry for each axis")


RULES: Table = {
    "Sum Mean Prod Max Min All Any EuclideanNorm ReduceJoin Transpose ConjugateTranspose": [
        checks.each("reduction_indices perm", _distinct_axes)
    ],
    "ArgMax ArgMin": [_arg_axis, checks.max_rank("input", 7)],
    "Cumsum Cumprod CumulativeLogsumexp": [checks.scalar("axis"), checks.axes_of("x", "axis")],
    "Roll": [checks.axes_of("input", "axis", repeats=True)],
    "ReverseSequence": [
        checks.within("seq_dim batch_dim seq_lengths", 0),
        checks.max_rank("input", 5),
        _reverse_sequence,
    ],
    "DataFormatVecPermute DataFormatDimMap": [_formats],
}

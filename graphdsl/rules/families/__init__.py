"""The rules, a file for each family of ops."""

from __future__ import annotations

from functools import cache

from graphdsl.rules.context import Rule
from graphdsl.rules.families import (
    arithmetic,
    axes,
    block_rnn,
    calls,
    convolution,
    csr,
    cudnn,
    gpu_kernels,
    images,
    indexing,
    losses,
    matrices,
    normalization,
    pooling,
    ragged,
    sampling,
    segments,
    sets,
    shapes,
    sparse,
    state,
    text,
)

_FAMILIES = (
    arithmetic, axes, block_rnn, convolution, csr, cudnn, gpu_kernels, images, indexing, losses,
    matrices, normalization, pooling, ragged, sampling, segments, sets, shapes, sparse, state, text,
)  # fmt: skip


def rules_for(op: str) -> list[Rule]:
    return by_op().get(op, [])


# For a node whose op is a function, as well as for the ops that name one.
CALL_RULES = [calls.rule(rules_for)]


@cache
def by_op() -> dict[str, list[Rule]]:
    found = {op: [*CALL_RULES] for op in calls.OPS}
    for family in _FAMILIES:
        for ops, rules in family.RULES.items():
            for op in ops.split():
                found.setdefault(op, []).extend(rules)
    return found

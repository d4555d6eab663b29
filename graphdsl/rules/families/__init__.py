"""The rules, a file for each family of ops."""

from __future__ import annotations

from functools import cache

from graphdsl.rules.context import Rule
from graphdsl.rules.families import (
    arithmetic,
    axes,
    block_rnn,
    convolution,
    csr,
    cudnn,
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
    arithmetic, axes, block_rnn, convolution, csr, cudnn, images, indexing, losses, matrices,
    normalization, pooling, ragged, sampling, segments, sets, shapes, sparse, state, text,
)  # fmt: skip


def rules_for(op: str) -> list[Rule]:
    return by_op().get(op, [])


@cache
def by_op() -> dict[str, list[Rule]]:
    found: dict[str, list[Rule]] = {}
    for family in _FAMILIES:
        for ops, rules in family.RULES.items():
            for op in ops.split():
                found.setdefault(op, []).extend(rules)
    return found

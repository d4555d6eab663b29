"""Chains of sums, in which constant folding swaps a `BiasAdd`'s bias for another vector."""

from __future__ import annotations

from collections.abc import Iterator

from graphdsl.ir.traversal import reachable
from graphdsl.passes.fusions.sites import BIASES, Site


def swapped_bias(site: Site) -> Iterator[Site]:
    """It takes any vector for a bias: one that is broadcast, or that lies along another axis."""
    before, after = site.input(0).made_by(BIASES), _later_sums(site)
    chain = (
        reachable([*before, *after], lambda s: [*_earlier_sums(s), *_later_sums(s)])
        if before or after
        else []
    )
    vectors = (
        x for other in chain if other != site for x in other.inputs if len(x.dims or ()) == 1
    )
    is_last = site.node.attrs.get("data_format", "NHWC") == "NHWC"
    # It also swaps the input for a constant of the same rank, which may lack the channels.
    dims, axis = site.dims or (), -1 if is_last else 1
    others = (x.dims or () for later in after for x in later.inputs if x.is_constant)
    if any(
        len(other) == len(dims) > 1 and other[axis] != site.input(1).size(0) for other in others
    ):
        yield site
    if any(
        not is_last or (x.size(0) in (1, None) and x.dims != site.input(1).dims) for x in vectors
    ):
        yield from [site.input(0)] if before else []
        yield from [site] if after else []


def _earlier_sums(site: Site) -> list[Site]:
    return [found for operand in site.inputs for found in operand.made_by(BIASES)]


def _later_sums(site: Site) -> list[Site]:
    def copies(of: Site) -> list[Site]:
        return [other for other in of.consumers if other.op == "Identity" and not other.is_kept]

    return [n for copy in reachable([site], copies) for n in copy.consumers if n.op in BIASES]

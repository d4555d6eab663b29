"""Arithmetic with a constant that Grappler simplifies wrongly."""

from __future__ import annotations

from collections.abc import Iterator

from graphdsl.passes.fusions.sites import Site


def power(site: Site) -> Iterator[Site]:
    """Exponents that are all alike make Square or Sqrt, which lose the axes that they add."""
    x, exponent = site.inputs
    dims = exponent.dims if exponent.is_constant and not exponent.is_kept else ()
    if dims and (x.dims or ())[-len(dims) :] != dims:
        yield exponent


def unsigned_difference(site: Site) -> Iterator[Site]:
    """`0 - x` becomes Neg, which has no kernel for unsigned integers."""
    first = site.input(0)
    if site.node.attrs["T"].name.startswith("uint") and first.is_constant and not first.is_kept:
        yield first


def scaled_convolution(site: Site) -> Iterator[Site]:
    """Asking whether a factor could go into the filter can abort, for one that could not."""
    for convolution, factor in site.operands_made_by(("Conv2D", "Conv3D")):
        if factor.is_constant and any(size != 1 for size in (factor.dims or ())[:-1]):
            yield convolution

"""The fusions into a batch, layer or instance norm that go wrong. See `contractions`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphdsl.passes.fusions.sites import ADDS, BATCH_NORMS, Site

_FUSED_EPSILON = 1e-3  # what a fused layer norm uses in place of the graph's own
_CHANNEL_AXES = {(1, 2): 3, (2, 3): 1, (1, 2, 3): 4, (2, 3, 4): 1}  # by an instance norm's axes


def relu(site: Site) -> Iterator[Site]:
    """A Relu of a batch norm's mean or variance is applied to its main output instead."""
    if any(norm.port for norm in site.input(0).made_by(BATCH_NORMS)):
        yield site.input(0)


def rsqrt(site: Site) -> Iterator[Site]:
    """Whatever has the form of a layer or instance norm is replaced, with few checks."""
    for add in site.input(0).made_by(ADDS):
        for variance, epsilon in add.operands_made_by({"Mean"}):
            for difference in _squared_differences(variance.input(0)):
                for mean, x in difference.operands_made_by({"Mean"}):
                    if not _fuses_rightly(site, x, mean, variance, epsilon):
                        yield site.input(0)


def _squared_differences(site: Site) -> list[Site]:
    subs = (sub for square in site.made_by({"Square"}) for sub in square.input(0).made_by({"Sub"}))
    return site.made_by({"SquaredDifference"}) + [sub for sub in subs if len(sub.consumers) == 1]


def _fuses_rightly(root: Site, x: Site, mean: Site, variance: Site, epsilon: Site) -> bool:
    """Also true for axes that the remapper takes for neither norm."""
    axes, dims = _axes(mean), x.dims
    if axes is None or not mean.node.attrs["keep_dims"]:
        return True
    if dims is None:
        return min(axes, default=-1) < 0
    is_layer = axes == (len(dims) - 1,) and len(dims) in (2, 3)
    if not is_layer and (axes not in _CHANNEL_AXES or len(axes) + 2 != len(dims)):
        return True
    if _axes(variance) != axes or not variance.node.attrs["keep_dims"]:
        return False
    factors = _factors(root, x, mean)
    if len(factors) != 2 or mean.input(0).source != x.source:
        return False
    if is_layer:
        is_default = math.isclose(epsilon.number or 0, _FUSED_EPSILON, rel_tol=5e-3)
        return is_default and all(y.dims == dims[-1:] and y.is_first_output for y in factors)
    wanted = [size if axis == _CHANNEL_AXES[axes] else 1 for axis, size in enumerate(dims)]
    shapes = ([*(1,) * len(dims), *(y.dims or ())][-len(dims) :] for y in factors)
    is_per_channel = all(shape == wanted for shape in shapes) and epsilon.dims == ()
    # The fused instance norm aborts on an empty batch. It takes only constants for its factors.
    is_right = is_per_channel and x.is_first_output and bool(dims[0])
    return is_right or not all(y.is_constant or y.body for y in factors)


def _axes(mean: Site) -> tuple[int, ...] | None:
    value = mean.input(1).value
    return None if value is None else tuple(value.reshape(-1).tolist())


def _factors(root: Site, x: Site, mean: Site) -> list[Site]:
    """Returns the other operands between a norm's root and its final sum: gamma and beta."""
    inside, pending = {root: None}, root.consumers
    while pending:
        site = pending.pop()
        if site not in inside and site.op in ADDS | {"Mul", "Sub", "RealDiv", "Identity"}:
            inside[site] = None
            pending += [] if site.op in ADDS else site.consumers
    operands = {y.source: None for site in inside if site != root for y in site.inputs}
    others = (y for y in operands if y not in inside and y != x.source and mean not in y.sources)
    return [y for y in others if not (y.op == "Sub" and y.operands_made_by({"Mean"}))]


def reshaped_batch_norm(site: Site) -> Iterator[Site]:
    """Any batch norm between reshapes is taken for Keras 2's form of a layer norm."""
    for reshape, gamma in site.operands_made_by({"Reshape"}):
        for norm in reshape.input(0).made_by({"FusedBatchNormV3"}):
            x, scale, offset = norm.inputs[:3]
            fills = [fill.input(1).number for y in (scale, offset) for fill in y.made_by({"Fill"})]
            if len(fills) != 2 or not norm.node.attrs["is_training"]:
                continue
            width, sizes = reshape.size(-1), (x.size(0), x.size(2), x.size(3))
            pairs = zip(sizes, (1, width, 1), strict=True)
            is_by_row = all(None in pair or pair[0] == pair[1] for pair in pairs)
            is_plain = fills == [1, 0] and norm.node.attrs["data_format"] == "NCHW"
            if not (is_by_row and is_plain and len(gamma.dims or ()) < 2):
                yield reshape

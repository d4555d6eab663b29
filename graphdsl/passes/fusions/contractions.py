"""The fusions around a convolution or a matrix product that go wrong.

Each function takes a node, and yields the tensors at which its chain has to be broken. A barrier
where nothing would have been fused costs nothing, so doubt counts as a match.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from graphdsl.passes.fusions.sites import (
    ADDS,
    BATCH_NORMS,
    BIASES,
    CONVOLUTIONS,
    SUMS,
    Site,
    activation_of,
)

# The constants of GELU and hard swish. The remapper takes any number within 0.01 for one of them.
_ACTIVATION_CONSTANTS = (0.5, 1, 3, 1 / 6, math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715)


def _biased(site: Site, ops: Collection[str]) -> list[Site]:
    """Returns the nodes of `ops` that give this tensor once a bias is added."""
    pairs = (pair for bias in site.made_by(BIASES) for pair in bias.operands_made_by(ops))
    return [found for found, addend in pairs if set((addend.dims or ())[:-1]) <= {1}]


def _is_normalized_convolution(site: Site) -> bool:
    norms = (norm for norm in site.made_by(BATCH_NORMS) if not norm.node.attrs["is_training"])
    return any(norm.input(0).made_by({"Conv2D"}) for norm in norms)


def _is_grouped(convolution: Site) -> bool:
    axis = convolution.node.attrs["data_format"].index("C")
    channels, per_group = convolution.input(0).size(axis), convolution.input(1).size(-2)
    return (
        convolution.op == "Conv2D" and None not in (channels, per_group) and channels != per_group
    )


def _is_channels_first(site: Site) -> bool:
    return bool(site.node.attrs.get("data_format", "").startswith("NC"))


def bias(site: Site) -> Iterator[Site]:
    for operand, other in (site.inputs, site.inputs[::-1]):
        if _takes_no_bias(operand, site, other):
            yield operand


def _takes_no_bias(operand: Site, add: Site, addend: Site) -> bool:
    for convolution in operand.made_by(CONVOLUTIONS):
        is_explicit = convolution.node.attrs["padding"] == "EXPLICIT"
        if convolution.op == "DepthwiseConv2dNative" and is_explicit:
            return True  # the paddings are left behind, and the kernel aborts
        if add.op not in ADDS and _is_channels_first(add) != _is_channels_first(convolution):
            return True  # the bias is added along the convolution's channels
        if add.op not in ADDS and _is_grouped(convolution):
            return True  # only oneDNN's fused kernel has groups
    for squeeze in operand.made_by({"Squeeze"}) if add.op not in ADDS else ():
        for convolution in squeeze.input(0).made_by(CONVOLUTIONS):
            may_lose_channels = convolution.size(-1) in (1, None)
            if may_lose_channels or _is_channels_first(add) or _is_grouped(convolution):
                return True
    for product in operand.made_by({"MatMul"}):
        attrs, (a, b), dims = product.node.attrs, product.inputs, addend.dims
        if add.op in ADDS and not (dims and set(dims[:-1]) <= {1}):
            continue
        if len(dims or ()) > (1 if attrs["transpose_a"] else 2):
            return True  # the bias's leading axes are lost, or refused
        inner, width = (b.size(0), b.size(1))[:: -1 if attrs["transpose_b"] else 1]
        if width and not (inner or a.size(0 if attrs["transpose_a"] else 1)):
            return True  # a sum over an open size, such as the batch's, gets no bias if it is empty
    return False


def batch_norm(site: Site) -> Iterator[Site]:
    x = site.input(0)
    if not site.node.attrs["is_training"] and any(map(_is_grouped, x.made_by({"Conv2D"}))):
        yield x


def residual(site: Site) -> Iterator[Site]:
    """A product with `transpose_a` is left to a kernel that cannot add a second tensor."""
    for operand in site.inputs:
        if any(product.node.attrs["transpose_a"] for product in _biased(operand, {"MatMul"})):
            yield operand


def tanh(site: Site) -> Iterator[Site]:
    """No kernel has a convolution, a batch norm and Tanh."""
    if _is_normalized_convolution(x := site.input(0)):
        yield x


def leaky_relu(site: Site) -> Iterator[Site]:
    """After a convolution, a bias and a residual, `alpha` is replaced by 0.2."""
    x = site.input(0)
    loses_alpha = not math.isclose(site.node.attrs["alpha"], 0.2, rel_tol=1e-6)
    if (loses_alpha and _is_residual(x)) or _takes_no_further_activation(x):
        yield x


def softplus(site: Site) -> Iterator[Site]:
    """Mish begins with Softplus, and has a kernel only straight after a bias."""
    x = site.input(0)
    if _is_normalized_convolution(x) or _is_residual(x) or _takes_no_further_activation(x):
        yield x


def maximum(site: Site) -> Iterator[Site]:
    """`max(x, a * x)` becomes LeakyRelu, whatever `a` is, and of output 0 of the node of `x`."""
    for product, x in site.operands_made_by({"Mul"}):
        nodes = {found.node for found in x.sources}
        for scaled, factor in (product.inputs, product.inputs[::-1]):
            if factor.is_constant and not nodes.isdisjoint(s.node for s in scaled.sources):
                alpha = factor.number
                is_plain = factor.dims == () and scaled.source == x.source and x.is_first_output
                is_right = is_plain and alpha is not None and alpha <= 1
                if not is_right or _takes_no_further_activation(x):
                    yield product


def _is_residual(x: Site) -> bool:
    operands = (operand for total in x.made_by(SUMS) for operand in total.inputs)
    return any(_biased(operand, {"Conv2D", "Conv3D"}) for operand in operands)


def _takes_no_further_activation(x: Site) -> bool:
    """True after a convolution with swish or hard swish, and after a padded one without a bias."""
    factors = [factor for product in x.made_by({"Mul"}) for factor in product.inputs]
    factors += [y for factor in factors for p in factor.made_by({"Mul"}) for y in p.inputs]
    if any(_biased(y, {"Conv2D"}) or _is_normalized_convolution(y) for y in factors):
        return True
    return any(found.input(0).made_by({"Pad"}) for found in x.made_by({"Conv3D"}))


def inexact_activation(site: Site) -> Iterator[Site]:
    """What only resembles GELU or hard swish is replaced by the real one."""
    if len(site.consumers) < 2 or not site.operands_made_by(CONVOLUTIONS | {"MatMul"}):
        return
    nodes = activation_of(site)
    if any(node.op in ("Erf", "Erfc", "Tanh", "Relu6") for node in nodes):
        numbers = [n for node in nodes for x in node.inputs if (n := x.number) is not None]
        rounding = 1e-3 if site.node.attrs["T"].size > 2 else 5e-3
        if any(rounding * c < abs(n - c) <= 0.01 for n in numbers for c in _ACTIVATION_CONSTANTS):
            yield site


def padded_convolution(site: Site) -> Iterator[Site]:
    """A Pad becomes the convolution's own padding, which covers only the spatial axes."""
    x, kernel = site.inputs
    if site.op == "Conv2D" and kernel.made_by({"Pad"}) and not kernel.is_constant:
        yield kernel
    is_valid = site.node.attrs["padding"] == "VALID"
    for pad in x.made_by({"Pad"}) if is_valid or site.op == "Conv3D" else ():
        sizes, channels = pad.input(1).value, site.node.attrs["data_format"].index("C")
        is_spatial = sizes is not None and not sizes[[0, channels]].any()
        is_sole = is_valid and not pad.input(0).made_by({"Pad"})
        suits_3d = is_sole and pad.node.attrs["Tpaddings"].size == 4
        if not is_spatial or (site.op == "Conv3D" and not suits_3d):
            yield x


def elu(site: Site) -> Iterator[Site]:
    """In `elu((x @ w + b) * c + d)`, `c` is multiplied into `w` as if it were one row."""
    for add in site.input(0).made_by(ADDS):
        for product, offset in add.operands_made_by({"Mul"}):
            for biased, factor in product.operands_made_by({"BiasAdd"}):
                for matmul in biased.input(0).made_by({"MatMul"}):
                    operands = (matmul.input(1), biased.input(1), factor, offset)
                    is_right = (
                        not (matmul.node.attrs["transpose_a"] or matmul.node.attrs["transpose_b"])
                        and all(x.dims is not None and len(x.dims) < 2 for x in (factor, offset))
                        and all(x.is_first_output for x in operands)
                    )
                    if not is_right and any(x.made_by({"AddV2"}) for x in matmul.inputs):
                        yield site.input(0)


def scaled_batch_product(site: Site) -> Iterator[Site]:
    """`(a @ b) * c + d` reads output 0 of each operand's node, and keeps the shape of `a @ b`."""
    chains = [
        (product, addend, [factor])
        for scaled, addend in site.operands_made_by({"Mul"})
        for product, factor in scaled.operands_made_by({"BatchMatMulV2"})
    ] + [
        (product, addend, scaled.inputs)
        for product, addend in site.operands_made_by({"BatchMatMulV2"})
        for scaled in product.input(0).made_by({"Mul"})
    ]
    for product, addend, others in chains:
        if addend.dims is None or (len(addend.dims) == 4 and addend.size(1) in (1, None)):
            yield from (x for x in (addend, *others) if not x.is_first_output)
            if any(product.size(axis) == 1 != addend.size(axis) for axis in (0, 2, 3)):
                yield product

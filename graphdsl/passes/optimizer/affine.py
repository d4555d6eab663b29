"""Folding what scales and shifts each channel, as a batch norm does, into the product before it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Node, Tensor, TensorId
from graphdsl.passes.fusions.sites import ADDS, BATCH_NORMS
from graphdsl.passes.optimizer.body import Body
from graphdsl.passes.optimizer.reshapes import RESHAPING_OPS

# Each has its weights as the second input. The number is the rank of its result.
_PRODUCTS = {
    "MatMul": 2,
    "Conv2D": 4,
    "Conv2DBackpropInput": 4,
    "DepthwiseConv2dNative": 4,
    "Conv3D": 5,
}


class _Channels(NamedTuple):
    rank: int
    axis: int
    size: int


class _Affine(NamedTuple):
    """`scale * x + shift`, for each channel."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0


class _Chain(NamedTuple):
    """What follows a product, and can be folded into it."""

    product: Node
    channels: _Channels
    first: Node  # the product's consumer
    links: dict[Node, TensorId]  # each node that scales or shifts, with its input
    factors: Array | None  # for the weights, in a shape that multiplies them
    shift: Array | float


def fold_affine(body: Body) -> int:
    by_weights: dict[TensorId, list[_Chain]] = {}
    for product in body.free_nodes(_PRODUCTS):
        if chain := _chain(product, body, may_scale=True):
            by_weights.setdefault(product.inputs[1], []).append(chain)
    count = 0
    for weights, chains in by_weights.items():
        if not _may_scale(weights, chains, body):
            chains = [found for c in chains if (found := _chain(c.product, body, may_scale=False))]
        copies: dict[object, TensorId] = {}
        count += sum(_fold(chain, copies, body) for chain in chains)
    return count


def _may_scale(weights: TensorId, chains: list[_Chain], body: Body) -> bool:
    """True if the scaled weights take the place of the old ones, or there is room for both."""
    scales = [chain.factors.tobytes() for chain in chains if chain.factors is not None]
    if not scales:
        return True
    is_freed = len(scales) == len(body.editor.uses.of(weights)) and weights.node not in body.kept
    return body.budget.spend(
        (len(set(scales)) - is_freed) * body.nodes[weights.node].attrs["value"].nbytes
    )


def _chain(product: Node, body: Body, may_scale: bool) -> _Chain | None:
    # In fewer bits, weights that are scaled would be rounded again, or overflow.
    is_wide = product.attrs["T"] in (dtypes.FLOAT32, dtypes.FLOAT64)
    if not is_wide or not (first := body.only_consumer(product)):
        return None
    weights = body.value(product.inputs[1])
    dims = body.shape(product.inputs[1]) if weights is None else weights.shape
    if dims is None or None in dims or 0 in dims or len(dims) != _PRODUCTS[product.op]:
        return None
    spread = _spread(product, [size or 0 for size in dims])
    axis = 1 if product.attrs.get("data_format", "").startswith("NC") else len(dims) - 1
    channels = _Channels(len(dims), axis, int(np.prod(spread)))
    if product.op == "Conv2DBackpropInput" and not _is_ungrouped(product, channels, body):
        return None
    links, (scale, shift) = _links(product, channels, may_scale and weights is not None, body)
    if not links or ([*links] == [first] and first.op == "BiasAdd"):
        return None
    factors = np.broadcast_to(scale, channels.size).reshape(spread) if np.any(scale != 1) else None
    return _Chain(product, channels, first, links, factors, shift)


def _links(
    product: Node, channels: _Channels, may_scale: bool, body: Body
) -> tuple[dict[Node, TensorId], _Affine]:
    node, links, total = product, {}, _Affine()
    while (following := body.only_consumer(node)) and following.device == product.device:
        source, node = TensorId(node.name), following
        if rank := _rank_if_channels_stay(node, source, channels, body):
            channels = channels._replace(rank=rank, axis=rank - 1)
            continue
        with np.errstate(all="ignore"):
            step = _as_affine(node, source, channels, body)
            if step is None or not (may_scale or np.all(step.scale == 1)):
                break
            total = _Affine(step.scale * total.scale, step.scale * total.shift + step.shift)
        links[node] = source
    return links, total


def _fold(chain: _Chain, copies: dict[object, TensorId], body: Body) -> int:
    """Leaves the product and one BiasAdd, which TensorFlow fuses with it and an activation."""
    product, channels, first, links, factors, shift = chain
    if [*links] == [first] and _become_bias(first, product, channels, body):
        return 1
    dtype = product.attrs["T"]
    after = body.waits_of(t for node, x in links.items() for t in node.inputs if t != x)
    with np.errstate(all="ignore"):
        bias = np.broadcast_to(shift, channels.size).astype(dtype.numpy)
    if not np.isfinite(bias).all():
        return 0
    if factors is not None:
        if (key := (factors.shape, factors.tobytes(), after)) not in copies:
            if (
                scaled := _scaled(body.nodes[product.inputs[1].node].attrs["value"], factors)
            ) is None:
                return 0
            waits = tuple(dict.fromkeys((*body.waits_of(product.inputs[1:2]), *after)))
            copies[key] = body.add_constant(product, "weights", scaled, waits)
        inputs = (product.inputs[0], copies[key], *product.inputs[2:])
        body.editor.update(replace(product, inputs=inputs))
    result = TensorId(product.name)
    if bias.any():
        attrs = {
            "T": dtype,
            "data_format": "NHWC" if channels.axis == channels.rank - 1 else "NCHW",
        }
        operands = result, body.add_constant(product, "bias", Tensor.of(bias, dtype), after)
        result = body.add(product, "BiasAdd", operands, attrs)
    for node, source in links.items():
        body.become_copy(node, source, body.worth_waiting_for(after))
    first = body.nodes[first.name]
    body.editor.update(replace(first, inputs=(result, *first.inputs[1:])))
    return len(links)


def _scaled(weights: Tensor, factors: Array) -> Tensor | None:
    """Returns None if any weight would overflow, or all would underflow."""
    with np.errstate(all="ignore"):
        exact = weights.array() * factors
        scaled = exact.astype(weights.dtype.numpy)
    is_tiny = 0 < np.abs(exact).max() < np.finfo(scaled.dtype).tiny * 2**24
    return None if is_tiny or not np.isfinite(scaled).all() else Tensor.of(scaled)


def _become_bias(node: Node, product: Node, channels: _Channels, body: Body) -> bool:
    """Makes the sum with a vector a BiasAdd of that same vector, which may be a model's weight."""
    x = TensorId(product.name)
    bias = next(tensor for tensor in node.inputs if tensor != x)
    is_vector = np.shape(body.value(bias)) == (channels.size,)  # type: ignore[arg-type]
    if node.op not in ADDS or not is_vector or channels.axis != channels.rank - 1:
        return False
    attrs = {"T": node.attrs["T"], "data_format": "NHWC"}
    body.editor.update(replace(node, op="BiasAdd", inputs=(x, bias), attrs=attrs))
    return True


def _spread(product: Node, dims: list[int]) -> list[int]:
    """Returns the shape in which one number for each output channel multiplies the weights."""
    if product.op == "DepthwiseConv2dNative":
        return dims[-2:]
    is_turned = product.op == "Conv2DBackpropInput" or product.attrs.get("transpose_b")
    return [dims[-2], 1] if is_turned else dims[-1:]


def _is_ungrouped(product: Node, channels: _Channels, body: Body) -> bool:
    dims = body.shape(TensorId(product.name))
    return dims is not None and dims[channels.axis] == channels.size


def _rank_if_channels_stay(node: Node, x: TensorId, channels: _Channels, body: Body) -> int:
    """Returns the rank after a node that only rearranges rows of channels, and otherwise 0."""
    if node.op not in (*RESHAPING_OPS, "BatchToSpaceND") or node.inputs[0] != x:
        return 0
    if node.op == "BatchToSpaceND":
        block = body.value(node.inputs[1])
        if block is None or block.size > channels.rank - 2:
            return 0
    dims = body.shape(TensorId(node.name)) if channels.axis == channels.rank - 1 else None
    return len(dims) if dims and dims[-1] == channels.size else 0


def _as_affine(node: Node, x: TensorId, channels: _Channels, body: Body) -> _Affine | None:
    found = [body.value(tensor) for tensor in node.inputs if tensor != x]
    if not found or any(value is None or value.dtype.kind != "f" for value in found):
        return None
    values, is_first = [np.asarray(value, np.float64) for value in found], node.inputs[0] == x
    if node.op == "BiasAdd" or node.op in BATCH_NORMS:
        axis = 1 if node.attrs["data_format"].startswith("NC") else channels.rank - 1
        fits = is_first and axis == channels.axis
        if not (fits and all(value.shape == (channels.size,) for value in values)):
            return None
        return _Affine(shift=values[0]) if node.op == "BiasAdd" else _batch_norm(node, values, body)
    dims = (1,) * (channels.rank - values[0].ndim) + values[0].shape
    others = dims[: channels.axis] + dims[channels.axis + 1 :]
    if (
        len(dims) > channels.rank
        or set(others) - {1}
        or dims[channels.axis] not in (1, channels.size)
    ):
        return None
    operand = values[0].reshape(-1)
    if node.op in ADDS:
        return _Affine(shift=operand)
    if node.op == "Sub":
        return _Affine(shift=-operand) if is_first else _Affine(-1.0, operand)
    if node.op == "Mul" or (node.op == "RealDiv" and is_first):
        return _Affine(operand if node.op == "Mul" else 1 / operand)
    return None


def _batch_norm(node: Node, values: list[Array], body: Body) -> _Affine | None:
    statistics = [TensorId(node.name, port) for port in range(1, 6)]
    is_read = any(t in body.fetched or body.editor.uses.of(t) for t in statistics)
    if node.attrs["is_training"] or is_read:
        return None
    gamma, beta, mean, variance = values
    scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
    return _Affine(scale, beta - mean * scale)

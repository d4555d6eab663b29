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
# Weights that are scaled in several ways need a copy for each. This bounds all but the first.
_MOST_COPIED_BYTES = 16 << 20


class _Channels(NamedTuple):
    rank: int
    axis: int
    size: int


class _Affine(NamedTuple):
    """`scale * x + shift`, for each channel."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0


def fold_affine(body: Body) -> int:
    return sum(map(_Folder(body).fold, body.free_nodes(_PRODUCTS)))


class _Folder:
    def __init__(self, body: Body) -> None:
        self._body, self._room = body, _MOST_COPIED_BYTES
        self._copies: dict[TensorId, dict[object, TensorId]] = {}

    def fold(self, product: Node) -> int:
        """Leaves the product and one BiasAdd, which TensorFlow fuses with it and an activation."""
        body, dtype = self._body, product.attrs["T"]
        # In fewer bits, weights that are scaled would be rounded again, or overflow.
        if dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not body.only_consumer(product):
            return 0
        weights = body.value(product.inputs[1])
        dims = body.shape(product.inputs[1]) if weights is None else weights.shape
        if dims is None or None in dims or 0 in dims or len(dims) != _PRODUCTS[product.op]:
            return 0
        spread = _spread(product, [size or 0 for size in dims])
        is_first = product.attrs.get("data_format", "").startswith("NC")
        channels = _Channels(len(dims), 1 if is_first else len(dims) - 1, int(np.prod(spread)))
        if product.op == "Conv2DBackpropInput" and not _is_ungrouped(product, channels, body):
            return 0
        first, links, (scale, shift) = self._chain(product, channels, weights is not None)
        if not links or ([*links] == [first] and first.op == "BiasAdd"):
            return 0
        if [*links] == [first] and _become_bias(first, product, channels, body):
            return 1
        after = body.waits_of(t for node, x in links.items() for t in node.inputs if t != x)
        with np.errstate(all="ignore"):
            bias = np.broadcast_to(shift, channels.size).astype(dtype.numpy)
        if not np.isfinite(bias).all():
            return 0
        if weights is not None and np.any(scale != 1):
            factors = np.broadcast_to(scale, channels.size).reshape(spread)
            if not self._rescale(product, weights, factors, after):
                return 0
        result = TensorId(product.name)
        if bias.any():
            attrs = {"T": dtype, "data_format": "NCHW" if is_first else "NHWC"}
            inputs = result, body.add_constant(product, "bias", Tensor.of(bias, dtype), after)
            result = body.add(product, "BiasAdd", inputs, attrs)
        for node, source in links.items():
            body.become_copy(node, source, body.worth_waiting_for(after))
        first = body.nodes[first.name]
        body.editor.update(replace(first, inputs=(result, *first.inputs[1:])))
        return len(links)

    def _chain(
        self, product: Node, channels: _Channels, may_scale: bool
    ) -> tuple[Node, dict[Node, TensorId], _Affine]:
        """Returns the product's consumer, each foldable node with its input, and what they do."""
        body, node, links, total = self._body, product, {}, _Affine()
        first = body.only_consumer(product)
        assert first is not None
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
        return first, links, total

    def _rescale(
        self, product: Node, weights: Array, factors: Array, after: tuple[str, ...]
    ) -> bool:
        body, old = self._body, product.inputs[1]
        copies, key = self._copies.setdefault(old, {}), (factors.shape, factors.tobytes(), after)
        if key not in copies:
            with np.errstate(all="ignore"):
                scaled = (weights * factors).astype(weights.dtype)
            self._room -= scaled.nbytes if copies else 0
            if (copies and self._room < 0) or not np.isfinite(scaled).all():
                return False
            waits = tuple(dict.fromkeys((*body.waits_of([old]), *after)))
            copies[key] = body.add_constant(product, "weights", Tensor.of(scaled), waits)
        inputs = (product.inputs[0], copies[key], *product.inputs[2:])
        body.editor.update(replace(product, inputs=inputs))
        return True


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

"""Seeded networks of layers, since a converter may take an op alone and fail on it after another.

Each layer is an expression of the tensor `{x}`, and gives the shape of its result for one example.
"""

from __future__ import annotations

import math
import random
from typing import NamedTuple

import numpy as np


class Layer(NamedTuple):
    expression: str
    shape: list[int]


class Network:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.choice, self.constants = self.random.choice, {}

    def weights(self, *shape: int) -> str:
        name = f"w{len(self.constants)}"
        value = self.numbers.uniform(-1, 1, shape).round(2).tolist()
        self.constants[name] = {"value": value, "dtype": "float32"}
        return name

    def spec(self) -> dict:
        shape = [self.choice((2, 3, 4, 6)) for _ in range(self.choice((1, 2, 3, 3)))]
        batch = self.choice(("batch", "batch", 1, 2))
        inputs = {"data": f"float32[{batch}, {', '.join(map(str, shape))}]"}
        nodes, outputs, last = {}, [], "data"
        for index in range(self.random.randint(2, 6)):
            layers = _ANY_RANK + _OF_IMAGES * 2 * (len(shape) == 3)
            expression, shape = self.choice(layers)(self, shape)
            nodes[f"layer{index}"], last = expression.format(x=last), f"layer{index}"
            outputs += [last] * (self.random.random() < 0.15)
        outputs = list(dict.fromkeys([*outputs, last]))
        return {"inputs": inputs, "constants": self.constants, "nodes": nodes, "outputs": outputs}


def _dense(net: Network, shape: list[int]) -> Layer:
    units = net.choice((1, 3, 4))
    form = net.choice(("BiasAdd({}, {})", "BiasAdd({}, {})", "{} + {}"))
    product = f"{{x}} @ {net.weights(shape[-1], units)}"
    return Layer(form.format(product, net.weights(units)), [*shape[:-1], units])


def _residual(net: Network, shape: list[int]) -> Layer:
    product = f"{{x}} @ {net.weights(shape[-1], shape[-1])}"
    form = net.choice(("{0} + {{x}}", "{{x}} + {0}", "{{x}} * sigmoid({0})", "{{x}} - {0}"))
    return Layer(form.format(product), shape)


def _reshape(net: Network, shape: list[int]) -> Layer:
    rest, sizes = math.prod(shape), []
    for _ in range(net.choice((0, 0, 1, 2))):
        sizes.append(net.choice([n for n in range(1, 7) if rest % n == 0]))
        rest //= sizes[-1]
    return Layer(f"reshape({{x}}, {[-1, *sizes, rest]})", [*sizes, rest])


def _elementwise(net: Network, shape: list[int]) -> Layer:
    forms = (
        "relu({x})", "tanh({x})", "silu({x})", "clip({x}, 0, 6)", "clip({x}, -0.5, 1)", "{x} + 1",
        "maximum({x}, 0.25)", "minimum({x}, 1)", "{x} / 3", "1 - {x}", "softmax({x})",
        "{x} * Relu6({x} + 3) / 6",
    )  # fmt: skip
    return Layer(net.choice(forms), shape)


def _affine(net: Network, shape: list[int]) -> Layer:
    return Layer(f"({{x}} - {net.weights(shape[-1])}) * {net.weights(shape[-1])}", shape)


def _slice(net: Network, shape: list[int]) -> Layer:
    items = [net.choice((":", ":", "1:", ":-1", "::2", "::-1", "0", "-1")) for _ in shape]
    items = [item if size > 1 else ":" for item, size in zip(items, shape, strict=True)]
    if net.random.random() < 0.3:
        items.insert(net.random.randint(0, len(items)), "None")
    picks = [None if item == "None" else _pick(item) for item in items]
    result = list(np.zeros(shape)[tuple(picks)].shape)
    if not result:
        return Layer("{x}[:, :1]", [1, *shape[1:]])
    return Layer(f"{{x}}[:, {', '.join(items)}]", result)


def _pick(item: str) -> int | slice:
    return slice(*(int(n) if n else None for n in item.split(":"))) if ":" in item else int(item)


def _joined(net: Network, shape: list[int]) -> Layer:
    return Layer("concat([{x}, relu({x})], axis=-1)", [*shape[:-1], 2 * shape[-1]])


def _convolution(net: Network, shape: list[int]) -> Layer:
    size, step, channels = net.choice((1, 2, 3)), net.choice((1, 1, 2)), net.choice((1, 3, 4))
    op = net.choice(("Conv2D", "Conv2D", "DepthwiseConv2dNative"))
    filters = net.weights(size, size, shape[2], channels if op == "Conv2D" else 1)
    channels = channels if op == "Conv2D" else shape[2]
    product = f"{op}({{x}}, {filters}, strides=[1, {step}, {step}, 1], padding='SAME')"
    sizes = [math.ceil(n / step) for n in shape[:2]]
    return Layer(f"BiasAdd({product}, {net.weights(channels)})", [*sizes, channels])


def _pooling(net: Network, shape: list[int]) -> Layer:
    op, window = net.choice(("MaxPool", "AvgPool", "mean", "max")), [1, 2, 2, 1]
    if op.endswith("Pool"):
        sizes = [math.ceil(n / 2) for n in shape[:2]]
        expression = f"{op}({{x}}, ksize={window}, strides={window}, padding='SAME')"
        return Layer(expression, [*sizes, shape[2]])
    is_kept = net.choice((True, False))
    return Layer(f"{op}({{x}}, axis=[1, 2], keepdims={is_kept})", [1, 1] * is_kept + shape[2:])


def _squeeze_and_excite(net: Network, shape: list[int]) -> Layer:
    channels = shape[2]
    if net.choice((True, False)):
        gate = f"mean({{x}}, axis=[1, 2]) @ {net.weights(channels, channels)}"
        gate = f"reshape(sigmoid({gate}), [-1, 1, 1, {channels}])"
    else:
        pooled, filters = "mean({x}, axis=[1, 2], keepdims=true)", net.weights(1, 1, *shape[2:] * 2)
        gate = f"sigmoid(Conv2D({pooled}, {filters}, strides=[1, 1, 1, 1], padding='VALID'))"
    return Layer(net.choice((f"{{x}} * {gate}", f"{gate} * {{x}}", f"{{x}} + {gate}")), shape)


_ANY_RANK = [_dense, _dense, _residual, _reshape, _reshape, _elementwise, _elementwise]
_ANY_RANK += [_affine, _slice, _joined]
_OF_IMAGES = [_convolution, _convolution, _pooling, _squeeze_and_excite]

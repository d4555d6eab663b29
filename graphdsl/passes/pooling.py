"""The second gradient of max pooling, whose CPU kernel can return zeros.

Where the result is as large as `grad` and nothing else holds `grad`, the kernel takes over its
buffer for the result, and clears it before reading it.
"""

from __future__ import annotations

from functools import partial

from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import CORRECTING, Rewriter, Value


def _safe_second_gradient(w: Rewriter, may_gather: bool) -> None:
    before = w.input_shape("grad") or w.input_shape("orig_input") or ()
    after = w.output_shape() or w.input_shape("orig_output") or ()
    if any(a != b and None not in (a, b) for a, b in zip(before, after, strict=False)):
        return
    if w.is_corrected:
        return
    ksize, strides = _window(w, "ksize"), _window(w, "strides")
    result = (
        _gathered(w, ksize, strides) if may_gather and ksize and strides else _with_grad_held(w)
    )
    w.finish([w.with_output_shape(result)])


def _window(w: Rewriter, name: str) -> list[int] | None:
    """Returns the window or the strides, if MaxPoolWithArgmax can take them as an attribute."""
    numbers = w.node.attrs[name] if name in w.node.attrs else w.input_value(name)
    if numbers is None or len(numbers) != 4 or numbers[0] != 1 or numbers[3] != 1:
        return None
    return [int(number) for number in numbers]


def _gathered(w: Rewriter, ksize: list[int], strides: list[int]) -> Value:
    x, padding = w.input("orig_input"), w.node.attrs["padding"]
    window = {"ksize": ksize, "strides": strides, "padding": padding}
    _, positions = w.ops("MaxPoolWithArgmax", x, include_batch_in_index=True, **window)
    return w.op("GatherV2", w.reshape(w.input("grad"), w.op("Size", x)), positions, 0)


def _with_grad_held(w: Rewriter) -> Value:
    """Runs the kernel, with a later consumer of `grad` so that its buffer is not free to take."""
    (result,) = w.again([w.input(name) for name in w.inputs])
    both = w.concat(
        [w.op("Reshape", result, [-1], **CORRECTING), w.reshape(w.input("grad"), -1)], 0
    )
    flat, _ = w.cut(both, [w.op("Size", result), -1])
    return w.op("Reshape", flat, w.op("Shape", result))


_OPS = frozenset({"MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad"})
SAFE_SECOND_GRADIENT = Pattern(_OPS, partial(_safe_second_gradient, may_gather=True))
# Keeps the op, since its GPU kernel is right.
HELD_SECOND_GRADIENT = Pattern(_OPS, partial(_safe_second_gradient, may_gather=False))

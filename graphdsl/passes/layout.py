"""Running an op with channels first as the same op with channels last, between transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.ir.graph import Node
from graphdsl.passes.patterns import Pattern
from graphdsl.passes.rewriter import Rewriter, Value


class _Roles(NamedTuple):
    """The positions of an op's inputs that depend on the layout."""

    images: tuple[int, ...]
    per_axis: tuple[int, ...] = ()  # vectors with a number for each axis of an image
    gives_image: bool = True  # as its first output


_GROUPS = {
    "Conv Conv2D Conv3D DepthwiseConv2dNative": _Roles((0,)),
    "Conv2DBackpropInput Conv3DBackpropInputV2": _Roles((2,), (0,)),
    "DepthwiseConv2dNativeBackpropInput": _Roles((2,), (0,)),
    "Conv2DBackpropFilter Conv3DBackpropFilterV2": _Roles((0, 2), gives_image=False),
    "DepthwiseConv2dNativeBackpropFilter": _Roles((0, 2), gives_image=False),
    "AvgPool AvgPool3D MaxPool MaxPool3D": _Roles((0,)),
    "AvgPoolGrad AvgPool3DGrad": _Roles((1,), (0,)),
    "MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad": _Roles((0, 1, 2)),
    "MaxPoolV2": _Roles((0,), (1, 2)),
    "MaxPoolGradV2 MaxPoolGradGradV2": _Roles((0, 1, 2), (3, 4)),
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": _Roles((0,)),
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": _Roles((0, 1)),
    "DepthToSpace SpaceToDepth": _Roles((0,)),
}
_ROLES = {op: roles for ops, roles in _GROUPS.items() for op in ops.split()}
_CHANNELS_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC", "CHANNELS_FIRST": "CHANNELS_LAST"}
_NUMBERS_PER_AXIS = {"ksize": 1, "strides": 1, "dilations": 1, "explicit_paddings": 2}


def _is_channels_first(node: Node) -> bool:
    return node.attrs.get("data_format") in _CHANNELS_LAST


def _to_channels_last(w: Rewriter) -> None:
    node, roles = w.node, _ROLES[w.node.op]
    old = node.attrs["data_format"]
    rank = len(node.attrs["strides"] if node.op == "Conv" else old)
    attrs = {
        key: _moved_last(node.attrs[key], count, count)
        for key, count in _NUMBERS_PER_AXIS.items()
        if len(node.attrs.get(key, ())) == rank * count
    }

    batch_axes = node.attrs.get("batch_dims", 1)
    order = _moved_last(range(rank + batch_axes - 1), batch_axes)
    names = [arg.name for arg in registry.get(node.op).inputs]
    inputs = [w.input(name) for name in names]
    for index in roles.images:
        inputs[index] = w.op("Transpose", inputs[index], order)
    for index in roles.per_axis:
        inputs[index] = _reordered(w, names[index], old)

    outputs = w.again(inputs, data_format=_CHANNELS_LAST[old], **attrs)
    if roles.gives_image:
        outputs[0] = w.op("Transpose", outputs[0], [order.index(i) for i in range(len(order))])
    # A shape function can read a vector that is known in part, but not once it is reordered.
    hidden = w.is_gated and (roles.per_axis or not roles.gives_image)
    if hidden or any(w.input_value(names[index]) is None for index in roles.per_axis):
        outputs[0] = w.with_output_shape(outputs[0])
    w.finish(outputs)


def _moved_last(items: Sequence[Any], start: int, count: int = 1) -> list[Any]:
    return [*items[:start], *items[start + count :], *items[start : start + count]]


def _reordered(w: Rewriter, name: str, old: str) -> Value:
    vector, known = w.input(name), w.input_value(name)
    if known is None:
        new = _CHANNELS_LAST[old]
        return w.op("DataFormatVecPermute", vector, src_format=old, dst_format=new)
    if known.shape != (len(old),):  # Conv2DBackpropInput also takes just the height and width
        return vector
    return w.constant(_moved_last(known.tolist(), 1), vector.dtype)


CHANNELS_LAST = Pattern(frozenset(_ROLES), _to_channels_last, _is_channels_first)

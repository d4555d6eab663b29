"""Giving a convolution of an empty batch its shape, where oneDNN returns that of the input.

The Reshape goes after whatever is fused with the convolution, so that the fusion still happens.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from operator import add
from typing import NamedTuple

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Shape, TensorId
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import topological_order
from graphdsl.passes.fusions.sites import (
    ADDS,
    BATCH_NORMS,
    BIASES,
    CONVOLUTIONS,
    KEPT,
    SUMS,
    Bodies,
    Site,
    activation_of,
)
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.passes.rewriter import RewriteContext, Rewriter, Size, Value
from graphdsl.rules.devices import requested_type

_DEPTHWISE = "DepthwiseConv2dNative"
_ACTIVATIONS = frozenset({"Relu", "Relu6", "Elu", "LeakyRelu"})
_KEEPING_SHAPE = _ACTIVATIONS | BATCH_NORMS | {"Identity", "BiasAdd", "Tanh", "Sigmoid", "Softplus"}


def reshape_empty_batches(model: Model, context: PassContext) -> Model:
    bodies, convolutions = Bodies(context), dict[str, list[Site]]()
    for site in bodies.sites(CONVOLUTIONS):
        is_on_cpu = context.device == "cpu" or requested_type(site.node.device) == "CPU"
        if is_on_cpu and _may_be_misshapen(site):
            convolutions.setdefault(site.body, []).append(site)
    if not convolutions:
        return model
    named = model.preserved().union(*map(model.roots, Purpose))

    def edit(editor: GraphEditor) -> None:
        if editor.name not in convolutions:
            return
        roots = set(editor.function.roots()) if editor.function else named
        chains = _Chains(bodies, editor.name, roots)
        place = RewriteContext(editor, context.shapes(editor.name), context.uses(editor.name), {})
        for convolution in convolutions[editor.name]:
            chain, residual = chains.starting_at(convolution)
            if not any(x.op == "Reshape" and x.is_kept for s in chain for x in s.consumers):
                if residual:
                    attrs = {"T": residual.node.attrs["T"], "N": 2}
                    editor.update(
                        replace(editor.body.nodes[residual.node.name], op="AddN", attrs=attrs)
                    )
                _reshape(editor, chain[-1], _shape(Rewriter(place, convolution.node), chain))

    return edit_bodies(model, edit)


class _Window(NamedTuple):
    """Along each spatial axis, the size of the output is `(size + offset) // stride`."""

    offsets: tuple[Size, ...]
    strides: tuple[int, ...]


def _window(convolution: Site, kernel: list[Size]) -> _Window:
    attrs, offsets = convolution.node.attrs, list[Size]()
    strides = tuple(attrs["strides"][1:-1])
    for axis, stride in enumerate(strides, 1):
        if attrs["padding"] == "SAME":
            offsets.append(stride - 1)
        else:
            rate, pads = attrs["dilations"][axis], attrs.get("explicit_paddings", ())
            padding = sum(pads[2 * axis : 2 * axis + 2])
            offsets.append(kernel[axis - 1] * -rate + (padding + rate + stride - 1))
    return _Window(tuple(offsets), strides)


def _known_window(convolution: Site) -> _Window | None:
    dims = convolution.input(1).dims
    return None if dims is None or None in dims else _window(convolution, [d or 0 for d in dims])


def _keeps_size(window: _Window | None) -> bool:
    return window is not None and not any(window.offsets) and set(window.strides) == {1}


def _may_be_misshapen(convolution: Site) -> bool:
    attrs, channels = convolution.node.attrs, convolution.size(-1)
    if attrs["T"].kind != "float" or attrs["T"] is dtypes.FLOAT64:  # oneDNN has no such kernel
        return False
    if convolution.size(0) or not attrs["data_format"].endswith("C"):
        return False
    is_padded = _spatial_pad(convolution) is not None
    keeps_channels = channels is not None and channels == convolution.input(0).size(-1)
    return is_padded or not (keeps_channels and _keeps_size(_known_window(convolution)))


def _spatial_pad(convolution: Site) -> Site | None:
    """Returns the Pad that TensorFlow may merge into the convolution."""
    pad = convolution.input(0).source
    sizes = pad.input(1).value if pad.op == "Pad" else None
    return pad if sizes is not None and not sizes[[0, -1]].any() else None


class _Chains:
    """Finds what may come between a convolution and its Reshape, in one body.

    An op that reads another tensor fails on the wrong shape unless it is fused, so it is taken
    only where that is certain.
    """

    def __init__(self, bodies: Bodies, body: str, named: set[str]) -> None:
        self._uses, self._named = bodies.uses[body], named
        # Two tensors with equal extents have the same size on every axis but the last.
        self._extents: dict[TensorId, Hashable] = {}
        for node in topological_order(bodies.nodes[body]):
            if extent := self._extent_from_inputs(Site(bodies, body, node)):
                self._extents[TensorId(node.name)] = extent

    def starting_at(self, convolution: Site) -> tuple[list[Site], Site | None]:
        """Returns the chain, and the node in it that adds a residual."""
        chain, follower, residual = [convolution], self._follower(convolution), None
        is_dense = convolution.op != _DEPTHWISE
        is_foldable = is_dense and convolution.input(1).is_constant
        if follower and is_dense and (bias := self._bias_after_squeeze(follower, convolution)):
            return [convolution, follower, bias], None
        if follower and is_foldable and self._is_constant_factor(follower):
            chain.append(follower)
            follower = self._follower(follower)
        if follower and follower.op in BIASES and self._is_bias(follower, chain[-1]):
            chain.append(follower)
            total = self._follower(follower)
            if is_dense and total and self._is_residual(total, follower):
                chain.append(residual := total)
        elif follower and self._is_fused_norm(follower):
            is_folded = is_foldable and all(x.is_constant for x in follower.inputs[1:])
            chain += [follower] if convolution.op == "Conv2D" or is_folded else []
        return chain + self._activation(chain[-1]), residual

    def _is_inner(self, site: Site) -> bool:
        """True if only the node's consumers see its output."""
        return site.node.name not in self._named and not site.has_control_edges

    def _follower(self, site: Site) -> Site | None:
        """Returns the tensor's only consumer, if the two can be fused once Grappler has tidied."""
        first = self._next(site)
        second = self._next(first) if first and first.op == "Transpose" else None
        if not (first and second and second.op == "Transpose"):
            return first
        there, back = first.input(1).value, second.input(1).value
        cancel = there is not None and back is not None and (there.argsort() == back).all()
        return self._next(second) if cancel else first

    def _next(self, site: Site) -> Site | None:
        while len(consumers := site.consumers) == 1 and self._is_inner(site):
            (site,) = consumers
            if site.op != "Identity" or site.is_kept:
                return None if site.has_control_edges else site
        return None

    def _is_per_channel(self, site: Site) -> bool:
        """True if an operand is a constant or a variable with a number for each channel."""
        for x, image in (site.inputs, site.inputs[::-1]):
            is_weight = x.is_constant or x.source.op == "ReadVariableOp"
            if is_weight and x.dims and x.dims[-1] == image.size(-1) and set(x.dims[:-1]) <= {1}:
                return len(x.dims) <= len(image.dims or ())
        return False

    def _is_constant_factor(self, site: Site) -> bool:
        is_scaling = site.op == "Mul" and any(x.is_constant for x in site.inputs)
        return is_scaling and self._is_per_channel(site)

    def _bias_after_squeeze(self, squeeze: Site, convolution: Site) -> Site | None:
        """A 1-D convolution is a 2-D one whose axis of size 1 goes before the bias is added."""
        axes = squeeze.node.attrs["squeeze_dims"] if squeeze.op == "Squeeze" else ()
        x, rank = convolution.input(0), len(convolution.node.attrs["strides"])
        if not axes or not all(0 < axis % rank < rank - 1 and x.size(axis) == 1 for axis in axes):
            return None
        bias = self._follower(squeeze)
        return bias if bias and bias.op == "BiasAdd" and self._is_bias(bias, squeeze) else None

    def _is_bias(self, bias: Site, x: Site) -> bool:
        if bias.op in ADDS:
            return self._is_per_channel(bias)
        return bias.input(0).source == x and bias.node.attrs.get("data_format") != "NCHW"

    def _is_fused_norm(self, site: Site) -> bool:
        if site.op not in BATCH_NORMS or site.node.attrs["is_training"]:
            return False
        others = (self._uses.of(TensorId(site.node.name, port)) for port in range(1, 6))
        return site.node.attrs["T"] is dtypes.FLOAT32 and not any(others)

    def _is_residual(self, total: Site, biased: Site) -> bool:
        """True for a sum of two equal shapes, which is always fused once it is an AddN."""
        if total.op not in SUMS or len(total.inputs) != 2 or any(x.is_zeros for x in biased.inputs):
            return False
        first, second = (x.source for x in total.inputs)
        other, consumers = second if first == biased else first, total.consumers
        is_alike = total.op == "AddN" or (
            self._extent(first) == self._extent(second) and (first.size(-1) or 0) == second.size(-1)
        )
        is_taken = other == first and bool(first.made_by(BIASES))  # the first operand is preferred
        ops = {consumer.op for consumer in consumers}
        # Grappler joins sums in a row, and cannot fuse an activation whose input has other uses.
        is_joined = other.op in SUMS and len(other.consumers) == 1
        is_blocked = ops & (SUMS if len(consumers) == 1 else _ACTIVATIONS)
        return is_alike and not (is_taken or is_joined or is_blocked)

    def _activation(self, start: Site) -> list[Site]:
        """Returns the element-wise nodes after `start`, up to the last that is on every path."""
        nodes, count = activation_of(start), 0
        unread: Counter[Site] = Counter()
        for index, (last, site) in enumerate(pairwise([start, *nodes]), 1):
            if not self._is_inner(last) or not last.consumers:
                break
            unread[last] = len(last.consumers)
            unread.subtract(x for x in site.inputs if x in unread)
            count = count if unread.total() else index
        return nodes[:count]

    def _extent(self, site: Site) -> Hashable:
        return self._extents.get(site.tensor, site.tensor)

    def _extent_from_inputs(self, site: Site) -> Hashable:
        if site.op in _KEEPING_SHAPE or (site.op == "Reshape" and site.is_kept):
            return self._extent(site.input(0))
        if site.op in CONVOLUTIONS and site.node.attrs["data_format"].endswith("C"):
            window, extent = _known_window(site), self._extent(site.input(0))
            return extent if _keeps_size(window) else window and (extent, window)
        if site.op in SUMS or site.op == "Mul":
            images = (x for x in site.inputs if x.dims is None or len(x.dims) > 1)
            extents = set(map(self._extent, images))
            return extents.pop() if len(extents) == 1 else None
        return None


def _shape(w: Rewriter, chain: list[Site]) -> Value:
    """Works out the output's shape from the input's at run time, so it trusts no declared size."""
    convolution = chain[0]
    x, dims = convolution.input(0), convolution.input(1).dims
    rank = len(convolution.node.attrs["strides"])
    kernel: list[Size] = [size for size in dims or () if size is not None]
    if len(kernel) != rank:
        kernel = [*w.ops("Unpack", w.op("Shape", w.input("filter")), num=rank)]
    offsets, strides = _window(convolution, kernel)
    # A second consumer would keep the Pad from being merged.
    if (pad := _spatial_pad(convolution)) and (sizes := pad.input(1).value) is not None:
        x, offsets = pad.input(0), tuple(map(add, offsets, sizes[1:-1].sum(1).tolist()))
    channels = kernel[-1] * kernel[-2] if convolution.op == _DEPTHWISE else kernel[-1]
    shape = w.op("Shape", Value(w, w.scopes[0], x.tensor))
    if any(offsets):
        shape += w.vector([0, *offsets, 0])
    if set(strides) != {1}:
        shape = w.op("FloorDiv", shape, [1, *strides, 1])
    # Packed anew, so that Grappler still knows the channels, which later fusions need.
    result = [*w.ops("Unpack", shape, num=rank)[:-1], channels]
    gone = {a % rank for site in chain for a in site.node.attrs.get("squeeze_dims", ())}
    return w.vector([size for axis, size in enumerate(result) if axis not in gone])


def _reshape(editor: GraphEditor, end: Site, shape: Value) -> None:
    """Puts the Reshape in the place of the chain's last node, under its name."""
    node = editor.body.nodes[end.node.name]
    assembler = editor.assembler(node)
    editor.add(inner := replace(node, name=assembler.fresh_name(node.op)), node)
    attrs = {"T": node.attrs["T"], "Tshape": dtypes.INT32, KEPT: True}
    attrs["_output_shapes"] = (Shape(end.dims),)
    inputs = (TensorId(inner.name), shape.tensor)
    reshape = replace(node, op="Reshape", inputs=inputs, attrs=attrs, control_inputs=())
    if node.op not in BATCH_NORMS:
        editor.update(reshape)
        return
    # In inference the other outputs repeat the statistics. Reading them would prevent the fusion.
    editor.add(reshape := replace(reshape, name=assembler.fresh_name("Reshape")), node)
    count = len(assembler.outputs(end.tensor))
    editor.replace_node(node, [TensorId(reshape.name), *node.inputs[3:] * 3][:count], wait=False)

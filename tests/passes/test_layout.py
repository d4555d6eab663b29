"""Ops with channels first give what TensorFlow's kernels give with channels last."""

import numpy as np
import pytest

from graphdsl import registry
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.passes.lowering import will_rewrite
from tests.passes import lowered
from tests.passes.lowered import for_device, run

CHANNELS = 4
PADDED = {"padding": "EXPLICIT", "explicit_paddings": [(1, 0), (2, 1)]}
DILATED = {"dilations": [2, 1], "strides": [1, 1]}

# A forward op, the ops that are tried with it, and attributes. Lists have the spatial axes only.
FAMILIES = [
    ("Conv2D Conv2DBackpropInput Conv2DBackpropFilter", PADDED),
    ("Conv2D", DILATED),
    ("Conv", {}),
    (
        "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput "
        "DepthwiseConv2dNativeBackpropFilter",
        PADDED | {"strides": [2, 2]},
    ),
    ("Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2", {}),
    ("AvgPool AvgPoolGrad", {}),
    ("AvgPool3D AvgPool3DGrad", {}),
    ("MaxPool MaxPoolGrad", PADDED),
    ("MaxPool MaxPoolGradGrad", {}),
    ("MaxPoolV2 MaxPoolGradV2 MaxPoolGradGradV2", {}),
    ("MaxPool3D MaxPool3DGrad MaxPool3DGradGrad", {}),
    ("FusedBatchNorm FusedBatchNormGrad", {}),
    ("FusedBatchNormV2 FusedBatchNormGradV2", {"is_training": False}),
    ("FusedBatchNormV3 FusedBatchNormGradV3", {}),
    ("FusedBatchNormV3 FusedBatchNormGradV3", {"rank": 5}),
    ("DepthToSpace", {}),
    ("SpaceToDepth", {}),
]


def family(ops, options, first, fed):
    """A graph with a node for each op, and its feeds. Both layouts get the same numbers."""
    space = 3 if "3D" in ops[0] or options.get("rank") == 5 else 2
    random = np.random.default_rng(0)

    def per_axis(spatial, batch, channel):
        return [batch, channel, *spatial] if first else [batch, *spatial, channel]

    attrs = {"padding": "SAME", "ksize": [2, 3, 2][:space], "strides": [2, 1, 3][:space]} | options
    attrs |= {
        key: per_axis(attrs[key], 1, 1) for key in {"ksize", "strides", "dilations"} & {*attrs}
    }
    if pairs := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = [n for pair in per_axis(pairs, (0, 0), (0, 0)) for n in pair]
    attrs["data_format"] = "".join(per_axis("DHW"[-space:], "N", "C"))
    if ops == ["Conv"]:
        attrs["data_format"] = "CHANNELS_FIRST" if first else "CHANNELS_LAST"
    attrs["block_size"] = 2

    x = random.normal(size=(2, *(6, 8, 5)[:space], CHANNELS)).astype(np.float32)
    kernel = random.normal(size=(*(2, 3, 2)[:space], CHANNELS, 3)).astype(np.float32)
    feeds = {"x": np.moveaxis(x, -1, 1) if first else x}
    vectors = {"sizes": feeds["x"].shape, "ksize": attrs["ksize"], "strides": attrs["strides"]}
    feeds |= {name: np.int32(vector) for name, vector in vectors.items() if fed}
    a = lowered.new_graph()
    refs = (
        vectors | lowered.placeholders(a, feeds) | {"filter": kernel, "filter_sizes": kernel.shape}
    )
    refs |= dict.fromkeys(("input", "value", "orig_input"), refs["x"])
    refs |= dict.fromkeys(("input_sizes", "orig_input_shape"), refs["sizes"])
    for name in ("scale", "offset", "mean", "variance"):
        refs[name] = random.uniform(1, 2, CHANNELS).astype(np.float32)
    outputs = lowered.add(a, ops[0], ops[0], refs, attrs)
    refs |= outputs | {"orig_output": TensorId(ops[0])}
    if not attrs.get("is_training", True):
        refs |= {"reserve_space_1": refs["mean"], "reserve_space_2": refs["variance"]}
    refs |= dict.fromkeys(("out_backprop", "y_backprop", "grad"), a.add("Sin", TensorId(ops[0])))
    for op in ops[1:]:
        second = {"grad": a.add("Cos", refs["x"])} if "GradGrad" in op else {}
        lowered.add(a, op, op, refs | second, attrs)
    return a.graph, feeds


@pytest.mark.parametrize(("names", "options"), FAMILIES, ids=[names[:24] for names, _ in FAMILIES])
def test_channels_first(names, options):
    ops = names.split()
    fetches = [TensorId(op) for op in ops]
    if "BatchNorm" in names:
        fetches += [TensorId(op, port) for op in ops for port in (1, 2)]
    expected = run(*family(ops, options, first=False, fed=False), fetches)
    for fed in (False, True):
        graph, feeds = family(ops, options, first=True, fed=fed)
        assert all(will_rewrite(graph.nodes[op], "cpu") for op in ops)
        assert "Transpose" not in {node.op for node in for_device(graph, "gpu").nodes.values()}
        portable = for_device(graph)
        assert not any(
            "NC" in node.attrs.get("data_format", "") for node in portable.nodes.values()
        )
        before, after = ShapeInference(graph), ShapeInference(portable)
        for ref, ours, theirs in zip(fetches, run(portable, feeds, fetches), expected, strict=True):
            is_image = ours.ndim > 1 and "Filter" not in ref.node
            np.testing.assert_allclose(np.moveaxis(ours, 1, -1) if is_image else ours, theirs, 1e-5)
            pairs = zip(before.shape(ref) or (), after.shape(ref) or (), strict=False)
            assert all(old in (None, new) for old, new in pairs)


def test_every_op_with_a_layout_and_a_cpu_kernel_is_covered():
    with_layout = {
        name
        for name in registry.names()
        if "data_format" in registry.get(name).attrs
        and any(kernel.device == "CPU" for kernel in registry.kernels(name))
    }
    tried = {op for names, _ in FAMILIES for op in names.split()}
    assert with_layout - tried == {"BiasAdd", "BiasAddGrad"}  # their kernels take either layout


def test_a_transposed_convolution_keeps_a_shape_that_is_known_in_part():
    a = lowered.new_graph()
    x = a.placeholder(dtypes.FLOAT32, (None, 2, 3, 4), "x")
    batch = a.add("Unpack", a.add("Shape", x), num=4)
    attrs = {"strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
    kernel = np.ones((2, 2, 5, 2), np.float32)
    whole = a.add("Conv2DBackpropInput", a.add("Pack", [batch, 5, 6, 8]), kernel, x, **attrs)
    spatial = a.add("Conv2DBackpropInput", [6, 8], kernel, x, **attrs)
    graph = for_device(a.graph)
    assert (
        ShapeInference(graph).shape(whole)
        == ShapeInference(graph).shape(spatial)
        == (None, 5, 6, 8)
    )
    for found in run(graph, {"x": np.ones((1, 2, 3, 4), np.float32)}, [whole, spatial]):
        np.testing.assert_array_equal(found, np.full((1, 5, 6, 8), 2))


def test_a_filter_gradient_with_a_control_input_keeps_its_shape():
    a = lowered.new_graph()
    x, wait = a.placeholder(dtypes.FLOAT32, (None, 2, 3, 4)), [a.add("NoOp").node]
    attrs = {"strides": [1, 1, 1, 1], "padding": "SAME", "data_format": "NCHW"}
    slope = a.add("Conv2DBackpropFilter", x, [3, 3, 2, 2], x, after=wait, **attrs)
    assert ShapeInference(for_device(a.graph)).shape(slope) == (3, 3, 2, 2)

"""Small graphs for the tests of lowering, and running them."""

import numpy as np

from graphdsl import emit, registry
from graphdsl.diagnostics import NOWHERE, Report
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.session import Options, Session
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, TensorId, Versions
from graphdsl.ir.model import Model
from graphdsl.passes import lowering
from tests.passes import rnn_model
from tests.passes.contract import checked

BACKPROP_OF = {
    "CudnnRNN": "CudnnRNNBackprop",
    "CudnnRNNV2": "CudnnRNNBackpropV2",
    "CudnnRNNV3": "CudnnRNNBackpropV3",
}
UPSTREAM = ("output_backprop", "output_h_backprop", "output_c_backprop")
WEIGHED = ("input", "input_h", "input_c", "params")


def new_graph():
    return Assembler(Graph(Versions(registry.GRAPH_VERSION)), "", NOWHERE)


def placeholders(a, values, shapes="static"):
    """`shapes` is how much is declared: "static", "widths", "ranks" or "nothing"."""

    def dims(shape):
        if shapes == "widths" and len(shape) == 3:
            return (None, None, shape[2])
        return {"ranks": (None,) * len(shape), "nothing": None}.get(shapes, shape)

    return {
        name: a.placeholder(dtypes.from_numpy(value.dtype), dims(value.shape), name)
        for name, value in values.items()
    }


def add(a, op, name, refs, attrs):
    """Adds the op with those of `refs` and `attrs` that it takes, and gives its outputs by name."""
    signature = registry.get(op)
    attrs = {key: value for key, value in attrs.items() if key in signature.attrs}
    first = a.add(op, *(refs[arg.name] for arg in signature.inputs), name=name, **attrs)
    return {arg.name: ref for arg, ref in zip(signature.outputs, a.outputs(first), strict=False)}


def lower(graph, device, report):
    return checked(lowering.lower, Model(graph, "lowered"), device, report=report).graph


def for_device(graph, device="cpu"):
    """The lowered graph, which TensorFlow has accepted."""
    report = Report()
    result = lower(graph, device, report)
    report.raise_errors()
    assert ShapeInference(result).verify() == []
    return result


def open_session(graph, **options):
    return Session.open(emit.to_bytes(graph), Options(inline=True, **options))


def call(session, feeds, fetches):
    refs = [name if isinstance(name, TensorId) else TensorId(name) for name in feeds]
    kinds = [dtypes.from_numpy(value.dtype) for value in feeds.values()]
    return session.prepare(list(zip(refs, kinds, strict=True)), fetches)(list(feeds.values()))


def run(graph, feeds, fetches, **options):
    with open_session(graph, **options) as session:
        return call(session, feeds, fetches)


def ports(name, count):
    return [TensorId(name, port) for port in range(count)]


def rnn_values(attrs, layers=2, width=5, units=4, lengths=(4, 2, 0), steps=4, dtype="float64"):
    """Random inputs of a forward op, and gradients for its outputs. No lengths: V1 or V2."""
    random = np.random.default_rng(0)
    mode, batch = attrs.get("rnn_mode", "lstm"), len(lengths or "abc")
    directions = 2 if attrs.get("direction") == "bidirectional" else 1
    out = attrs.get("num_proj") or units
    input_mode = attrs.get("input_mode")
    skip = input_mode == "skip_input" or (input_mode == "auto_select" and width == units)
    size = rnn_model.params_size(mode, layers, directions, width, units, out % units, skip)

    def shaped(first, last):
        return (first, batch, last) if attrs.get("time_major", True) else (batch, first, last)

    h = shaped(layers * directions, out)
    c = shaped(layers * directions, units) if mode == "lstm" else ()
    shapes = (shaped(steps, width), h, c, (size,), shaped(steps, directions * out), h, c)
    values = {
        name: np.asarray(random.uniform(-0.6, 0.6, shape)).astype(dtypes.BY_NAME[dtype].numpy)
        for name, shape in zip(WEIGHED + UPSTREAM, shapes, strict=True)
    }
    return values | ({"sequence_lengths": np.int32(lengths)} if lengths else {})


def rnn_graph(values, attrs, op="CudnnRNNV3", shapes="static", apart=False):
    """The nodes `rnn` and `back`. If `apart`, reserve_space reaches `back` through an Identity."""
    a = new_graph()
    refs = placeholders(a, values, shapes)
    refs |= add(a, op, "rnn", refs, attrs)
    if apart:
        refs["reserve_space"] = a.add("Identity", refs["reserve_space"], name="reserve")
    add(a, BACKPROP_OF[op], "back", refs, attrs)
    return a.graph


def assert_is_gradient(function, values, gradients, tolerance=1e-6):
    """Compares the gradient of each input with finite differences, along random directions."""
    random = np.random.default_rng(1)
    wide = {k: v if k == "sequence_lengths" else v.astype(np.float64) for k, v in values.items()}
    upstream = [wide[name] for name in UPSTREAM]
    for name, gradient in zip(WEIGHED, gradients, strict=True):
        assert gradient.shape == values[name].shape
        for _ in range(2):
            direction = random.normal(size=gradient.shape)
            expected = rnn_model.slope(function, wide, name, direction, upstream)
            found = np.sum(gradient.astype(np.float64) * direction)
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)

"""What `--optimize` and `export` gain, in TensorFlow's own session with its default options.

    python benchmarks/optimize.py [networks] [rnn] [dense] [scale]

Each figure is the best of several rounds, taken in turns, and all sides must agree. ONNX Runtime is
included where it and tf2onnx are installed.
"""

import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

import graphdsl
from graphdsl import pipeline
from graphdsl.diagnostics import Report
from graphdsl.passes.manager import run_passes
from graphdsl.passes.optimizer import optimize
from graphdsl.support import gc_pause

RNG = np.random.default_rng(0)
v1 = tf.compat.v1


def best_times(calls, rounds):
    wanted, best = np.asarray(calls[0]()), [np.inf] * len(calls)
    for call in calls:
        np.testing.assert_allclose(call(), wanted, rtol=1e-3, atol=1e-3 * np.abs(wanted).max())
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def stock_call(graph_def, feed, fetch, x):
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        tf.graph_util.import_graph_def(graph_def, name="")
    call = session.make_callable(fetch, [feed])
    return lambda: call(x)


def saved_network(name, folder):
    """A Keras network with random weights, and the statistics of one batch in its batch norms."""
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(RNG.uniform(0.5, 1.5, layer.gamma.shape))
            layer.beta.assign(RNG.normal(0, 0.2, layer.beta.shape))
    model(RNG.random((2, 224, 224, 3), np.float32), training=True)
    model.export(folder / name, verbose=False)
    return folder / name


def onnx_call(graph_def, feed, fetch, x):
    import onnxruntime
    import tf2onnx

    proto, _ = tf2onnx.convert.from_graph_def(graph_def, input_names=[feed], output_names=[fetch])
    options = onnxruntime.SessionOptions()
    # Or its idle threads would take the cores from the other sides.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return lambda: session.run(None, {feed: x})[0]


def networks(folder):
    has_onnx = all(map(importlib.util.find_spec, ("onnxruntime", "tf2onnx")))
    print("network, batch: nodes | a call: frozen, optimised, ratio | first call | ONNX Runtime")
    for name in ("MobileNetV2", "ResNet50", "EfficientNetB0"):
        saved = saved_network(name, folder)
        graphs = [graphdsl.build(saved, freeze=True, optimize=each) for each in (False, True)]
        graphs = [graph.to_graph_def() for graph in graphs]
        names = next(f"{n.name}:0" for n in graphs[1].node if n.op == "Placeholder"), "output_0:0"
        sizes = [len(g.node) + sum(len(f.node_def) for f in g.library.function) for g in graphs]
        for batch in (1, 8):
            x = RNG.random((batch, 224, 224, 3), np.float32)
            calls = [stock_call(graph, *names, x) for graph in graphs]
            calls += [onnx_call(graphs[1], *names, x)] if has_onnx else []
            frozen, ours, *onnx = best_times(calls, 40 if batch == 1 else 8)
            first = best_times(
                [lambda g=g, n=names, x=x: stock_call(g, *n, x)() for g in graphs], 2
            )
            print(
                f"{name}, {batch}: {sizes[0]} to {sizes[1]} | "
                f"{frozen * 1e3:.1f} ms, {ours * 1e3:.1f} ms, {frozen / ours:.2f}x | "
                f"{first[0]:.2f} s, {first[1]:.2f} s, {first[0] / first[1]:.2f}x | "
                + "".join(f"{each * 1e3:.1f} ms, {ours / each:.2f}x" for each in onnx)
            )


def layer_spec(folder, shape, layer):
    (path := folder / "layer.yaml").write_text(
        f"inputs:\n  x: float32[{shape}]\noutputs:\n  y: {{use: {layer}, x: x}}\n"
    )
    return path


def exported_call(graph, base, x, **options):
    session = v1.Session(graph=tf.Graph())
    meta = v1.saved_model.load(session, ["serve"], str(graph.export(base, **options)))
    call = session.make_callable(meta.signature_def["serving_default"].outputs["y"].name, ["x:0"])
    return lambda: call(x)


def rnn(folder):
    print("std.rnn, one step: frozen | exported, ratio | with --no-optimize, ratio")
    for mode, units in (("lstm", 128), ("lstm", 512), ("gru", 512)):
        layer = f"std.rnn, units: {units}, rnn_mode: {mode}"
        spec = layer_spec(folder, f"batch, time, {units}", layer)
        options = {"device": "cpu", "allow": ["untrained-weights", "fixed-batch-size"]}
        graph, x = graphdsl.build(spec, **options), RNG.random((1, 1, units), np.float32)
        frozen = graphdsl.build(spec, freeze=True, **options).to_graph_def()
        calls = [stock_call(frozen, "x:0", "y:0", x)]
        calls += (exported_call(graph, folder / "rnn", x, optimize=each) for each in (True, False))
        base, *times = best_times(calls, 500)
        rest = " | ".join(f"{each * 1e6:.0f} us, {each / base:.2f}x" for each in times)
        print(f"{mode} {units}: {base * 1e6:.0f} us | {rest}")


def dense(folder):
    print("batch x time x width to units: BatchMatMulV2 | std.dense, ratio | Einsum, ratio")
    for *shape, units in ((1, 16, 64, 64), (1, 128, 384, 1536), (8, 128, 256, 256)):
        x, w = RNG.random(shape, np.float32), RNG.random((shape[-1], units), np.float32)
        spec = layer_spec(folder, f"batch, time, {shape[-1]}", f"std.dense, units: {units}")
        weights = {"y/kernel": w, "y/bias": w[0]}
        graphs = [graphdsl.build(spec, freeze=True, weights=weights, device="cpu").to_graph_def()]
        for is_einsum in (False, True):
            with tf.Graph().as_default() as graph:
                given = v1.placeholder(tf.float32, [None, None, shape[-1]], name="x")
                if is_einsum:
                    product = tf.raw_ops.Einsum(inputs=[given, w], equation="...i,io->...o")
                else:
                    product = tf.raw_ops.BatchMatMulV2(x=given, y=w)
                tf.add(product, w[0], name="y")
            graphs.append(graph.as_graph_def())
        ours, base, einsum = best_times([stock_call(g, "x:0", "y:0", x) for g in graphs], 300)
        rest = " | ".join(f"{each * 1e6:.0f} us, {each / base:.2f}x" for each in (ours, einsum))
        print(f"{'x'.join(map(str, shape))} to {units}: {base * 1e6:.0f} us | {rest}")


# Nineteen nodes, with something for most steps. Every block also feeds one node with many inputs.
_BLOCK = """\
  p{i}: {{op: MatMul, a: {{op: Identity, input: y{h}}}, b: [[1., {i}.], [0.5, 2.]]}}
  n{i}: {{op: AddV2, x: {{op: Mul, x: p{i}, y: {{op: Rsqrt, x: [{i}., 2.]}}}}, y: [1., 2.]}}
  t{i}: {{op: Transpose, x: {{op: Erf, x: {{op: Transpose, x: n{i}, perm: [1, 0]}}}}, perm: [1, 0]}}
  s{i}: {{op: Sub, x: {{op: Sin, x: t{i}}}, y: {{op: Sin, x: t{i}}}}}
  y{i}: {{op: Identity, input: {{op: Reshape, tensor: s{i}, shape: [-1, 2]}}, after: [y{h}]}}
"""


def scale(folder):
    print("nodes: CPU time of the optimiser, for a node")
    for count in (10_000, 100_000):
        blocks = range(1, count // 19 + 1)
        text = "inputs:\n  y0: float32[batch, 2]\nnodes:\n"
        text += "".join(_BLOCK.format(i=i, h=i - 1) for i in blocks)
        text += f"outputs:\n  all: {{op: AddN, inputs: [{', '.join(f'y{i}' for i in blocks)}]}}\n"
        (spec := folder / "chain.yaml").write_text(text)
        model, start = pipeline.build(spec, None, None, Report()), time.process_time()
        with gc_pause.paused():
            result = run_passes(model, [optimize], Report())
        took, before = time.process_time() - start, len(model.graph.nodes)
        print(
            f"{before:,} to {len(result.graph.nodes):,}: {took:.1f} s, {took / before * 1e6:.0f} us"
        )


def main():
    parts = {part.__name__: part for part in (networks, rnn, dense, scale)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()

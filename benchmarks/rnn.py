"""The lowered LSTM and GRU beside Keras's layers in a tf.function, on the CPU.

    python benchmarks/rnn.py

One float32 layer whose input is as wide as its state. Training also gives the gradients of the
input and of every weight. Both sides hold the same weights in variables, take and give NumPy
arrays, and must agree. Each figure is the best of several rounds, taken in turns.
"""

import os
import time

from graphdsl import pipeline

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

from graphdsl import registry
from graphdsl.diagnostics import NOWHERE
from graphdsl.edit.assembler import Assembler
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, Shape, Versions
from graphdsl.ir.model import Input, Model

SIZES = {(100, 32, 256): 25, (50, 1, 128): 200}  # steps, batch and width: rounds
# The heading of each column: whether the lengths are fed, so that rows are masked; and --xla.
COLUMNS = {"lowered": (False, False), "lengths fed": (True, False), "with --xla": (False, True)}


def flat_params(mode, layer):
    """A Keras layer's weights as cuDNN lays them out."""
    kernel, recurrent, bias = layer.get_weights()
    biases = list(bias) if mode == "gru" else [bias, np.zeros_like(bias)]
    order = [1, 0, 2] if mode == "gru" else [0, 1, 2, 3]
    parts = [np.split(part.T, len(order)) for part in (kernel, recurrent, *biases)]
    return np.concatenate([gates[index] for gates in parts for index in order], None)


def lowered_call(mode, params, x, training, lengths_fed, xla):
    steps, batch, width = x.shape
    a = Assembler(Graph(Versions(registry.GRAPH_VERSION)), "", NOWHERE)
    feeds = {"x": x} | ({"lengths": np.full(batch, steps, np.int32)} if lengths_fed else {})
    inputs = {}
    for name, value in feeds.items():
        dtype = dtypes.from_numpy(value.dtype)
        inputs[name] = Input(a.placeholder(dtype, value.shape, name), dtype, value.shape)
    handle = a.add("VarHandleOp", dtype=dtypes.FLOAT32, shape=Shape(params.shape))
    assign = a.add("AssignVariableOp", handle, params)
    zeros = a.constant(np.zeros((1, batch, width), np.float32))
    given = [
        inputs["x"].tensor,
        zeros,
        zeros,
        a.add("ReadVariableOp", handle, dtype=dtypes.FLOAT32),
    ]
    given.append(inputs["lengths"].tensor if lengths_fed else a.constant([steps] * batch))
    y, h, c, *reserves = a.outputs(a.add("CudnnRNNV3", *given, rnn_mode=mode))
    outputs = {"y": y}
    if training:
        upstream = [a.add("OnesLike", y), zeros, a.add("ZerosLike", c)]
        back = a.add("CudnnRNNBackpropV3", *given, y, h, c, *upstream, *reserves, rnn_mode=mode)
        outputs = {"d_x": back, "d_params": a.outputs(back)[3]}
    model = Model(a.graph, mode, NOWHERE, inputs, outputs, init_ops=[assign.node])
    runner = pipeline.open_session(model, "cpu", xla)
    return lambda: list(runner.run(feeds).values())


def keras_call(layer, x, training):
    @tf.function
    def forward(x):
        return [layer(x)]

    @tf.function
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return tape.gradient(y, [x, *layer.trainable_weights])

    function, batch_major = gradients if training else forward, x.swapaxes(0, 1).copy()
    return lambda: [result.numpy() for result in function(batch_major)]


def best_times(calls, rounds):
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def row(mode, shape, training):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    layer = getattr(keras.layers, mode.upper())(shape[2], return_sequences=True)
    layer.build((shape[1], shape[0], shape[2]))
    theirs = keras_call(layer, x, training)
    params = flat_params(mode, layer)
    ours = [lowered_call(mode, params, x, training, *how) for how in COLUMNS.values()]
    for call in ours:
        np.testing.assert_allclose(call()[0].swapaxes(0, 1), theirs()[0], atol=1e-3)
    baseline, *times = best_times([theirs, *ours], SIZES[shape])
    label = f"{mode.upper()} {'x'.join(map(str, shape))} {'training' if training else 'forward'}"
    return [label, f"{baseline * 1e3:.1f} ms", *(f"{baseline / taken:.2f}x" for taken in times)]


def main():
    print("Speed as a multiple of Keras's: above 1 is faster.\n")
    print("| case | Keras |", " | ".join(COLUMNS), "|")
    print("|---" * (2 + len(COLUMNS)) + "|")
    with tf.device("/CPU:0"):
        for mode in ("lstm", "gru"):
            for shape in SIZES:
                for training in (False, True):
                    print("|", " | ".join(row(mode, shape, training)), "|", flush=True)


if __name__ == "__main__":
    main()

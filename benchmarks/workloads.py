"""The graphs that the benchmarks build and run, and the TensorFlow scripts that do the same."""

from __future__ import annotations

import sys
from pathlib import Path

from graphdsl import Builder, Spec, ops

GRAPHDSL = Path(sys.executable).with_name("graphdsl")
SPECS = Path(__file__).parent.parent / "specs"

# A residual layer, five nodes long. Each node reads the one before it, and perhaps another.
_LAYER = (
    "{{op: MatMul, a: n{0}, b: w, transpose_b: true}}",
    "{{op: BiasAdd, value: n{0}, bias: b}}",
    "{{op: LeakyRelu, features: n{0}, alpha: 0.1}}",
    "{{op: AddV2, x: n{0}, y: n{1}}}",
    "{{op: Tanh, x: n{0}}}",
)


def chain_spec(count: int) -> str:
    """A spec with exactly this many nodes, three of them inputs."""
    lines = [
        "inputs:",
        "  n0: float32[batch, 8]",
        "  w: float32[8, 8]",
        "  b: float32[8]",
        "nodes:",
    ]
    lines += (f"  n{i + 1}: {_LAYER[i % 5].format(i, i - 3)}" for i in range(count - 3))
    return "\n".join([*lines, f"outputs: [n{count - 3}]", ""])


RAW_OPS_SCRIPT = """
import sys
import tensorflow as tf
raw = tf.raw_ops
with tf.Graph().as_default() as graph:
    n = [raw.Placeholder(dtype=tf.float32, shape=[None, 8], name="n0")]
    w = raw.Placeholder(dtype=tf.float32, shape=[8, 8], name="w")
    b = raw.Placeholder(dtype=tf.float32, shape=[8], name="b")
    layer = (
        lambda name: raw.MatMul(a=n[-1], b=w, transpose_b=True, name=name),
        lambda name: raw.BiasAdd(value=n[-1], bias=b, name=name),
        lambda name: raw.LeakyRelu(features=n[-1], alpha=0.1, name=name),
        lambda name: raw.AddV2(x=n[-1], y=n[-4], name=name),
        lambda name: raw.Tanh(x=n[-1], name=name),
    )
    for i in range(int(sys.argv[1]) - 3):
        n.append(layer[i % 5](f"n{i + 1}"))
with open(sys.argv[2], "wb") as out:
    out.write(graph.as_graph_def().SerializeToString())
"""

RUN_SCRIPT = """
import sys
import numpy as np
import tensorflow as tf
with tf.Graph().as_default(), tf.compat.v1.Session() as session, open(sys.argv[1], "rb") as file:
    tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
    session.run("init")
    print(session.run(["probabilities:0", "label:0"], {"images:0": np.random.rand(2, 4, 4, 1)}))
"""


def cnn_spec() -> Spec:
    """Ten 3x3 convolutions on 224x224 images, widening from 32 channels to 512."""
    b = Builder()
    x = b.input("x", "float32[batch, 224, 224, 3]")
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    channels = 3
    for layer, filters in enumerate((32, 32, 64, 64, 128, 128, 256, 256, 512, 512)):
        kernel = b.variable(f"kernel{layer}", [3, 3, channels, filters], init="he_normal")
        x = b.add(
            ops.Relu(features=ops.Conv2D(input=x, filter=kernel, strides=[1] * 4, padding="SAME"))
        )
        x, channels = b.add(ops.MaxPool(input=x, **window)) if layer % 2 else x, filters
    b.output("y", ops.Mean(input=x, axis=[1, 2]))
    return b.spec()

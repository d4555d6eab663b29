"""Chains of ops that TensorFlow fuses, written with its Python API.

As a script, this runs pickled graphs, since oneDNN is chosen once for each process.
"""

import pickle
import sys

import numpy as np
import tensorflow as tf

RAW = tf.raw_ops
AROUND = [[0, 0], [1, 2], [2, 1], [0, 0]]
AROUND_3D = [[0, 0], [1, 1], [1, 2], [2, 1], [0, 0]]


class Chain:
    """Adds ops with random weights to the default graph. `feeds` has a batch for each input."""

    def __init__(self):
        self.feeds, self._random = {}, np.random.default_rng(0)

    def x(self, *shape, batch=None):
        x = tf.compat.v1.placeholder("float32", [batch, *shape])
        self.feeds[x.name] = self._random.normal(size=(batch or 2, *shape)).astype("f4")
        return x

    def second_half(self, *shape):
        return tf.split(self.x(*shape[:-1], 2 * shape[-1]), 2, -1)[1]

    def w(self, *shape):
        return tf.constant(self._random.normal(size=shape) / 2, "float32")

    def conv(self, x=None, padding="VALID", size=3, out=4, groups=1, **options):
        x = self.x(6, 6, 2) if x is None else x
        kernel = self.w(size, size, x.shape[-1] // groups, out)
        return tf.nn.conv2d(x, kernel, options.pop("strides", 1), padding, **options)

    def depthwise(self, padding="VALID", **attrs):
        return RAW.DepthwiseConv2dNative(
            input=self.x(6, 6, 2),
            filter=self.w(3, 3, 2, 2),
            strides=[1] * 4,
            padding=padding,
            **attrs,
        )

    def explicit_depthwise(self):
        return self.depthwise("EXPLICIT", explicit_paddings=np.ravel(AROUND).tolist())

    def conv3d(self, *paddings, padding="VALID"):
        x = self.x(3, 3, 3, 2)
        for sizes in paddings:
            x = tf.pad(x, sizes)
        return tf.nn.conv3d(x, self.w(2, 2, 2, x.shape[-1], 4), [1] * 5, padding)

    def dense(self, **options):
        return tf.matmul(self.x(4, batch=4), self.w(4, 4), **options)

    def bias(self, x, layout="NHWC"):
        return tf.nn.bias_add(
            x, self.w(x.shape[layout.index("C") if layout[1] == "C" else -1]), layout
        )

    def norm(self, x, training=False, port=0):
        scale, offset, mean, variance = (self.w(x.shape[-1]) for _ in range(4))
        return RAW.FusedBatchNormV3(
            x=x, scale=scale, offset=offset, mean=mean, variance=variance**2, is_training=training
        )[port]

    def bottleneck(self, out=2):
        shortcut = tf.nn.relu(self.bias(self.conv()))
        narrow = tf.nn.relu(self.bias(self.conv(shortcut, "SAME", size=1, out=out)))
        return self.bias(self.conv(narrow, "SAME")) + shortcut

    def moments_norm(self, x, axes, epsilon, shape=(4,), variance_axes=None):
        mean = tf.reduce_mean(x, axes, True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, mean), variance_axes or axes, True)
        gain = tf.math.rsqrt(variance + epsilon) * self.w(*shape)
        return x * gain + (self.w(*shape) - mean * gain)

    def scaled_elu(self, **options):
        x = self.x(4, batch=4) + self.x(4, batch=4)
        return tf.nn.elu(self.bias(tf.matmul(x, self.w(4, 4), **options)) * self.w(4) + self.w(4))

    def scores(self, mask, rows=3):
        return RAW.BatchMatMulV2(x=self.x(2, rows, 4), y=self.x(2, 4, 3)) * 0.3 + mask


def swish(x):
    return x * tf.sigmoid(x)


def mish(x):
    return x * tf.tanh(tf.nn.softplus(x))


def leaky(x):
    return tf.nn.leaky_relu(x, 0.5)


def maximum(x, alpha):
    return tf.maximum(x * alpha, x)


def gelu(x, half=0.5):
    return (half * x) * (1 + tf.math.erf(x * 0.70710678))


def called(function, x):
    return tf.function(function, autograph=False)(x)


def in_a_branch(function, x):
    return tf.cond(tf.size(x) >= 0, lambda: function(x), lambda: -function(x))


# What TensorFlow gets wrong, fails on or aborts on, with oneDNN or without.
WRONG = {
    "batch norm, tanh": lambda c: tf.tanh(c.norm(c.conv())),
    "batch norm, tanh in a call": lambda c: called(tf.tanh, c.norm(c.conv())),
    "batch norm in a call, tanh": lambda c: tf.tanh(called(c.norm, c.conv())),
    "batch norm, tanh in a branch": lambda c: in_a_branch(
        lambda x: tf.tanh(c.norm(c.conv(x))), c.x(6, 6, 2)
    ),
    "bias in a call": lambda c: called(lambda x: tf.nn.relu(c.bias(c.conv(x))), c.x(6, 6, 2)),
    "batch norm, mish": lambda c: mish(c.norm(c.conv())),
    "relu of a batch's mean": lambda c: tf.nn.relu(c.norm(c.x(2, 2, 3, batch=2), True, port=1)),
    "explicit depthwise, bias": lambda c: tf.nn.relu(c.bias(c.explicit_depthwise())),
    "explicit depthwise, copy, add": lambda c: c.w(4) + tf.stop_gradient(c.explicit_depthwise()),
    "groups, bias": lambda c: c.bias(c.conv(groups=2)),
    "groups, batch norm": lambda c: c.norm(c.conv(groups=2)),
    "bias along another axis": lambda c: c.bias(c.conv(), "NCHW"),
    "channels squeezed, bias": lambda c: c.bias(tf.squeeze(c.conv(out=1), -1)),
    "residual, leaky relu": lambda c: leaky(c.bottleneck()),
    "residual, mish": lambda c: mish(c.bottleneck()),
    "swish, leaky relu": lambda c: leaky(swish(c.bias(c.conv()))),
    "padded channels": lambda c: c.conv(tf.pad(c.x(4, 4, 2), [*AROUND[:3], [1, 0]])),
    "padded 3-D, SAME": lambda c: c.conv3d(AROUND_3D, padding="SAME"),
    "padded 3-D, int64": lambda c: c.conv3d(tf.constant(AROUND_3D, "int64")),
    "padded 3-D twice": lambda c: c.conv3d(AROUND_3D, AROUND_3D),
    "padded 3-D, leaky relu": lambda c: leaky(c.conv3d(AROUND_3D)),
    "bias of rank 3": lambda c: c.dense() + c.w(1, 1, 4),
    "transposed product, residual": lambda c: tf.add_n(
        [c.bias(c.dense(transpose_a=True)), c.x(4, batch=4)]
    ),
    "sum over the batch, bias": lambda c: c.bias(tf.matmul(c.x(3), c.x(4), transpose_a=True)),
    "transposed product, scale, elu": lambda c: c.scaled_elu(transpose_b=True),
    "nearly gelu": lambda c: gelu(c.bias(c.dense()), 0.509),
    "maximum with a steep slope": lambda c: maximum(c.x(4), 2.0),
    "maximum of a second output": lambda c: maximum(c.second_half(4), 0.3),
    "layer norm's epsilon": lambda c: c.moments_norm(c.x(3, 4), [2], 0.5),
    "layer norm's axes": lambda c: c.moments_norm(c.x(3, 4), [2], 1e-3, variance_axes=[1]),
    "instance norm": lambda c: c.moments_norm(c.x(4, 4, 4), [1, 2], 0.1),
    "instance norm's gamma": lambda c: c.moments_norm(c.x(4, 4, 4, batch=2), [2, 3], 0.1),
    "mask that is a second output": lambda c: c.scores(c.second_half(1, 3, 3)),
    "mask that widens the scores": lambda c: c.scores(c.x(1, 3, 3), rows=1),
}

# What oneDNN fuses rightly, though with a convolution not for an empty batch.
RIGHT = {
    "bias, relu": lambda c: tf.nn.relu(c.bias(c.conv(strides=2, padding="SAME"))),
    "dilations, add": lambda c: c.conv(dilations=2, padding=AROUND) + c.w(4),
    "factor, add, relu": lambda c: tf.nn.relu(c.conv() * c.w(4) + c.w(4)),
    "batch norm": lambda c: c.norm(c.conv()),
    "batch norm, swish": lambda c: swish(c.norm(c.conv())),
    "bias, mish": lambda c: mish(c.bias(c.conv())),
    "bias, maximum": lambda c: maximum(c.bias(c.conv()), 0.3),
    "pad, bias": lambda c: c.bias(c.conv(tf.pad(c.x(4, 4, 2), AROUND))),
    "depthwise, bias, relu6": lambda c: tf.nn.relu6(c.bias(c.depthwise())),
    "1-D, bias": lambda c: c.bias(tf.nn.conv1d(c.x(6, 2), c.w(3, 2, 4), 1, "VALID")),
    "padded 3-D, bias": lambda c: c.bias(c.conv3d(AROUND_3D)),
    "bottleneck": lambda c: tf.nn.relu(c.bottleneck()),
    "basic block": lambda c: tf.nn.relu(c.bottleneck(out=4)),
    "product, tanh": lambda c: tf.tanh(c.dense() + c.w(4)),
    "product, gelu": lambda c: gelu(c.bias(c.dense())),
    "product, scale, elu": lambda c: c.scaled_elu(),
    "layer norm": lambda c: c.moments_norm(c.x(3, 4), [2], 1e-3),
    "instance norm of a fixed batch": lambda c: c.moments_norm(c.x(4, 4, 4, batch=2), [1, 2], 0.1),
    "masked scores": lambda c: c.scores(c.x(1, 3, 3)),
}


def written(function):
    """Returns the GraphDef, whose result is `y`, and feeds for a batch of two and an empty one."""
    with tf.Graph().as_default() as graph:
        tf.identity(function(chain := Chain()), "y")
    is_open = {name: graph.get_tensor_by_name(name).shape[0] is None for name in chain.feeds}
    empty = {name: value[:0] if is_open[name] else value for name, value in chain.feeds.items()}
    return graph.as_graph_def().SerializeToString(), [chain.feeds, empty]


def run(graph_def, batches, optimize=True):
    """Returns `y` for each batch, and the fused ops that gave the first."""
    v1 = tf.compat.v1
    config, metadata = v1.ConfigProto(), v1.RunMetadata()
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
    options = v1.RunOptions(output_partition_graphs=True)
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.graph_util.import_graph_def(v1.GraphDef.FromString(graph_def), name="")
        results = [session.run("y:0", feeds, options, metadata) for feeds in batches]
    nodes = [node for graph in metadata.partition_graphs for node in graph.node]
    fused = [
        (n.op, *n.attr["fused_ops"].list.s) for n in nodes if n.op.startswith(("_Mkl", "_Fused"))
    ]
    return results, sorted(fused)


if __name__ == "__main__":
    jobs = pickle.load(sys.stdin.buffer)
    pickle.dump({key: run(*job) for key, job in jobs.items()}, sys.stdout.buffer)

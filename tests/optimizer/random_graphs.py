"""Random graphs with loops, branches, calls, state and control inputs, made by TensorFlow itself.

Every tensor in the pool is float32[batch, 4, 4, 4]. Each use of state waits for the one before it,
so that a graph has only one right answer.
"""

import numpy as np

SHAPE = (4, 4, 4)


def plain_session(tf):
    """Returns a session on a new graph that TensorFlow runs as it is written."""
    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=60_000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    return tf.compat.v1.Session(config=config, graph=tf.Graph())


class Maker:
    def __init__(self, tf, seed):
        self.tf, self.v1, self.rng = tf, tf.compat.v1, np.random.default_rng(seed)
        self.has_functions = bool(seed % 2)  # or else Switch, Merge and reference variables
        self.last = []  # what the next use of state waits for

    def graph(self):
        """Returns the GraphDef, and the names of its outputs."""
        tf, v1 = self.tf, self.v1
        before = v1.control_flow_v2_enabled()
        (v1.enable_control_flow_v2 if self.has_functions else v1.disable_control_flow_v2)()
        try:
            with tf.Graph().as_default() as graph:
                batch = self.pick([None, 2])
                self.x = v1.placeholder(tf.float32, [batch, *SHAPE], name="x")
                self.flag = v1.placeholder(tf.bool, [], name="flag")
                resource = self.has_functions or self.pick([True, False])
                self.count = v1.Variable(self.array(4), use_resource=resource, name="count")
                self.fixed = v1.Variable(self.array(4, 4), use_resource=resource, name="fixed")
                pool = self.grown([self.x], 7, 2)
                with tf.control_dependencies(self.last):
                    tf.identity(pool[-1], name="y")
                    tf.add(pool[-2], pool[-3], name="z")
                v1.global_variables_initializer()
        finally:
            (v1.enable_control_flow_v2 if before else v1.disable_control_flow_v2)()
        return graph.as_graph_def(), ["y:0", "z:0"]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def array(self, *shape, low=-1.0):
        return self.rng.uniform(low, 1, shape).astype(np.float32)

    def constant(self, *shape, low=-1.0):
        tf, value = self.tf, self.array(*shape, low=low)
        forms = [
            lambda: tf.constant(value),
            lambda: tf.identity(value),
            lambda: tf.constant(value / 2) * 2.0,
            lambda: tf.transpose(tf.constant(value.T)),
            lambda: tf.fill(shape, 0.5),
            lambda: tf.unstack(tf.constant(np.stack([-value, value])))[1],
        ]
        return self.pick(forms)()

    def grown(self, pool, count, depth):
        plain = [self.copied, self.mixed, self.layer, self.layer, self.turned, self.reshaped]
        plain += [self.contracted, self.drawn, self.written, self.waiting, self.twice]
        nested = [self.branch, self.branch, self.loop, self.called] if depth else []
        pool = list(pool)
        for _ in range(count):
            make = self.pick(plain + nested)
            x = self.pick(pool[-2:])
            made = make(x, pool, depth - 1) if make in nested else make(x, pool)
            pool.append(self.tf.tanh(made) if self.rng.random() < 0.5 else made * 0.5)
        return pool

    def copied(self, x, pool):
        tf = self.tf
        forms = [
            lambda: tf.identity(x),
            lambda: tf.stop_gradient(x),
            lambda: tf.identity_n([self.pick(pool), x])[1],
            lambda: x * 1.0 - 0.0,
            lambda: tf.raw_ops.Cast(x=x, DstT=tf.float32),
        ]
        return self.pick(forms)()

    def mixed(self, x, pool):
        other = self.pick([self.pick(pool), self.constant(4), self.constant(4, 1), self.constant()])
        return self.pick([self.tf.add, self.tf.multiply, self.tf.subtract])(x, other)

    def twice(self, x, pool):
        tf = self.tf
        if self.rng.random() < 0.4:
            sides = (tf.nn.bias_add(y, self.constant(4)) for y in (x, self.pick(pool)))
            return tf.add(*sides)
        return tf.sin(x) + tf.sin(x) * tf.cos(x)

    def layer(self, x, pool):
        tf, ones = self.tf, [1, 1, 1, 1]
        padded = [[0, 0], self.pick([[1, 1], [2, 0]]), [1, 1], [0, 0]]
        products = [
            lambda: tf.nn.conv2d(x, self.constant(3, 3, 4, 4), ones, "SAME"),
            lambda: tf.nn.conv2d(tf.pad(x, padded), self.constant(3, 3, 4, 4), ones, "VALID"),
            lambda: tf.nn.depthwise_conv2d(x[..., :2], self.constant(3, 3, 2, 2), ones, "SAME"),
            lambda: tf.nn.conv2d_transpose(x, self.constant(2, 2, 4, 4), tf.shape(x), 1),
            lambda: tf.nn.atrous_conv2d(x, self.constant(2, 2, 4, 4), 2, "SAME"),
            lambda: tf.matmul(x, self.constant(4, 4), transpose_b=self.pick([True, False])),
            lambda: tf.tensordot(x, tf.transpose(self.fixed), 1),
        ]
        y = self.pick(products)()
        y.set_shape(x.shape)
        for _ in range(self.rng.integers(4)):
            if self.rng.random() < 0.2:
                pool.append(tf.tanh(y))
            y = self.shifted(y)
        return y

    def shifted(self, y):
        tf, positive = self.tf, self.constant(4, low=0.5)
        forms = [
            lambda: tf.nn.bias_add(y, self.constant(4)),
            lambda: self.constant(*self.pick([(4,), (), (1, 1, 1, 4), (4, 1)])) - y,
            lambda: y * self.constant(*self.pick([(4,), (), (4, 1, 1)])),
            lambda: y / positive + self.constant(4),
            lambda: tf.nn.batch_normalization(y, self.constant(4), positive, None, positive, 0.1),
            lambda: self.v1.nn.fused_batch_norm(
                y, *(self.constant(4) for _ in range(3)), positive, is_training=False
            )[0],
            lambda: self.v1.nn.fused_batch_norm(y, positive, self.constant(4), epsilon=0.5)[0],
        ]
        return self.pick(forms)()

    def turned(self, x, pool):
        tf = self.tf
        first, second = ([0, *self.rng.permutation(3) + 1] for _ in range(2))
        y = tf.transpose(x, first)
        forms = [
            lambda: y,
            lambda: tf.nn.relu(y) * self.constant(4, 1),
            lambda: tf.nn.bias_add(y, self.constant(4), self.pick(["NHWC", "NCHW"])),
            lambda: y + tf.transpose(self.pick(pool), self.pick([first, second])),
        ]
        return tf.transpose(self.pick(forms)(), self.pick([second, list(np.argsort(first))]))

    def reshaped(self, x, pool):
        tf = self.tf
        forms = [
            lambda: tf.reshape(tf.reshape(x, [-1, 16]), tf.shape(self.pick(pool))),
            lambda: tf.reshape(tf.reshape(x, [tf.shape(x)[0], -1]) * 2, [-1, *SHAPE]),
            lambda: tf.squeeze(tf.expand_dims(x, 2), [2]),
            lambda: x + tf.cast(tf.shape(x)[self.pick([0, 1, -1])] + tf.size(x), tf.float32) / 99,
            lambda: x + tf.ones(tf.shape(x)[1:]),
        ]
        return self.pick(forms)()

    def contracted(self, x, pool):
        forms = [
            ("...i,io->...o", self.constant(4, 4)),
            ("bhwc,ow->bhoc", self.constant(4, 4)),
            ("bhwc,wcxy->bhxy", self.constant(4, 4, 4, 4)),
            ("bthk,bshk->bhts", self.pick(pool)),
            ("...ij,...jk->...ki", self.pick(pool)),
            ("bhwc,bhwc->bhwc", self.pick(pool)),
        ]
        equation, other = self.pick(forms)
        return self.tf.raw_ops.Einsum(inputs=[x, other], equation=equation)

    def drawn(self, x, pool):
        """Two draws with one seed are two streams, which merging would make one."""
        return x + self.tf.random.uniform([4], seed=int(self.rng.integers(2)) + 1)

    def written(self, x, pool):
        tf = self.tf
        with tf.control_dependencies(self.last):
            before = self.read()
        with tf.control_dependencies([before]):
            write = self.v1.assign_add(self.count, tf.reduce_mean(x, [0, 1, 2]))
        forms = [lambda: tf.group(write), lambda: tf.identity(x), lambda: tf.shape(x), tf.no_op]
        with tf.control_dependencies([write]):
            self.last = [self.pick([*forms, lambda: tf.constant(1.0)])()]
        return x + before

    def waiting(self, x, pool):
        with self.tf.control_dependencies([*self.last, self.pick(pool)]):
            value = self.read()
            self.last = [self.tf.identity(value * self.constant())]
        return x * self.last[0]

    def read(self):
        """Returns a copy. A reference variable's Identity shares its buffer."""
        return self.tf.tanh(self.tf.identity(self.count))

    def condition(self, x):
        tf = self.tf
        forms = [
            lambda: self.flag,
            lambda: tf.constant(self.pick([True, False])),
            lambda: tf.logical_not(tf.identity(self.pick([True, False]))),
            lambda: tf.shape(x)[1] > self.pick([3, 4]),
            lambda: tf.shape(x)[0] > 2,
        ]
        return self.pick(forms)()

    def inner(self, pool, depth):
        """Returns the last of a few more tensors, which waits for the state that they use."""
        self.last = []
        result = self.grown(pool, 2, depth)[-1]
        with self.tf.control_dependencies(self.last):
            return self.tf.identity(result)

    def ordered(self, make):
        with self.tf.control_dependencies(self.last):
            result = make()
        self.last = [result]
        result.set_shape(self.x.shape)
        return result

    def branch(self, x, pool, depth):
        tf, options = self.tf, [lambda: self.inner([*pool[:1], x], depth)] * 2
        if self.has_functions and self.rng.random() < 0.3:
            index = tf.constant(int(self.rng.integers(-1, 3)))
            return self.ordered(lambda: tf.switch_case(index, options))
        return self.ordered(lambda: tf.cond(self.condition(x), *options))

    def loop(self, x, pool, depth):
        tf, weights, turns = self.tf, self.constant(4), self.pick([0, 1, 3])

        def step(i, y):
            # A turn begins when the last one has ended.
            with tf.control_dependencies([y]):
                result = self.inner([y * tf.exp(weights)], depth)
            return i + 1, tf.ensure_shape(result, x.shape)

        def make():
            return tf.while_loop(lambda i, _: i < turns, step, [0, x], parallel_iterations=1)[1]

        return self.ordered(make)

    def called(self, x, pool, depth):
        if not self.has_functions:
            return x
        spec = [self.tf.TensorSpec(x.shape)]
        last, function = self.last, self.tf.function(lambda y: self.inner([y], depth), spec, False)
        function.get_concrete_function()
        self.last = last
        for _ in range(self.pick([1, 2])):
            x = self.ordered(lambda x=x: function(x))
        return x

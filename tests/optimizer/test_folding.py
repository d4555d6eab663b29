"""Constants, shapes, conditions, copies and equal nodes."""

import numpy as np
import pytest

RNG = np.random.default_rng(0)


def test_what_follows_from_constants_is_computed_once(tf, fed, optimized):
    weights = tf.transpose(tf.nn.softmax(RNG.random((4, 3), np.float32)))
    first, second = tf.split(weights, 2, axis=1)
    x = fed(None, 3)
    assert optimized(x @ first * (x @ second), fed.values).ops == {
        "Placeholder": 1,
        "MatMul": 2,
        "Mul": 1,
    }


@pytest.mark.parametrize("op", ["Fill", "Tile", "BroadcastTo", "OneHot", "Range"])
def test_a_small_constant_is_not_blown_up(tf, fed, optimized, op):
    large = {
        "Fill": lambda: tf.fill([300, 300], 2.0),
        "Tile": lambda: tf.tile([[1.0, 2.0, 3.0]], [300, 100]),
        "BroadcastTo": lambda: tf.broadcast_to([1.0] * 300, [300, 300]),
        "OneHot": lambda: tf.one_hot(list(range(300)), 300),
        "Range": lambda: tf.reshape(tf.range(0.0, 90_000.0), [300, 300]),
    }[op]()
    result = optimized(fed() + tf.sqrt(large), fed.values)
    assert op in result.ops
    assert result.graph_def.ByteSize() < 5000


def test_a_huge_fill_is_not_even_computed(tf, v1, fed, optimized):
    flag, x = v1.placeholder(tf.bool, []), fed()
    y = tf.cond(flag, lambda: tf.reduce_sum(tf.fill([1 << 20, 1 << 20], 1.0)), lambda: x)
    assert "Fill" in optimized(y, fed.values | {flag: False}).inner_ops


def test_weights_stored_in_few_bits_stay_so(tf, fed, optimized):
    small = tf.constant(RNG.integers(0, 255, (100, 100)), tf.uint8)
    assert "Cast" in optimized(fed(1, 100) @ tf.cast(small, tf.float32), fed.values).ops


def test_a_constant_that_fails_is_left_to_its_branch(tf, v1, fed, optimized, frames):
    flag, x = v1.placeholder(tf.bool, []), fed()
    y = tf.cond(
        flag,
        lambda: tf.linalg.inv([[1.0, 1.0], [1.0, 1.0]])[0, 0],
        lambda: x * tf.sqrt(4.0),
    )
    ops = optimized(y, fed.values | {flag: False}).ops
    assert "MatrixInverse" in ops and "Sqrt" not in ops


def test_known_sizes_need_no_shape_op(tf, fed, optimized):
    x = fed(None, 2, 3)
    y = tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * 3]) / tf.cast(tf.shape(x)[-1], tf.float32)
    assert optimized(y, fed.values).ops == {"Placeholder": 1, "Reshape": 1, "RealDiv": 1}


@pytest.mark.parametrize("functional", [False, True])
def test_a_tensor_that_grows_in_a_loop_has_no_known_size(tf, request, fed, optimized, functional):
    if not functional:
        request.getfixturevalue("frames")
    _, grown = tf.while_loop(
        lambda i, x: i < 3,
        lambda i, x: (i + 1, tf.concat([x, x], 0)),
        [0, fed(2)],
        [tf.TensorShape([]), tf.TensorShape([None])],
    )
    assert "Size" in optimized(tf.raw_ops.Size(input=grown), fed.values).ops


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_constant_condition_leaves_one_branch(tf, request, fed, optimized, functional, training):
    if not functional:
        request.getfixturevalue("frames")
    x, flag = fed(None, 2), tf.logical_not(tf.identity(not training))
    y = tf.cond(flag, lambda: tf.cond(flag, lambda: tf.sin(x), lambda: -x), lambda: tf.cos(x))
    result = optimized(y, fed.values)
    assert result.ops == {"Placeholder": 1, "Sin" if training else "Cos": 1}
    assert not result.inner_ops


@pytest.mark.parametrize(("index", "op"), [(0, "Sin"), (1, "Cos"), (-1, "Cos"), (7, "Cos")])
def test_a_case_out_of_range_takes_its_last_branch(tf, fed, optimized, index, op):
    x = fed(2)
    y = tf.switch_case(tf.constant(index), [lambda: tf.sin(x), lambda: tf.cos(x)])
    assert optimized(y, fed.values).ops == {"Placeholder": 1, op: 1}


def test_a_merge_still_says_which_input_it_took(tf, fed, optimized):
    off, on = tf.raw_ops.Switch(data=fed(), pred=True)
    value, index = tf.raw_ops.Merge(inputs=[-off, on * 3])
    assert "Merge" not in optimized(value + tf.cast(index, tf.float32), fed.values).ops


def test_a_default_is_a_constant_only_if_it_is_no_input(tf, v1, fed, optimized, frames):
    x, flag = fed(2), v1.placeholder_with_default(False, [], name="flag")
    y = tf.cond(flag, lambda: tf.sin(x), lambda: tf.cos(x))
    assert "Switch" in optimized(y, fed.values | {flag: True}).ops
    assert optimized(y, fed.values, inputs=[x.name]).ops == {"Placeholder": 1, "Cos": 1}


def test_a_loop_does_not_transpose_its_weights_in_each_turn(tf, fed, optimized):
    weights = tf.constant(RNG.random((3, 3), np.float32))

    @tf.function
    def turns(x, w):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y @ tf.transpose(w)), [0, x])

    result = optimized(turns(fed(1, 3), weights)[1], fed.values)
    assert "MatMul" in result.inner_ops and "Transpose" not in result.inner_ops + result.ops


def test_calls_and_copies_go(tf, fed, optimized):
    inner = tf.function(lambda x: tf.stop_gradient(tf.identity(tf.sin(x))))
    outer = tf.function(lambda x: tf.identity_n([inner(x), inner(x * 1.0)]))
    result = optimized(tf.add(*outer(fed(2))), fed.values)
    assert result.ops == {"Placeholder": 1, "Sin": 1, "AddV2": 1}
    assert result.nodes["y"].op == "AddV2"


def test_calls_of_calls_do_not_fill_the_memory(tf, fed, optimized, monkeypatch):
    monkeypatch.setattr("graphdsl.passes.optimizer.calls.MOST_COPIED_NODES", 100)
    function = tf.function(tf.sin)
    for _ in range(9):
        function = tf.function(lambda x, inner=function: inner(inner(x)), autograph=False)
    result = optimized(function(fed()), fed.values)
    assert (result.ops + result.inner_ops)["Sin"] <= 100


def turning_loop(tf, x, w):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ tf.sin(w)), [0, x])[1]


@pytest.mark.parametrize(
    "use",
    [
        lambda tf, x, w, i: x @ w * (i + 2.0),
        lambda tf, x, w, i: tf.pad(x[:, i:], [[0, 0], [0, i]])[:, i:] @ w[i:],
        lambda tf, x, w, i: tf.cond(x[0, 0] > 0, lambda: x @ tf.sin(w), lambda: x @ w),
        lambda tf, x, w, i: turning_loop(tf, x, w),
    ],
)
def test_a_shared_weight_is_not_copied_for_each_use(tf, fed, optimized, use):
    x, w = fed(1, 400), tf.constant(RNG.normal(0, 0.01, (400, 400)), tf.float32)
    for index in range(5):
        x = tf.tanh(use(tf, x, w, index))
    assert optimized(x, fed.values).graph_def.ByteSize() < 1.1 * 400 * 400 * 4


def test_a_weight_that_moves_into_a_loop_leaves_no_copy(tf, fed, optimized):
    w = tf.constant(RNG.normal(0, 0.01, (400, 400)), tf.float32)
    result = optimized(turning_loop(tf, fed(1, 400), w), fed.values)
    assert "Sin" not in result.inner_ops and result.graph_def.ByteSize() < 1.1 * 400 * 400 * 4


def test_a_tensordot_over_known_sizes_needs_no_product_of_them(tf, fed, optimized):
    x = fed(None, 2, 3)
    size = tf.reduce_prod(tf.gather(tf.shape(x), [1, 2]))
    assert "Prod" not in optimized(x * tf.cast(size, tf.float32), fed.values).ops

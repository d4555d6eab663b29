"""Random draws, state and control order keep their meaning."""

import pytest

import graphdsl
from tests.support import stock_run


def test_equal_draws_are_not_merged(tf, optimized):
    first, second = (tf.random.uniform([3], seed=1) for _ in range(2))
    assert optimized(first + second * 2).ops["RandomUniform"] == 2


def test_a_draw_whose_shape_alone_is_read_still_happens(tf, optimized):
    y = tf.raw_ops.Shape(input=tf.random.uniform([3], seed=1))
    assert optimized(y).ops["RandomUniform"] == 1


def test_a_function_that_draws_keeps_its_stream_when_called_twice(tf, fed, optimized):
    draw = tf.function(lambda x: x + tf.random.uniform([3], seed=1))
    assert optimized(draw(draw(fed(3))), fed.values).inner_ops["RandomUniform"] == 1


@pytest.mark.parametrize("resource", [False, True])
def test_reads_stay_on_their_side_of_a_write(tf, v1, optimized, resource):
    count = v1.Variable([1.0], use_resource=resource)
    before = tf.identity(count) * 1.0
    with tf.control_dependencies([before]):
        write = v1.assign_add(count, [1.0])
    with tf.control_dependencies([tf.group(tf.group(write))]):
        ten = tf.identity(tf.constant(5.0) * 2)
    with tf.control_dependencies([ten]):
        after = count.read_value() * 1.0
    v1.global_variables_initializer()
    optimized(before * ten + after, calls=3)


def test_a_write_in_a_branch_runs_for_whoever_waits_for_its_result(tf, v1, optimized):
    count, flag = v1.Variable(0.0, use_resource=True), v1.placeholder(tf.bool, [])
    with tf.control_dependencies([tf.cond(flag, lambda: count.assign_add(1.0) * 2, lambda: 0.0)]):
        y = count.read_value()
    v1.global_variables_initializer()
    optimized(y, {flag: True})


def test_a_buffer_that_is_written_in_place_does_not_become_a_constant(tf, optimized):
    y = tf.raw_ops.InplaceAdd(x=tf.fill([2, 2], 1.0), i=[0], v=[[1.0, 1.0]])
    assert "Fill" in optimized(y, calls=3).ops


def test_an_assert_goes_only_if_it_must_hold(tf, fed, optimized):
    x = fed(2)
    checks = [tf.raw_ops.Assert(condition=c, data=[x]) for c in (tf.size(x) < 3, x[0] < 9)]
    with tf.control_dependencies(checks):
        y = tf.constant(2.0) * 3
    assert optimized(y, fed.values).ops["Assert"] == 1


def test_a_training_graph_can_still_train_save_and_restore(tf, v1, fed, optimized, tmp_path):
    x, w = fed(None, 2), v1.Variable([1.0, 2.0], name="w")
    loss = tf.reduce_sum(tf.square(x * w - 1))
    v1.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")
    v1.global_variables_initializer()
    saver, feeds = v1.train.Saver(), {x.name: fed.values[x]}
    original, losses = v1.get_default_graph().as_graph_def(), []
    result = optimized(loss, fed.values, cut=False).graph_def
    for graph_def, name in ((original, loss.name), (result, "y:0")):
        with v1.Session(graph=tf.Graph()) as session:
            tf.graph_util.import_graph_def(graph_def, name="")
            path = {saver.saver_def.filename_tensor_name: str(tmp_path / "saved")}
            for step in ("init", "train", saver.saver_def.save_tensor_name, "train"):
                session.run(step, feeds | path)
            session.run(saver.saver_def.restore_op_name, path)
            losses.append(session.run(name, feeds))
    assert losses[1] == pytest.approx(losses[0])


def test_a_spec_still_takes_weights_trains_and_saves(tmp_path):
    (spec := tmp_path / "line.yaml").write_text("""
inputs: {x: "float32[batch, 2]"}
variables: {w: {shape: [2, 1]}}
nodes:
  y: {op: MatMul, a: x, b: {op: Mul, x: w, y: {op: Sqrt, x: 4.}}}
  loss: {op: Sum, input: y, axis: [0, 1]}
training:
  step: {minimize: loss, optimizer: sgd, learning_rate: 0.5}
outputs: [y]
""")
    graph, feeds = graphdsl.build(spec, optimize=True), {"x": [[1, 3]]}
    path = {"save/path": str(tmp_path / "saved")}
    with graph.session(weights={"w": [[10], [20]]}) as session:
        for step, given in (("step", feeds), ("save", path), ("step", feeds), ("restore", path)):
            session.run(given, step)
        assert session.run(feeds)["y"].tolist() == [[2 * (9 + 3 * 17)]]


@pytest.mark.parametrize("options", [{"optimize": True}, {"freeze": True}])
def test_a_branch_that_becomes_a_call_keeps_clear_of_the_names_under_it(tf, tmp_path, options):
    """TensorFlow would inline the branch's `Identity` as a second `cond/Identity`, and abort."""
    (path := tmp_path / "m.yaml").write_text(
        """\
inputs: {x: "float32[2]"}
subgraphs:
  draw:
    function: {}
    inputs: {x: "float32[2]"}
    nodes:
      Neg: {op: Neg, x: {op: Floor, x: {op: RandomUniform, shape: [2], dtype: float32, seed: 1}}}
    outputs: {y: {expr: x + Neg}}
nodes:
  cond: {op: If, cond: true, input: [x], then_branch: draw, else_branch: draw}
  cond/Neg: {op: Neg, x: cond}
  again: {op: StatefulPartitionedCall, f: draw, args: [cond/Neg]}
outputs: [again]
"""
    )
    graph = graphdsl.build(path, allow="training-mode", **options)
    graph_def = graph.to_graph_def()
    names = {node.name: node.op for node in graph_def.node}
    inner = {node.name for function in graph_def.library.function for node in function.node_def}
    assert names["cond"] == "StatefulPartitionedCall" and "cond/Neg" in names and "Neg" not in inner
    assert stock_run(tf, graph.to_bytes(), "again:0", {"x:0": [1, 2]}).tolist() == [-1, -2]

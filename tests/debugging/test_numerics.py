import numpy as np
import pytest

import graphdsl
from tests.support import SPECS, cli


def failure(graph, feeds, **options):
    with pytest.raises(graphdsl.RunError) as caught:
        graph.run(feeds, check_numerics=True, **options)
    (found,) = caught.value.diagnostics
    assert found.code == "not-finite"
    return found


def line_of(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def written(tmp_path, text):
    (path := tmp_path / "model.yaml").write_text(text)
    return graphdsl.build(path)


def test_a_nan_in_one_weight_of_the_transformer_is_found_on_its_line(tmp_path):
    spec = SPECS / "transformer.yaml"
    with graphdsl.build(spec).session() as session:
        weights = session._runner.variables()
    weights["encoder/3/narrow/kernel"][200, 7] = np.nan
    np.savez(tmp_path / "w.npz", **weights)
    done = cli("run", spec, "--random", "--weights", tmp_path / "w.npz", "--check-numerics")
    assert done.returncode == 1
    assert f"transformer.yaml:{line_of(spec, 'narrow: ')}:" in done.stderr.splitlines()[0]
    assert '"encoder/3/narrow/kernel" holds 1 NaN among 16,384 values, at [200, 7]' in done.stderr


def test_a_nan_made_inside_a_loop_is_found_on_its_line(tmp_path):
    graph = written(
        tmp_path,
        """\
inputs: {x: "float32[n]"}
subgraphs:
  more: {inputs: [turn], nodes: {again: turn < 9}}
  step:
    inputs: [turn, x, total]
    nodes:
      lower: x - 1
      root: sqrt(lower)
    outputs: {turn: {expr: turn + 1}, x: lower, total: {expr: total + root}}
nodes:
  loop: {op: While, input: {turn: 0, x: x, total: x}, cond: more, body: step}
outputs: {total: loop.total}
""",
    )
    found = failure(graph, {"x": [20, 3.5]})
    assert (found.line, found.message) == (8, '"loop/body/root" (Sqrt) gives 1 NaN among 2 values')
    assert found.hint == "of what it reads, lower lies between -0.5 and 16"
    total = 10 + np.sqrt(np.arange(1, 10)).sum()
    np.testing.assert_allclose(graph.run({"x": [10]}, check_numerics=True)["total"], total, 1e-6)


def test_a_mask_of_infinities_passes_until_it_does_harm(tmp_path):
    graph = written(
        tmp_path,
        """\
inputs: {x: "float32[n]", mask: "bool[n]"}
nodes:
  masked: where(mask, x, -inf)
  scaled: masked * 2
  odds: softmax(scaled)
outputs: [odds]
""",
    )
    feeds = {"x": [1, 1, 5], "mask": [True, True, False]}
    assert graph.run(feeds, check_numerics=True)["odds"].tolist() == [0.5, 0.5, 0]
    assert failure(graph, feeds, fetches="scaled").line == 4
    assert failure(graph, feeds | {"mask": [False] * 3}).line == 5
    assert failure(graph, feeds | {"x": [1, np.inf, 1]}).line == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64"])
def test_each_kind_of_float_is_checked(tmp_path, dtype):
    text = f'inputs: {{x: "{dtype}[n]"}}\nnodes:\n  y: x / x\n  z: y + y\n'
    assert failure(written(tmp_path, text), {"x": [1, 0]}).line == 3


def test_a_frozen_weight_is_not_taken_for_a_mask(tmp_path):
    text = 'inputs: {x: "float32[3]"}\nnodes:\n  w: {op: Const, value: [1, 2, .inf]}\n  y: x * w\n'
    assert failure(written(tmp_path, text), {"x": [1, 1, 1]}).line == 3


def test_the_caller_of_a_shared_function_is_told_apart(tf, tmp_path):
    log = tf.function(lambda x: tf.math.log(x, name="log"))
    model = tf.Module()
    model.f = tf.function(lambda x: log(log(x)), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, str(tmp_path / "m"), model.f)
    graph = graphdsl.build(tmp_path / "m")
    first, second = (failure(graph, {"x": x}).message for x in ([-1, 3], [0.5, 3]))
    assert '/PartitionedCall/log"' in first and '/PartitionedCall_1/log"' in second


def test_an_old_loop_and_a_reference_variable(tf, tmp_path):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [], "x")
            w = v1.Variable(1.0, name="w", use_resource=False)
            step = lambda i, a: (i + 1, tf.math.log(a * w, name="log"))  # noqa: E731
            tf.identity(v1.while_loop(lambda i, _: i < 3, step, [0, x])[1], "y")
            v1.global_variables_initializer()
    finally:
        v1.enable_control_flow_v2()
    (path := tmp_path / "old.pb").write_bytes(graph.as_graph_def().SerializeToString())
    built = graphdsl.build(path)
    assert failure(built, {"x": 2}, fetches="y").message == '"while/log" (Log) gives a NaN'
    assert "variable" in failure(built, {"x": 2}, fetches="y", weights={"w": np.nan}).message
    found = built.run({"x": 100}, "y", check_numerics=True)["y"]
    assert found == pytest.approx(np.log(np.log(np.log(100))))


def test_a_gradient_and_what_a_step_writes(tmp_path):
    graph = written(
        tmp_path,
        """\
inputs: {x: "float32[]"}
variables: {w: {shape: [], init: 1.0}}
nodes:
  loss: sqrt(w * x)
training:
  train: {minimize: loss, optimizer: sgd, learning_rate: 3.0e+38}
""",
    )
    found = str(failure(graph, {"x": 0}, fetches="train"))
    assert "SqrtGrad" in found and "4 |   loss: sqrt(w * x)" in found
    assert failure(graph, {"x": 100}, fetches="train").message.endswith("after the run")


def test_the_row_of_a_table_is_named(tmp_path):
    graph = written(tmp_path, 'inputs: {x: "float32[batch]"}\nnodes:\n  y: sqrt(x)\n  z: y + 1\n')
    (rows := tmp_path / "rows.csv").write_text("x\n4\n9\n-1\n16\n")
    with pytest.raises(graphdsl.RunError, match=r"(?s)(row|line) [34]") as caught:
        graph.run(data=rows, check_numerics=True)
    assert '"y" (Sqrt)' in str(caught.value)


def test_an_overflow_beside_a_mask_and_what_is_allowed(tmp_path):
    text = """\
inputs: {x: "float32[n]"}
nodes:
  logs: {expr: log(x), allow: [not-finite]}
  masked: where(x > 0, logs, -inf)
  large: exp(masked * 100)
  y: minimum(large, 1)
"""
    graph = written(tmp_path, text)
    assert graph.run({"x": [-1, 1]}, check_numerics=True)["y"].tolist() == [0, 1]
    found = failure(graph, {"x": [-1, 1, 9]})
    assert (found.line, found.message) == (5, '"large" (Exp) gives 1 infinity among 3 values')

import json

import numpy as np
import pytest

import graphdsl
from tests.support import SPECS, cli

TWO_PARTS = """\
inputs: {x: "float32[n, 4]", labels: "float32[n, 2]"}
variables: {calls: {shape: [], init: 0.0}}
nodes:
  net: std.dense(x, units=2)
  text: AsString(net)
  loss: mean((net - labels) ** 2)
  count: {op: AssignAddVariableOp, resource: calls, value: 1.0, allow: [never-run]}
outputs: [net]
"""


@pytest.fixture
def two_parts(tmp_path):
    (path := tmp_path / "model.yaml").write_text(TWO_PARTS)
    return path


def test_the_figures_are_numpys():
    graph = graphdsl.build(SPECS / "transformer.yaml")
    feeds = {"tokens": [[7, 300, 42, 0]]}
    values = graph.run(feeds, "encoder/1/*")
    found = graph.run(feeds, "encoder/1/*", stats=True)
    assert found.keys() == values.keys() >= {"encoder/1/wide/kernel", "encoder/1/wide/biased"}
    for name, value in values.items():
        item, wide = found[name], value.astype(np.float64)
        assert (item.dtype, item.shape, item.nans, item.runs) == (value.dtype, value.shape, 0, 1)
        figures = (wide.min(), wide.max(), wide.mean())
        assert (item.minimum, item.maximum, item.mean) == pytest.approx(figures, 1e-4, 1e-5)


def test_nans_are_counted_and_left_out():
    graph = graphdsl.build(graphdsl.Spec(inputs={"x": "float32[n]"}, nodes={"y": "sqrt(x)"}))
    (item,) = graph.run({"x": [4, -1, 16, -2]}, stats=True).values()
    assert (item.minimum, item.maximum, item.mean, item.nans) == (2, 4, 3, 2)
    (item,) = graph.run({"x": []}, stats=True).values()
    assert (item.shape, item.minimum, item.mean) == ((0,), None, None)


def test_a_node_in_a_loop_is_taken_over_all_turns():
    graph, guesses = graphdsl.build(SPECS / "while_loop.yaml"), [1.0]
    name = "newton/body/outputs/guess"
    for _ in range(int(graph.run({"x": [9]})["turns"])):
        guesses.append((guesses[-1] + 9 / guesses[-1]) / 2)
    item = graph.run({"x": [9]}, name, stats=True)[name]
    assert item.runs == len(guesses) - 1
    assert (item.maximum, item.mean) == pytest.approx((5, np.mean(guesses[1:])))
    assert graph.run({"x": [1]}, "newton/body/*", stats=True)[name].runs == 0
    with pytest.raises(graphdsl.RunError, match="--stats shows its range"):
        graph.run({"x": [9]}, name)


def test_a_pattern_leaves_out_what_lacks_an_input_or_writes(two_parts):
    found = graphdsl.build(two_parts).run({"x": np.ones((3, 4))}, "*", stats=True)
    assert {"x", "net/kernel", "net/biased", "text"} <= found.keys()
    assert not any(name.startswith(("loss", "save", "net/kernel/")) for name in found)
    assert found["calls"].maximum == 0
    assert (found["text"].shape, found["text"].mean) == ((3, 2), None)


def test_from_the_command_line(two_parts):
    done = cli("run", two_parts, "--random", "--fetch", "lo*", "--fetch", "net/bias", "--stats")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[0] == ["NAME", "GIVES", "MIN", "MAX", "MEAN", "NANS"]
    assert rows[-1] == ["net/bias", "float32[2]", "0", "0", "0", "0"]
    done = cli("run", two_parts, "--random", "--stats", "--json")
    assert json.loads(done.stdout)["net"]["shape"] == [2, 2]


@pytest.mark.parametrize(
    ("fetch", "options", "text"),
    [
        ("nett/*", {}, 'did you mean "net/\\*"'),
        ("nett", {}, 'nothing is called "nett"'),
        ("loss*", {}, 'input "labels" .* was not fed'),
        ("net", {"xla": True}, "--stats cannot be used with --xla"),
        ("net", {"profile": True}, "--profile cannot be used with --stats"),
    ],
)
def test_mistakes(two_parts, fetch, options, text):
    with pytest.raises(graphdsl.RunError, match=text):
        graphdsl.build(two_parts).run({"x": np.ones((3, 4))}, fetch, stats=True, **options)


def test_layers_and_feeds_can_be_matched():
    graph, feeds = graphdsl.build(SPECS / "transformer.yaml"), {"tokens": [[7, 300, 42]]}
    found = graph.run(feeds, "encoder/*/attention", stats=True)
    assert list(found) == [f"encoder/{i}/attention" for i in range(6)]
    assert graph.run(feeds, "tokens", stats=True)["tokens"].maximum == 300


def test_a_saved_model_of_tensorflow_2(tf, tmp_path):
    model = tf.Module()
    model.w = tf.Variable(3.0)
    model.f = tf.function(lambda x: x * model.w, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, str(tmp_path / "m"), model.f)
    done = cli("run", tmp_path / "m", "--random", "--feed", "x=[1, 2]", "--fetch", "*", "--stats")
    (row,) = (line.split() for line in done.stdout.splitlines() if "/mul " in line)
    assert row[2:5] == ["3", "6", "4.5"]


def test_a_trace_stops_at_a_tensor_that_is_fed(two_parts, capfd):
    found = graphdsl.build(two_parts).run({"net": [[1, 2]]}, "text", trace=True)
    assert found["text"].shape == (1, 2)
    assert [line.split()[1] for line in capfd.readouterr().err.splitlines()] == ["text"]

"""The slow layer does thousands of times the work of the others, so no time is compared."""

import json

import numpy as np

import graphdsl
from tests.support import cli

MODEL = """\
inputs: {x: "float32[512, 8]"}
subgraphs:
  part:
    params: {units: null}
    inputs: {x: "float32[512, 8]"}
    nodes:
      wide: std.dense(x, units=$units)
      slow: std.dense(tanh(wide), units=$units)
      back: std.dense(relu(slow), units=8)
    outputs: {x: back}
nodes:
  first: part(x, units=8)
  second: %s
  third: part(second, units=8)
"""


def test_the_slow_layer_leads_by_scope_and_by_line(tmp_path):
    (tmp_path / "m.yaml").write_text(MODEL % "part(first, units=1500)")
    for _ in range(2):  # a trace replaces an earlier one
        done = cli("run", "m.yaml", "--random", "--profile", "-o", "t.json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    by_scope, by_line = (part.splitlines()[1:] for part in done.stdout.split("\n\n")[:2])
    assert [row.split()[-1] for row in by_scope[:2]] == ["second", "second/slow"]
    assert " m.yaml:8 " in by_line[0]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slowest = max(events, key=lambda event: event["dur"])
    assert slowest["name"].startswith("second/slow/") and slowest["args"]["line"] == "m.yaml:8"
    assert all(event["ph"] == "X" and event["ts"] >= 0 for event in events)


def test_inside_a_loop(tmp_path, capsys):
    loop = "{op: While, input: {x: first, turn: 0}, cond: more, body: step}"
    text = (MODEL % loop).replace(
        "nodes:\n  first",
        """\
  more: {inputs: [turn], nodes: {again: turn < 2}}
  step:
    inputs: [x, turn]
    nodes:
      big: x @ transpose(x)
      slow: big @ big
    outputs: {x: {expr: "tanh(slow[:, :8])"}, turn: {expr: turn + 1}}
nodes:
  first""",
    )
    (path := tmp_path / "m.yaml").write_text(text.replace("part(second,", "part(second.x,"))
    graph, feeds = graphdsl.build(path), {"x": np.ones((512, 8))}
    found = graph.run(feeds, profile=tmp_path / "t.json")
    np.testing.assert_allclose(found["third"], graph.run(feeds)["third"], 1e-4, 1e-6)
    by_scope, by_line = (
        part.splitlines()[1:] for part in capsys.readouterr().err.split("\n\n")[:2]
    )
    assert by_scope[2].endswith(" second/body/slow") and "m.yaml:16 " in by_line[0]


def test_a_run_that_writes_is_not_repeated(tmp_path, capsys):
    (path := tmp_path / "m.yaml").write_text(
        """\
variables: {calls: {shape: [], init: 0.0}}
nodes:
  count: {op: AssignAddVariableOp, resource: calls, value: 1.0}
  now: {op: ReadVariableOp, resource: calls, after: [count]}
"""
    )
    assert graphdsl.build(path).run(fetches="now", profile=True)["now"] == 1
    assert "the first run" in capsys.readouterr().err

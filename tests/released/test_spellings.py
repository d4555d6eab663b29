"""Specs of format 1 whose words have since gained another use."""

import numpy as np

import graphdsl


def run(tmp_path, text, **feeds):
    (spec := tmp_path / "spec.yaml").write_text(text)
    return graphdsl.build(spec).run(feeds)


def test_a_functions_argument_may_be_called_expr(tmp_path):
    text = """
subgraphs:
  less: {inputs: [expr, n], outputs: {y: {op: Sub, x: expr, y: n}}}
  minus: {inputs: [expr], outputs: {y: {op: Neg, x: expr}}}
inputs: {x: "float32[]"}
outputs:
  two: {op: PartitionedCall, f: less, args: {expr: x, n: 1.}}
  one: {op: PartitionedCall, f: minus, args: {expr: x}}
"""
    assert run(tmp_path, text, x=5) == {"two": 4, "one": -5}


def test_lengths_of_0_are_all_the_steps(tmp_path):
    text = """
inputs: {x: "float32[batch, time, 2]"}
nodes:
  whole: {use: std.rnn, x: x, units: 2}
  zero: {use: std.rnn, x: x, units: 2, lengths: 0, share: whole}
  one: {use: std.rnn, x: x, units: 2, lengths: 1, share: whole}
outputs: {steps: whole, all: zero.last, first: one.last}
"""
    found = run(tmp_path, text, x=np.ones((2, 3, 2)))
    np.testing.assert_allclose(found["all"], found["steps"][:, -1], atol=1e-6)
    np.testing.assert_allclose(found["first"], found["steps"][:, 0], atol=1e-6)

"""Loops, branches and calls whose nodes need both devices, and GPU-only ops pinned to the CPU."""

import itertools

import pytest

from tests.gpu.simulator import command_case

BODIES = {
    "rnn": "{use: std.rnn, x: x, units: 4}",
    "assert": "{op: Neg, x: x, after: check}",
    "no kernel": "{op: Squeeze, input: {op: ResizeArea, images: [x], size: [2, 3]}, axis: [0]}",
    "pinned": "{op: Neg, x: x, device: /CPU:0}",
}
CALLERS = {
    "if": "{op: If, cond: flag, input: {x: x}, then_branch: f, else_branch: same}",
    "case": "{op: Case, branch_index: which, input: {x: x}, branches: [f, same]}",
    "while": "{op: While, input: {x: x, i: 0}, cond: again, body: turn}",
    "call": "{op: StatefulPartitionedCall, f: f, args: {x: x}}",
    "call in a loop": "{op: While, input: {x: x, i: 0}, cond: again, body: calling}",
}
SPEC = """
inputs:
  x: float32[2, 3, 4]
  flag: {dtype: bool, shape: [], default: true}
  which: {dtype: int32, shape: [], default: 0}
subgraphs:
  f:
    inputs: [x]
    nodes:
      check: {op: Assert, condition: true, data: [{value: never}], when: CHECKS}
      y: BODY
    outputs: {x: y}
  same: {inputs: [x], outputs: {x: {op: Identity, input: x}}}
  again: {inputs: [i], outputs: {go: {op: Less, x: i, y: 2}}}
  turn: {inputs: [x, i], outputs: {x: {use: f, x: x}, i: {op: AddV2, x: i, y: 1}}}
  calling:
    inputs: [x, i]
    outputs: {x: {op: StatefulPartitionedCall, f: f, args: {x: x}}, i: {op: AddV2, x: i, y: 1}}
nodes:
  outer: CALLER
outputs: {y: outer.x}
"""
ON_THE_CPU = {
    "rnn": "{use: std.rnn, x: x, units: 2, device: /CPU:0}",
    "channels first": "{op: MaxPool, input: [x], ksize: [1, 1, 2, 2], strides: [1, 1, 1, 1], "
    "padding: SAME, data_format: NCHW, device: /CPU:0}",
}
CASES = list(itertools.product(BODIES, CALLERS))


@pytest.fixture(scope="module")
def runs(simulated_gpu, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("functions"), {}
    for body, caller in CASES:
        text = SPEC.replace("BODY", BODIES[body]).replace("CALLER", CALLERS[caller])
        texts[body, caller] = text.replace("CHECKS", str(body == "assert").lower())
    for name, node in ON_THE_CPU.items():
        texts[name] = f'inputs: {{x: "float32[2, 3, 4]"}}\noutputs: {{y: {node}}}'
    cases = {}
    for number, (key, text) in enumerate(texts.items()):
        (folder / f"{number}.yaml").write_text(text)
        cases[key] = command_case("run", f"{number}.yaml", "--random", "--device", "gpu")
    return simulated_gpu.batch(cases, cwd=folder)


@pytest.mark.parametrize(("body", "caller"), CASES)
def test_a_function_may_need_both_devices(runs, body, caller):
    run = runs[body, caller].succeeded()
    status, text = run.value
    assert status == 0, text
    if body == "rnn":
        assert len(run.forward_passes) == (2 if "While" in CALLERS[caller] else 1)


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_a_node_that_is_pinned_to_the_cpu_is_rewritten_for_it(runs, name):
    run = runs[name].succeeded()
    status, text = run.value
    assert status == 0, text
    assert run.forward_passes == []
    assert {*run.devices_of("MaxPool"), *run.devices_of("MatMul")} <= {"CPU:0"}

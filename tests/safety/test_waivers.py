"""What would give a wrong result is an error, until the user says that it is meant."""

import numpy as np
import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.diagnostics import WAIVABLE
from tests.errors import test_codes

SWAPPED = """
subgraphs:
  go: {inputs: [i, total], outputs: {go: {op: Less, x: i, y: 3}}}
  turn:
    inputs: [i, total]
    outputs: {total: {op: AddV2, x: total, y: 10}, i: {op: AddV2, x: i, y: 1}}
nodes:
  loop: {op: While, input: [0, 0], cond: go, body: turn ALLOW}
outputs: {y: "loop:0"}
"""
UNCHAINED = """
subgraphs:
  s: {inputs: [x], outputs: {y: {op: AddV2, x: x, y: $index}}}
nodes:
  tower: {use: s, x: 5, repeat: 3 ALLOW}
outputs: {y: tower}
"""
TABLE = """
nodes:
  table: {op: MutableHashTableV2, key_dtype: int64, value_dtype: int64}
  fill: {op: LookupTableImportV2, table_handle: table, keys: [1], values: [5] ALLOW}
outputs:
  y: {op: LookupTableFindV2, table_handle: table, keys: 1, default_value: -1}
"""
ASSERT = """
nodes:
  check: {op: Assert, condition: false, data: [1] ALLOW}
outputs: {y: {op: Neg, x: 1}}
"""
ASSERT_IN_A_COPY = """
subgraphs:
  s:
    inputs: [x]
    nodes: {check: {op: Assert, condition: false, data: [x]}}
    outputs: {x: {op: Neg, x: x}}
nodes:
  copy: {use: s, x: 1 ALLOW}
outputs: {y: copy}
"""
WRITE_IN_A_CALL = """
subgraphs:
  bump:
    inputs: [w]
    nodes: {add: {op: AssignAddVariableOp, resource: w, value: 1}}
    outputs: {one: {op: Neg, x: 1}}
variables: {w: {init: 2.}}
nodes:
  call: {op: StatefulPartitionedCall, f: bump, args: {w: w} ALLOW}
outputs: {y: w}
"""


@pytest.mark.parametrize(
    ("text", "code", "as_written"),
    [
        (SWAPPED, "swapped-variables", 10),
        (UNCHAINED, "copies-not-chained", 7),
        (TABLE, "never-run", -1),
        (ASSERT, "never-run", -1),
        (ASSERT_IN_A_COPY, "never-run", -1),
        (WRITE_IN_A_CALL, "never-run", 2),
    ],
)
def test_an_error_is_waived_on_its_node_or_for_the_command(desk, text, code, as_written):
    spec = desk.write("spec.yaml", text.replace(" ALLOW", ""))
    for command in ("check spec.yaml", "run spec.yaml", "export spec.yaml -o out"):
        desk.refused(command, code)
    assert desk.results(f"spec.yaml --allow {code}") == {"y": as_written}
    assert [d.code for d in graphdsl.check(spec)] == [code]
    assert graphdsl.build(spec, allow=[code]).run()["y"] == as_written
    desk.refused("check spec.yaml", code)  # a waiver ends with its command
    desk.write("spec.yaml", text.replace(" ALLOW", f", allow: [{code}]"))
    assert desk.results("spec.yaml") == {"y": as_written}


def test_copies_that_are_all_read_need_no_chain(desk):
    all_read = "{op: AddN, inputs: [tower/0/outputs/y, tower/1/outputs/y, tower]}"
    desk.write("spec.yaml", UNCHAINED.replace(" ALLOW", "").replace("y: tower", f"y: {all_read}"))
    assert desk.results("spec.yaml") == {"y": 5 + 6 + 7}


def test_a_write_may_be_run_by_name(desk):
    desk.write("spec.yaml", TABLE.replace(" ALLOW", ""))
    desk.ok("run spec.yaml --fetch fill")
    grouped = TABLE.replace(" ALLOW}", "}\n  load: {op: NoOp, after: fill}")
    with graphdsl.build(desk.write("spec.yaml", grouped)).session() as session:
        session.run({}, "load")
        assert session.run()["y"] == 5


def test_an_assert_under_a_group_that_nothing_waits_for_guards_nothing(desk):
    grouped = ASSERT.replace(" ALLOW}", "}\n  checks: {op: NoOp, after: check}")
    desk.write("spec.yaml", grouped)
    desk.refused("check spec.yaml", "never-run")
    desk.write("spec.yaml", grouped.replace("x: 1}", "x: 1, after: checks}"))
    desk.refused("run spec.yaml", "run-failed")


def test_a_subgraph_may_have_a_param_called_allow(desk):
    text = """
    subgraphs: {s: {params: {allow: 1}, outputs: {y: {op: Neg, x: $allow}}}}
    outputs: {y: {use: s, allow: 4}}
    """
    desk.write("spec.yaml", text)
    assert desk.results("spec.yaml") == {"y": -4}


def test_an_emptied_spec_fails_its_tests_and_replaces_no_graph(desk):
    desk.write("empty.yaml", "# nothing\n")
    desk.write("empty.pb", "earlier")
    desk.refused("test empty.yaml", "empty-file")
    desk.refused("build empty.yaml", "empty-file")
    assert desk.holds("empty.pb", b"earlier")


def test_a_code_that_no_waiver_lifts_is_refused(desk):
    desk.write("spec.yaml", "outputs: {y: nothing}")
    for code, hint in (("unknown-name", ""), ("never-ran", 'did you mean "never-run"')):
        done = desk(f"check spec.yaml --allow {code}")
        assert (done.status, hint in " ".join(done.err.split())) == (2, True)
    with pytest.raises(graphdsl.SpecError, match="not a code that can be allowed"):
        graphdsl.build("spec.yaml", allow="unknown-name")


def test_every_warning_and_rule_can_be_allowed():
    docs = test_codes.support.ROOT / "docs"
    rules = test_codes.codes_explained_in(docs / "rules.md") - {"invalid-device"}
    assert rules <= WAIVABLE <= test_codes.codes_in_source()
    for page in docs.glob("*.md"):
        for row in page.read_text().splitlines():
            if row.startswith("| `") and "| warning" in row.lower():
                assert row.split("`")[1] in WAIVABLE, row


DEEP = {"y/0/kernel": [[2]], "y/0/bias": [0], "y/1/kernel": [[3]], "y/1/bias": [0]}
LAYERS = """
params: {layers: 1}
inputs: {x: "float32[batch, 1]"}
nodes:
  y: {use: std.dense, x: x, units: 1, repeat: $layers}
outputs: {out: y}
"""


def test_weights_of_a_deeper_model_are_refused_everywhere(desk):
    graph = graphdsl.build(desk.write("spec.yaml", LAYERS))
    np.savez("w.npz", **DEEP)
    for command in ("run --random", "build --freeze", "export -o out"):
        desk.refused(f"{command} spec.yaml --weights w.npz", "unused-weights")
    with pytest.raises(graphdsl.SpecError, match="y/1/kernel"):
        graph.session(weights=DEEP)
    assert graph.run({"x": [[1]]}, weights=DEEP, allow=["unused-weights"])["out"] == 2
    assert desk.results("spec.yaml --weights w.npz --set layers=2 --feed x=[[1]]") == {"out": [[6]]}


NORMALISED = """
inputs: {x: "float32[batch, 1]"}
variables: {seen: {when: $training, shape: [], trainable: false}}
nodes:
  n: {use: std.batch_norm, x: x, momentum: 0.5}
  loss: {op: Mean, input: {op: Square, x: n}, axis: [0, 1]}
  both: {op: NoOp, after: step}
training: {step: {minimize: loss, optimizer: adam}}
outputs: {y: n}
"""


def test_a_step_that_depends_on_training_is_only_in_a_build_for_training(desk):
    spec = desk.write("spec.yaml", NORMALISED)
    plain = graphdsl.build(spec)
    assert b"ResourceApplyAdam" not in plain.to_bytes()
    for fetch in ("step", "both", "step/iterations"):
        with pytest.raises(graphdsl.RunError, match=r"depends on \$training"):
            plain.run({"x": [[4], [6]]}, fetch)
    with graphdsl.build(spec, params={"training": True}).session() as session:
        for _ in range(20):
            session.run({"x": [[4], [6]]}, "step")
        names = ["n/moving_mean", "n/moving_variance", "n/gamma", "n/beta"]
        weights = session.run({}, [*names, "step/iterations", "seen"])
    np.testing.assert_allclose(weights["n/moving_mean"], [5], rtol=1e-4)
    # What only training has is no other model's weights.
    np.testing.assert_allclose(
        plain.run({"x": [[5]]}, weights=weights)["y"][0], weights["n/beta"], atol=1e-4
    )


def test_an_rnn_without_dropout_trains_in_any_build(desk):
    text = """
    inputs: {x: "float32[batch, 3, 2]"}
    nodes: {rnn: {use: std.rnn, x: x, units: 2}}
    training: {step: {minimize: {op: L2Loss, t: rnn.last}}}
    outputs: {y: rnn.last}
    """
    model = pipeline.analyze(desk.write("spec.yaml", text)).model
    assert (list(model.steps), model.left_out) == (["step"], {})


def test_check_checks_the_step_either_way(desk):
    broken = NORMALISED.replace("  both:", "  odd: {when: $training, op: Neg, x: nothing}\n  both:")
    spec = desk.write("spec.yaml", broken)
    graphdsl.build(spec)
    assert [d.code for d in graphdsl.check(spec) if d.severity == "error"] == ["unknown-name"]

"""The `function` section, `call` and full signatures, written by hand."""

import pytest

import graphdsl
from tests.importer import helpers

SCALE = """\
subgraphs:
  scale:
    function: {}
    inputs: {x: 'float32[2]', by: resource}
    nodes:
      factor: {op: ReadVariableOp, resource: by, dtype: float32}
      product: {op: Mul, x: x, y: factor}
    outputs: {same: x, y: product}
variables:
  w: {init: 3.0}
nodes:
"""


@pytest.mark.parametrize(
    ("node", "fetch"),
    [
        ("{call: scale, args: {by: w, x: [1, 2]}}", "n.y"),
        ("{op: StatefulPartitionedCall, f: scale, args: [[1, 2], w]}", "n:1"),
    ],
)
def test_a_function_is_called_under_its_own_name(tmp_path, node, fetch):
    graph = helpers.built(f"{SCALE}  n: {node}\n  m: {node}", tmp_path)
    assert graph.run({}, fetch)[fetch].tolist() == [3, 6]
    (function,) = graph.to_graph_def().library.function
    assert (function.signature.name, list(function.control_ret)) == ("scale", ["factor"])


def test_a_generic_function_takes_its_callers_dtype(tmp_path):
    text = """
        subgraphs:
          square:
            function: {generics: {T: {allowed: [float32, int64]}}}
            inputs: {x: $T}
            outputs: {y: {op: Mul, x: x, y: x}}
        nodes:
          whole: {call: square, args: [{value: 3, dtype: int64}]}
          part: {call: square, args: [0.5]}
    """
    found = helpers.built(text, tmp_path).run()
    assert {name: (v.item(), v.dtype.name) for name, v in found.items()} == {
        "whole": (9, "int64"),
        "part": (0.25, "float32"),
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("[[1, 2], w]", "[[1, 2]]", ("wrong-count", 12)),
        ("[[1, 2], w]", "{z: 1}", ("unknown-field", 12)),
        ("[1, 2], w", "{value: 1, dtype: int32}, w", ("dtype-mismatch", 12)),
        ("call: scale", "call: scales", ("unknown-subgraph", 12)),
        ("    function: {}", "    name: plain", ("missing-field", 12)),
        ("function: {}", "function: {control: [factors]}", ("unknown-name", 3)),
        ("function: {}", "function: {gradient: absent}", ("unknown-subgraph", 3)),
        ("by: resource", "by: null", ("missing-field", 4)),
        ("y: factor", "y: [1, 2, 3]", ("shape-mismatch", 7)),
        ("{op: Mul, x: x, y: factor}", "{call: scale, args: [x, by]}", ("cycle", 7)),
    ],
)
def test_a_mistake_is_found_on_its_line(tmp_path, old, new, expected):
    text = SCALE + "  n: {call: scale, args: [[1, 2], w]}"
    assert helpers.errors(text.replace(old, new), tmp_path) == [expected]


def test_two_specs_may_each_have_a_function_of_one_name(tmp_path):
    for name, op in (("a", "Neg"), ("b", "Square")):
        (tmp_path / f"{name}.yaml").write_text(f"""
            subgraphs:
              f: {{function: {{}}, inputs: {{x: float32}}, outputs: {{y: {{op: {op}, x: x}}}}}}
            inputs: [x]
            nodes: {{y: {{op: PartitionedCall, f: f, args: [x]}}}}
        """)
    text = "{subgraphs: {a: a.yaml, b: b.yaml}, nodes: {p: {use: a, x: 3.0}, q: {use: b, x: 3.0}}}"
    assert helpers.built(text, tmp_path).run() == {"p": -3, "q": 9}


SIGNED = """\
inputs: {raw: 'float32[]'}
nodes:
  doubled: {op: Mul, x: raw, y: 2}
  negated: {op: Neg, x: doubled}
signatures:
  serving_default: {inputs: {x: doubled}, outputs: {the result: negated}}
"""


def test_the_main_signature_names_what_run_takes_and_gives(tmp_path):
    assert helpers.built(SIGNED, tmp_path).run({"x": 5}) == {"the result": -5}
    spec = graphdsl.load(tmp_path / "spec.yaml")
    (tmp_path / "again.yaml").write_text(graphdsl.dump(spec))
    assert graphdsl.load(tmp_path / "again.yaml") == spec
    assert helpers.errors(SIGNED.replace("x: doubled}, o", "x: double}, o"), tmp_path) == [
        ("unknown-name", 6)
    ]

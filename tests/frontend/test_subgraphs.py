import numpy as np

BLOCK = """
subgraphs:
  block:
    params: {units: null, scale: 1}
    inputs:
      x: $T[..., width]
    variables:
      w: {shape: [$width, $units], dtype: $T, init: {value: $scale}}
    nodes:
      product: {op: MatMul, a: x, b: w}
    outputs: {x: product}
inputs:
  features: float64[batch, 3]
"""
ONES = {"features": np.ones((1, 3))}


def test_use_binds_dimensions_and_dtypes(shop):
    spec = BLOCK + "nodes:\n  first: {use: block, x: features, units: 2}\n"
    assert shop.run(spec, ONES) == {"first": [[3, 3]]}
    assert [dim.size for dim in shop.nodes(spec)["first/w"].attr["shape"].shape.dim] == [3, 2]


def test_repeat_chains_copies_and_counts_them(shop):
    spec = (
        BLOCK
        + "nodes:\n  stack: {use: block, x: features, units: 2, scale: $(index + 1), repeat: %d}\n"
    )
    assert shop.run(spec % 3, ONES) == {"stack": [[3 * (2 * 2) * (2 * 3)] * 2]}
    assert {"stack/0/w", "stack/2/product"} <= shop.nodes(spec % 3).keys()
    assert shop.run(spec % 0, ONES) == {"stack": [[1, 1, 1]]}


def test_other_inputs_pass_through_a_repeat(shop):
    assert shop.run("""
        subgraphs:
          step:
            inputs: {total: float32, amount: float32}
            outputs: {total: {op: AddV2, x: total, y: {op: Mul, x: amount, y: $index}}}
        nodes:
          sum: {use: step, total: 0, amount: 10, repeat: 4}
    """) == {"sum": 60}


def test_a_variable_that_is_passed_in_is_still_that_variable(shop):
    assert shop.run("""
        subgraphs:
          bump:
            inputs: [v]
            nodes:
              add: {op: AssignAddVariableOp, resource: v, value: 1}
        variables: {w: {shape: []}}
        nodes:
          once: {use: bump, v: w}
          twice: {use: bump, v: w, after: once}
          now: {op: Identity, input: w, after: twice}
    """) == {"now": 2}


def test_a_subgraph_file_finds_its_own_files(shop):
    shop.write(
        "inputs: [x]\nnodes:\n  y: {op: Mul, x: x, y: {file: factor.npy}}", "parts/scale.yaml"
    )
    np.save(shop.folder / "parts/factor.npy", 3.0)
    assert shop.run("subgraphs: {scale: parts/scale.yaml}\nnodes:\n  y: {use: scale, x: 2.0}") == {
        "y": 6
    }


def test_a_graph_given_as_a_spec_is_named_on_the_users_line(shop):
    (shop.folder / "m.pb").write_bytes(shop.build("nodes: {y: {op: Neg, x: 1.0}}").to_bytes())
    (found,) = shop.check("subgraphs: {m: m.pb}\nnodes: {y: {use: m}}")
    assert (found.code, found.line) == ("wrong-kind-of-file", 1)
    assert "{file:" in found.hint


def test_device_training_and_seed_pass_down(shop):
    nodes = shop.nodes(
        """
        subgraphs:
          noise:
            nodes:
              r: {op: RandomUniform, shape: [], dtype: half, seed: $seed, seed2: $(2 - training)}
        nodes:
          a: {use: noise, device: /job:worker/task:1}
          b: {use: noise, training: false}
        """,
        params={"training": True},
    )
    a, b = nodes["a/r"], nodes["b/r"]
    assert (a.device, a.attr["seed2"].i, b.attr["seed2"].i) == ("/job:worker/task:1", 1, 2)
    assert a.attr["seed"].i != b.attr["seed"].i


def test_an_error_inside_is_shown_once_with_its_chain_of_uses(shop):
    (error,) = shop.check("""
        subgraphs:
          inner:
            inputs: [x]
            nodes:
              y: {op: MatMul, a: x, b: x}
          outer:
            inputs: [x]
            outputs:
              x: {use: inner, x: x}
        nodes:
          a: {use: outer, x: [[1.0, 2.0]]}
          b: {use: outer, x: [[1.0, 2.0]], repeat: 5}
    """)
    assert (error.line, error.code) == (5, "shape-mismatch")
    assert "spec.yaml:9:7" in str(error)
    assert "spec.yaml:11:3" in str(error)


def test_a_callers_mistakes_are_on_the_callers_line(shop):
    assert shop.found(
        BLOCK + "nodes:\n"
        "  a: {use: block, x: features}\n"
        "  b: {use: block, x: features, unit: 2}\n"
        "  c: {use: block, x: 1.0, units: 2}\n"
        "  d: {use: blok, x: features}\n"
    ) == [
        (14, "missing-field"),
        (15, "unknown-field"),
        (16, "shape-mismatch"),
        (17, "unknown-subgraph"),
    ]


def test_a_subgraph_sees_nothing_of_its_caller(shop):
    assert shop.found("""
        params: {n: 1}
        constants: {c: 1}
        subgraphs:
          part:
            nodes:
              a: {op: Neg, x: c}
              b: {op: Neg, x: $n}
        nodes:
          y: {use: part}
    """) == [(6, "unknown-name"), (7, "unknown-param")]


def test_a_subgraph_may_not_use_itself(shop):
    assert shop.found("""
        subgraphs:
          a: {nodes: {y: {use: b}}}
          b: {nodes: {y: {use: a}}}
        nodes:
          y: {use: a}
    """) == [(3, "cycle")]
    assert shop.found("subgraphs: {me: spec.yaml}\nnodes:\n  y: {use: me}") == [(3, "cycle")]


def test_the_outputs_of_a_use_can_be_fetched_by_name(shop):
    graph = shop.build("""
        subgraphs:
          both:
            inputs: [v]
            outputs: {low: {op: Min, input: v, axis: 0}, high: {op: Max, input: v, axis: 0}}
        nodes:
          range: {use: both, v: [3, 1, 2]}
    """)
    assert graph.run(fetches=["range.low", "range.high"]) == {"range.low": 1, "range.high": 3}


def test_after_holds_for_an_output_that_is_only_passed_on(shop):
    assert shop.run("""
        subgraphs:
          same: {inputs: [v, n], outputs: [v, n]}
        variables: {w: {shape: []}}
        nodes:
          add: {op: AssignAddVariableOp, resource: w, value: 5}
          later: {use: same, v: w, n: 1.0, after: add}
          sum: {op: AddV2, x: later.v, y: later.n}
    """) == {"sum": 6}


def test_copies_that_do_not_feed_each_other_get_a_warning(shop):
    assert shop.found("""
        subgraphs:
          double: {inputs: [x], nodes: {y: {op: Mul, x: x, y: 2}}}
        nodes:
          eight: {use: double, x: 1, repeat: 3}
    """) == [(4, "copies-not-chained")]

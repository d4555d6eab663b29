import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import graphdsl
from graphdsl.ir import dtypes


def dtype_of(node, attr="dtype"):
    return dtypes.by_number(node.attr[attr].type).name


def test_every_form_of_reference(shop):
    results = shop.run("""
        constants: {x: [4.0, 1.0, 3.0, 2.0]}
        nodes:
          top: {op: TopKV2, input: x, k: 2}
          split: {op: Split, value: x, axis: 0, num_split: 4}
          "0": {op: Neg, x: "split.output:2"}
          joined: {op: ConcatV2, values: [split.output, "0", [9.0]], axis: 0}
        outputs: {best: top, where: top.indices, second: "split:1", joined: joined}
    """)
    assert results == {
        "best": [4, 3],
        "where": [0, 2],
        "second": [1],
        "joined": [4, 1, 3, 2, -3, 9],
    }


def test_a_node_whose_name_is_also_an_output_must_be_told_apart(shop):
    spec = """
        nodes:
          a: {op: TopKV2, input: [1.0, 5.0], k: 1}
          a.indices: {op: Neg, x: 7}
        outputs: {out: "%s"}
    """
    assert shop.found(spec % "a.indices") == [(4, "ambiguous-name")]
    assert shop.run(spec % "a.indices:0") == {"out": -7}
    assert shop.run(spec % "a:1") == {"out": [1]}


def test_added_nodes_sit_under_their_owner(shop):
    nodes = shop.nodes("""
        inputs:
          x: float32[2, 3]
        nodes:
          mean: {op: Mean, input: {op: Abs, x: x}, reduction_indices: [0]}
    """)
    assert list(nodes["mean"].input) == ["mean/input", "mean/axis"]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("{op: Mul, x: h, y: 2}", "float16"),
        ("{op: Mul, x: 1, y: 2}", "int32"),
        ("{op: Mul, x: 1, y: 2.5}", "float32"),
        ("{op: Mul, x: {value: 1, dtype: int64}, y: 2}", "int64"),
        ("{op: Mul, x: 1, y: 2, T: double}", "float64"),
        ("{op: Atan2, x: 1, y: 2}", "float32"),
        ("{op: Equal, x: true, y: false}", "bool"),
        ("{op: Equal, x: {value: a}, y: {value: b}}", "string"),
    ],
)
def test_a_literal_takes_the_dtype_that_is_needed(shop, node, expected):
    nodes = shop.nodes(f"inputs: {{h: half}}\nnodes:\n  n: {node}")
    assert dtype_of(nodes["n/y"]) == dtype_of(nodes["n"], "T") == expected


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", 300),
        ("int8", 1.5),
        ("uint8", -1),
        ("float16", 70000),
        ("float32", "true"),
        ("bool", 1),
        ("int64", 2**63),
    ],
)
def test_a_value_that_does_not_fit_is_never_cast(shop, dtype, value):
    found = shop.found(f"inputs: {{x: {dtype}}}\nnodes:\n  n: {{op: Equal, x: x, y: {value}}}")
    assert found == [(3, "value-does-not-fit")]


def test_large_integers_keep_every_digit(shop):
    value = 2**63 + 1
    assert shop.run(f"constants: {{c: {{value: [{value}, 1.0], dtype: uint64}}}}") == {
        "c": [value, 1]
    }


@pytest.mark.parametrize("easygoing", ["a", "z"])
def test_an_untyped_constant_follows_the_reader_that_cares(shop, easygoing):
    nodes = shop.nodes(f"""
        inputs: {{h: half}}
        constants: {{two: 2}}
        nodes:
          {easygoing}: {{op: Identity, input: two}}
          m: {{op: Mul, x: h, y: two}}
    """)
    assert dtype_of(nodes["two"]) == dtype_of(nodes[easygoing], "T") == "float16"


def test_readers_that_disagree_ask_for_a_dtype(shop):
    (error,) = shop.check("""
        inputs: {h: half, i: int32}
        constants: {two: 2}
        nodes:
          a: {op: Mul, x: h, y: two}
          b: {op: Mul, x: i, y: two}
    """)
    assert error.code == "dtype-mismatch"
    assert "`dtype`" in error.hint


def test_constants_from_files(shop):
    array = np.arange(6.0).reshape(2, 3)
    (shop.folder / "data").mkdir()
    np.save(shop.folder / "data/a.npy", np.asfortranarray(array))
    np.savez(shop.folder / "data/b.npz", w=array.astype(">f4"), other=[1])
    save_file({"w": array.astype(ml_dtypes.bfloat16)}, shop.folder / "data/c.safetensors")
    results = shop.build("""
        constants:
          a: {file: data/a.npy}
          b: {file: data/b.npz, key: w}
          c: {file: data/c.safetensors}
          d: {file: data/a.npy, dtype: int8}
    """).run()
    assert [value.dtype.name for value in results.values()] == [
        "float64",
        "float32",
        "bfloat16",
        "int8",
    ]
    assert all((value == array).all() for value in results.values())


def test_scalars_are_read_by_the_type_of_their_field(shop):
    nodes = shop.nodes("""
        inputs:
          no: float32[1, 010, 10, 1]
        nodes:
          on: {op: leakyrelu, features: no, alpha: 1e-3}
          pool: {op: AvgPool, value: on, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: same}
          sum: {op: Sum, input: pool, axis: 0, keep_dims: yes, T: DT_FLOAT}
          text: {op: AsString, input: sum, fill: 0}
          zip: {op: Const, value: {value: 010, dtype: tf.string}}
    """)
    assert nodes["no"].attr["shape"].shape.dim[1].size == 10
    assert nodes["on"].attr["alpha"].f == np.float32(1e-3)
    assert nodes["pool"].attr["padding"].s == b"SAME"
    assert nodes["sum"].attr["keep_dims"].b
    assert nodes["text"].attr["fill"].s == b"0"
    assert nodes["zip"].attr["value"].tensor.string_val == [b"010"]


def test_params_and_expressions(shop):
    spec = """
        params: {double: $(2 * n), n: 3, act: Neg, sizes: [1, 5], price: $$5}
        constants:
          c:
            - $double
            - $(max(sizes) if n > 2 and not training else len(sizes))
            - $(sizes[-1] // 2)
          p: $price
        nodes:
          y: {op: $act, x: c}
        outputs: [y, p]
    """
    assert shop.run(spec) == {"y": [-6, -5, -2], "p": b"$5"}
    assert shop.run(spec, params={"n": 1, "act": "Square"})["y"] == [4, 4, 4]
    assert shop.run(spec, params={"training": True})["y"] == [-6, -2, -2]
    assert [d.code for d in shop.check(spec, params={"m": 1})] == ["unknown-param"]


@pytest.mark.parametrize(
    "text", ["__import__('os')", "n.real", "(lambda: 1)()", "[i for i in n]", "1/0", "n +"]
)
def test_an_expression_is_not_python(shop, text):
    assert shop.found(f'params: {{n: 1}}\nconstants:\n  c: "$({text})"') == [
        (3, "invalid-expression")
    ]


def test_when_leaves_a_node_out_of_after_too(shop):
    spec = """
        params: {debug: false}
        inputs: {x: float32}
        nodes:
          guard: {op: CheckNumerics, tensor: x, message: x, when: $debug}
          y: {op: Neg, x: x, after: guard}
    """
    assert list(shop.nodes(spec)["y"].input) == ["x"]
    assert list(shop.nodes(spec, params={"debug": True})["y"].input) == ["x", "^guard"]
    assert shop.found(spec.replace("x: x, after: guard", "x: guard")) == [(5, "left-out")]


def test_a_named_dimension_is_read_at_run_time_from_an_input_that_is_fed_anyway(shop):
    graph = shop.build("""
        inputs:
          a_labels: float32[batch, 1, 1]
          x: float32[batch, 4]
        nodes:
          y: {op: Reshape, tensor: x, shape: [$batch, 2, 2]}
          loss: {op: Sub, x: y, y: a_labels}
        outputs: [y, loss]
    """)
    assert graph.run({"x": np.ones((3, 4))}, "y")["y"].shape == (3, 2, 2)


def test_a_run_time_size_is_an_error_outside_an_input(shop):
    assert shop.found("""
        inputs:
          x: float32[batch]
        constants:
          c: {value: 0, shape: [$batch]}
        nodes:
          y: {op: Reshape, tensor: x, shape: [$(batch * 2)]}
    """) == [(4, "runtime-size"), (6, "runtime-size")]


def test_every_independent_error_comes_in_one_run_and_nothing_downstream(shop):
    assert shop.found("""
        inputs:
          x: float32[2, 3]
          bad: flaot32[2]
        nodes:
          a: {op: Rleu, features: x}
          b: {op: MatMul, a: x, b: x}
          c: {op: Conv2D, input: nowhere, filter: x, strides: [1], padding: SAM}
          d: {op: AddV2, x: x, y: {value: 1, dtype: int32}}
          e: {op: Transpose, x: x, perm: [0, 0]}
          f: {op: AddN, inputs: [a, b, c, d, bad]}
          g: {op: MatMul, a: b, b: x}
          h: {op: MatMul, a: e, b: [[1.0]]}
        outputs: [f, g, h, missing]
    """) == [
        (3, "unknown-dtype"), (5, "unknown-op"), (6, "shape-mismatch"), (7, "unknown-name"),
        (7, "invalid-choice"), (8, "dtype-mismatch"), (9, "invalid-axis"), (13, "unknown-name"),
    ]  # fmt: skip


def test_a_cycle_is_reported_once(shop):
    (error,) = shop.check(
        "nodes:\n  a: {op: Neg, x: b}\n  b: {op: Neg, x: a}\n  c: {op: Neg, x: b}"
    )
    assert (error.line, error.message) == (3, '"b" depends on itself: b -> a -> b')


def test_a_loop_of_merge_and_next_iteration(shop):
    assert shop.run("""
        nodes:
          enter: {op: Enter, data: 0, frame_name: loop}
          merge: {op: Merge, inputs: [enter, next]}
          limit: {op: Const, value: 5, after: merge}
          more: {op: LoopCond, input: {op: Less, x: merge, y: limit}}
          switch: {op: Switch, data: merge, pred: more}
          i: {op: Identity, input: switch.output_true}
          next: {op: NextIteration, data: {op: AddV2, x: i, y: {op: OnesLike, x: i}}}
          exit: {op: Exit, data: switch.output_false}
    """) == {"exit": 5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodes:\n  _x: {op: Neg, x: 1}", (2, "invalid-name")),
        ("nodes:\n  a b: {op: Neg, x: 1}", (2, "invalid-name")),
        ("constants: {a: 1}\nnodes:\n  a: {op: Neg, x: 1}", (3, "name-clash")),
        (
            "nodes:\n  top: {op: TopKV2, input: [1], k: 1}\noutputs: {top: top.indices}",
            (3, "name-clash"),
        ),
        ("nodes:\n  a: {op: Neg, x: 1}\n  a/x: {op: Neg, x: 1}", (3, "name-clash")),
        ("variables: {w: {shape: []}}\nnodes:\n  init: {op: Neg, x: w}", (3, "name-clash")),
        ("nodes:\n  a: {op: Neg, x: 1, attrs: {_class: ['loc:@gone']}}", (2, "refused")),
        ("nodes:\n  a: {op: TopK, input: [1], k: 1}", (2, "removed-op")),
        ("graphdsl: 2\nnovelty: 1", (1, "newer-format")),
    ],
)
def test_refusals(shop, text, expected):
    assert shop.found(text) == [expected]


def test_an_old_version_keeps_a_removed_op_with_a_warning(shop):
    spec = "versions: {producer: 24}\nnodes:\n  a: {op: RandomPoisson, shape: [1], rate: 1.0}"
    assert shop.found(spec) == [(3, "deprecated-op")]
    assert shop.proto(spec).versions.producer == 24


def test_undeclared_attributes(shop):
    attrs = shop.nodes("""
        nodes:
          a:
            op: Neg
            x: 1
            attrs: {_b: false, _n: 1, _f: {float: 1}, _s: {shape: [2, null]}, _t: {type: half}}
    """)["a"].attr
    kinds = [attrs[name].WhichOneof("value") for name in ("_b", "_n", "_f", "_s", "_t")]
    assert kinds == ["b", "i", "f", "shape", "type"]


def test_default_outputs_are_the_unread_nodes_that_change_no_state(shop):
    results = shop.run("""
        variables: {w: {shape: []}}
        nodes:
          inner: {op: Neg, x: w}
          last: {op: Exp, x: inner}
          set: {op: AssignVariableOp, resource: w, value: 3, allow: [never-run]}
          noise: {op: RandomUniform, shape: [0], dtype: float32}
    """)
    assert results == {"last": 1.0, "noise": []}


def test_unused_things_are_warnings(shop):
    assert shop.found("""
        params: {idle: 1, debug: false, level: 2}
        inputs: {x: float32, spare: float32}
        nodes:
          y: {op: Neg, x: x}
          dead: {op: Neg, x: x}
          waived: {op: Neg, x: x, allow: unused-node}
          probe: {op: Neg, x: x}
          print: {op: Mul, x: probe, y: $level, when: $debug}
        outputs: [y]
    """) == [(1, "unused-param"), (2, "unused-input"), (5, "unused-node")]


def test_the_order_of_sections_and_entries_means_nothing(shop):
    lines = ["b: {op: Neg, x: w}", "a: {op: Mul, y: c, x: b, after: [d, b]}", "d: {op: Abs, x: v}"]
    one = shop.build(
        "variables: {w: {shape: []}, v: {shape: []}}\nconstants: {c: 2}\nnodes:\n  "
        + "\n  ".join(lines)
    )
    other = shop.build(
        "nodes:\n  "
        + "\n  ".join(lines[::-1])
        + "\nconstants: {c: 2}\nvariables: {v: {shape: []}, w: {shape: []}}"
    )
    assert one.to_bytes() == other.to_bytes()


def test_a_graph_over_2_gib_is_refused_before_it_is_made(shop):
    with pytest.raises(graphdsl.SpecError, match="keep large weights in `variables`") as raised:
        shop.build("constants:\n  small: 1\n  huge: {value: 0.0, shape: [1024, 1024, 1024, 256]}")
    assert [(d.line, d.code) for d in raised.value.diagnostics] == [(3, "graph-too-large")]
    assert (
        len(
            shop.build(
                "constants:\n  huge: {value: 0.0, shape: [1024, 1024, 1024], compact: true}"
            ).to_bytes()
        )
        < 200
    )


def test_a_placeholder_node_is_an_input_like_any_other(shop):
    spec = """
        nodes:
          a: {op: Fill, dims: [$batch], value: 7}
          p: {op: Placeholder, dtype: float32, shape: [batch, 2]}
    """
    assert shop.run(spec, {"p": np.ones((3, 2))}) == {"a": [7, 7, 7]}


@pytest.mark.parametrize(("word", "sign"), [("no", 1), ("Off", 1), ("yes", -1)])
def test_yes_and_no_are_truth_values_in_expressions(shop, word, sign):
    tests = ("flip", "not not flip", "flip and true", "flip == true")
    values = ", ".join(f"$(-1 if {test} else 1)" for test in tests)
    assert shop.run(f"params: {{flip: {word}}}\nconstants:\n  c: [{values}]") == {"c": [sign] * 4}


def test_a_double_precision_part_of_a_complex_number_needs_no_tout(shop):
    assert shop.run("""
        nodes:
          z: {op: Complex, real: {value: 3, dtype: float64}, imag: 4}
          size: {op: ComplexAbs, x: z}
    """) == {"size": 5}


@pytest.mark.parametrize("mark", "./")
def test_a_huge_reference_is_only_unknown(shop, mark):
    assert shop.found(f"nodes:\n  y: {{op: Neg, x: {f'a{mark}' * 400_000}}}") == [
        (2, "unknown-name")
    ]


def test_nodes_that_look_alike_differ_where_they_are_written_to(shop):
    nodes = shop.nodes("""
        params: {slope: 0.5}
        inputs: {f: float32, h: half}
        nodes:
          a: {op: LeakyRelu, features: f, alpha: 0.0}
          b: {op: LeakyRelu, features: h, alpha: 0.0}
          c: {op: LeakyRelu, features: a, alpha: 0.0, device: /CPU:0, after: b}
          d: {op: LeakyRelu, features: f, alpha: $slope}
          e: {op: LeakyRelu, features: f, alpha: 0.0, attrs: {_note: true}}
    """)
    assert [dtype_of(nodes[name], "T") for name in "abc"] == ["float32", "float16", "float32"]
    assert (list(nodes["c"].input), nodes["c"].device) == (["a", "^b"], "/CPU:0")
    assert [nodes[name].attr["alpha"].f for name in "cd"] == [0, 0.5]
    assert ["_note" in nodes[name].attr for name in "ae"] == [False, True]

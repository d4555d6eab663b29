"""Things that people write when they port a model, and the hints for those that cannot work."""

import numpy as np
import pytest

import graphdsl


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_a_list_of_lines(shop, encoding):
    (shop.folder / "v.txt").write_bytes("the\r\n\n$x é\x0c \n010\n".encode(encoding))
    found = shop.run("constants: {v: {file: v.txt}}")["v"]
    assert [line.decode() for line in found] == ["the", "", "$x é\x0c ", "010"]


def test_a_text_file_that_cannot_be_read(shop):
    (shop.folder / "v.txt").write_bytes(b"caf\xe9\n")
    text = "constants:\n  v: {file: v.txt}\n  w: {file: w.txt}\n  x: {file: ../../x.txt}"
    assert shop.found(text) == [(2, "encoding"), (3, "cannot-read"), (4, "outside-file")]


def test_a_schedule_reads_the_count_of_earlier_steps(shop):
    graph = shop.build("""
        variables: {u: {shape: []}, v: {shape: []}, w: {shape: []}}
        nodes:
          rate: 1 / (1 + astype(adam.iterations, float32))
          report: {op: Identity, input: early/iterations}  # compiled after that step
        training:
          adam: {minimize: {expr: -u}, optimizer: adam, learning_rate: rate}
          early: {minimize: {expr: -v}}
          sgd: {minimize: {expr: -w}, learning_rate: {expr: "1 / (1 + float32(sgd.iterations))"}}
    """)
    with graph.session() as session:
        for _ in range(3):
            session.run({}, ["adam", "early", "sgd"])
        found = session.run({}, ["u", "w", "report"])
    total = pytest.approx(1 + 1 / 2 + 1 / 3, rel=1e-4)
    assert found == {"u": total, "w": total, "report": 3}


def test_a_default_may_be_computed(shop, tmp_path):
    graph = shop.build("""
        subgraphs:
          total:
            inputs:
              x: $T[n]
              weights: {dtype: $T, shape: [n], default: {expr: "arange($n, dtype=$T)"}}
            nodes: {y: "sum(x * weights, dtype=$T)"}
        inputs:
          ids: int32[time]
          mask: {dtype: int32, shape: [time], default: {op: OnesLike, x: ids}}
          last: {dtype: int32, shape: [], default: {expr: $time - 1}}
        nodes:
          y: total(ids * mask) + 100 * last
    """)
    assert graph.run({"ids": [5, 6, 7]}) == {"y": 220}
    assert graph.run({"ids": [5, 6, 7], "mask": [1, 1, 0], "last": 0}) == {"y": 6}
    exported = graphdsl.build(
        graphdsl.import_graph(graph.export(tmp_path / "out", allow=["no-batch-axis"]))
    )
    assert exported.run({"ids": [5, 6, 7]}) == {"y": 220}


def test_optional_inputs_and_outputs(shop):
    text = """
        subgraphs:
          shift:
            inputs: {x: $T, by: {dtype: $T, optional: true}}
            outputs: {x: {expr: x + by if $by else x}, by: {when: $by, expr: by}}
        nodes:
          a: shift(1)
          b: shift(1, by=2)
    """
    assert shop.run(text) == {"a": 1, "b.by": 2, "b.x": 3}
    assert shop.found(text.replace(" if $by else x", "")) == [(4, "left-out")]
    assert shop.found("inputs: {x: {dtype: bool, optional: true}}") == [(1, "unsupported")]


def test_a_requirement_is_marked_where_the_value_is_given(shop):
    text = """
        params: {mode: fast, n: 1}
        requires:
          mode: {choices: [fast, exact]}
          n: {test: $(n > 0), expected: a number above 0}
        constants: {c: $n}
    """
    assert shop.check(text, params={"mode": "EXACT"}) == []
    found = shop.check(text, params={"mode": "exat", "n": "one"})
    assert [(d.line, d.hint) for d in found] == [
        (1, 'did you mean "exact"? It is fast or exact'),
        (1, "it is a number above 0"),
    ]


def test_a_lookup_has_the_shape_of_its_keys(shop):
    graph = shop.build("""
        inputs: {words: "string[batch]"}
        nodes:
          table: HashTableV2(string, int64)
          fill: LookupTableImportV2(table, ["a"], astype([1], int64))
          y: std.dense(std.embedding(LookupTableFindV2(table, words, 0), 2, 4), 3)
        init: [fill]
    """)
    assert graph.run({"words": ["a", "b"]})["y"].shape == (2, 3)


def test_infinity_in_an_input_and_a_number_as_text(shop):
    found = shop.run("""
        constants: {name: "$('layer.' + str(1 + 2))"}
        outputs: {y: {op: Minimum, x: 1.0, y: -inf}, text: name}
    """)
    assert found == {"y": -np.inf, "text": b"layer.3"}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("nodes: {y: {use: std.gelu, x: x}}", "gelu(x)"),
        ("nodes: {y: {op: Gelu, x: x}}", "gelu(x)"),
        ("nodes: {y: {op: SelectV2, condition: true, x: x, e: x}}", 'did you mean "t"?'),
        ("nodes: {y: {op: Where, condition: x, x: x}}", "SelectV2"),
        ("nodes: {y: {op: Gather, params: x, indices: 0, axis: 0}}", "GatherV2"),
        ("variables: {w: {init: {op: Transpose, x: x, perm: [0]}}}", "{file: ..., key: ...}"),
    ],
)
def test_hints(shop, entry, words):
    (found,) = shop.check(f"inputs: {{x: float32}}\n{entry}")
    assert words in found.hint


def test_a_node_of_a_function_cannot_be_fetched(shop):
    graph = shop.build("""
        subgraphs:
          more: {inputs: [n], nodes: {go: n < 3}}
          step: {inputs: [n], nodes: {next: n + 1}, outputs: {n: next}}
        nodes: {loop: {op: While, input: {n: 0}, cond: more, body: step}}
    """)
    with pytest.raises(graphdsl.SpecError, match='inside a function of "loop"'):
        graph.run({}, "loop/body/next")


def test_dimensions_that_must_agree_are_named(shop):
    text = "inputs: {a: 'float32[n, 4]', b: 'float32[m, 4]'}\nnodes:\n  y: (a - b) * b\n"
    (found,) = shop.check(text)
    assert (found.line, found.severity) == (3, "warning")
    assert found.message == 'Sub needs the dimensions "n" and "m" to agree'
    assert shop.check(text.replace("(a - b)", "(a[:, None] - b)")) == []


def test_a_gradient_under_init_sees_the_first_values(shop):
    """The gradient `g` is needed only at start-up, and `h` is an output too."""
    graph = shop.build("""
        variables:
          w: {shape: [300, 300], init: glorot_uniform}
          a: {shape: [300, 300]}
          b: {shape: [300, 300]}
        nodes:
          loss: sum(w ** 2)
          start_a: AssignVariableOp(a, g.w)
          start_b: AssignVariableOp(b, h.w)
        gradients: {g: {of: loss, wrt: [w]}, h: {of: loss, wrt: [w]}}
        init: [start_a, start_b]
        outputs: {weights: w, first: a, second: b, now: h.w}
    """)
    for _ in range(3):
        found = graph.run()
        for name in ("first", "second", "now"):
            np.testing.assert_allclose(found[name], 2 * found["weights"])
    assert (graph.run(weights=dict.fromkeys("wab", np.ones((300, 300))))["now"] == 2).all()


def test_a_large_constant_that_training_changes_leaves_the_step_out(shop):
    graph = shop.build("""
        constants: {gain: {value: "$([2.0 if training else 1.0] * 2000)", dtype: float32}}
        variables: {w: {shape: []}}
        nodes: {loss: sum(w * gain)}
        training: {step: {minimize: loss}}
    """)
    with pytest.raises(graphdsl.SpecError, match="left-out"):
        graph.run({}, "step")

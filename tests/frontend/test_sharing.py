"""`share`, and reading one copy's output under `repeat`."""

import pytest

SCALE = """
subgraphs:
  scale:
    params: {size: 1}
    inputs: [x]
    variables: {w: {shape: [$size], init: 3}}
    outputs: {x: {expr: x * w}}
  twice: {inputs: [x], nodes: {b: "scale(x)", a: "scale(b, share=b)"}}
  once: {inputs: [n], nodes: {more: n < 1}}
  turn: {inputs: [n, x], nodes: {y: twice(x)}, outputs: {x: y, n: {expr: n + 1}}}
constants: {one: [1.0]}
nodes:
"""


@pytest.mark.parametrize(
    ("nodes", "variables", "power"),
    [
        ("z: scale(one)\n  y: {use: scale, x: z, share: z}", ["z/w"], 2),
        ("z: scale(one)\n  a: scale(z, share=z)\n  y: scale(a, share=a)", ["z/w"], 3),
        ("y: {use: scale, x: one, repeat: 3, share: true}", ["y/0/w"], 3),
        ("z: scale(one, repeat=2)\n  y: scale(z, repeat=2, share=z)", ["z/0/w", "z/1/w"], 4),
        ("z: scale(one, repeat=2)\n  y: scale(z, share='z/1')", ["z/0/w", "z/1/w"], 3),
        ("z: twice(one)\n  y: twice(z, share=z)", ["z/b/w"], 4),
        ("y: 'While({n: 0, x: one}, once, turn).x'", ["y/While/body/y/b/w"], 2),
    ],
)
def test_shared_variables_are_made_once(shop, nodes, variables, power):
    graph = shop.build(f"{SCALE}  {nodes}\noutputs: {{out: y}}")
    assert sorted(graph._model.variables) == variables
    assert graph.run(weights={name: [2] for name in variables})["out"] == [2**power]


def test_the_gradient_of_a_shared_variable_counts_every_use(shop):
    text = SCALE + "  z: scale(one)\n  y: scale(z, share=z)\ngradients: {g: {of: y, wrt: [y/w]}}"
    assert shop.run(text) == {"g": [6]}


@pytest.mark.parametrize(
    ("node", "code"),
    [
        ("{use: scale, x: z, share: z, size: 2}", "shape-mismatch"),
        ("{use: twice, x: z, share: z}", "unknown-name"),
        ("{use: scale, x: z, share: zz}", "unknown-name"),
        ("{use: scale, x: z, share: y}", "cycle"),
        ("{use: scale, x: z, share: true}", "conflicting-fields"),
    ],
)
def test_what_cannot_be_shared_is_marked_on_share(shop, node, code):
    (found,) = shop.check(f"{SCALE}  z: scale(one)\n  y: {node}")
    assert (found.code, found._span.text[: found.column - 1][-7:]) == (code, "share: ")


def test_the_output_of_one_copy(shop):
    graph = shop.build("""
        subgraphs:
          s: {inputs: [x], outputs: {x: {expr: x + 1}}}
        nodes:
          tower: {use: s, x: 0, repeat: 3}
          first: ref("tower/0") * 10
        outputs: {middle: tower/1.x, first: first}
    """)
    assert graph.run() == {"middle": 2, "first": 10}
    assert graph.run({}, "tower/1.x") == {"tower/1.x": 2}


@pytest.mark.parametrize("name", ["z", "z.scale", "'z/scale'", "ref('z/scale')"])
def test_a_call_inside_an_expression_can_be_shared(shop, name):
    text = f"{SCALE}  z: relu(scale(one))\n  y: relu(scale(z, share={name}))"
    assert shop.build(text).run(weights={"z/scale/w": [2]})["y"] == [4]


@pytest.mark.parametrize(
    ("other", "name", "words"),
    [
        ("scale(one) + scale(one)", "z", '"z/scale" or "z/scale_1"'),
        ("relu(scale(one))", "'z/scale/w'", 'write "z/scale"'),
        ("scale(one, repeat=2)", "z", '"z/0"'),
        ("{use: scale, x: one, when: false}", "z", "left out"),
        ("scale(y)", "z", "on the later one"),
    ],
)
def test_an_error_says_what_can_be_shared(shop, other, name, words):
    (found,) = shop.check(f"{SCALE}  z: {other}\n  y: scale(one, share={name})")
    assert words in str(found)


NORMS = """
params: {training: true}
inputs: {a: "float32[n, 1]", b: "float32[m, 1]"}
subgraphs:
  both:
    inputs: [p, q]
    nodes: {l: "std.batch_norm(p, 0.5)", r: "std.batch_norm(q, 0.5, share=l)"}
    outputs: {x: {expr: sum(l) + sum(r)}}
  norm: {inputs: [p], outputs: {x: {expr: "std.batch_norm(p, 0.5)"}}}
  called: {inputs: [p], nodes: {f: "StatefulPartitionedCall([p], f=norm)"}, outputs: {x: f}}
nodes:
"""
A, B = [[6], [10]], [[0], [2]]  # their means are 8 and 1, their variances 4 and 1
PAIR = "l: std.batch_norm(a, 0.5)\n  r: std.batch_norm(b, 0.5, share=l)\n"


def averages(graph, feeds, fetches):
    names = sorted(name for name in graph._model.variables if "moving" in name)
    with graph.session() as session:
        session.run(feeds, fetches)
        return [value.item() for value in session.run({}, names).values()]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    "nodes",
    [
        PAIR + "  y: sum(l) + sum(r)",
        PAIR + "outputs: [l, r]",
        "y: StatefulPartitionedCall([a, b], f=both)",
        "l: called(a)\n  r: called(b, share=l)\n  y: sum(l) + sum(r)",
    ],
)
def test_shared_averages_move_one_use_after_another(shop, nodes, optimize):
    graph = shop.build(f"{NORMS}  {nodes}", optimize=optimize)
    assert averages(graph, {"a": A, "b": B}, None) == [(8 / 2 + 1) / 2, ((1 + 4) / 2 + 1) / 2]


def test_shared_averages_under_repeat(shop):
    graph = shop.build(f"{NORMS}  y: std.batch_norm(a, 0.9, 0, repeat=24, share=true)")
    expected = [0.8 * 0.9**23, 1 + 0.3 * 0.9**23]  # the later copies see mean 0 and variance 1
    assert averages(graph, {"a": A}, None) == pytest.approx(expected, rel=1e-4)


def test_a_step_moves_only_the_averages_of_its_own_uses(shop):
    steps = "training: {one: {minimize: {expr: sum(r)}}, two: {minimize: {expr: sum(l) + sum(r)}}}"
    graph = shop.build(f"{NORMS}  {PAIR}{steps}\noutputs: [r]")
    assert averages(graph, {"b": B}, "one") == [0.5, 1]
    assert averages(graph, {"a": A, "b": B}, "two") == [(0.5 + 8) / 2, 2.5]


def test_uses_that_can_each_run_alone_take_turns(shop):
    steps = "training: {one: {minimize: {expr: sum(l)}}, two: {minimize: {expr: sum(r)}}}"
    graph = shop.build(f"{NORMS}  {PAIR}{steps}\noutputs: [l, r]")
    assert averages(graph, {"a": A}, "one") == [4, 2.5]
    assert averages(graph, {"b": B}, "two") == [0.5, 1]
    for _ in range(10):
        assert averages(graph, {"a": A, "b": A}, None) == [6, 3.25]

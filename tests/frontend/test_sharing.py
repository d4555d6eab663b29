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

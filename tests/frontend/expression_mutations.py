"""Expressions with random changes, for the tests and for tools/fuzz.py."""

import re

import graphdsl
from graphdsl import pipeline
from graphdsl.frontend.tensor_expressions.functions import FUNCTIONS
from tests.frontend.random_expressions import TEMPLATES

SECTIONS = {
    "params": {"k": 2, "word": "x", "items": [1, 0], "table": {"a": 1}},
    "inputs": {
        "x": "float32[batch, 4]",
        "n": "int32[batch]",
        "m": "bool[batch, 4]",
        "s": "string[]",
        "u": "float64",
    },
    "constants": {"c": [1, 2, 3, 4]},
    "variables": {"cell/w": {"shape": [4, 3]}},
    "subgraphs": {"pair": {"inputs": ["x"], "outputs": {"a": "x", "b": {"expr": "-x"}}}},
}
NODES = {"top": "TopKV2(x, 1)", "parts": "Split(1, x, 2)", "gone": {"expr": "x", "when": False}}
_OPERANDS = """x x x x.T n m s u c cell.w top.indices parts.output gone y $k $word $items $table
    $batch $seed $(k*2) x.shape u.shape x.dtype 0 1 -1 2 0.5 1e40 2**70 1j true None ... inf nan
    float32 string 'a' b'a' [] [[]] () [1,2] [1,[2]] [x,1] [$batch,-1] {} {'x':x} {file:'a.txt'}
    arange(3) $batch/2 pair(x) pair(x).a NoOp() Unpack(x,4,axis=1) std.dense(x,2) ref('top:1')"""
_OTHERS = """+ - * / // % ** @ & | ^ ~ < == ( ) [ ] , : . = $ $( ' " # \\ é \0 if else and or not in
    is lambda axis= dtype= keepdims= share= repeat= device= after= when= np. std. .T .shape .sum ref
    Relu Cast While AddN Const pair"""
OPERANDS, OTHERS = _OPERANDS.split(), [*_OTHERS.split(), " ", "\n"]
WORDS = [*OPERANDS, *OTHERS, *FUNCTIONS]
SEEDS = [text for *_, text in TEMPLATES] + [
    "<a>[<b>:<c>, <a>]",
    "<a> if <b> else <c>",
    "<a> and <b> or not <c>",
    "<a> < <b> in <c>",
    "pair(<a>, repeat=<b>, share=<c>).b",
    "std.dense(<a>, <b>, use_bias=<c>)",
    "Cast(<a>, <b>) + AddN(<c>)",
    "While(<a>, <b>, body=<c>)",
    "Const(<a>, dtype=<b>)",
    "arange(<a>, <b>, <c>)",
    "full(<a>, <b>)",
    "[*<a>, <b>]",
]


def mutated(chance, depth=2):
    def fill(_):
        is_deeper = depth and chance.random() < 0.15
        return f"({mutated(chance, depth - 1)})" if is_deeper else chance.choice(OPERANDS)

    words = re.findall(r"\w+|\W", re.sub(r"<\w+>", fill, chance.choice(SEEDS)))
    for _ in range(chance.choice([0, 0, 0, 1, 2])):
        at = chance.randrange(len(words) + 1)
        words[at : at + chance.randint(0, 1)] = [chance.choice(WORDS)]
    return "".join(words)


def builds_or_is_refused(text):
    """A mistake must be reported, and not merely stop the entry from being made."""
    spec = graphdsl.Spec(**SECTIONS, nodes=NODES | {"y": text})
    analysis = pipeline.analyze(spec)
    errors = [str(found) for found in analysis.diagnostics if found.severity == "error"]
    model = analysis.model
    assert errors or any(n.partition("/")[0] == "y" for n in model.graph.nodes) or "pair" in text

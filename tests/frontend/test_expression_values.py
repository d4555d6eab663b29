"""Random expressions against NumPy. GRAPHDSL_SEEDS asks for more rounds."""

import os
import re

import numpy as np
import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.frontend.tensor_expressions import functions, operators
from graphdsl.ir.graph import TensorId
from tests.frontend.random_expressions import TEMPLATES, Maker, evaluate

SEEDS = int(os.environ.get("GRAPHDSL_SEEDS", 4))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::DeprecationWarning:tests")


def test_the_templates_have_every_function_and_operator():
    words = {word for *_, text in TEMPLATES for word in re.findall(r"(\w+)\(", text)}
    assert functions.FUNCTIONS.keys() - functions.ALIASES.keys() - words == set()
    symbols = {word for *_, text in TEMPLATES for word in re.sub(r"<\w+>", " ", text).split()}
    missing = {symbol for symbol, _ in operators.OPERATORS.values()} - symbols
    assert missing == {
        "and",
        "or",
        "not",
        "in",
        "not in",
        "is",
        "is not",
    }  # NumPy has none of these


def test_each_alias_is_numpys():
    for alias, name in functions.ALIASES.items():
        x = np.array([[1, 0], [1, 1]])
        if alias != "flatten":
            args = (x, x) if "y" in functions.parameters(name) else (x,)
            keywords = {"axis": 0} if "cum" in name else {}
            with np.errstate(all="ignore"):
                one, other = (getattr(np, n)(*args, **keywords) for n in (alias, name))
            np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_values_dtypes_and_shapes_are_numpys(seed):
    maker = Maker(seed)
    cases = {f"y{i}": case for i, case in enumerate(maker.cases())}
    assert len(cases) > 0.98 * len(TEMPLATES)
    spec = graphdsl.Spec(inputs=maker.inputs, nodes={k: case.text for k, case in cases.items()})
    analysis = pipeline.analyze(spec, device="cpu")
    assert [d.message for d in analysis.diagnostics if d.severity == "error"] == []
    results = graphdsl.build(spec).run(maker.feeds, list(cases))
    for name, case in cases.items():
        found, wanted = results[name], case.value
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), case.text
        static = analysis.shapes.shape(TensorId(name))
        assert all(n in (None, size) for n, size in zip(static or (), wanted.shape, strict=False))
        tolerance = 0 if case.is_exact else case.epsilon**0.6
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=case.text)


def slope(text, feeds, name, direction, step):
    moved = (evaluate(text, feeds | {name: feeds[name] + s * direction}) for s in (step, -step))
    return np.subtract(*moved) / (2 * step)


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 4)))
def test_gradients_match_finite_differences(seed):
    maker, random = Maker(seed, ["float64", "int32", "bool"]), np.random.default_rng(seed)
    templates = [row for row in TEMPLATES if "f" in row[0] and "<dtype>" not in row[2]]
    nodes, constants, gradients, expected = {}, {}, {}, {}
    for index, case in enumerate(maker.cases(templates)):
        names = sorted(set(re.findall(r"\bf\d+", case.text)))
        if case.value.dtype != np.float64 or not names:
            continue
        sizes = [maker.feeds[name].size for name in re.findall(r"\b[fib]\d+", case.text)]
        if re.search(r"take|[\[ ](i\d|\[)", case.text) and not all([case.value.size, *sizes]):
            continue  # TensorFlow's gradient of GatherV2 fails on some empty tensors
        weights, name = random.normal(size=case.value.shape), names[index % len(names)]
        direction = random.normal(size=maker.feeds[name].shape)
        try:
            near, far = (slope(case.text, maker.feeds, name, direction, s) for s in (1e-6, 1e-4))
        except FloatingPointError:
            continue
        if not np.allclose(near, far, 1e-4, 1e-6) or (
            re.search(r"sqrt|std|\*\*|pow|atan2", case.text) and not near.all()
        ):
            continue  # it has no derivative here
        constants[f"w{index}"] = weights
        nodes[f"y{index}"] = f"sum(({case.text}) * w{index}) + 0 * sum({name})"
        gradients[f"g{index}"] = {"of": f"y{index}", "wrt": [name]}
        expected[f"g{index}.{name}"] = (case.text, direction, np.sum(near * weights))
    assert len(expected) > 100
    spec = graphdsl.Spec(inputs=maker.inputs, constants=constants, nodes=nodes, gradients=gradients)
    results = graphdsl.build(spec).run(maker.feeds, list(expected))
    for name, (text, direction, wanted) in expected.items():
        np.testing.assert_allclose(
            np.sum(results[name] * direction), wanted, 1e-5, 1e-6, err_msg=text
        )

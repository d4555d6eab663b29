"""Every pass on every example, and the pass that the architecture page shows."""

import re
from dataclasses import replace
from functools import partial

import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.diagnostics import Report, SpecError
from graphdsl.engine.session import Options
from graphdsl.ir import dtypes
from graphdsl.ir.model import Purpose
from graphdsl.passes import freeze, gradients, lowering, prune, xla
from graphdsl.passes.manager import edit_bodies
from graphdsl.runtime.running import Runner
from graphdsl.runtime.spec_tests import run_test
from graphdsl.serving.pruning import prune_for_serving
from tests import corpus as manifest
from tests import support
from tests.passes.contract import checked

SPECS = sorted(support.SPECS.glob("*.yaml"))


@pytest.fixture(scope="module")
def documented():
    page, names = (support.ROOT / "docs/architecture.md").read_text(), {}
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    return names


@pytest.fixture
def drop_identities(documented):
    return documented["drop_identities"]


def identities(model):
    return sum(n.op == "Identity" for body in model.graph.bodies() for n in body.nodes.values())


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_every_pass_keeps_the_contract(path, drop_identities):
    model = pipeline.analyze(path, {"training": path.stem == "digits_cnn"}).model
    checked(drop_identities, model)
    checked(prune_for_serving, model, "cpu")
    if path.stem == "digits_cnn":  # one wait for autodiff is enough
        checked(gradients.derive, model)
        model = pipeline.analyze(path).model
    checked(lowering.lower, model, "gpu")
    roots = model.roots(Purpose.RUN) + [t.node for x in model.tests for t in x.fetched.values()]
    model = checked(gradients.derive, checked(partial(prune.prune, roots=roots), model))
    checked(freeze.freeze, model)
    lowered = checked(lowering.lower, model, "cpu")
    checked(xla.compile_loops, lowered)
    for test in model.tests:
        with Runner(checked(drop_identities, lowered), Options()) as runner:
            assert run_test(runner, test).diagnostics == []


def test_the_documented_pass_keeps_the_recorded_outputs(corpus, drop_identities):
    dropped = 0
    for row in manifest.rows(reproduces=["yes"]):
        feeds, expected = manifest.recorded(row)
        model = pipeline.open_model(corpus / row["path"])
        model = pipeline.for_fetches(model, list(expected), feeds, "cpu", Report())
        outputs, _ = pipeline.running.find_fetches(model, expected)
        inputs = {name: pipeline.running.find_input(model, name) for name in feeds}
        result = checked(drop_identities, replace(model, inputs=inputs, outputs=outputs))
        dropped += identities(model) - identities(result)
        with Runner(result, Options()) as runner:
            manifest.assert_close(runner.run(feeds), expected)
    assert dropped > 20


def test_the_documented_pattern_runs(documented, tmp_path):
    text = "inputs: {x: float32}\nnodes: {y: {op: Rsqrt, x: {op: Identity, input: x}}}"
    (tmp_path / "a.yaml").write_text(text)
    model, found = documented["try_passes"](tmp_path / "a.yaml", {"x": 16})
    assert {"Sqrt", "Reciprocal"} <= {node.op for node in model.graph.nodes.values()}
    assert found["y"] == pytest.approx(0.25)


def assigns(model, context):
    model.graph.nodes["logits"].device = "/CPU:0"
    return model


def loses_an_output(model, context):
    nodes = {name: node for name, node in model.graph.nodes.items() if name != "logits"}
    return replace(model, graph=replace(model.graph, nodes=nodes))


def retypes_a_body(model, context):
    def edit(editor):
        for node in editor.nodes():
            if editor.function and node.op == "Neg":
                editor.update(replace(node, attrs={"T": dtypes.INT32}))

    return edit_bodies(model, edit)


def with_a_function():
    return graphdsl.Spec(
        inputs={"x": "float32[]"},
        subgraphs={"f": {"inputs": ["x"], "outputs": {"y": {"op": "Neg", "x": "x"}}}},
        nodes={"logits": {"op": "PartitionedCall", "args": ["x"], "f": "f"}},
    )


@pytest.mark.parametrize(
    ("run", "words"),
    [(assigns, "changed its input"), (loses_an_output, "names"), (retypes_a_body, "refuses")],
)
def test_the_contract_can_be_broken(run, words):
    with pytest.raises(AssertionError, match=words):
        checked(run, pipeline.analyze(with_a_function()).model)


def test_a_build_verifies_the_bodies_that_a_pass_wrote(monkeypatch):
    monkeypatch.setattr(lowering, "lower", retypes_a_body)
    with pytest.raises(SpecError, match=r"error\[refused\].*Neg"):
        graphdsl.build(with_a_function())

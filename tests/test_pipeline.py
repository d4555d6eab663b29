"""The stages, and the shape of the package."""

import ast

import pytest

from graphdsl import pipeline
from graphdsl.ir.graph import TensorId
from tests import support

PACKAGE = support.ROOT / "graphdsl"


def test_analyze_gives_shapes_beside_the_errors_and_runs_no_autodiff(tmp_path, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", None)
    (tmp_path / "a.yaml").write_text(
        'inputs: {x: "float32[2, 3]"}\n'
        "nodes:\n"
        "  good: {op: Sum, input: x, axis: 0}\n"
        "  bad: {op: MatMul, a: x, b: x}\n"
        "gradients: {g: {of: good, wrt: [x]}}\n"
    )
    model, shapes, found = pipeline.analyze(tmp_path / "a.yaml")
    assert [(d.line, d.code) for d in found] == [(4, "shape-mismatch")]
    assert (shapes.shape(TensorId("good")), len(model.gradients)) == ((3,), 1)


@pytest.mark.parametrize(("text", "code"), [(None, "cannot-read"), ("nodes: [", "yaml-syntax")])
def test_analyze_does_not_raise_for_what_cannot_be_read(tmp_path, text, code):
    if text:
        (tmp_path / "a.yaml").write_text(text)
    model, _, found = pipeline.analyze(tmp_path / "a.yaml")
    assert (model, [d.code for d in found]) == (None, [code])


def test_few_modules_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 8


def test_no_module_imports_tensorflows_private_packages():
    """`tf_internals` looks them up by name, after checking that they exist."""
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    imports = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom))
    assert [n.module for n in imports if n.module.startswith("tensorflow.")] == []

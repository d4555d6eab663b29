"""`trainable: false`, scopes in `wrt`, and training from several files."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from graphdsl import pipeline

NET = """
    subgraphs:
      net:
        inputs: [x]
        nodes:
          dense: std.dense(x, 2)
          norm: std.batch_norm(dense)
          thinned: std.dropout(norm, rate=0.5)
        outputs: {x: thinned}
    inputs: {x: "float32[batch, 2]"}
    nodes:
      backbone: {use: net, x: x, trainable: %s}
      head/one: std.dense(backbone, 2)
      head/two: std.dense(head.one, 1)
      loss: mean((head.two - 1) ** 2)
    training:
      step: {minimize: loss, optimizer: adamw%s}
    outputs: [loss]
"""
HEAD = {f"head/{layer}/{name}" for layer in ("one", "two") for name in ("kernel", "bias")}
X = np.random.default_rng(0).normal(size=(16, 2)).astype("f4")


def requested(folder, text):
    """Returns the variables that gradients are asked for, with no wait for autodiff."""
    model = pipeline.analyze(folder.spec(text), {"training": True}).model
    return {tensor.node for request in model.gradients for tensor in request.wrt}


def test_a_frozen_backbone_does_not_move(folder, cli):
    folder.spec(NET % ("false", "")), folder.save("data.npz", {"x": X})
    backbone = {"dense/kernel": X[:2], "dense/bias": X[2], "norm/gamma": X[3], "norm/beta": X[4]}
    backbone |= {"norm/moving_mean": X[5], "norm/moving_variance": X[6] ** 2}
    folder.save("pre.safetensors", backbone)
    first = folder.values(NET % ("false", ""), "backbone=pre.safetensors")
    folder.save("w.safetensors", {name: first[name] for name in HEAD})
    weights = ("--weights", "backbone=pre.safetensors", "--weights", "w.safetensors")
    done = cli("train", "spec.yaml", "--data", "data.npz", *weights, "-o", "w.safetensors")
    assert done.returncode == 0, done.stderr
    second = load_file("w.safetensors")
    np.testing.assert_equal({name: second[f"backbone/{name}"] for name in backbone}, backbone)
    assert all((first[name] != second[name]).all() for name in HEAD)
    assert second["step/iterations"] == 10
    assert not list(folder.path.glob("*previous*"))


def test_a_frozen_batch_norm_uses_its_averages_and_dropout_stays(folder):
    text = (NET % ("false", "")).partition("    training:")[0]
    fetches = ["backbone/dense", "backbone/norm", "backbone"]
    found = folder.build(text, params={"training": True}).run({"x": X}, fetches)
    np.testing.assert_allclose(found[fetches[1]], found[fetches[0]] / np.sqrt(1.001), 1e-6)
    assert 0 < np.count_nonzero(found["backbone"]) < X.size


def test_a_scope_stands_for_its_trainable_variables(folder):
    assert requested(folder, NET % ("false", "")) == HEAD
    assert requested(folder, NET % ("false", ", wrt: head")) == HEAD
    found = requested(folder, NET % ("true", ", wrt: [backbone/norm, head/two/bias]"))
    assert found == {"backbone/norm/gamma", "backbone/norm/beta", "head/two/bias"}


def test_in_a_gradient_a_layers_name_stays_its_output(folder):
    text = (NET % ("true", "")).partition("    training:")[0] + "    gradients: {g: {of: loss, %s}}"
    assert requested(folder, text % "wrt: [head]") == HEAD
    assert requested(folder, text % "wrt: [head/two]") == {"head/two/biased"}
    assert requested(folder, text % "wrt: [head/two/]") == {"head/two/kernel", "head/two/bias"}


@pytest.mark.parametrize(
    ("trainable", "wrt", "code"),
    [
        ("true", "head", "moving-averages"),
        ("false", "backbone", "no-gradient"),
        ("false", "backbone/dense/bias", "conflicting-fields"),
        ("maybe", "head", "wrong-type"),
    ],
)
def test_mistakes(folder, trainable, wrt, code):
    spec = folder.spec(NET % (trainable, f", wrt: {wrt}"))
    assert [d.code for d in pipeline.analyze(spec, {"training": True})[2]] == [code]


def test_a_norm_that_is_written_by_hand_is_frozen_too(folder):
    text = """
        subgraphs:
          norm:
            inputs: [x]
            variables: {average: {shape: []%s}}
            nodes: {move: {when: $training, expr: "AssignVariableOp(average, mean(x))"}}
            outputs: {x: {expr: x - average, after: move}}
        inputs: {x: "float32[batch, 2]"}
        nodes: {loss: "mean(std.dense(norm(x, trainable=false), 1))"}
        training: {step: {minimize: loss}}
    """
    for flag, codes in ((", trainable: false", []), ("", ["moving-averages"])):
        found = pipeline.analyze(folder.spec(text % flag), {"training": True})
        assert [d.code for d in found.diagnostics] == codes
        assert any(name.endswith("move") for name in found.model.graph.nodes) == bool(codes)


def test_shared_variables_are_frozen_in_both_uses_or_in_neither(folder):
    text = """
        inputs: {x: "float32[batch, 2]"}
        nodes:
          a: std.dense(x, 2, trainable=false)
          b: std.dense(x, 2, share=a%s)
    """
    assert [found.code for found in folder.errors(text % "")] == ["conflicting-fields"]
    assert not folder.build(text % ", trainable=false")._model.variables["a/bias"].trainable

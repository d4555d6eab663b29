from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.cli import app
from graphdsl.passes import gradients

# One draw is in the main graph and one in a function, since each kind resumes in its own way.
SPEC = """\
inputs: {x: "float32[batch, 2]", label: "string[batch]"}
variables: {w: {init: [[0.5, -0.5], [0.25, 1.0]]}}
subgraphs:
  noisy:
    inputs: {x: "float32[batch, 2]"}
    nodes: {y: "std.dropout(x, rate=0.25)"}
    outputs: [y]
nodes:
  names: {op: HashTableV2, key_dtype: string, value_dtype: int32}
  fill: {op: LookupTableImportV2, table_handle: names, keys: {value: [cat, dog]}, values: [0, 1]}
  index: LookupTableFindV2(names, label, -1)
  called: {op: StatefulPartitionedCall, args: [x], f: noisy}
  logits: std.dropout(called, rate=0.25) @ w
  loss: mean(SparseSoftmaxCrossEntropyWithLogits(logits, index).loss)
  right: argmax(logits, axis=-1) == astype(index, "int64")
init: [fill]
outputs: [logits, right]
training: {step: {minimize: loss, optimizer: adam, learning_rate: 0.05}}
"""
X = np.random.default_rng(0).normal(size=(50, 2)).round(3)
INDEX = (X[:, 0] > X[:, 1]).astype(int)
LABELS = np.array(["cat", "dog"])[INDEX]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """The spec's path. Its gradients are derived once, since autodiff is slow to start."""
    path, derive, derived = tmp_path_factory.mktemp("spec") / "model.yaml", gradients.derive, []
    path.write_text(SPEC)

    def derive_once(model, context):
        derived[:] = derived or [derive(model, context)]
        return derived[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradients, "derive", derive_once)
        yield str(path)


@pytest.fixture
def train(spec, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    rows = (f"{a},{b},{label}\n" for (a, b), label in zip(X, LABELS, strict=True))
    Path("rows.csv").write_text("a,b,label\n" + "".join(rows))

    def command(*more):
        flags = ["--data", "rows.csv", "--columns", "x=a,b", "--batch-size", "8"]
        return app.run(["train", spec, *flags, *map(str, more)]), capfd.readouterr().err

    return command


def test_resuming_gives_the_weights_of_one_longer_run(train):
    assert train("--epochs", 6, "-o", "six.npz")[0] == 0
    assert train("--epochs", 3, "-o", "three.npz")[0] == 0
    assert train("--epochs", 3, "--weights", "three.npz", "-o", "both.npz")[0] == 0
    assert Path("both.npz").read_bytes() == Path("six.npz").read_bytes()
    assert not np.array_equal(np.load("three.npz")["w"], np.load("six.npz")["w"])


def test_python_trains_on_arrays_as_the_command_does_on_rows(train, spec):
    assert train("--epochs", 2, "-o", "w.npz")[0] == 0
    data = {"x": X, "label": LABELS}
    first = graphdsl.train(spec, data, epochs=1, batch_size=8)
    graphdsl.train(spec, data, epochs=1, batch_size=8, weights=first.weights, out="ours.npz")
    assert Path("ours.npz").read_bytes() == Path("w.npz").read_bytes()


def test_validation_is_without_dropout_and_over_all_rows(train, spec):
    options = {"columns": {"x": ["a", "b"]}, "batch_size": 8, "epochs": 2}
    weights, history = graphdsl.train(
        spec, "rows.csv", validate="rows.csv", metric="right", **options
    )
    logits = X @ weights["w"]
    loss = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(X)), INDEX])
    assert history[-1]["validation loss"] == pytest.approx(loss, rel=1e-5)
    assert history[-1]["validation right"] == pytest.approx(np.mean(logits.argmax(1) == INDEX))
    _, said = train("--epochs", 2, "--validate", "rows.csv", "--metric", "right", "-o", "w.npz")
    assert f"validation loss {loss:.4g}  validation right " in said.splitlines()[1]
    np.testing.assert_array_equal(
        graphdsl.train(spec, "rows.csv", **options).weights["w"], weights["w"]
    )


def test_a_misspelt_label_is_named_by_its_row(train):
    with Path("rows.csv").open("a") as stream:
        stream.write("1,2,dgo\n3,4,cat\n")
    status, said = train("-o", "w.npz")
    assert status == 1
    assert 'rows.csv:52:1: error[run-failed]: row 51, column "label", which is "dgo"' in said
    assert not Path("w.npz").exists()


def test_a_nan_in_the_data_is_named_by_its_row(train):
    with Path("rows.csv").open("a") as stream:
        stream.write("NaN,NaN,dog\n")
    assert '"x" is not finite in row 51' in train("-o", "w.npz")[1]


def test_a_nan_in_the_starting_weights_names_its_variable(train):
    np.savez("start.npz", w=[[1, np.nan], [0, 0]])
    status, said = train("--weights", "start.npz", "-o", "w.npz")
    assert status == 1
    assert '"w" starts with 1 NaN' in said
    assert "learning_rate" not in said


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--metric", "right"], "name it with --validate"),
        (["--validate", "rows.csv", "--metric", "rihgt"], 'nothing is called "rihgt"'),
        (["--validate", "rows.csv", "--metric", "label"], "no numbers to take the mean of"),
        (["--validate", "absent.csv"], "absent.csv: error[cannot-read]"),
        (["--columns", "y=a"], 'no input called "y"'),
    ],
)
def test_what_is_refused_before_training(train, more, words):
    status, said = train(*more, "-o", "w.npz")
    assert status == 1
    assert words in said
    assert "epoch" not in said

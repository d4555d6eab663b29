"""`train` loses neither the weights that were there nor, if it is asked to stop, the new ones."""

import dataclasses
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from graphdsl.cli import app
from graphdsl.passes import gradients

COUNTING = """\
inputs: {x: "float32[batch]", weight: {dtype: float32, default: 1}}
variables:
  w: "float32[]"
  steps: {shape: [], trainable: false}
  mask: {init: [0., -.inf], trainable: false, allow: [unused-node]}
nodes:
  count: {op: AssignAddVariableOp, resource: steps, value: 1}
  loss: {op: Mean, input: {op: Mul, x: {op: Mul, x: x, y: weight}, y: w}, axis: 0}
training: {step: {minimize: loss, after: count}}
outputs: [loss]
"""
TRAIN = ["train", "spec.yaml", "--data", "data.npz", "-o", "w.npz"]
OLD = 1000
# For each stage, the steps that a request to stop saves.
STAGES = {
    "reading": None,
    "deriving": None,
    "training": 3,
    "collecting": 10,
    "writing": 10,
    "keeping the old": 10,
    "renaming": 10,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.yaml").write_text(COUNTING)
    np.savez("data.npz", x=[1.0])
    np.savez("w.npz", w=0.0, steps=OLD, mask=[0, -np.inf])


@pytest.fixture
def train(monkeypatch, capfd):
    """Trains in this process, with gradients that stay zero."""

    monkeypatch.setattr(gradients, "derive", lambda m, _: dataclasses.replace(m, gradients=[]))
    return lambda *more: (app.run([*TRAIN, *more]), capfd.readouterr().err)


def steps():
    return {path.name: int(np.load(path)["steps"]) for path in Path().glob("w*.npz")}


@pytest.mark.parametrize(
    ("stage", "name"),
    [*product(STAGES, ["SIGINT", "SIGTERM", "SIGKILL"]), ("training", "SIGHUP")],
)
def test_a_signal_at_any_stage_loses_nothing(stage, name):
    script = Path(__file__).with_name("signalled_trainer.py")
    number = signal.Signals[name]
    done = subprocess.run(
        [sys.executable, script, stage, name, *TRAIN],
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    if name == "SIGKILL":
        assert (done.returncode, steps()["w.npz"]) == (-number, OLD)
        return
    assert done.returncode == 128 + number, done.stderr
    saved = {"w.npz": STAGES[stage], "w.previous.npz": OLD} if STAGES[stage] else {"w.npz": OLD}
    assert steps() == saved
    assert not list(Path().glob(".draft-*"))


def test_training_goes_on_when_nobody_listens():
    command = [sys.executable, Path(__file__).with_name("signalled_trainer.py"), "renaming"]
    with subprocess.Popen([*command, "SIGWINCH", *TRAIN], stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (process.returncode, steps()["w.npz"]) == (0, 10)


def test_weights_that_training_did_not_start_from_are_kept(train):
    status, said = train("--epochs", "2")
    assert (status, "kept its old weights as w.previous.npz" in said) == (0, True)
    assert steps() == {"w.npz": 2, "w.previous.npz": OLD}
    train("--epochs", "2")  # the same again displaces nothing
    train("--epochs", "3", "--weights", "w.npz")
    assert steps() == {"w.npz": 5, "w.previous.npz": OLD}
    train("--epochs", "1", "--weights", "w.previous.npz")
    assert steps() == {"w.npz": OLD + 1, "w.previous.npz": OLD, "w.previous-2.npz": 5}


def test_arrays_that_training_passed_over_are_kept(train):
    np.savez("w.npz", w=0.0, steps=OLD, mask=[0, 0], deeper=[1])
    assert "error[unused-weights]" in train("--weights", "w.npz")[1]
    assert train("--weights", "w.npz", "--allow", "unused-weights")[0] == 0
    assert np.load("w.previous.npz")["deeper"] == 1


def test_a_file_that_the_spec_reads_is_not_replaced(train):
    Path("spec.yaml").write_text(
        COUNTING.replace('w: "float32[]"', "w: {init: {file: w.npz, key: w}}")
    )
    for more in ((), ("--weights", "w.npz")):
        assert "error[would-overwrite]" in train(*more)[1]
    assert steps() == {"w.npz": OLD}


def test_an_imports_tensors_are_refused_before_training(train):
    Path("w.npz").rename("w.tensors.npz")
    status, said = train("-o", "w.tensors.npz")
    assert (status, "error[would-overwrite]" in said, "epoch" in said) == (1, True, False)
    assert train("-o", "w.tensors.npz", "--force")[0] == 0


def test_a_misspelt_array_does_not_leave_a_default_in_force(train):
    np.savez("data.npz", x=[1.0], weights=[0.0])
    assert 'there is no input called "weights"' in train()[1]
    np.savez("data.npz", x=[1.0], weight=[0.0], x_test=[2.0])
    assert train()[0] == 0


def test_weights_that_become_infinite_are_not_saved(train):
    Path("spec.yaml").write_text(COUNTING.replace("value: 1}", "value: 3e38}"))
    assert '"steps" has become infinite' in train()[1]
    assert steps() == {"w.npz": OLD}


def test_state_that_could_not_be_saved_is_not_trained(train):
    by_hand = """\
  top: {op: VarHandleOp, dtype: float32, shape: []}
  start: {op: AssignVariableOp, resource: top, value: 1}
  raise: {op: AssignVariableOp, resource: top, value: {op: Max, input: x, axis: 0}}
  y: {op: ReadVariableOp, resource: top, dtype: float32}
init: [start]
training: {step: {minimize: loss, after: [count, raise]}}
outputs: [y]
"""
    Path("spec.yaml").write_text(COUNTING.partition("training:")[0] + by_hand)
    assert "error[unsaved-state]" in train()[1]
    assert train("--allow", "unsaved-state")[0] == 0

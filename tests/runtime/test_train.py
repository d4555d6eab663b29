import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from sklearn.datasets import load_digits

import graphdsl
from graphdsl import pipeline
from graphdsl.cli import app
from graphdsl.training import steps
from graphdsl.training.examples import Examples
from tests import support

LINE = """\
inputs: {x: "float32[batch]", y: "float32[batch]"}
variables: {w: "float32[]"}
nodes: {loss: {op: Mean, input: {op: SquaredDifference, x: {op: Mul, x: x, y: w}, y: y}, axis: 0}}
training: {step: {minimize: loss, optimizer: adam, learning_rate: 0.01}}
"""


def train(spec, folder, *more):
    arguments = ["train", spec, "--data", folder / "data.npz", "-o", folder / "w.npz", *more]
    return list(map(str, arguments))


def test_the_cnn_learns_digits_and_freezes(tmp_path, tf, capfd):
    digits, spec = load_digits(), support.SPECS / "digits_cnn.yaml"
    images = digits.images[..., None] / 16
    held_out = np.arange(len(images)) % 5 == 0
    np.savez(tmp_path / "data.npz", images=images[~held_out], labels=digits.target[~held_out])
    assert app.run(train(spec, tmp_path)) == 0
    assert "epoch 10/10  loss 0." in capfd.readouterr().err
    weights = tmp_path / "w.npz"
    frozen = graphdsl.build(spec, freeze=True, weights=weights)
    np.save(tmp_path / "test.npy", images[held_out])
    feed, out = f"images={tmp_path / 'test.npy'}", tmp_path / "ours.npz"
    assert (
        app.run(["run", str(spec), "--weights", str(weights), "--feed", feed, "-o", str(out)]) == 0
    )
    ours = dict(np.load(out))
    fetches, feeds = {name: f"{name}:0" for name in ours}, {"images:0": images[held_out]}
    stock = support.stock_run(tf, frozen.to_bytes(), fetches, feeds)
    assert np.mean(stock["digit"] == digits.target[held_out]) >= 0.97
    np.testing.assert_array_equal(stock["digit"], ours["digit"])
    np.testing.assert_allclose(stock["probabilities"], ours["probabilities"], atol=1e-5)


def test_the_tagger_learns_to_look_both_ways(tmp_path):
    """A word's tag says whether the word before it is odd, and whether the word after it is."""
    random, spec = np.random.default_rng(0), support.SPECS / "tagger.yaml"
    words, lengths = random.integers(0, 10, (612, 6)), random.integers(1, 7, 612)
    real = np.arange(6) < lengths[:, None]
    odd = np.pad(words % 2 * real, [(0, 0), (1, 1)])
    tags = np.where(real, odd[:, :-2] + 2 * odd[:, 2:], -1)
    np.savez(tmp_path / "data.npz", words=words[100:], lengths=lengths[100:], tags=tags[100:])
    assert app.run(train(spec, tmp_path, "--epochs", 6, "--device", "cpu")) == 0
    frozen = graphdsl.build(spec, device="cpu", freeze=True, weights=tmp_path / "w.npz")
    found = frozen.run({"words": words[:100], "lengths": lengths[:100]})["predicted"]
    assert np.mean((found == tags[:100])[real[:100]]) > 0.98


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_saves_and_training_resumes(tmp_path):
    spec = tmp_path / "line.yaml"
    spec.write_text(LINE)
    np.savez(tmp_path / "data.npz", x=np.ones(8), y=np.full(8, 3))
    with subprocess.Popen(
        [sys.executable, "-m", "graphdsl", *train(spec, tmp_path, "--epochs", 10**8)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stderr.readline() == "epoch 1/100000000  loss 9\n"
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, said.splitlines()[-1]) == (
        130,
        f"interrupted; wrote {tmp_path}/w.npz",
    )
    saved = dict(np.load(tmp_path / "w.npz"))
    assert saved["w"] > 0
    more = ["--weights", tmp_path / "w.npz", "--epochs", 3, "--batch-size", 4]
    assert app.run(train(spec, tmp_path, *more)) == 0
    assert np.load(tmp_path / "w.npz")["step/iterations"] == saved["step/iterations"] + 6


def test_a_loss_that_is_not_a_number_stops_training(regressions, tmp_path):
    np.savez(tmp_path / "data.npz", x=[[1, np.nan]])
    model = regressions._model
    with ExitStack() as cleanup, pipeline.open_session(model, "cpu") as runner:
        examples = Examples(cleanup, tmp_path / "data.npz", model, list(model.steps), {}, None)
        with pytest.raises(graphdsl.SpecError, match='loss of "adam" is NaN in epoch 1, batch 1'):
            list(steps.train_epoch(runner, examples, 0))
        with pytest.raises(graphdsl.SpecError, match=r'"adam_." has become NaN'):
            steps.learnt(runner, {})


@pytest.mark.parametrize(
    ("text", "more", "code"),
    [
        (LINE.rpartition("training")[0], [], "nothing-to-train"),
        (LINE.replace(" y: y", " y: z").replace(', y: "', ', z: "'), [], "invalid-data"),
        (LINE, ["--weights", "data.npz"], "invalid-weights"),
        (LINE, ["-o", "line.yaml/w.npz"], "cannot-write"),
        (LINE, ["-o", "."], "cannot-write"),
    ],
)
def test_what_is_refused_before_training(tmp_path, monkeypatch, capfd, text, more, code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.yaml").write_text(text)
    np.savez("data.npz", x=[1], y=[2])
    assert app.run(train("line.yaml", tmp_path, *more)) == 1
    said = capfd.readouterr().err
    assert f"error[{code}]" in said
    assert "epoch" not in said

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("name", "kind", "settings", "op"),
    [
        ("sgd", "SGD", {}, "GradientDescent"),
        ("momentum", "SGD", {"momentum": 0.9}, "KerasMomentum"),
        ("adam", "Adam", {"learning_rate": 0.05}, "Adam"),
        ("adamw", "AdamW", {"learning_rate": 0.05}, "Adam"),
        ("decayed", "SGD", {"momentum": 0.9, "weight_decay": 0.5}, "KerasMomentum"),
        ("rmsprop", "RMSprop", {}, "RMSProp"),
        ("clipped", "SGD", {"learning_rate": 0.1, "global_clipnorm": 2}, "GradientDescent"),
        ("partial", "SGD", {}, "GradientDescent"),
    ],
)
def test_steps_match_keras(regressions, batches_of_x, tf, name, kind, settings, op):
    w, b = tf.Variable([0.5, -1.0]), tf.Variable(0.0)
    trained = [w] if name == "partial" else [w, b]
    optimizer = getattr(tf.keras.optimizers, kind)(**settings)
    with regressions.session() as session:
        for x in batches_of_x:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x * w * (b + 2) - 1) ** 2)
            optimizer.apply(tape.gradient(loss, trained), trained)
            found = session.run({"x": x}, [f"{name}_loss", name])
            assert found[f"{name}_loss"] == pytest.approx(float(loss), 1e-5)
        found = session.run({}, [f"{name}_w", f"{name}_b", "fixed"])
    np.testing.assert_allclose(np.hstack(list(found.values())), [*w.numpy(), b, 2], atol=1e-5)
    assert regressions._model.graph.nodes[f"{name}/apply/{name}_w"].op == f"ResourceApply{op}"


def test_a_program_without_graphdsl_trains_saves_and_resumes(regressions, batches_of_x, tmp_path):
    regressions.save(tmp_path / "graph.pb")
    for start, batches in (("init", batches_of_x[:4]), ("restore", batches_of_x[4:])):
        program = [sys.executable, Path(__file__).with_name("stock_trainer.py"), tmp_path, start]
        done = subprocess.run(
            program, input=json.dumps(batches.tolist()), capture_output=True, text=True, check=True
        )
    with regressions.session() as session:
        for x in batches_of_x:
            session.run({"x": x}, "adam")
        unbroken = session.run({}, "adam_w")["adam_w"]
    np.testing.assert_allclose(json.loads(done.stdout), unbroken, 1e-6)
    resumed = regressions.run({}, ["adam_w", "adam/iterations"], weights=tmp_path / "checkpoint")
    np.testing.assert_allclose(np.hstack(list(resumed.values())), [*unbroken, 8], 1e-6)

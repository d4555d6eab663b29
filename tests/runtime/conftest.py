import numpy as np
import pytest

import graphdsl

OPTIMIZERS = {
    "sgd": {"optimizer": "sgd"},
    "momentum": {"optimizer": "momentum"},
    "adam": {"optimizer": "adam", "learning_rate": "rate"},
    "adamw": {"optimizer": "adamw", "learning_rate": 0.05},
    "decayed": {"optimizer": "momentum", "weight_decay": 0.5},
    "rmsprop": {"optimizer": "rmsprop"},
    "clipped": {"optimizer": "sgd", "learning_rate": 0.1, "clip_norm": 2},
    "partial": {"optimizer": "sgd", "wrt": ["partial_w"]},
}


@pytest.fixture(scope="package")
def regressions():
    """One small regression for each optimiser, in one graph, since autodiff is slow to start."""
    variables, nodes, steps = {"fixed": {"init": 2.0, "shape": [], "trainable": False}}, {}, {}
    for name, step in OPTIMIZERS.items():
        w, b = f"{name}_w", f"{name}_b"
        variables |= {w: {"init": [0.5, -1.0]}, b: "float32[]"}
        # Each gradient reads the other variable, so one that is updated early would show.
        y = {
            "op": "Mul",
            "x": {"op": "Mul", "x": "x", "y": w},
            "y": {"op": "AddV2", "x": b, "y": "fixed"},
        }
        errors = {"op": "SquaredDifference", "x": y, "y": 1}
        nodes[f"{name}_loss"] = {"op": "Mean", "input": errors, "axis": [0, 1]}
        steps[name] = {"minimize": f"{name}_loss", **step}
    inputs = {"x": "float32[batch, 2]", "rate": {"dtype": "float32", "shape": [], "default": 0.05}}
    spec = graphdsl.Spec(inputs=inputs, variables=variables, nodes=nodes, training=steps)
    return graphdsl.build(spec)


@pytest.fixture
def batches_of_x():
    return np.random.default_rng(0).normal(size=(8, 3, 2)).astype("f4")

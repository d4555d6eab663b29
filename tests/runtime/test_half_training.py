"""Each optimiser on float16 and bfloat16 variables, against the same on float32."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec

OPTIMIZERS = ["sgd", "momentum", "rmsprop", "adam", "adamw"]


@pytest.fixture(scope="module")
def trained():
    """Gradients whose squares underflow in float16, and steps below either type's precision."""
    variables, nodes, steps = {}, {}, {}
    for optimizer in OPTIMIZERS:
        for dtype in ("float32", "float16", "bfloat16"):
            name = f"{optimizer}_{dtype}"
            variables[name] = {"dtype": dtype, "shape": [], "init": "ones"}
            nodes[f"{name}_loss"] = {"op": "Mul", "x": name, "y": 2**-10}
            rate = 0.001 if optimizer in ("rmsprop", "adam", "adamw") else 0.1
            step = {"minimize": f"{name}_loss", "optimizer": optimizer, "learning_rate": rate}
            steps[f"{name}_step"] = step | ({"weight_decay": 0.5} if optimizer == "adamw" else {})
    with graphdsl.build(
        Spec(variables=variables, nodes=nodes, training=steps)
    ).session() as session:
        for _ in range(300):
            session.run({}, list(steps))
        return session.run({}, list(variables))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_variable_moves_as_in_float32(trained, optimizer, dtype):
    found, expected = trained[f"{optimizer}_{dtype}"], trained[f"{optimizer}_float32"]
    assert expected < 0.98
    np.testing.assert_allclose(float(found), expected, atol=0.003)

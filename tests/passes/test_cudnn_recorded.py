"""The rewritten cuDNN ops beside what `tools/record_rnn.py` recorded from PyTorch."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.passes.lowered import UPSTREAM, WEIGHED, for_device, ports, rnn_graph, run

RESULTS = ["output", "output_h", "output_c", *(f"{name}_backprop" for name in WEIGHED)]


def recorded_cases():
    for path in sorted(Path(__file__).with_name("recorded").glob("*.npz")):
        with np.load(path) as file:
            for label in sorted({key.partition("/")[0] for key in file if "/" in key}):
                own = [key for key in file if key.startswith(f"{label}/")]
                case = {key.partition("/")[2]: file[key] for key in own}
                yield pytest.param(case, id=f"{path.stem}-{label}")


@pytest.mark.parametrize("devices", ["cpu", "gpu cpu"])
@pytest.mark.parametrize("case", list(recorded_cases()))
def test_outputs_and_gradients_are_the_recorded_ones(case, devices):
    """What is built for a GPU is then built for a CPU, where it can be run."""
    names = [*WEIGHED, *UPSTREAM, "sequence_lengths"]
    values = {name: case.get(name, np.zeros(())) for name in names}  # only an LSTM has c
    graph = rnn_graph(values, json.loads(case["attrs"].item()))
    for device in devices.split():
        graph = for_device(graph, device)
    results = run(graph, values, ports("rnn", 3) + ports("back", 4))
    for name, found in zip(RESULTS, results, strict=True):
        if name in case or "_c" not in name:
            assert case[name].any()
            np.testing.assert_allclose(found, case[name], 0, 1e-12, err_msg=name, strict=True)

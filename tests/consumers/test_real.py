"""The consumers that install beside TensorFlow 2.22. `make consumers` runs the others, and more."""

import os
from pathlib import Path

import pytest
import yaml

from tools.consumers import matrix, real

GRAPHS = int(os.environ.get("GRAPHDSL_CONSUMER_GRAPHS", 40))
SPECS = ("classifier", "digits_cnn", "cudnn_rnn_v3", "while_loop", "transformer")
FORMS = yaml.safe_load(Path(__file__).with_name("forms.yaml").read_text())


@pytest.fixture(scope="module", params=["tflite", "onnx", "opencv"])
def consumer(request):
    with real.RealConsumer(request.param, [real.OWN]) as found:
        yield found


def form(name, works_in, **written):
    return matrix.with_random_feeds(name, written, works_in)


@pytest.fixture(scope="module")
def subjects():
    seeds = range(0, 5 * GRAPHS, 5)
    return {
        "specs": list(matrix.specs(SPECS)),
        "exports": [subject._replace(is_exported=True) for subject in matrix.specs(SPECS[:1])],
        "structures": list(matrix.structures()),
        "forms": [form(name, **written) for name, written in FORMS.items()],
        "networks": list(matrix.networks(range(GRAPHS // 4))),
        "graphs": list(matrix.random_graphs(seeds)),
    }


@pytest.mark.parametrize("kind", ["specs", "exports", "structures", "forms", "networks", "graphs"])
def test_what_builds_is_right_there(consumer, subjects, kind):
    if (consumer.name, kind) == ("opencv", "exports"):
        pytest.skip("OpenCV reads no SavedModel")
    outcomes = {
        s.name: (s, matrix.verdict(s, consumer, tries_refused=False)) for s in subjects[kind]
    }
    faults = {name: o for name, (s, o) in outcomes.items() if matrix.is_fault(s, consumer.name, o)}
    assert faults == {}
    assert any(outcome.verdict == "right" for _, outcome in outcomes.values())

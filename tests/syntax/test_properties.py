"""What holds for every spec. `tools/fuzz.py` runs the same for longer."""

import random

import pytest
from hypothesis import given, settings

from tests.syntax import awkward, mutations


def test_a_mutated_spec_builds_or_gets_diagnostics(tmp_path):
    texts, path, verdicts = mutations.prepare(tmp_path), tmp_path / "mutated.yaml", []
    for seed in range(300):
        text = mutations.mutated(texts[seed % len(texts)], random.Random(seed))
        path.write_text(text, encoding="utf-8")
        verdicts.append(mutations.builds_or_is_refused(path, (None, "cpu", "gpu")[seed % 3]))
    assert 10 < sum(verdicts) < 290


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("dumped") / "spec.yaml"


@settings(max_examples=60)
@given(spec=awkward.SPECS)
def test_dump_then_load_is_the_identity(path, spec):
    assert awkward.reloaded(spec, path) == spec


@pytest.mark.parametrize(
    ("text", "builds"),
    [
        ("outputs: $(None)", True),
        ("init: $(None)", True),
        ("nodes: {a: {op: NoOp, allow: $(None)}}", True),
        ("versions: {min_consumer: 2000000000}\nconstants: {c: 1}", False),
    ],
)
def test_what_longer_runs_found(tmp_path, text, builds):
    (path := tmp_path / "found.yaml").write_text(text)
    assert mutations.builds_or_is_refused(path) == builds

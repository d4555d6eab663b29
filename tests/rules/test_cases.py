"""Specs that carry their own verdicts: one mistake a file in cases/, many in families/."""

import re
from pathlib import Path

import pytest

import graphdsl

HERE = Path(__file__).parent
CASES = sorted((HERE / "cases").glob("*.yaml"))
FAMILIES = sorted((HERE / "families").glob("*.yaml"))


def verdicts(path, device):
    found = graphdsl.check(path, device=device)
    return {(d.line, d.severity) for d in found if not d.code.startswith("unused")}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case_gets_its_verdict_on_its_line(path):
    lines = path.read_text().splitlines()
    verdict = lines[0].removeprefix("# expect: ")
    marked = [number for number, line in enumerate(lines, 1) if line.endswith("# <- here")]
    if verdict != "error on cpu":
        assert verdicts(path, None) == verdicts(path, "cpu") == {(n, verdict) for n in marked}
        return
    assert verdicts(path, None) == verdicts(path, "gpu") == set()
    if path.stem == "conv3d-dilated":  # no rewrite cures this one
        assert verdicts(path, "cpu") == {(marked[0], "error")}
    else:
        assert verdicts(path, "cpu") == set()


@pytest.mark.parametrize("path", FAMILIES, ids=lambda path: path.stem)
def test_family_gets_exactly_its_marked_diagnostics(path):
    lines = path.read_text().splitlines()
    device = lines[0].removeprefix("# device: ")
    marks = (re.search(r"# (error|warning): (\S+)$", line) for line in lines)
    expected = [(number, *mark.groups()) for number, mark in enumerate(marks, 1) if mark]
    found = graphdsl.check(path, device=None if device == "none" else device)
    assert [(d.line, d.severity, d.code) for d in found] == expected


def test_wrong_length_of_params_points_at_the_field_and_gives_the_sum(tmp_path):
    path = tmp_path / "rnn.yaml"
    path.write_text(
        "inputs:\n"
        "  x: float32[time, batch, 40]\n"
        "  h: float32[3, batch, 256]\n"
        "  p: float32[10]\n"
        "nodes:\n"
        "  rnn:\n"
        "    op: CudnnRNN\n"
        "    input: x\n"
        "    input_h: h\n"
        "    input_c: h\n"
        "    params: p\n"
    )
    (found,) = graphdsl.check(path)
    # A buffer that a GPU saved for this network has 1,357,824 values, the last 6,144 biases.
    assert found.line == 11
    assert "1357824" in found.message
    assert "6144 biases" in found.message

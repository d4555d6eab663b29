"""Each spec in cases/ beside exactly what `graphdsl check` says of it.

After changing a message, run `python -m tests.errors.test_messages` and read the difference.
"""

import contextlib
import io
from pathlib import Path

import pytest

from graphdsl.cli.app import run

FOLDER = Path(__file__).parent / "cases"
CASES = sorted(FOLDER.glob("*.yaml"))


def check(case):
    with contextlib.chdir(FOLDER), contextlib.redirect_stderr(io.StringIO()) as text:
        return run(["check", "--strict", case.name]), text.getvalue()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_message(case):
    assert check(case) == (1, case.with_suffix(".txt").read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in CASES:
        path.with_suffix(".txt").write_text(check(path)[1], encoding="utf-8")

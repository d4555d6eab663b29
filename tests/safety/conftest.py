import json
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from graphdsl.cli import app


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Desk:
    """A working folder outside any git work tree, with a folder above it that is not its own."""

    def __init__(self, capfd):
        self._capfd = capfd

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
        return Path(name)

    def __call__(self, line):
        self._capfd.readouterr()
        return Done(app.run(shlex.split(line)), *self._capfd.readouterr())

    def ok(self, line):
        done = self(line)
        assert done.status == 0, done.err
        return done

    def refused(self, line, code):
        done = self(line)
        assert (done.status, f"error[{code}]" in done.err) == (1, True), done.err
        return done

    def results(self, line):
        return json.loads(self.ok(f"run {line} --json").out)

    def holds(self, path, secret):
        """True if any file at or under the path has these bytes."""
        found = [Path(path), *Path(path).rglob("*")]
        return any(secret in file.read_bytes() for file in found if file.is_file())


@pytest.fixture
def desk(tmp_path, monkeypatch, capfd):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Desk(capfd)

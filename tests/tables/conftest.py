import json
from pathlib import Path

import pytest

from graphdsl.cli import app

SPEC = """\
inputs: {x: "float32[batch, 2]", word: "string[batch]", n: "int32[batch]"}
nodes:
  total: sum(x, axis=1) + astype(n, "float32")
  twice: x * 2
  echo: {op: Identity, input: word}
outputs: [total, twice, echo]
"""


class Command:
    """Runs `graphdsl run` in this process, in a scratch folder."""

    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, data, *more, model="model.yaml"):
        status = app.run(["run", model, "--data", data, *map(str, more)])
        return status, *self._capfd.readouterr()

    def rows(self, *arguments, **options):
        status, out, err = self(*arguments, **options)
        assert status == 0, err
        return [json.loads(line) for line in out.split("\n") if line]

    def error(self, *arguments, **options):
        status, _, err = self(*arguments, **options)
        assert status == 1, err
        assert "error[internal]" not in err
        return err


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("model.yaml").write_text(SPEC)
    return Command(capfd)

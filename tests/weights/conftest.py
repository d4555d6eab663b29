import contextvars
import textwrap
from subprocess import CompletedProcess

import numpy as np
import pytest
from safetensors.numpy import save_file

import graphdsl
from graphdsl.cli import app


class Folder:
    """Writes specs and weights into the working folder."""

    def __init__(self, path):
        self.path = path

    def spec(self, text, name="spec.yaml"):
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return self.path / name

    def build(self, text, **options):
        return graphdsl.build(self.spec(text), **options)

    def save(self, name, arrays):
        arrays = {key: np.asarray(value, order="C") for key, value in arrays.items()}
        (self.path / name).parent.mkdir(exist_ok=True)
        if name.endswith(".npz"):
            np.savez(self.path / name, **arrays)
        else:
            save_file(arrays, self.path / name)
        return name

    def values(self, text, weights, **options):
        """Returns what each variable holds."""
        graph = self.build(text, **options)
        return graph.run({}, list(graph._model.variables), weights=weights)

    def errors(self, text, weights=None, **options):
        with pytest.raises(graphdsl.SpecError) as caught:
            self.build(text, **options).session(weights=weights).close()
        return caught.value.diagnostics


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, which has TensorFlow loaded already."""

    def run(*args):
        status = contextvars.copy_context().run(app.run, list(map(str, args)))
        return CompletedProcess(args, status, *capsys.readouterr())

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path)

import json
from pathlib import Path
from typing import NamedTuple

import pytest

from graphdsl.cli import app


class Done(NamedTuple):
    status: int
    out: str
    said: str


class Commands:
    """The command line, run in this process."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *words):
        self._capture.readouterr()
        status = app.run(list(map(str, words)))
        return Done(status, *self._capture.readouterr())

    def must(self, *words):
        done = self(*words)
        assert done.status == 0, done.said
        return done

    def refusal(self, *words):
        done = self(*words)
        assert done.status == 1, done
        return done.said

    def answers(self, model, *words, **feeds):
        fed = [word for name, value in feeds.items() for word in ("--feed", f"{name}={value}")]
        return json.loads(self.must("run", model, *words, *fed, "--json").out)


@pytest.fixture
def cli(capsys):
    return Commands(capsys)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def v1(tf):
    """TensorFlow 1's API, with a graph and a session of its own, and no functional control flow."""
    v1 = tf.compat.v1
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session():
        yield v1
    if was_v2:
        v1.enable_control_flow_v2()


@pytest.fixture
def session(v1):
    return v1.get_default_session()


@pytest.fixture
def write(v1):
    def write(graph_def=None, name="graph.pb"):
        graph_def = v1.get_default_graph().as_graph_def() if graph_def is None else graph_def
        Path(name).write_bytes(graph_def.SerializeToString())
        return name

    return write


@pytest.fixture
def served(tf):
    """Returns what TensorFlow's own loader answers for an export's only signature."""

    def served(base="served", **feeds):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            meta = v1.saved_model.load(session, ["serve"], f"{base}/1")
            (found,) = (s for key, s in meta.signature_def.items() if not key.startswith("__"))
            fetches = {key: info.name for key, info in found.outputs.items()}
            fed = {info.name: feeds[key] for key, info in found.inputs.items()}
            return {key: value.tolist() for key, value in session.run(fetches, fed).items()}

    return served


@pytest.fixture
def signature_of(tf):
    def signature_of(folder="served/1"):
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        saved = SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes())
        return saved.meta_graphs[0].signature_def["serving_default"]

    return signature_of

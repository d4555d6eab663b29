"""What the serving tests share."""

import textwrap
import threading
from contextlib import contextmanager

import httpx

from graphdsl import pipeline
from graphdsl.diagnostics import Report
from graphdsl.passes.cut import Selection
from graphdsl.serving import server
from graphdsl.serving.versions import Versions


def write_spec(folder, text, name="model.yaml"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def export(model, base, params=None, inputs=(), outputs=(), signature=None, **options):
    """The new version's folder, and the codes of the warnings."""
    from graphdsl.serving import export

    report, options["selection"] = Report(), Selection(inputs, outputs, signature)
    done = export.export(
        pipeline.read_unchecked(model, params or {}, report), base, report, **options
    )
    return done.path, [item.code for item in report.diagnostics]


def call(folder, signature="serving_default", **feeds):
    """Through the C loader."""
    from graphdsl.ir import arrays

    function = server.load(folder).functions[signature]
    assert set(function.inputs) == set(feeds)
    return function([arrays.convert(feeds[key], dtype) for key, dtype in function.inputs.items()])


@contextmanager
def serving(base, name="m", host="127.0.0.1"):
    """A client of a server on a free port of loopback. Its `told` lists the versions tried.

    The server is told that it listens on `host`.
    """
    told = []
    versions = Versions(base, server.load, lambda *event: told.append(event))
    running = server.Server(name, versions, host)
    with server.listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=running.run, args=(listener,), daemon=True)
        with httpx.Client(base_url=server.address(listener), trust_env=False, timeout=30) as client:
            thread.start()
            client.told = told
            try:
                yield client
            finally:
                running.stop()
                thread.join(30)

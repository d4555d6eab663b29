from __future__ import annotations

import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Report, SpecError
from graphdsl.diagnostics.waivers import allowing

if TYPE_CHECKING:
    from graphdsl.ir.devices import Device


def command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL_OR_DIR", help="Any model, or a folder of versions."),
    ],
    name: Annotated[
        str | None, typer.Option("--name", metavar="N", help="The model's name in URLs.")
    ] = None,
    host: Annotated[
        str, typer.Option("--host", metavar="H", help="Where to listen; there is no login.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", metavar="P", min=0, max=65535, help="0 takes any free one.")
    ] = 8501,
    device: options.RunOn = options.RunDevice.auto,
    weights: options.Weights = None,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Answer TensorFlow Serving's REST requests for a model.

    \b
    Examples:
      graphdsl serve models/digits
      graphdsl serve model.yaml --weights trained.npz --port 9000
    """
    if model.is_dir() and sets:
        raise typer.BadParameter("only a spec has params to set")
    if name == "":
        raise typer.BadParameter("a name cannot be empty", param_hint="--name")
    options.permit(allow)
    options.start(verbose, op_libraries)
    from urllib.parse import quote

    from graphdsl import pipeline
    from graphdsl.serving import server, versions

    report = Report()
    server.check_host(host, report)
    chosen = pipeline.choose_device(device.value, report)
    # uvicorn passes the signal on when it has stopped, and the temporary export must still go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        base = model
        if weights or not versions.is_served_as_it_is(model):
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="graphdsl-")))
            base = _exported(model, scratch, chosen, weights, sets, report)
        output.show(report.diagnostics)
        loaded = versions.Versions(base, partial(server.load, device=chosen), _announce)
        listener = cleanup.enter_context(server.listen(host, port))
        name = name or versions.model_name(base)
        url = f"{server.address(listener)}/v1/models/{quote(name, safe='')}"
        output.note(f"serving version {loaded.current.number} at {url}")
        if chosen == "gpu" or device is options.RunDevice.cpu:
            output.note(f"running on the {chosen.upper()}")
        server.Server(name, loaded, host).run(listener)


def _exported(
    path: Path,
    scratch: Path,
    device: Device,
    weights: list[str] | None,
    sets: list[str] | None,
    report: Report,
) -> Path:
    """Exports a model to `scratch`, so that what is served is what the real server would get."""
    from graphdsl import pipeline
    from graphdsl.ir.model import Purpose
    from graphdsl.serving.export import export
    from graphdsl.serving.versions import plain_name

    source = pipeline.read_unchecked(path, options.params(sets), report)
    base = scratch / plain_name(source.name)
    if remark := pipeline.initial_weights(source, source.roots(Purpose.SERVE), weights):
        output.note(remark)
    # This export stays on this machine, where `serve` runs whatever the model does.
    with allowing({"untrained-weights", "touches-files", "outside-op"}):
        export(source, base, report, weights=weights, device=device)
    return base


def _announce(number: int, error: SpecError | None) -> None:
    if error is None:
        output.note(f"serving version {number}")
    else:
        output.note(f"version {number} is broken, and is passed over:")
        output.show(error.diagnostics)

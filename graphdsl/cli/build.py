from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Report, counted


def command(
    spec: options.SpecPath,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--out", help="Where to write; .pbtxt is text. By default, SPEC's stem + .pb."
        ),
    ] = None,
    device: options.Device = None,
    freeze: Annotated[
        bool,
        typer.Option(
            "--freeze", help="Make variables constants, and keep only what the outputs need."
        ),
    ] = False,
    weights: options.Weights = None,
    strip_defaults: Annotated[
        bool,
        typer.Option(
            "--strip-defaults", help="Leave out attributes that have their default value."
        ),
    ] = False,
    sets: options.Sets = None,
    allow: options.Allow = None,
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Check a spec and write its GraphDef.

    \b
    Examples:
      graphdsl build model.yaml
      graphdsl build model.yaml --device cpu --set hidden=128 -o model.pbtxt
      graphdsl build model.yaml --freeze --weights trained.npz
    """
    if weights is not None and not freeze:
        message = "a GraphDef holds weights only with --freeze"
        raise typer.BadParameter(message, param_hint="--weights")
    out = out or spec.parent / f"{spec.stem}.pb"
    options.require_distinct(out, spec, weights)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl import emit, pipeline

    report = Report()
    params, chosen = options.params(sets), options.device_of(device)
    model = pipeline.build(spec, params, chosen, report, freeze, weights)
    output.show(report.diagnostics)
    emit.write(model.graph, out, strip_defaults)
    output.note(f"wrote {out} ({counted(len(model.graph.nodes), 'node')})")

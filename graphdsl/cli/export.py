from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output


def command(
    model: options.ModelPath,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="DIR", help="The folder of the model's versions.")
    ],
    weights: options.Weights = None,
    device: Annotated[
        options.BuildDevice,
        typer.Option("--device", case_sensitive=False, help="What the server will run it on."),
    ] = options.BuildDevice.cpu,
    version: Annotated[
        int | None,
        typer.Option("--version", metavar="N", min=0, help="By default, the next free number."),
    ] = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    optimize: Annotated[
        bool, typer.Option("--optimize/--no-optimize", help="Or keep the graph as it is written.")
    ] = True,
    consumer: options.For = None,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Write the SavedModel DIR/N, which TensorFlow Serving loads.

    \b
    Examples:
      graphdsl export model.yaml --weights trained.npz -o models/digits
      graphdsl export frozen.pb --input images --output logits -o models/frozen
    """
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import pipeline
    from graphdsl.diagnostics import Report
    from graphdsl.serving.export import export

    report = Report()
    exported = export(
        pipeline.read_unchecked(model, options.params(sets), report),
        out,
        report,
        weights=weights,
        device=options.device_of(device),
        version=version,
        selection=options.selection(inputs, outputs, signature),
        optimize=optimize,
        consumer=options.consumer_of(consumer),
    )
    output.show(report.diagnostics)
    output.note(f"wrote {exported.path}")
    print(exported.commands)

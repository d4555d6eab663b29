from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output


def command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A GraphDef, a SavedModel folder or a .meta file."),
    ],
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="SPEC.yaml", help="Where to write the spec.")
    ],
    allow: options.Allow = None,
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Turn an existing graph into a spec that can be edited and built again.

    Large tensors go into SPEC.tensors.npz, and a SavedModel's assets into SPEC.assets.

    \b
    Examples:
      graphdsl import frozen.pb -o model.yaml
      graphdsl import saved_model/ -o model.yaml
    """
    options.require_distinct(out, model)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl import importer
    from graphdsl.diagnostics import Report

    report = Report()
    written = importer.save(importer.import_model(model, report), out)
    output.show(report.diagnostics)
    output.note(f"wrote {', '.join(map(str, written))}")

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Diagnostic, Report


def command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A GraphDef, a SavedModel or a checkpoint."),
    ],
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="SPEC.yaml", help="Where to write the spec.")
    ],
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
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
      graphdsl import model.ckpt-40 --input batch --output logits -o model.yaml
    """
    options.require_distinct(out, model)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl import importer

    report = Report()
    imported = importer.import_model(model, report, options.selection(inputs, outputs, signature))
    written = importer.save(imported, out)
    output.show([*report.diagnostics, *(_on_their_lines(out, imported.faults))])
    output.note(f"wrote {', '.join(map(str, written))}")
    if imported.faults:
        output.note("TensorFlow refuses this graph: mend the spec, and `graphdsl check` it")


def _on_their_lines(spec: Path, faults: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Returns the faults as the written spec has them. They are warnings: the import is done."""
    if not faults:
        return []
    from graphdsl import pipeline

    errors = [item for item in pipeline.analyze(spec).diagnostics if item.severity == "error"]
    # The spec's own message for an unknown op would not tell of --op-library.
    unknown = next((item.hint for item in faults if item.code == "unknown-op"), None)
    errors = [replace(e, hint=unknown) if unknown and e.code == "unknown-op" else e for e in errors]
    return [replace(item, severity="warning") for item in errors or faults]

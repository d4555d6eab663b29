from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output


def command(
    model: options.ModelPath,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", help="Draw a picture: .svg or .png (with Graphviz), or .dot."),
    ] = None,
    whole: Annotated[
        bool, typer.Option("--all", help="List every node, variable and function.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the manifest: how to call the model.")
    ] = False,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Summarise a model, or draw it.

    \b
    Examples:
      graphdsl show frozen.pb
      graphdsl show model.yaml -o model.svg
    """
    if as_json and out is not None:
        raise typer.BadParameter("it is printed, and -o is for a picture", param_hint="--json")
    if out is not None:
        options.require_distinct(out, model)
        if out.suffix.lower() not in (".svg", ".png", ".dot"):
            raise typer.BadParameter("a picture ends in .svg, .png or .dot", param_hint="-o")
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import pipeline
    from graphdsl.diagnostics import Report
    from graphdsl.views import weight_files

    if out is None and weight_files.holds_only_weights(model):
        print(weight_files.shown(model, whole, as_json))
        return
    report = Report()
    opened = pipeline.open_model(model, options.params(sets), report)
    output.show(report.diagnostics)
    if as_json:
        from graphdsl.views.manifest import manifest

        print(manifest(opened), end="")
    elif out is None:
        from graphdsl.views.summary import summarise

        print("\n".join(summarise(opened, whole)))
    else:
        from graphdsl.views import picture

        picture.write(opened, out)
        output.note(f"wrote {out}")

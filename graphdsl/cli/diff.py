from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import counted


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="A spec, GraphDef or SavedModel folder.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, of any of these kinds.")],
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Say how two models differ in meaning. The exit status is 1 if they do.

    \b
    Examples:
      graphdsl diff frozen.pb edited.yaml
      graphdsl diff models/tagger/1 models/tagger/2
    """
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import formats, pipeline
    from graphdsl.views.model_difference import compare_models
    from graphdsl.views.node_roles import outputs_are_guessed

    specs = [path for path in (a, b) if formats.is_spec(path)]
    params = options.params(sets)
    if params and not specs:
        raise typer.BadParameter("only a spec has params to set", param_hint="--set")
    old, new = (pipeline.open_model(path, params if path in specs else None) for path in (a, b))
    one_is_bare = any(
        not (path in specs or path.is_dir() or model.startup_roots()) and outputs_are_guessed(model)
        for path, model in ((a, old), (b, new))
    )
    changes = list(compare_models(old, new, graphs_only=one_is_bare))
    for change in changes:
        print("\n".join(change.lines()))
    if changes:
        print(counted(len(changes), "difference"))
        raise typer.Exit(1)
    output.note("the graphs mean the same" if one_is_bare else "the models mean the same")

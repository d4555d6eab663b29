from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import counted

if TYPE_CHECKING:
    from graphdsl.views.difference import Change


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="A model, or a file of weights.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, of any of these kinds.")],
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Say how two models, or two files of weights, differ. The exit status is 1 if they do.

    \b
    Examples:
      graphdsl diff frozen.pb edited.yaml
      graphdsl diff models/tagger/1 models/tagger/2
      graphdsl diff before.safetensors after.npz
    """
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import formats, pipeline
    from graphdsl.formats.weight_stores import holds_only_weights
    from graphdsl.views import weight_files
    from graphdsl.views.model_difference import compare_models
    from graphdsl.views.node_roles import outputs_are_guessed

    if holds_only_weights(a) or holds_only_weights(b):
        if sets:
            raise typer.BadParameter("only a spec has params to set", param_hint="--set")
        _show(weight_files.compare(a, b), "the weights are the same")
        return
    specs = [path for path in (a, b) if formats.is_spec(path)]
    params = options.params(sets)
    if params and not specs:
        raise typer.BadParameter("only a spec has params to set", param_hint="--set")
    old, new = (pipeline.open_model(path, params if path in specs else None) for path in (a, b))
    one_is_bare = any(
        not (path in specs or path.is_dir() or model.startup_roots()) and outputs_are_guessed(model)
        for path, model in ((a, old), (b, new))
    )
    same = "the graphs mean the same" if one_is_bare else "the models mean the same"
    _show(compare_models(old, new, graphs_only=one_is_bare), same)


def _show(found: Iterable[Change], if_none: str) -> None:
    changes = list(found)
    for change in changes:
        print("\n".join(change.lines()))
    if changes:
        print(counted(len(changes), "difference"))
        raise typer.Exit(1)
    output.note(if_none)

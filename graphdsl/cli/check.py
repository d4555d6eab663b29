from enum import StrEnum
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Diagnostic, counted, rendering


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def command(
    specs: options.SpecPaths,
    device: options.Device = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    form: Annotated[
        Format, typer.Option("--format", help="json and github go to standard output.")
    ] = Format.text,
    sets: options.Sets = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Report every mistake that build would, and write nothing.

    \b
    Examples:
      graphdsl check model.yaml
      graphdsl check specs/*.yaml --device gpu --strict --format github
    """
    options.start(verbose, op_libraries)
    from graphdsl import api

    params, chosen = options.params(sets), options.device_of(device)
    found = list(
        dict.fromkeys(d for spec in specs for d in api.check(spec, params=params, device=chosen))
    )
    report(found, form)
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if form is Format.text and found:
        output.note("")
        output.note(f"{counted(errors, 'error')}, {counted(len(found) - errors, 'warning')}")
    raise typer.Exit(int(bool(errors or (strict and found))))


def report(found: list[Diagnostic], form: Format) -> None:
    if form is Format.json:
        print(rendering.as_json(found))
    elif form is Format.github:
        for diagnostic in found:
            print(rendering.as_github(diagnostic))
    else:
        output.show(found)

import json
from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Diagnostic, counted
from graphdsl.diagnostics.rendering import printable


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def command(
    specs: options.SpecPaths,
    device: options.Device = None,
    consumer: options.For = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    form: Annotated[
        Format, typer.Option("--format", help="json and github go to standard output.")
    ] = Format.text,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Report every mistake that build would, and write nothing.

    \b
    Examples:
      graphdsl check model.yaml
      graphdsl check model.yaml --for tflite
      graphdsl check specs/*.yaml --device gpu --strict --format github
    """
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import api

    params, chosen = options.params(sets), options.device_of(device)
    options.consumer_of(consumer)
    check = partial(api.check, params=params, device=chosen, consumer=consumer)
    reported = (diagnostic for spec in specs for diagnostic in check(spec))
    found = list(dict.fromkeys(reported))
    report(found, form)
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if form is Format.text and found:
        output.note("")
        output.note(f"{counted(errors, 'error')}, {counted(len(found) - errors, 'warning')}")
    raise typer.Exit(1 if errors or (strict and found) else 0)


def report(found: list[Diagnostic], form: Format) -> None:
    if form is Format.json:
        print(_as_json(found))
    elif form is Format.github:
        for diagnostic in found:
            print(_as_github(diagnostic))
    else:
        output.show(found)


def _as_json(diagnostics: Iterable[Diagnostic]) -> str:
    keys = ("file", "line", "column", "severity", "code", "message", "hint")
    return json.dumps([{key: getattr(d, key) for key in keys} for d in diagnostics], indent=2)


def _as_github(diagnostic: Diagnostic) -> str:
    def data(text: str) -> str:
        return printable(text).replace("%", "%25")

    def value(text: str) -> str:
        return data(text).replace(":", "%3A").replace(",", "%2C")

    place = f"file={value(diagnostic.file)}"
    if diagnostic.line:
        place += f",line={diagnostic.line},col={diagnostic.column}"
    notes = [f"{note.message} {note.span}" for note in diagnostic._notes]
    body = "%0A".join(data(part) for part in (diagnostic.message, *notes, diagnostic.hint) if part)
    return f"::{diagnostic.severity} {place},title={value(diagnostic.code)}::{body}"

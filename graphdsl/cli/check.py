import json
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Diagnostic, counted
from graphdsl.diagnostics.rendering import printable
from graphdsl.support import files, limits

STDIN = Path("<stdin>")


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def command(
    specs: Annotated[
        list[Path],
        typer.Argument(metavar="SPEC...", help="Specs, folders of them, or - for standard input."),
    ],
    device: options.Device = None,
    consumer: options.For = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Apply the fixes that are certain, in place.")
    ] = False,
    form: Annotated[
        Format, typer.Option("--format", help="json and github go to standard output.")
    ] = Format.text,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Report every mistake that build would.

    It takes no weights, so with --for it leaves untrained-weights to build.

    \b
    Examples:
      graphdsl check model.yaml
      graphdsl check model.yaml --fix
      graphdsl check model.yaml --for tflite
      graphdsl check specs --device gpu --strict --format github
    """
    is_piped = Path("-") in specs
    if is_piped and fix and (len(specs) > 1 or form is not Format.text):
        message = "with -, the fixed spec goes to standard output, so nothing else can"
        raise typer.BadParameter(message, param_hint="--fix")
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import api

    params, chosen = options.params(sets), options.device_of(device)
    options.consumer_of(consumer)
    check = partial(api.check, params=params, device=chosen, consumer=consumer)
    paths = [STDIN if spec == Path("-") else spec for spec in specs]

    def check_all() -> list[Diagnostic]:
        return list(dict.fromkeys(diagnostic for path in paths for diagnostic in check(path)))

    piped = {STDIN: sys.stdin.buffer.read(limits.FILE_BYTES + 1)} if is_piped else {}
    with files.unsaved(piped):
        found = _fix(check_all, piped.get(STDIN)) if fix else check_all()
    report(found, form)
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if form is Format.text and found:
        output.note("")
        output.note(f"{counted(errors, 'error')}, {counted(len(found) - errors, 'warning')}")
    raise typer.Exit(1 if errors or (strict and found) else 0)


def _fix(check: Callable[[], list[Diagnostic]], piped: bytes | None) -> list[Diagnostic]:
    from graphdsl.syntax import fixing

    if piped is None:
        fixed, found = fixing.fix_files(check)
    else:
        fixed, found, contents = fixing.fix(check, only=STDIN)
        sys.stdout.buffer.write(contents.get(files.real(STDIN), piped))
    for item in fixed:
        change = item.fix.title.removeprefix("Change ") if item.fix else ""
        output.note(f"{item.file}:{item.line}:{item.column}: fixed[{item.code}]: changed {change}")
    return found


def report(found: list[Diagnostic], form: Format) -> None:
    if form is Format.json:
        print(_as_json(found))
    elif form is Format.github:
        for diagnostic in found:
            print(_as_github(diagnostic))
    else:
        output.show(found)


def _as_json(diagnostics: Iterable[Diagnostic]) -> str:
    def record(diagnostic: Diagnostic) -> dict[str, Any]:
        keys = ("file", "line", "column", "severity", "code", "message", "hint")
        found = {key: getattr(diagnostic, key) for key in (*keys, "end_line", "end_column")}
        fix = diagnostic.fix
        return found | {"fix": fix and {"line": fix.line, "end_line": fix.line} | fix._asdict()}

    return json.dumps(list(map(record, diagnostics)), indent=2)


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

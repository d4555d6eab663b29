"""The `graphdsl` command, and what becomes of an error under any of its subcommands."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from graphdsl.cli import output
from graphdsl.diagnostics import SpecError, spec_error
from graphdsl.version import __version__

COMMANDS = (
    "init",
    "check",
    "build",
    "run",
    "test",
    "train",
    "export",
    "serve",
    "import",
    "show",
    "diff",
    "ops",
    "schema",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"graphdsl {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Write TensorFlow graphs as YAML; check, build, run and serve them.

    \b
    Examples:
      graphdsl init hello
      graphdsl run hello.yaml --random
      graphdsl build hello.yaml --device cpu
    """


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    # Plain help, since formatting it with rich would triple the time that it takes.
    app = typer.Typer(
        name="graphdsl",
        callback=_overview,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in names:
        module = f"graphdsl.cli.{name}{'_' * (name == 'import')}"
        if importlib.util.find_spec(module):
            app.command(name)(importlib.import_module(module).command)
    return app


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    try:
        make_app([arguments[0]] if arguments and arguments[0] in COMMANDS else COMMANDS)(
            arguments, "graphdsl"
        )
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except SpecError as error:
        output.show(error.diagnostics)
    except MemoryError:
        output.show(spec_error("out-of-memory", "there is not enough memory").diagnostics)
    except Exception as error:
        if "--verbose" in arguments:
            raise
        message = f"graphdsl itself failed: {type(error).__name__}: {error}"
        output.show(
            spec_error(
                "internal", message, "please report this, with what --verbose prints"
            ).diagnostics
        )
    return 1


def main() -> NoReturn:
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = status or 1
    # Taking down TensorFlow and a large graph in good order would only keep the user waiting.
    os._exit(status)

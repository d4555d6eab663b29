"""The `graphdsl` command, and how an error in any of its subcommands is reported."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import COMMANDS, output
from graphdsl.diagnostics import NOWHERE, SpecError, file_origin, spec_error, waivers
from graphdsl.support import files, guard
from graphdsl.version import __version__

if TYPE_CHECKING:
    from graphdsl.cli.supervisor import Crash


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
        module = "graphdsl.cli.import_" if name == "import" else f"graphdsl.cli.{name}"
        app.command(name)(importlib.import_module(module).command)
    return app


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    try:
        try:
            names = [arguments[0]] if arguments and arguments[0] in COMMANDS else COMMANDS
            with guard.guarding(guard.Guard()), waivers.allowing(()):
                make_app(names)(arguments, "graphdsl")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        pass  # the reader, such as `head`, has all that it wants
    except Exception as error:
        with suppress(OSError):
            output.show(_as_spec_error(error, "--verbose" in arguments).diagnostics)
    return 1


def _as_spec_error(error: Exception, verbose: bool) -> SpecError:
    if isinstance(error, SpecError):
        return error
    if isinstance(error, MemoryError):
        return spec_error("out-of-memory", "there is not enough memory")
    if isinstance(error, OSError) and error.errno in files.OUTPUT_ERRORS:
        return files.cannot_write(error.filename or "standard output", error)
    if verbose:
        import traceback

        traceback.print_exception(error)
    message = f"graphdsl itself failed: {type(error).__name__}: {error}"
    return spec_error("internal", message, "please report this, with what --verbose prints")


def report_crash(crash: Crash, arguments: Sequence[str]) -> int:
    """Reports it on the model that the command was given, in the format that it was asked for."""
    from graphdsl.cli import check

    name = arguments[0]
    command = typer.main.get_group(make_app([name])).commands[name]
    given = command.make_context(name, list(arguments[1:])).params
    models = given.get("specs") or [given.get("spec") or given.get("model") or ""]
    origin = file_origin(Path(models[0])) if len(models) == 1 and models[0] else NOWHERE
    found = crash.as_error(origin).diagnostics
    with suppress(OSError):
        check.report(found, check.Format(given["form"] if name == "check" else "text"))
        sys.stdout.flush()
    return 1

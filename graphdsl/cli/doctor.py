import json
from typing import Annotated

import typer

from graphdsl.cli import options
from graphdsl.diagnostics.rendering import printable


def command(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one object, for a bug report.")
    ] = False,
    timeout: Annotated[
        int | None,
        typer.Option(
            "--timeout",
            metavar="SECONDS",
            min=1,
            max=86400,
            help="For each case. By default 120, or an hour where kernels must be compiled.",
        ),
    ] = None,
    verbose: options.Verbose = False,
) -> None:
    """Show versions, GPUs and what is missing, and compare each GPU with the CPU.

    The exit status is 1 if a GPU is there and anything is wrong with it.

    \b
    Examples:
      graphdsl doctor
      graphdsl doctor --json
    """
    options.start(verbose, None)
    from graphdsl.doctor import report
    from graphdsl.engine import gpu_setup

    def say(text: str) -> None:
        if not as_json:
            print("\n".join(map(printable, text.split("\n"))), flush=True)

    setup = gpu_setup.diagnose()
    found, results = report.describe(setup), []
    say("\n".join(report.setup_lines(found)))
    for result in report.comparisons(setup, timeout):
        results.append(result)
        say(report.comparison_line(result))
    say(report.conclusion(results))
    is_sound = not setup.problems and all(result["verdict"] == "agrees" for result in results)
    if as_json:
        print(json.dumps(found | {"comparisons": results, "ok": is_sound}, indent=2))
    raise typer.Exit(int(not is_sound))

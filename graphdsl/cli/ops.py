from typing import Annotated

import typer

from graphdsl.cli import options


def command(
    word: Annotated[
        str, typer.Argument(metavar="[NAME_OR_WORD]", help="An op, or a part of a name.")
    ] = "",
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Show what an op does, with its fields and kernels; or search for ops.

    \b
    Examples:
      graphdsl ops Conv2D
      graphdsl ops pool
    """
    if op_libraries:
        options.start(verbose, op_libraries)
    from graphdsl.registry import describing

    print(describing.look_up(word))

import gc
from typing import Annotated

import typer

from graphdsl.cli import options


def command(
    device: options.Device = None,
    consumer: options.For = None,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # many editors give it
) -> None:
    """Serve an editor errors, shapes, completion and renaming, on standard input and output.

    \b
    Examples:
      graphdsl lsp
      graphdsl lsp --device gpu --allow unused-node
    """
    gc.enable()
    options.permit(allow)
    if consumer:
        options.consumer_of(consumer)
    if op_libraries:
        options.start(False, op_libraries)
    from graphdsl.lsp import requests, server

    libraries = tuple(path.absolute() for path in op_libraries or ())
    params, chosen = options.params(sets), options.device_of(device)
    settings = requests.Settings(params, chosen, consumer, tuple(allow or ()), libraries)
    raise typer.Exit(server.serve(settings))

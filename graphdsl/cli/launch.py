"""The process that a command runs in, and the slow things that it starts before anything else."""

from __future__ import annotations

import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from graphdsl.cli import COMMANDS

_WITHOUT_TENSORFLOW = ("init", "ops", "schema", "lsp")
_GRACEFUL = ("train", "serve")  # these may take their time over one Ctrl-C
_DERIVING = ("check", "build", "train", "show")
_GRADIENT_SECTION = re.compile(rb"(?m)^(training|gradients):")
_BYTES_TO_GLANCE_AT = 1 << 16


def main() -> NoReturn:
    _prepare_streams()
    arguments = sys.argv[1:]
    name = arguments[0] if arguments else None
    if name not in _GRACEFUL:
        gc.disable()  # a short command makes little garbage, and many nodes to walk in vain
    is_light = (
        name not in COMMANDS or name in _WITHOUT_TENSORFLOW or arguments[-1] in ("-h", "--help")
    )
    # Shutting down TensorFlow and freeing a large graph would only keep the user waiting.
    os._exit(_run(arguments) if is_light else _run_supervised(arguments))


def _run(arguments: Sequence[str]) -> int:
    from graphdsl.cli import app

    return app.run(arguments)


def _run_supervised(arguments: Sequence[str]) -> int:
    from graphdsl.cli.supervisor import supervise

    verbose = "--verbose" in arguments

    def work() -> int:
        from graphdsl.engine import loader

        loader.set_logging(verbose)
        with ExitStack() as cleanup:
            if _will_derive(arguments):
                from graphdsl.engine.autodiff import client

                cleanup.enter_context(client.head_start())
            loader.start_opening()
            return _run(arguments)

    ending = supervise(work, arguments[0] in _GRACEFUL, verbose)
    if isinstance(ending, int):
        return ending
    from graphdsl.cli import app

    return app.report_crash(ending, arguments)


def _will_derive(arguments: Sequence[str]) -> bool:
    """Guesses whether the command will need autodiff. A wrong guess costs only time."""
    if arguments[0] in _DERIVING and "--freeze" not in arguments:
        for word in arguments:
            if word.endswith((".yaml", ".yml")) and os.path.isfile(word):  # noqa: PTH113
                with suppress(OSError), open(word, "rb") as stream:  # noqa: PTH123
                    if _GRADIENT_SECTION.search(stream.read(_BYTES_TO_GLANCE_AT)):
                        return True
    return False


def _prepare_streams() -> None:
    """Points closed streams at the null device, and escapes what a stream cannot encode."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w" if number else "r"))
        elif number and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

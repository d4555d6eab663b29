"""Answers the server's requests, one at a time, until its standard input ends."""

from __future__ import annotations

import gc
import os
import pickle
import sys
from typing import Any

from graphdsl.diagnostics import SpecError, spec_error
from graphdsl.engine import loader
from graphdsl.lsp import requests


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print

    def receive() -> Any:
        header = sys.stdin.buffer.read(requests.LENGTH.size)
        if not header:
            os._exit(0)
        return pickle.loads(sys.stdin.buffer.read(*requests.LENGTH.unpack(header)))

    loader.set_logging(verbose=False)
    loader.start_opening()
    from graphdsl.lsp.worker import comparing, compiling

    loader.finish_opening()
    compiler = compiling.Compiler(receive())
    gc.freeze()  # or else each collection would walk every module
    gc.disable()
    while True:
        request = receive()
        reply: object
        try:
            if isinstance(request, requests.Check):
                reply = compiler.check(request)
            elif isinstance(request, requests.Compare):
                reply = comparing.compare(compiler, request)
            else:
                reply = compiler.shapes()
        except SpecError as error:
            reply = error
        except Exception as error:
            message = f"graphdsl itself failed: {type(error).__name__}: {error}"
            reply = spec_error("internal", message, "please report this")
        replies.write(requests.packed(reply))
        replies.flush()
        if not isinstance(request, requests.Check):
            gc.collect()  # only now, while nothing waits for it


if __name__ == "__main__":
    main()

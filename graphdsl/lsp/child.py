"""The server's end of a worker, which starts at the first request and again after a crash."""

from __future__ import annotations

import asyncio
import pickle
import re
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import IO, Any

from graphdsl.diagnostics import SpecError, spec_error
from graphdsl.lsp import requests
from graphdsl.support import workers

_FATAL_LINE = re.compile(workers.FATAL_LINE + "(.{1,300})")


async def _reply(process: Process) -> Any:
    assert process.stdout
    (size,) = requests.LENGTH.unpack(await process.stdout.readexactly(requests.LENGTH.size))
    return pickle.loads(await process.stdout.readexactly(size))


class Child:
    def __init__(self, settings: requests.Settings) -> None:
        self._settings = settings
        self._process: Process | None = None
        self._log: IO[bytes] | None = None
        self.is_warm = False  # it has loaded TensorFlow

    async def ask(self, request: object) -> Any:
        """Returns the reply, or raises SpecError. Cancelling this ends the process."""
        try:
            process = self._process or await self._start()
            assert process.stdin
            process.stdin.write(requests.packed(request))
            if not self.is_warm:
                await _reply(process)
                self.is_warm = True
            reply = await _reply(process)
        except (EOFError, OSError) as error:
            raise await self._crash(error) from None
        except asyncio.CancelledError:
            self.stop()
            raise
        if isinstance(reply, SpecError):
            raise reply
        return reply

    def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        if self._log:
            self._log.close()
        self._process, self._log, self.is_warm = None, None, False

    async def _start(self) -> Process:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # With -P, a file of the user's project is never imported in place of a module.
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.worker"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=self._log,
            env=workers.environment(),
        )
        assert self._process.stdin
        self._process.stdin.write(requests.packed(self._settings))
        return self._process

    async def _crash(self, error: Exception) -> SpecError:
        cause = f"its process could not be started: {error}"
        if self._process and self._log:
            status = await self._process.wait()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()
            if fatal := _FATAL_LINE.search(log):
                cause = fatal[1]
            elif status < 0:
                cause = signal.strsignal(-status) or f"signal {-status}"
            else:
                cause = log.rpartition("\n")[2][:300] or "it ended the process"
        self.stop()
        message = f"TensorFlow crashed: {cause[:1].lower()}{cause[1:]}"
        return spec_error("crashed", message, "the next edit is checked in a new process")

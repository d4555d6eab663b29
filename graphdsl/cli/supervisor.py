"""Running a command in a child process, which TensorFlow can crash and Ctrl-C can end at once.

The parent loads nothing heavy. It passes on signals and TensorFlow's own output, and afterwards
removes the temporary folders that the child could not.
"""

from __future__ import annotations

import _thread
import os
import re
import select
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl.diagnostics import Origin, SpecError, spec_error
from graphdsl.support import workers

INTERRUPTED = 130
_GRACE_SECONDS = 0.3
_FINISHED = b"finished"
_LOG_NOTICE = re.compile(rb"WARNING: All log messages before absl::.*\n?")
_FATAL_LINE = re.compile(workers.FATAL_LINE.encode() + b"|^terminate called ")
_TRACE_LINE = re.compile(r"(?m)^running (.+ \(\w+\).*)$")


class Crash(NamedTuple):
    signal: int | None  # None: native code called exit()
    fatal_log: str
    last_traced: str

    def as_error(self, origin: Origin) -> SpecError:
        last = f"the last node to start was {self.last_traced}" if self.last_traced else None
        if self.signal == signal.SIGKILL or "bad_alloc" in self.fatal_log:
            message = "graphdsl was killed, most likely for lack of memory"
            return spec_error("out-of-memory", message, last, origin)
        how = signal.strsignal(self.signal) if self.signal else "it ended the process"
        cause = self.fatal_log[:300] or how or f"signal {self.signal}"
        message = f"TensorFlow crashed: {cause[:1].lower()}{cause[1:]}"
        hint = "some ops do not check their inputs: `run --trace` finds the node"
        return spec_error(
            "crashed", message, last or f"{hint}, and --verbose shows the log", origin
        )


def supervise(work: Callable[[], int], graceful: bool, verbose: bool) -> int | Crash:
    """Returns the exit status or the crash. `graceful` work may take its time over one Ctrl-C."""
    status_pipe, log, parent_pipe = os.pipe(), os.pipe(), os.pipe()
    relayed = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*relayed, signal.SIGUSR1))
    pid = os.fork()
    child_ends = (status_pipe[1], log[1], parent_pipe[0])
    for end in child_ends if pid else (status_pipe[0], log[0], parent_pipe[1]):
        os.close(end)
    if not pid:
        try:
            _become_child(*child_ends, mask)
            status = work()
            os.write(status_pipe[1], _FINISHED)
            os._exit(status)
        finally:
            os._exit(INTERRUPTED)
    child = _Child(pid, graceful, verbose)
    for number in relayed:
        if signal.getsignal(number) is not signal.SIG_IGN or (graceful and number == signal.SIGINT):
            signal.signal(number, child.relay)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    *drafts, last = child.listen(status_pipe[0], log[0]).split(b"\0")
    for number in relayed:
        signal.signal(number, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for number in relayed:
        signal.signal(number, signal.SIG_DFL)
    _remove(map(os.fsdecode, drafts))
    if last == _FINISHED and status >= 0:
        return status
    if child.received or -status in relayed or status == INTERRUPTED:
        return 128 + (child.received[-1] if child.received else abs(status) % 128)
    fatal_log = child.fatal_log.decode(errors="replace").partition("\n***")[0]
    traced = _TRACE_LINE.findall(child.tail.decode(errors="replace")) or [""]
    return Crash(-status if status < 0 else None, " ".join(fatal_log.split()), traced[-1])


class _Child:
    def __init__(self, pid: int, graceful: bool, verbose: bool) -> None:
        self._pid, self._graceful, self._verbose = pid, graceful, verbose
        self.received: list[int] = []
        self.fatal_log = self.tail = b""
        self._dying = False

    def relay(self, number: int, _: object) -> None:
        is_again = number == signal.SIGINT and number in self.received
        self.received.append(number)
        os.kill(self._pid, signal.SIGUSR1 if number == signal.SIGINT else number)
        if is_again or not self._graceful:
            # Python cannot see a signal while TensorFlow is running.
            signal.signal(signal.SIGALRM, lambda *_: os.kill(self._pid, signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS)

    def listen(self, status_pipe: int, log: int) -> bytes:
        """Returns the child's status bytes once it ends. A grandchild may keep `log` open."""
        status, pipes = b"", [status_pipe, log]
        while ready := select.select(pipes, [], [], None if status_pipe in pipes else 0)[0]:
            for pipe in ready:
                if not (data := os.read(pipe, 1 << 16)):
                    pipes.remove(pipe)
                elif pipe == status_pipe:
                    status += data
                else:
                    self._pass_on(data)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return status

    def _pass_on(self, data: bytes) -> None:
        """Relays native output, such as a Print op's, but holds back a fatal log's stack trace."""
        shown = b"" if self._dying else data
        if self._dying:
            self.fatal_log += data
        elif fatal := _FATAL_LINE.search(data):
            shown, self.fatal_log, self._dying = data[: fatal.start()], data[fatal.end() :], True
        self.tail = (self.tail + shown)[-4096:]
        with suppress(OSError):
            sys.stderr.buffer.write(data if self._verbose else _LOG_NOTICE.sub(b"", shown))
            sys.stderr.flush()


def _become_child(status_pipe: int, log: int, parent_pipe: int, mask: Iterable[int]) -> None:
    drafts: list[str] = []

    def note_draft(event: str, args: tuple[Any, ...]) -> None:
        if event == "tempfile.mkdtemp":
            drafts.append(str(Path(args[0]).absolute()))
            os.write(status_pipe, os.fsencode(drafts[-1]) + b"\0")

    def end_with_parent() -> None:
        os.read(parent_pipe, 1)
        _remove(drafts)
        os._exit(1)

    # Python writes straight to the user, and native code through the parent.
    encoding = sys.stderr.encoding
    sys.stderr = os.fdopen(os.dup(2), "w", 1, encoding, "backslashreplace")
    os.dup2(log, 2)
    sys.addaudithook(note_draft)
    threading.Thread(target=end_with_parent, daemon=True).start()
    # A terminal sends SIGINT to both processes. So that it counts once, only the parent's does.
    signal.signal(signal.SIGUSR1, lambda *_: _thread.interrupt_main())
    signal.pthread_sigmask(signal.SIG_SETMASK, {*mask, signal.SIGINT})


def _remove(drafts: Iterable[str]) -> None:
    for draft in drafts:
        shutil.rmtree(draft, ignore_errors=True)

"""Finding the node at which TensorFlow crashed, by running the command again to no effect.

This time nodes are checked one by one, kernels run in turn and are logged, ops that write are left
out, and the process ends as soon as it would change a file or open a connection.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from graphdsl.cli.supervisor import Crash
from graphdsl.diagnostics import Diagnostic, Origin, quoted, spec_error
from graphdsl.ir import Graph, Node

_MOST_SECONDS = 120
_FAULTS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_CHANGES = (
    "os.mkdir", "os.rename", "os.remove", "os.rmdir", "socket.bind", "socket.connect",
    "socket.getaddrinfo",
)  # fmt: skip
_KERNEL_STARTS = re.compile(rb"\] Process node: \d+ step \S+ (\{\{node [^_}][^}]*\}\})")
# The log does not say which function a node is in, but it does show attributes.
_NUMBER = "_graphdsl_suspect"
_LOGGED_NUMBER = re.compile(rf"{_NUMBER}=(\d+)".encode())
_NEW_SUSPECT, _CRASHED = b"graphdsl: next\n", b"graphdsl: crashed\n"


def explain(crash: Crash, work: Callable[[], int] | None, origin: Origin) -> list[Diagnostic]:
    """`work` is the command, if it may be rehearsed. `origin` is blamed if no node can be."""
    if crash.signal == signal.SIGKILL or "bad_alloc" in crash.last_words:
        message = "graphdsl was killed, most likely for lack of memory"
        return spec_error("out-of-memory", message, None, origin).diagnostics
    return (work and _rehearse(crash, work)) or _diagnostics(crash, "", origin)


def _diagnostics(crash: Crash, place: str, origin: Origin) -> list[Diagnostic]:
    how = signal.strsignal(crash.signal) if crash.signal else "it ended the process"
    cause = crash.last_words[:300] or how or f"signal {crash.signal}"
    message = f"TensorFlow crashed{place}: {cause[:1].lower()}{cause[1:]}"
    hint = "some ops do not check their inputs: look at the shapes and values that this one gets"
    hint = hint if place else "--verbose shows TensorFlow's own log"
    return spec_error("crashed", message, hint, origin).diagnostics


def _rehearse(crash: Crash, work: Callable[[], int]) -> list[Diagnostic] | None:
    answers, answer = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        return None
    if not pid:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(min(_MOST_SECONDS, 20 + int(10 * crash.seconds)))
            _Rehearsal(crash, answer).prepare()
            work()
        finally:
            os._exit(0)
    os.close(answer)
    with os.fdopen(answers, "rb") as stream:
        data = stream.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else None


class _Rehearsal:
    def __init__(self, crash: Crash, answer: int) -> None:
        self._crash, self._answer = crash, answer
        self._graph: Graph | None = None
        self._checking: Node | None = None
        self._numbered: list[Node] = []

    def prepare(self) -> None:
        from graphdsl import running
        from graphdsl.engine import inference

        log, into_log = os.pipe()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for source, target in ((nowhere, 0), (nowhere, 1), (into_log, 2)):
            os.dup2(source, target)
        sys.stderr, sys.dont_write_bytecode = sys.stdout, True
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="0", TF_CPP_VMODULE="executor=1")
        inference.on_each_node, running.on_opening = self._on_node, self._on_opening
        # The handler runs on the thread that crashed. TensorFlow's calls leave the GIL free.
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._on_fault)
        for number in _FAULTS:
            ctypes.CDLL(None).signal(number, self._handler)
        threading.Thread(target=self._read, args=(log,), daemon=True).start()
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
        tempfile.gettempdir()  # which tries out a file, once
        sys.addaudithook(_end_before_a_change)

    def _on_node(self, graph: Graph, node: Node | None) -> None:
        self._graph, self._checking = graph, node
        os.write(2, _NEW_SUSPECT)

    def _on_opening(self, graph: Graph, options: Any) -> tuple[Graph, Any]:
        from graphdsl.engine.stand_ins import may_be_run_again

        if options.target:
            os._exit(0)
        self._on_node(graph, None)
        harmless = graph.copy()
        for body in harmless.bodies():
            for name, node in body.nodes.items():
                if not may_be_run_again(node):
                    # If something reads its outputs, TensorFlow refuses the graph, and that is all.
                    body.nodes[name] = replace(
                        node, op="NoOp", inputs=(), attrs={}, after=tuple(set(node.needs()))
                    )
                elif node.op != "Placeholder":
                    attrs = node.attrs | {_NUMBER: len(self._numbered)}
                    body.nodes[name] = replace(node, attrs=attrs)
                    self._numbered.append(node)
        return harmless, options._replace(inline=True, xla=False, as_written=True)

    def _on_fault(self, _: int) -> None:
        os.write(2, b"\n" + _CRASHED)
        threading.Event().wait()

    def _read(self, log: int) -> NoReturn:
        from graphdsl.engine.messages import named_node

        kernel, running = "", None
        with suppress(Exception):
            for line in os.fdopen(log, "rb"):
                if line == _CRASHED:
                    break
                if line == _NEW_SUSPECT:
                    kernel, running = "", None
                elif started := _KERNEL_STARTS.search(line):
                    kernel, number = started[1].decode(), _LOGGED_NUMBER.search(line)
                    running = self._numbered[int(number[1])] if number else None
            assert self._graph is not None
            # While checking, a kernel runs only to work out a constant.
            if node := running or named_node(self._graph, kernel) or self._checking:
                doing = "checking" if self._checking else "running"
                place = f" while {doing} {quoted(node.name)} ({node.op})"
                os.write(self._answer, pickle.dumps(_diagnostics(self._crash, place, node.origin)))
        os._exit(0)


def _end_before_a_change(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(args[0], str | Path) and args[2] & (os.O_WRONLY | os.O_RDWR):
        # Opening a folder to write makes a file with no name.
        if str(args[0]) != os.devnull and not Path(args[0]).is_dir():
            os._exit(0)
    elif event in _CHANGES:
        os._exit(0)


def _end_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        threading.Event().wait(0.1)
    os._exit(0)

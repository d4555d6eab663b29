"""The server process: a socket, uvicorn, and a thread that watches for new versions."""

from __future__ import annotations

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from graphdsl.diagnostics import NOWHERE, Report, quoted, spec_error
from graphdsl.engine.session import Options, has_gpu
from graphdsl.serving import hosts, rest
from graphdsl.serving.connections import Connection
from graphdsl.serving.servable import Servable
from graphdsl.serving.versions import Versions
from graphdsl.support import files

POLL_SECONDS = 1.0
_SHUTDOWN_SECONDS = 30
# Clients' pools reuse a connection for longer than uvicorn's own five seconds.
_KEEP_ALIVE_SECONDS = 75
_THREADS = min(32, (os.cpu_count() or 1) + 4)


def load(folder: Path) -> Servable:
    """Loads a version. Like the real server, it refuses a graph with a node that has no kernel."""
    options = Options(gpu=has_gpu(), placement="all", timeout_ms=round(rest.CALL_SECONDS * 1000))
    return Servable(folder, options, echo=True)


def check_host(host: str, report: Report) -> None:
    """Warns unless the host is loopback."""
    if not hosts.is_loopback(host):
        message = f"there is no authentication: anyone who can reach {quoted(host)} can call this"
        hint = "leave --host out to serve this machine only, or put a proxy that checks in front"
        report.warning("open-server", NOWHERE, message, hint)


def listen(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Port 0 is any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, ValueError) as error:
        reason = files.reason(error).partition(" (while")[0]
        message = f"cannot listen on port {port} of {quoted(host)}: {reason}"
        raise spec_error("cannot-listen", message, "choose another --port or --host") from None
    # Connections inherit this. Without it a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


class Server:
    def __init__(self, name: str, versions: Versions, host: str = "127.0.0.1") -> None:
        """`host` is what `listen` was given. Unless it is loopback, clients may use any name."""
        self._versions = versions
        self._pool = ThreadPoolExecutor(_THREADS, "model")
        config = uvicorn.Config(
            rest.Application(name, versions, self._pool, any_host=not hosts.is_loopback(host)),
            http=Connection,
            log_config=None,  # its own would close the handlers that the process has
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self, listener: socket.socket) -> None:
        """Serves until `stop`, Ctrl-C or SIGTERM, and then finishes the requests in flight."""
        stopped = threading.Event()

        def watch() -> None:
            while not stopped.wait(POLL_SECONDS):
                self._versions.refresh()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            self._uvicorn.run([listener])
        finally:
            stopped.set()
            watcher.join(_SHUTDOWN_SECONDS)
            self._pool.shutdown(wait=False, cancel_futures=True)

    def stop(self) -> None:
        self._uvicorn.should_exit = True

"""uvicorn's HTTP/1.1 connection, for two kinds of client that it would not answer."""

from __future__ import annotations

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _Parser(httptools.HttpRequestParser):
    """Stops at a request for an upgrade, and leaves it in `unread` as a plain request."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        self._connection, self.unread = connection, b""

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method, url, version = self.get_method(), self._connection.url, self.get_http_version()
            if method == b"CONNECT":
                raise httptools.HttpParserError("this is no proxy") from None
            lines = [b"%s %s HTTP/%s" % (method, url, version.encode())]
            lines += [b": ".join(h) for h in self._connection.headers if h[0] != b"upgrade"]
            self.unread = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])


class Connection(HttpToolsProtocol):
    """Declines an `Upgrade` without losing the body, and answers a client that half-closes.

    The parser takes all that follows the headers of such a request for the new protocol. So the
    request is parsed again, without its `Upgrade`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parser: _Parser = _Parser(self)

    def data_received(self, data: bytes) -> None:
        while data:
            super().data_received(data)
            data, self.parser.unread = self.parser.unread, b""
            if data:
                self.parser = _Parser(self)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Keeps the connection open until the reply is sent, if a whole request awaits one."""
        cycle = self.cycle
        if cycle is None or cycle.more_body or cycle.response_complete:
            return False
        cycle.keep_alive = False
        return True

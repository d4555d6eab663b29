"""TensorFlow Serving's REST routes for one model, as an ASGI application."""

from __future__ import annotations

import asyncio
import gzip
import io
import math
import re
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any
from urllib.parse import unquote

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from graphdsl.diagnostics import SpecError
from graphdsl.serving import hosts, json_tensors
from graphdsl.serving.rest_errors import RestError
from graphdsl.serving.versions import HIGHEST_VERSION, Current, Versions
from graphdsl.support import files

BODY_BYTES = 64 << 20
CALL_SECONDS = 30.0
_SEND_BYTES = 1 << 20

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>\d+)|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "GET": re.compile(_MODEL + r"(?:/(?P<method>metadata))?", re.ASCII | re.IGNORECASE),
    "POST": re.compile(_MODEL + r":(?P<method>predict|classify|regress)", re.ASCII | re.IGNORECASE),
}


class _Timer:
    """Times the model's part of a request, for another thread to read."""

    _deadline = math.inf

    def __enter__(self) -> None:
        self._deadline = time.monotonic() + CALL_SECONDS

    def __exit__(self, *_: object) -> None:
        self._deadline = math.inf

    def seconds_left(self) -> float:
        return min(CALL_SECONDS, self._deadline - time.monotonic())


class Application:
    """The routes. All work on a body, its JSON included, is done in `pool`, off the event loop."""

    def __init__(self, name: str, versions: Versions, pool: Executor, any_host: bool) -> None:
        self._name, self._versions, self._pool, self._any_host = name, versions, pool, any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, body = 200, await self._respond(Request(scope, receive))
        except RestError as error:
            status, body = error.status, json_tensors.dump({"error": error.message})
        except ClientDisconnect:
            return
        except Exception as error:
            message = f"Internal error: {type(error).__name__}. The server's log has the reason."
            await _reply(send, 500, json_tensors.dump({"error": message}))
            raise
        await _reply(send, status, body)

    async def _respond(self, request: Request) -> bytes:
        if not self._any_host:
            hosts.refuse_web_pages(request.scope["headers"])
        verb, path = request.method, request.scope["raw_path"].decode("latin-1")
        if query := request.scope["query_string"]:  # the real server's routes must match it too
            path += "?" + query.decode("latin-1")
        route = _ROUTES[verb].fullmatch(path) if verb in _ROUTES else None
        if route is None and not path.startswith("/v1/"):
            raise RestError("Not Found", 404)
        if route is None:
            raise RestError(f"Malformed request: {verb} {path}")
        name, method = unquote(route["name"]), (route["method"] or "").lower()
        number = None if route["version"] is None else _version(route["version"])
        if route["label"] is not None:
            raise RestError(f"Unrecognized servable version label: {unquote(route['label'])}")
        if not method:
            return json_tensors.dump({"model_version_status": self._status(name, number)})
        if method == "metadata":
            return json_tensors.dump(self._metadata(name, number))
        body = await _read_body(request)
        is_gzip = "gzip" in request.headers.get("content-encoding", "")

        def work(timer: _Timer) -> bytes:
            servable = self._find(name, number).servable
            return servable.respond(method, _decompressed(body) if is_gzip else body, timer)

        return await self._in_pool(work)

    async def _in_pool(self, work: Callable[[_Timer], bytes]) -> bytes:
        """Gives up on time even where TensorFlow, which cancels only between ops, does not."""
        timer, loop = _Timer(), asyncio.get_running_loop()
        alarm: asyncio.TimerHandle

        def check() -> None:
            nonlocal alarm
            if (seconds := timer.seconds_left()) > 0:
                alarm = loop.call_later(seconds, check)
            else:
                limit.reschedule(0)

        alarm = loop.call_later(CALL_SECONDS, check)
        try:
            async with asyncio.timeout(None) as limit:
                return await loop.run_in_executor(self._pool, work, timer)
        except TimeoutError:
            message = f"Timed out: the model took more than {CALL_SECONDS:g} seconds"
            raise RestError(message, 504) from None
        finally:
            alarm.cancel()

    def _find(self, name: str, number: int | None) -> Current:
        current = self._versions.current
        if name != self._name or number not in (None, current.number):
            wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
            raise RestError(f"Servable not found for request: {wanted}", 404)
        return current

    def _metadata(self, name: str, number: int | None) -> dict[str, Any]:
        number, servable = self._find(name, number)
        return {
            "model_spec": {"name": name, "signature_name": "", "version": str(number)},
            "metadata": {"signature_def": {"signature_def": servable.signature_defs}},
        }

    def _status(self, name: str, wanted: int | None) -> list[dict[str, Any]]:
        states = {number: _state("END", error) for number, error in self._versions.ended.items()}
        states[self._versions.current.number] = _state("AVAILABLE", None)
        if name != self._name or wanted not in (None, *states):
            which = "any versions" if wanted is None else f"version {wanted}"
            raise RestError(f"Could not find {which} of model {name}", 404)
        numbers = sorted(states, reverse=True) if wanted is None else [wanted]
        return [{"version": str(number), **states[number]} for number in numbers]


async def _reply(send: Send, status: int, body: bytes) -> None:
    """Sends the body in parts, since the connection copies all that it cannot send at once."""
    headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    for start in range(0, len(body), _SEND_BYTES):
        end = start + _SEND_BYTES
        await send(
            {"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)}
        )


def _version(digits: str) -> int:
    if len(digits) > 100 or int(digits) > HIGHEST_VERSION:
        raise RestError(f"Failed to convert version: {digits} to numeric.")
    return int(digits)


def _state(state: str, error: SpecError | None) -> dict[str, Any]:
    # The error's own message may hold a path.
    message = "This version cannot be loaded. The server's log has the reason." if error else ""
    status = {"error_code": "UNKNOWN" if error else "OK", "error_message": message}
    return {"state": state, "status": status}


async def _read_body(request: Request) -> bytes:
    """Reads the body within the limit. The middleware wraps only this, as its 413 is not JSON."""
    found = []

    async def read(scope: Scope, receive: Receive, _: Send) -> None:
        found.append(await Request(scope, receive).body())

    async def refuse(_: Message) -> None:
        raise _too_large()

    await RequestBodyLimitMiddleware(read, BODY_BYTES)(request.scope, request.receive, refuse)
    return found[0]


def _decompressed(body: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(body)) as stream:
            data = stream.read(BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RestError(f"The request body is not the gzip that its header says: {error}") from None
    if len(data) > BODY_BYTES:
        raise _too_large()
    return data


def _too_large() -> RestError:
    limit = files.human_size(BODY_BYTES)
    return RestError(f"The request body is larger than the limit of {limit}", 413)

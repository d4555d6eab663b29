"""TensorFlow Serving's REST routes for one model, as an ASGI application."""

from __future__ import annotations

import asyncio
import re
from concurrent.futures import Executor
from typing import Any
from urllib.parse import unquote

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from graphdsl.diagnostics import SpecError
from graphdsl.serving import json_tensors
from graphdsl.serving.rest_errors import RestError
from graphdsl.serving.versions import HIGHEST_VERSION, Current, Versions
from graphdsl.support import files

BODY_BYTES = 64 << 20

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>\d+)|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "GET": re.compile(_MODEL + r"(?:/(?P<method>metadata))?", re.ASCII | re.IGNORECASE),
    "POST": re.compile(_MODEL + r":(?P<method>predict|classify|regress)", re.ASCII | re.IGNORECASE),
}


class Application:
    """The routes. All work on a body, its JSON included, is done in `pool`, off the event loop."""

    def __init__(self, name: str, versions: Versions, pool: Executor) -> None:
        self._name, self._versions, self._pool = name, versions, pool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, body = 200, await self._respond(Request(scope, receive))
        except RestError as error:
            status, body = error.status, json_tensors.dump({"error": error.message})
        except ClientDisconnect:
            return
        except Exception as error:
            message = f"Internal error: {files.reason(error)}"
            await _json(500, json_tensors.dump({"error": message}))(scope, receive, send)
            raise
        await _json(status, body)(scope, receive, send)

    async def _respond(self, request: Request) -> bytes:
        verb, path = request.method, request.scope["raw_path"].decode("latin-1")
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
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._pool, self._call_model, name, number, method, body)

    def _call_model(self, name: str, number: int | None, method: str, body: bytes) -> bytes:
        return self._find(name, number).servable.respond(method, body)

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


def _json(status: int, body: bytes) -> Response:
    return Response(body, status, media_type="application/json")


def _version(digits: str) -> int:
    if len(digits) > 100 or int(digits) > HIGHEST_VERSION:
        raise RestError(f"Failed to convert version: {digits} to numeric.")
    return int(digits)


def _state(state: str, error: SpecError | None) -> dict[str, Any]:
    message = error.diagnostics[0].message if error else ""
    status = {"error_code": "UNKNOWN" if error else "OK", "error_message": message}
    return {"state": state, "status": status}


async def _read_body(request: Request) -> bytes:
    """Reads the body within the limit. The middleware wraps only this, as its 413 is not JSON."""
    found = []

    async def read(scope: Scope, receive: Receive, _: Send) -> None:
        found.append(await Request(scope, receive).body())

    async def refuse(_: Message) -> None:
        limit = files.human_size(BODY_BYTES)
        raise RestError(f"The request body is larger than the limit of {limit}", 413)

    await RequestBodyLimitMiddleware(read, BODY_BYTES)(request.scope, request.receive, refuse)
    return found[0]

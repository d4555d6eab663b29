"""A request that fails, and the HTTP status that TensorFlow Serving gives it."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from graphdsl.engine.capi import TensorFlowError

# An absolute path that is no device's name, or any path with the system's reason after it.
_PATH = re.compile(
    r"(?<![\w)\]}])/(?!(?:job|replica|task|device|cpu|gpu|CPU|GPU):)[^\s/]|\b[A-Za-z]:\\"
    r"|; (?:No such file|Permission denied|Is a directory|Not a directory|File |Read-only)"
)
_NODE = re.compile(r"\[\[\{\{node (\w[\w./>-]*)\}\}\]\]\s*$")

_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class RestError(Exception):
    """A failed request. Its message begins as the real server's does, if clients might match it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.message, self.status = message, status

    @classmethod
    def of(cls, error: TensorFlowError, folder: Path) -> RestError:
        """Returns the reply to a failed call of the model in `folder`.

        A message that holds a path goes only to the log, all of it: a path's end cannot be told.
        """
        message = error.message
        if str(folder) in message or _PATH.search(message):
            logging.getLogger(__name__).error("a request failed: %r", message)
            node = _NODE.search(message)
            where = f" at the node {node[1]}" if node else ""
            message = f"{error.code}{where}. The reason names a file, and is in the server's log."
        return cls(message, _HTTP_STATUS.get(error.code, 500))

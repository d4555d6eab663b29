"""A request that fails, and the HTTP status that TensorFlow Serving gives it."""

from __future__ import annotations

from graphdsl.engine.capi import TensorFlowError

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
    def of(cls, error: TensorFlowError) -> RestError:
        return cls(error.message, _HTTP_STATUS.get(error.code, 500))

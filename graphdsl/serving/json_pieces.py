"""JSON of any size, read and written a piece at a time by Python's own codec.

In one call, the codec would make an object of every number, at up to fifty times the size of the
text, and no other thread could run until it had.
"""

from __future__ import annotations

import io
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from graphdsl.ir.graph import as_bytes, as_text
from graphdsl.serving.rest_errors import RestError

WHOLE_BYTES = 1 << 19  # text up to this size is read in one call
PIECE_BYTES = 1 << 15
_DEEPEST = 64
_TOO_DEEP = "JSON Parse error: a list is too deep, or a number too long"

_BLANK, _STRING = rb"[ \t\r\n]*+", rb'"(?:[^"\\]++|\\.)*+"'
_BLANKS = re.compile(_BLANK)
_KEY = re.compile(_BLANK + b"(?:" + _STRING + _BLANK + b":" + _BLANK + b")?")
_SCALAR = re.compile(b"(?:" + _STRING + rb"|[-+.\w]*+)" + _BLANK)
_CLOSERS = {b"[": b"]", b"{": b"}"}
_DEPTH_CHANGE = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


class NonFinite(float):
    """`NaN` or `Infinity` as written. A plain float that is infinite was a number too large."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class LongList:
    """A list whose items are made only as they are needed.

    `pieces` yields at least one list. An item that is or holds a LongList is alone in its piece.
    """

    length: int
    pieces: Callable[[], Iterator[list[Any]]]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.pieces())

    def __str__(self) -> str:
        return "a list"


LISTS = (list, LongList)

_READER = json.JSONDecoder(parse_constant=NonFinite)
_CHECKER = json.JSONDecoder(parse_float=len)  # quicker, where the values are not wanted
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def pieces(items: list[Any] | LongList) -> Iterator[list[Any]]:
    return items.pieces() if isinstance(items, LongList) else iter([items])


def _let_others_run() -> None:
    """Gives up the GIL. NumPy's short releases restart a thread's wait for it, without end."""
    time.sleep(1e-6)


def decode(data: bytes) -> Any:
    """Returns the first value in `data`, where any list may be a LongList. Raises RestError."""
    start = _skip(_BLANKS, data, 0)
    if start == len(data):
        raise RestError("JSON Parse error: The document is empty")
    if len(data) <= WHOLE_BYTES or data[start : start + 1] not in _CLOSERS:
        return _decode(_READER, data[start:], start)
    return _scan(data, start, 0)[0]()


def _decode(decoder: json.JSONDecoder, data: bytes, offset: int) -> Any:
    try:
        return decoder.raw_decode(as_text(data))[0]
    except json.JSONDecodeError as error:
        problem = error.msg.replace("Expecting value", "Invalid value").removesuffix(" at")
        raise _parse_error(problem, offset + len(as_bytes(error.doc[: error.pos]))) from None
    except (RecursionError, ValueError):
        raise RestError(_TOO_DEEP) from None


def _parse_error(problem: str, offset: int) -> RestError:
    return RestError(f"JSON Parse error: {problem}. at offset: {offset}")


def _skip(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start


def _scan(data: bytes, first: int, depth: int) -> tuple[Callable[[], Any], int]:
    """Checks the list or object at `first`. Returns a function that reads it, and where it ends."""
    if depth == _DEEPEST:
        raise RestError(_TOO_DEEP)
    opener = data[first : first + 1]
    closer, is_list = _CLOSERS[opener], opener == b"["

    def piece(start: int, stop: int, inner: Any, decoder: json.JSONDecoder = _READER) -> Any:
        _let_others_run()
        text = b"".join([opener, memoryview(data)[start:stop], b"[]" if inner else b"", closer])
        items = _decode(decoder, text, start - 1)
        if inner and decoder is _READER:
            return [inner()] if is_list else dict.fromkeys(items, inner())
        return items

    parts: list[Callable[[], Any]] = []
    length, end, mark = 0, first, b","
    while mark == b",":
        start, inner = end + 1, None
        stop = end = start + _whole_items(data[start : start + PIECE_BYTES])
        if end < start:
            stop = _skip(_BLANKS if is_list else _KEY, data, start)
            if data[stop : stop + 1] in _CLOSERS:
                inner, end = _scan(data, stop, depth + 1)
                end = _skip(_BLANKS, data, end)
            else:
                stop = end = _skip(_SCALAR, data, stop)
        count, mark = len(piece(start, stop, inner, _CHECKER)), data[end : end + 1]
        if not count and (parts or mark != closer):
            raise _parse_error("Invalid value", end)
        if mark not in (b",", closer):
            raise _parse_error("Expecting ',' delimiter", end)
        parts.append(partial(piece, start, stop, inner))
        length += count
    if is_list:
        return partial(LongList, length, lambda: (part() for part in parts)), end + 1
    return lambda: {key: value for part in parts for key, value in part().items()}, end + 1


def _whole_items(text: bytes) -> int:
    """Returns the offset of the comma or bracket after the last whole item in `text`, or -1."""
    codes = np.frombuffer(text.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    changes, commas = np.frombuffer(text.translate(_DEPTH_CHANGE), np.int8), codes == ord(",")
    if b'"' in text:
        outside = ~np.logical_xor.accumulate(codes == ord('"'))
        changes, commas = changes * outside, commas & outside
    depths = changes.cumsum(dtype=np.int32)
    ends = np.flatnonzero(depths < 0)[:1].tolist()
    return int(max(ends or np.flatnonzero(commas & (depths == 0))[-1:].tolist(), default=-1))


def encode(value: Any) -> bytes:
    """Returns the JSON of a value, in which any list may be a LongList."""
    out = io.BytesIO()
    for text in _texts(value):
        out.write(text.encode("utf-8", "replace"))  # a message may repeat what was not UTF-8
    return out.getvalue()


def _texts(value: Any, brackets: bool = True) -> Iterator[str]:
    if isinstance(value, LongList):
        opener, parts = "[", (_texts(piece, False) for piece in value.pieces())
    elif (text := _plain(value)) is not None:
        yield text if brackets else text[1:-1]
        return
    elif isinstance(value, dict):
        opener, parts = "{", (_member(*item) for item in value.items())
    else:
        opener, parts = "[", (_texts(item) for item in value)
    yield opener * brackets
    for index, part in enumerate(parts):
        _let_others_run()
        yield ", " if index else ""
        yield from part
    yield ("]" if opener == "[" else "}") * brackets


def _member(key: str, value: Any) -> Iterator[str]:
    yield f"{_encode(key)}: "
    yield from _texts(value)


def _plain(value: Any) -> str | None:
    """Returns the JSON of a value, or None if it holds a LongList."""
    try:
        return _encode(value)
    except TypeError:
        return None

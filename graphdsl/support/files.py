"""Reading and writing files: failures become diagnostics, and a write is all or nothing."""

from __future__ import annotations

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from graphdsl.diagnostics import SpecError, file_origin, spec_error
from graphdsl.support import guard

StrPath = str | os.PathLike[str]
OUTPUT_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)

_unsaved: ContextVar[Mapping[Path, bytes] | None] = ContextVar("unsaved", default=None)


@contextmanager
def unsaved(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Within the block, these contents are read in place of their files, which need not exist."""
    token = _unsaved.set({**(_unsaved.get() or {}), **{real(p): d for p, d in contents.items()}})
    try:
        yield
    finally:
        _unsaved.reset(token)


def _unsaved_content(path: StrPath) -> bytes | None:
    contents = _unsaved.get()
    return contents.get(real(path)) if contents and "\0" not in str(path) else None


def is_unsaved(path: StrPath) -> bool:
    return _unsaved_content(path) is not None


def exists(path: StrPath) -> bool:
    """True for a regular file, saved or not."""
    return Path(path).is_file() or is_unsaved(path)


def real(path: StrPath) -> Path:
    """Returns the absolute path with its links resolved. A loop of links is no error."""
    return Path(os.path.realpath(path))


NOT_FOR_ARRAYS = (".json", ".npy", ".yaml", ".pb", ".txt", ".csv", ".pt", ".pth", ".keras", ".h5")


def read_bytes(path: StrPath, limit: int) -> bytes:
    guard.note_read(path)
    if (content := _unsaved_content(path)) is not None and len(content) <= limit:
        return content
    try:
        with Path(path).open("rb") as stream:
            size = len(content) if content else os.fstat(stream.fileno()).st_size
            # A pipe or a device has no size, so it is read up to the limit.
            data = b"" if size > limit else stream.read() if size else stream.read(limit + 1)
    except (OSError, ValueError) as error:
        message = f"cannot read the file: {reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(path)) from None
    if max(size, len(data)) > limit:
        message = f"the file is larger than the limit of {human_size(limit)}"
        raise spec_error("limit", message, None, file_origin(path))
    return data


class Drafts:
    """Files that are written aside, and take their places together if the guard lets each."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._written: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, path: StrPath, is_source: bool | None = None) -> Iterator[BinaryIO]:
        """Yields the stream of one file. `is_source` is as for `guard.require_replaceable`."""
        target = Path(path)
        try:
            if target.exists() and not target.is_file():
                # Renaming over a device or a pipe, such as /dev/stdout, would destroy it.
                with target.open("wb") as stream:
                    yield stream
                return
            guard.require_unread(target)
            draft = self._cleanup.enter_context(draft_in(target.resolve().parent))
            with draft.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            guard.require_replaceable(target, draft, is_source)
            if target.exists():
                shutil.copymode(target, draft)
        except OSError as error:
            raise cannot_write(path, error) from None
        self._written.append((draft, target))

    def publish(self) -> None:
        for draft, target in self._written:
            try:
                draft.replace(target.resolve())
            except OSError as error:
                raise cannot_write(target, error) from None


@contextmanager
def together() -> Iterator[Drafts]:
    """Yields drafts that replace their files, in order, if the block succeeds, and else none."""
    with ExitStack() as cleanup:
        yield (drafts := Drafts(cleanup))
        drafts.publish()


@contextmanager
def replacing(path: StrPath, is_source: bool | None = None) -> Iterator[BinaryIO]:
    """Yields a stream that replaces `path` if the block succeeds, and else leaves it untouched."""
    with together() as drafts, drafts.open(path, is_source) as stream:
        yield stream


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yields a hidden path to write and then rename into `folder`. If left, it is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.absolute()) as scratch:
        yield Path(scratch, "draft")


def decode(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def shown(path: Path) -> str:
    """Returns the path relative to the working directory, if it lies inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def cannot_write(path: StrPath, error: OSError) -> SpecError:
    return spec_error("cannot-write", f"cannot write: {reason(error)}", None, file_origin(path))


def reason(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text[:1].lower() + text[1:]


def human_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"

"""Reading and writing files: failures become diagnostics, and a write is all or nothing."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphdsl.diagnostics import SpecError, file_origin, spec_error

StrPath = str | os.PathLike[str]

# A file or folder with such a name is unfinished, and is removed if its command crashes.
DRAFT_NAME = re.compile(r"\.draft-[0-9a-f]{8}")


def read_bytes(path: StrPath, limit: int) -> bytes:
    try:
        with Path(path).open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            # A pipe or a device has no size, so it is read up to the limit.
            data = b"" if size > limit else stream.read() if size else stream.read(limit + 1)
    except (OSError, ValueError) as error:
        message = f"cannot read the file: {reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(path)) from None
    if max(size, len(data)) > limit:
        message = f"the file is larger than the limit of {human_size(limit)}"
        raise spec_error("limit", message, None, file_origin(path))
    return data


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A stream that becomes `path` when the block ends well; otherwise `path` is untouched."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            # Renaming over a device or a pipe, such as /dev/stdout, would destroy it.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".draft-{os.urandom(4).hex()}")
        try:
            with draft.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def shown(path: Path) -> str:
    """A path as the user would type it here."""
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

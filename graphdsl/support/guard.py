"""Which files a command has read, and so which it may replace.

Every read of a user's file is noted here, and every write asks here first. The guard of the
running command, or of a `Graph`, is kept in a context variable.
"""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from graphdsl.diagnostics import file_origin, spec_error

_SOURCE_ENDINGS = (".yaml", ".yml", ".json", ".tensors.npz", "saved_model.pb", "saved_model.pbtxt")


@dataclass
class Guard:
    read: set[Path] = field(default_factory=set)  # absolute
    force: bool = False  # a spec, or a file that belongs to one, may be changed


_current: ContextVar[Guard | None] = ContextVar("guard", default=None)


def current() -> Guard:
    return _current.get() or Guard()


@contextmanager
def guarding(guard: Guard) -> Iterator[Guard]:
    token = _current.set(guard)
    try:
        yield guard
    finally:
        _current.reset(token)


def note_read(path: str | os.PathLike[str]) -> None:
    """Notes a file, or a folder of them, that the result is made from."""
    current().read.add(Path(path).absolute())


def was_read(target: Path) -> bool:
    """True if an existing file was read, under any of its names, or lies in a folder that was."""
    if not target.is_file():
        return False
    for path in current().read:
        with suppress(OSError, ValueError):
            if target.samefile(path) or target.resolve().is_relative_to(path.resolve()):
                return True
    return False


def require_unread(target: Path) -> None:
    if was_read(target):
        message = "this file is an input, and would be overwritten"
        raise spec_error("would-overwrite", message, "write to another", file_origin(target))


def require_replaceable(
    target: Path, draft: Path | None = None, is_source: bool | None = None
) -> None:
    """Raises unless `draft`, or else any new content, may take the place of `target`.

    A source is what people edit, or what cannot be made again. By default its name tells.
    """
    require_unread(target)
    if is_source is None:
        is_source = any(
            p.name.lower().endswith(_SOURCE_ENDINGS) for p in (target, target.resolve())
        )
    if not is_source or current().force or not target.is_file():
        return
    if target.stat().st_size and not (draft and filecmp.cmp(target, draft, shallow=False)):
        message = "this file exists, and what it holds would be lost"
        hint = "write to another, or replace it with --force"
        raise spec_error("would-overwrite", message, hint, file_origin(target))

"""The numbered folders of a model, of which the highest that loads is served."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graphdsl.diagnostics import SpecError, file_origin, spec_error
from graphdsl.serving.servable import Servable
from graphdsl.support import files

HIGHEST_VERSION = 2**63 - 1

# Told the number of each version that is tried, and why it failed if it did.
Listener = Callable[[int, SpecError | None], None]


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("saved_model.pb", "saved_model.pbtxt"))


def number_of(folder: Path) -> int | None:
    name = folder.name
    return int(name) if name.isascii() and name.isdecimal() else None


def numbered(base: Path) -> dict[int, Path]:
    """Returns the versions by number, which may have leading zeros. Raises OSError."""
    found = ((number_of(entry), entry) for entry in sorted(base.iterdir()))
    return {number: entry for number, entry in found if number is not None}


def plain_name(name: str) -> str:
    """Returns a model's name as it can stand in a URL and in a container's path."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name).lstrip(".") or "model"


def model_name(folder: Path) -> str:
    """Returns the folder's name, as typed if it is a link; for one version, its parent's."""
    folder = Path(os.path.normpath(folder.absolute()))
    is_version = is_saved_model(folder) and number_of(folder) is not None
    return plain_name((folder.parent if is_version else folder).name)


class Current(NamedTuple):
    number: int
    servable: Servable


class Versions:
    """The versions of one model.

    One thread calls `refresh`; any may read `current` and `ended`, which are replaced whole.
    """

    def __init__(self, base: Path, load: Callable[[Path], Servable], notify: Listener) -> None:
        """Loads from `base`, a SavedModel or a folder of numbered ones, or raises SpecError."""
        self._base, self._load, self._notify = base, load, notify
        self._failed_as: dict[int, object] = {}
        self.ended: dict[int, SpecError | None] = {}
        try:
            folders = self._folders()
        except OSError as error:
            message = f"cannot read the folder: {files.reason(error)}"
            raise spec_error("cannot-read", message, None, file_origin(base)) from None
        first = self._newest_that_loads(folders, None)
        if first is None and not folders:
            message = "this folder holds no SavedModel, and no numbered versions of one"
            hint = "write one with `graphdsl export MODEL -o FOLDER`"
            raise spec_error("wrong-kind-of-file", message, hint, file_origin(base))
        if first is None:
            raise SpecError(d for error in self.ended.values() if error for d in error.diagnostics)
        self.current = first
        for number, failure in self.ended.items():
            notify(number, failure)

    def refresh(self) -> None:
        """Moves to the highest version that loads. The old one serves until the new one can."""
        with suppress(OSError):
            known, old = self.ended, self.current.number
            new = self._newest_that_loads(self._folders(), old)
            for number, failure in self.ended.items():
                if failure is not known.get(number):
                    self._notify(number, failure)
            if new is not None:
                self.current = new
                self.ended = {n: e for n, e in self.ended.items() if n != new.number} | {old: None}
                self._notify(new.number, None)

    def _folders(self) -> dict[int, Path]:
        if is_saved_model(self._base):
            number = number_of(self._base.resolve())
            return {1 if number is None else number: self._base}
        return {number: path for number, path in numbered(self._base).items() if path.is_dir()}

    def _newest_that_loads(self, folders: dict[int, Path], loaded: int | None) -> Current | None:
        for number in sorted(folders, reverse=True):
            if number == loaded:
                break
            # A version that is being copied in fails at first, so it is tried at each change.
            contents = _contents(folders[number])
            if self._failed_as.get(number) != contents:
                try:
                    return Current(number, self._load(folders[number]))
                except SpecError as error:
                    self._failed_as[number] = contents
                    # A copy, since the error's traceback would keep the whole graph alive.
                    self.ended = self.ended | {number: SpecError(error.diagnostics)}
        return None


def _contents(folder: Path) -> object:
    found = []
    for path in sorted(folder.rglob("*")):
        with suppress(OSError):
            status = path.stat()
            found.append((path, status.st_size, status.st_mtime_ns, status.st_mode))
    return found

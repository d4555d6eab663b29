"""The numbered folders of a model, of which the highest is served."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graphdsl.diagnostics import SpecError, file_origin, listed, quoted, spec_error
from graphdsl.formats.reading import read_with_meta_graph
from graphdsl.serving.servable import Servable
from graphdsl.support import files
from graphdsl.support.checkpoints import find_checkpoint

HIGHEST_VERSION = 2**63 - 1
_LOADED_FILES = ("saved_model.pb*", "variables/*", "assets/**/*")

# Told the number of each version that is tried, and why it failed if it did.
Listener = Callable[[int, SpecError | None], None]


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("saved_model.pb", "saved_model.pbtxt"))


def is_served_as_it_is(path: Path) -> bool:
    """False for what has to be exported first: a file, a checkpoint, or a module with no saver."""
    if not path.is_dir():
        return False
    if not is_saved_model(path):
        return find_checkpoint(path) is None
    with suppress(SpecError):  # loading it will say what is wrong
        model, meta = read_with_meta_graph(path)
        return model.restore is None or bool(meta.saver_def.restore_op_name)
    return True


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
        """Loads from `base`, a SavedModel or a folder of numbered ones, or raises SpecError.

        Like the real server it tries only the highest, so that what starts here starts there.
        """
        self._base, self._load, self._notify = base, load, notify
        self._failed_as: dict[int, object] = {}
        self.ended: dict[int, SpecError | None] = {}
        try:
            folders = self._folders()
            if not folders:
                raise _nothing_to_serve(base)
        except OSError as error:
            message = f"cannot read the folder: {files.reason(error)}"
            raise spec_error("cannot-read", message, None, file_origin(base)) from None
        number = max(folders)
        self._loaded_as = _contents(folders[number])
        self.current = Current(number, load(folders[number]))

    def refresh(self) -> None:
        """Moves to the highest version that loads. The old one serves until the new one can."""
        with suppress(OSError):
            for number, folder in sorted(self._folders().items(), reverse=True):
                contents, is_current = _contents(folder), number == self.current.number
                if is_current and contents == self._loaded_as:
                    return
                # A version that is being copied in fails at first, so it is tried at each change.
                is_new = self._failed_as.get(number) != contents
                if (is_new and self._move_to(number, folder, contents)) or is_current:
                    return

    def _move_to(self, number: int, folder: Path, contents: object) -> bool:
        try:
            new = Current(number, self._load(folder))
        except SpecError as error:
            self._failed_as[number] = contents
            # A copy, since the error's traceback would keep the whole graph alive.
            self.ended = self.ended | {number: SpecError(error.diagnostics)}
            self._notify(number, self.ended[number])
            return False
        ended = self.ended | {self.current.number: None}
        self.current, self._loaded_as = new, contents
        self.ended = {other: error for other, error in ended.items() if other != number}
        self._notify(number, None)
        return True

    def _folders(self) -> dict[int, Path]:
        if is_saved_model(self._base):
            number = number_of(self._base.resolve())
            return {1 if number is None else number: self._base}
        return {number: path for number, path in numbered(self._base).items() if path.is_dir()}


def _nothing_to_serve(base: Path) -> SpecError:
    message = "this folder holds no SavedModel, and no numbered versions of one"
    hint = "write one with `graphdsl export MODEL -o FOLDER`"
    models = [
        quoted(entry.name)
        for entry in sorted(base.iterdir())
        if entry.is_dir() and any(map(is_saved_model, [entry, *entry.glob("[0-9]*")]))
    ]
    if models:
        hint = f"name the folder of one model inside it: {listed(models)}"
    return spec_error("wrong-kind-of-file", message, hint, file_origin(base))


def _contents(folder: Path) -> object:
    """Returns a value that changes when a file that the loader reads is written or replaced."""
    found = []
    for path in sorted(path for pattern in _LOADED_FILES for path in folder.glob(pattern)):
        with suppress(OSError):
            status = path.stat()
            found.append(
                (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return found

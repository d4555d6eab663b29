"""Where `train` saves: a file that it may have started from, or whose old weights it keeps."""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import tempfile
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from graphdsl.formats import array_files
from graphdsl.formats.weight_stores import is_shard
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model
from graphdsl.runtime.given_weights import Weights, parse
from graphdsl.runtime.weights import Values, read_weights
from graphdsl.support import files, guard


class Destination:
    """Made before training starts, so that none is lost to a path that cannot be written."""

    def __init__(self, path: Path, start: Weights | None) -> None:
        guard.require_replaceable(path)
        _require_writable(path)
        self._path, self._start = path, start
        self._resumes = False

    def starting_values(self, model: Model) -> Values | None:
        path = self._path
        array_files.require_storable(path, {name: v.dtype for name, v in model.variables.items()})
        if self._start is None:
            return None
        with guard.guarding(guard.Guard()) as own:
            values = read_weights(self._start, model)
        # To carry on in one file is the one way to replace a file that was read.
        given = parse(self._start, model.variables)
        same = [g for g in given if isinstance(g.source, Path) and _is_same(g.source, path)]
        may_replace = bool(same) and not is_shard(path)
        guard.current().read |= {f for f in own.read if not (may_replace and _is_same(f, path))}
        guard.require_unread(path)
        # Otherwise some of its weights were passed over, and are worth keeping.
        self._resumes = may_replace and same[-1] is given[-1] and not same[-1].scope
        return values

    def save(self, arrays: Mapping[str, Array]) -> Path | None:
        """Writes the arrays. Returns where the old ones are kept, if any would have been lost."""
        path, previous = self._path, None
        with files.together() as drafts:
            with drafts.open(path) as stream:
                array_files.dump(stream, arrays, path)
            if path.is_file() and not self._is_outdated_by(arrays, stream.name):
                previous = self._previous()
                with path.open("rb") as old, files.replacing(previous) as copy:
                    shutil.copyfileobj(old, copy)
        return previous

    def _is_outdated_by(self, arrays: Mapping[str, Array], draft: str) -> bool:
        if not self._resumes:
            return not self._path.stat().st_size or filecmp.cmp(self._path, draft, shallow=False)
        with guard.guarding(guard.Guard()):
            return array_files.read_arrays(self._path, ()).keys() <= arrays.keys()

    def _previous(self) -> Path:
        suffix = ".safetensors" if self._path.suffix.lower() == ".safetensors" else ".npz"
        stem = self._path.name.removesuffix(suffix)
        names = (f"{stem}.previous{'' if n == 1 else f'-{n}'}{suffix}" for n in count(1))
        return next(p for p in map(self._path.with_name, names) if not guard.was_read(p))


def _is_same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _require_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.is_file() or not path.exists():
            folder = next(parent for parent in path.resolve().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise files.cannot_write(path, error) from None

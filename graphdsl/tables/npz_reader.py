"""The arrays of an `.npz`, read some rows at a time. NumPy reads each only as a whole."""

from __future__ import annotations

import math
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error
from graphdsl.formats import array_files
from graphdsl.ir.graph import Array
from graphdsl.support import files

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def open_npz(path: Path, cleanup: ExitStack) -> dict[str, Any]:
    """Returns each name's `StoredRows`, or its whole array where rows cannot be read apart."""
    names = array_files.read_arrays(path, ())
    archive, found = cleanup.enter_context(zipfile.ZipFile(path)), {}
    for name in names:
        try:
            found[name] = StoredRows(path, name, cleanup.enter_context(archive.open(f"{name}.npy")))
        except (KeyError, RuntimeError, *_DAMAGE):
            found[name] = array_files.read_array(path, name)
    return found


class StoredRows:
    """An array in an archive, whose slices are best taken in order."""

    def __init__(self, path: Path, name: str, member: IO[bytes]) -> None:
        self._path, self._name, self._member = path, name, member
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError
        self.shape, is_by_columns, self._dtype = np.lib.format.read_array_header_1_0(member)
        if is_by_columns or self._dtype.hasobject or not self.shape:
            raise ValueError
        self._start, self.ndim = member.tell(), len(self.shape)
        self._row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        self.nbytes = len(self) * self._row_bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        begin, end, _ = rows.indices(len(self))
        try:
            self._member.seek(self._start + begin * self._row_bytes)
            data = self._member.read((end - begin) * self._row_bytes)
            array = np.frombuffer(data, self._dtype).reshape(end - begin, *self.shape[1:])
        except _DAMAGE as error:
            message = f"the array {quoted(self._name)} is damaged: {files.reason(error)}"
            raise run_error("invalid-file", message, None, file_origin(self._path)) from None
        return np.asarray(array_files._restored(array))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        try:
            return np.asarray(array_files.read_array(self._path, self._name), dtype)
        except DiagnosticError as error:
            origin = file_origin(self._path)
            raise run_error(error.code, error.message, error.hint, origin) from None

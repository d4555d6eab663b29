"""Rows as arrays: gathered in memory, or on disk for an `.npz`, which needs each array's size."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error
from graphdsl.formats import array_files
from graphdsl.ir.graph import Array, as_bytes
from graphdsl.support import files, limits
from graphdsl.tables.table import CHUNK_BYTES, Column, shape_changed

_OTHER_FORMATS = "write .csv, .jsonl or .parquet"


def as_array(column: Column) -> Array:
    """Returns numbers in their own dtype, and anything else as objects."""
    if isinstance(column, np.ndarray):
        return column
    if not isinstance(column, list):
        from graphdsl.tables.rendering import readable

        column = readable(column)
    items = column if isinstance(column, list) else column.to_pylist()
    array = np.array(items, object)
    kinds = set(map(type, array.flat))
    if kinds != {bool} and not all(issubclass(kind, float) or kind is int for kind in kinds):
        return array
    if not isinstance(column, list) and not column.type.num_fields:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    numbers = np.array(items)
    return numbers if kinds != {int} or numbers.dtype.kind in "iu" else array


def require_little_padding(name: str, padded: int, unpadded: int, hint: str) -> None:
    """Refuses text whose size in an `.npz` would be both large, and nearly all padding."""
    if padded > max(limits.ROW_BYTES, limits.PACKING_RATIO * unpadded):
        message = f"{quoted(name)} would take {files.human_size(padded)}, since NumPy "
        message += "pads every text to the length of the longest"
        raise DiagnosticError("limit", message, hint)


def write_results(path: Path, results: Mapping[str, Array]) -> None:
    """Writes the results of one call, which need not be rows."""
    for name, array in results.items():
        if array.dtype.hasobject and (sizes := list(map(len, array.flat))):
            try:
                require_little_padding(name, max(sizes) * len(sizes), sum(sizes), "use --json")
            except DiagnosticError as error:
                raise run_error(error.code, error.message, error.hint, file_origin(path)) from None
    array_files.write_arrays(path, results)


class Gathered:
    """Keeps all rows. A column whose rows differ in shape becomes an array of arrays."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Array]] = {}
        self.arrays: dict[str, Array] = {}

    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        for name, column in {**kept, **results}.items():
            self._parts.setdefault(name, []).append(as_array(column))

    def finish(self) -> None:
        for name, parts in self._parts.items():
            if len({part.shape[1:] for part in parts}) == 1:
                self.arrays[name] = np.concatenate(parts)
            else:
                self.arrays[name] = np.fromiter((row for part in parts for row in part), object)


class NpzWriter:
    def __init__(self, stream: BinaryIO, scratch: Path) -> None:
        self._stream, self._scratch = stream, scratch
        self._spools: dict[str, _Spool] = {}

    def write(self, kept: Mapping[str, Column], results: Mapping[str, Array]) -> None:
        for name, column in {**kept, **results}.items():
            array = as_array(column)
            if name not in self._spools:
                path = self._scratch.with_name(str(len(self._spools)))
                self._spools[name] = _Spool(name, path, array)
            self._spools[name].add(array)

    def finish(self) -> None:
        with zipfile.ZipFile(self._stream, "w") as archive:
            for name, spool in self._spools.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    spool.dump(member)


class _Spool:
    """One array's rows so far. Text waits unpadded, as its lengths and its bytes."""

    def __init__(self, name: str, path: Path, first: Array) -> None:
        self._name, self._path, self._shape = name, path, first.shape[1:]
        self._rows = self._parts = self._text_bytes = 0
        self._is_text = first.dtype.hasobject
        self._is_str = self._is_text and isinstance(next(first.flat, None), str)
        self._dtype: np.dtype[Any] = array_files._storable(first[:0]).dtype
        self._widest, self._ends_in_nul = 1, False

    def add(self, array: Array) -> None:
        if array.shape[1:] != self._shape:
            raise shape_changed(self._name, self._shape, array.shape[1:])
        kinds = set(map(type, array.flat)) if array.dtype.hasobject else set()
        if array.dtype.hasobject != self._is_text or not kinds <= {str, bytes}:
            message = f"{quoted(self._name)} is neither all text nor all numbers of one shape"
            raise DiagnosticError("cannot-write", message, _OTHER_FORMATS)
        with self._path.open("ab") as file:
            if self._is_text:
                items = [as_bytes(item) for item in array.flat]
                self._widest = max([self._widest, *map(len, array.flat if self._is_str else items)])
                self._ends_in_nul |= any(item.endswith(b"\0") for item in items)
                self._text_bytes += sum(map(len, items))
                np.save(file, np.array([len(item) for item in items], np.int64))
                file.writelines(items)
            else:
                np.save(file, stored := array_files._storable(array))
                self._dtype = np.promote_types(self._dtype, stored.dtype)
        self._rows, self._parts = self._rows + len(array), self._parts + 1

    def dump(self, member: IO[bytes]) -> None:
        shape, dtype = (self._rows, *self._shape), self._final_dtype()
        if self._is_text:
            size = math.prod(shape) * dtype.itemsize
            require_little_padding(self._name, size, self._text_bytes, _OTHER_FORMATS)
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}
        np.lib.format.write_array_header_1_0(member, header | {"shape": shape})
        for part in self._read(dtype):
            member.write(np.asarray(part, dtype).tobytes())

    def _final_dtype(self) -> np.dtype[Any]:
        if not self._is_text:
            return self._dtype
        if self._ends_in_nul:
            return array_files._storable(np.array([b"\0" * 4 * self._widest], object)).dtype
        return np.dtype(f"{'U' if self._is_str else 'S'}{self._widest}")

    def _read(self, dtype: np.dtype[Any]) -> Iterator[Any]:
        step = max(1, CHUNK_BYTES // max(dtype.itemsize, 1))
        with self._path.open("rb") as file:
            for part in (np.load(file) for _ in range(self._parts)):
                if not self._is_text:
                    yield part
                    continue
                for start in range(0, len(part), step):
                    items = [file.read(length) for length in part[start : start + step].tolist()]
                    if dtype.names:
                        yield [(item, len(item)) for item in items]
                    else:
                        yield (
                            [item.decode(errors="surrogateescape") for item in items]
                            if self._is_str
                            else items
                        )

"""Tables that are made of other things: named arrays, or the files that match a pattern."""

from __future__ import annotations

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.diagnostics import quoted
from graphdsl.ir.model import Input
from graphdsl.support import files, guard, limits
from graphdsl.tables.npz_reader import StoredRows
from graphdsl.tables.table import CHUNK_BYTES, Column, Table

FILE_COLUMN = "file"


class ArrayTable(Table):
    """Each array is a column, whose rows lie along its input's `batch`, or else its first axis."""

    def __init__(self, name: str, arrays: Mapping[str, Any], inputs: Mapping[str, Input]) -> None:
        self.name, self.columns = name, list(arrays)
        self.arrays = {
            key: value if isinstance(value, list | StoredRows) else np.asanyarray(value)
            for key, value in arrays.items()
        }
        self._inputs = inputs

    def whole_arrays(self, names: Iterable[str]) -> dict[str, Any]:
        """Returns those that are no column: scalars, and arrays of their input's fixed shape."""
        return {
            name: np.asarray(array) if isinstance(array, StoredRows) else array
            for name in names
            if (array := self.arrays.get(name)) is not None and self._is_whole(name)
        }

    def _is_whole(self, name: str) -> bool:
        array, item = self.arrays[name], self._inputs.get(name)
        if not isinstance(array, list) and not array.ndim:
            return True
        is_fixed = item and item.dims and all(isinstance(dim, int) for dim in item.dims)
        others = (self._inputs[key].dims for key in self.arrays if key in self._inputs)
        is_beside = any(dims is None or not all(type(d) is int for d in dims) for dims in others)
        return bool(item and is_fixed and is_beside and _shape(array) == item.dims)

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        columns = {name: self._by_rows(name) for name in names}
        if len(counts := {len(column) for column in columns.values()}) > 1:
            sizes = ", ".join(f"{len(c)} in {quoted(name)}" for name, c in columns.items())
            raise self.error(f"the arrays differ in their number of rows: {sizes}")
        count = counts.pop()
        size = sum(getattr(column, "nbytes", 64 * count) for column in columns.values())
        step = max(1, count * CHUNK_BYTES // max(size, 1))
        for start in range(0, count, step):
            end = min(start + step, count)
            self.share_read = end / count
            yield end - start, {name: column[start:end] for name, column in columns.items()}

    def _by_rows(self, name: str) -> Column:
        array, item = self.arrays[name], self._inputs.get(name)
        shape, dims = _shape(array), (item and item.dims) or ()
        if not shape:
            raise self.error(f"{quoted(name)} is one value, where a column is needed")
        if "batch" in dims[1:] and len(shape) == len(dims):
            array = np.asarray(array, object if isinstance(array, list) else None)
            return np.moveaxis(array, dims.index("batch"), 0)
        return array


def _shape(array: Any) -> tuple[int, ...]:
    if isinstance(array, list):
        return (len(array), *(_shape(array[0]) if array else ()))
    return tuple(getattr(array, "shape", ()))


class FileTable(Table):
    """A row for each file, in the order of their paths: its bytes, and its path."""

    def __init__(self, column: str, pattern: str) -> None:
        self.name, self.columns = pattern, [column, FILE_COLUMN]
        path = Path(pattern).expanduser()
        if path.exists():  # a name such as `a[1].jpg` is no pattern
            path = Path(glob.escape(str(path)), "*" if path.is_dir() else "")
        found = glob.iglob(str(path), recursive=True)  # noqa: PTH207
        self._paths = sorted(name for name in found if not Path(name).is_dir())
        if not self._paths:
            raise self.error("no file matches this pattern")
        for name in self._paths:
            guard.note_read(name)

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        contents, size = [], 0
        for count, path in enumerate(self._paths, 1):
            contents.append(files.read_bytes(path, limits.ROW_BYTES))
            if (size := size + len(contents[-1])) > CHUNK_BYTES or count == len(self._paths):
                self.share_read = count / len(self._paths)
                paths = self._paths[count - len(contents) : count]
                yield len(contents), {self.columns[0]: contents, FILE_COLUMN: paths}
                contents, size = [], 0

    def describe(self, row: int) -> str:
        return f"row {row + 1} ({self._paths[row]})"

"""Arrays in `.npy`, `.npz`, `.safetensors` and `.json` files. No pickle is ever read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, as_bytes
from graphdsl.support import files, guard, limits

SUFFIXES = (".npy", ".npz", ".safetensors", ".json")

# NumPy's format has no name for bfloat16 and its kin, and drops the NULs that end a string.
# Such an array is stored as a record, whose field names say what it holds.
_STRING_FIELDS = ["string", "length"]


def read_arrays(path: Path, wanted: Container[str] | None = None) -> dict[str, Any]:
    """Returns every name in a file with its array. One not `wanted` is None, and is not read."""
    with _reading(path):
        content = _open(path)
        if not isinstance(content, Mapping):
            message = f"{quoted(path.name)} holds one array, but named arrays are needed here"
            hint = "save them with numpy.savez(file, name=array)"
            raise DiagnosticError("invalid-file", message, hint)
        names = [name for name in content if wanted is None or name in wanted]
        return dict.fromkeys(content) | {name: _restored(content[name]) for name in names}


def read_array(
    path: Path, key: str | None = None, opened: dict[Path, Any] | None = None, or_only: bool = False
) -> Any:
    """Returns the array `key`, or the file's only one. `opened` keeps files open between calls."""
    opened = {} if opened is None else opened
    with _reading(path):
        content = opened[path] if path in opened else opened.setdefault(path, _open(path))
        if not isinstance(content, Mapping):
            if key is not None and not or_only:
                message = f"{quoted(path.name)} holds one array, so it has no keys"
                raise DiagnosticError("invalid-file", message, at=("key",))
            return _restored(content)
        if len(content) == 1 and (key is None or or_only):
            key = next(iter(content))
        if key is None:
            message = f"{quoted(path.name)} holds {len(content)} arrays; `key` must choose one"
            raise DiagnosticError("invalid-file", message, suggest("", content, "keys"))
        try:
            return _restored(content[key])
        except KeyError:
            message = f"{quoted(path.name)} has no array called {quoted(key)}"
            hint = suggest(key, content, "keys")
            raise DiagnosticError("invalid-file", message, hint, at=("key",)) from None


def _open(path: Path) -> Any:
    """Returns an array, or a mapping that reads each array when it is asked for."""
    if path.suffix.lower() == ".safetensors":
        return _SafeTensors(path)
    if path.suffix.lower() == ".json":
        return _read_json(path)
    # Mapped, so that an array's size can be refused before the memory is spent.
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    return _unless_a_bomb(content, path) if isinstance(content, Mapping) else content


class _SafeTensors(Mapping[str, Any]):
    def __init__(self, path: Path) -> None:
        import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
        from safetensors import safe_open

        file: Any = safe_open(path, "numpy")
        self._read, self._names = file.get_tensor, dict.fromkeys(file.keys())

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                message = f"{quoted(path.name)} gives {quoted(key)} twice"
                raise DiagnosticError("duplicate-key", message)
        return dict(pairs)

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"from line {error.lineno}, column {error.colno}"
        problem = f"is not JSON {place}" if error.doc.strip() else "is empty"
        hint = "JSON has straight double quotes, no comments, and no comma before ] or }"
        raise DiagnosticError("invalid-file", f"{quoted(path.name)} {problem}", hint) from None


def _unless_a_bomb(archive: Any, path: Path) -> Any:
    size = sum(member.file_size for member in archive.zip.infolist())
    if size > max(limits.UNPACKED_BYTES, limits.PACKING_RATIO * path.stat().st_size):
        archive.close()
        message = f"{quoted(path.name)} would unpack to {files.human_size(size)}"
        raise DiagnosticError("limit", message, "if that is meant, save it without compression")
    return archive


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    guard.note_read(path)
    try:
        yield
    except DiagnosticError:
        raise
    except MemoryError:
        message = f"there is not enough memory for the arrays in {quoted(path.name)}"
        raise DiagnosticError("out-of-memory", message) from None
    except OSError as error:
        message = f"cannot read {quoted(files.shown(path), 300)}: {files.reason(error)}"
        raise DiagnosticError("cannot-read", message) from None
    except Exception as error:  # NumPy, zipfile, zlib and safetensors share no narrower class.
        if "pickled" in str(error):  # NumPy's guess at any file that it does not know
            message = f"{quoted(path.name)} is not an array file (a pickle is never read)"
            hint = "the suffix must say which kind it is: " + ", ".join(SUFFIXES)
            raise DiagnosticError("invalid-file", message, hint) from None
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            message = f"{quoted(path.name)} holds pickled objects, which are never read"
            hint = "save text with dtype str or bytes"
            raise DiagnosticError("invalid-file", message, hint) from None
        message = f"{quoted(path.name)} is damaged: {files.reason(error)}"
        raise DiagnosticError("invalid-file", message) from None


def _restored(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    array = np.asarray(array)
    fields = list(array.dtype.names or ())
    if fields == _STRING_FIELDS:
        items = [bytes(text).ljust(length, b"\0") for text, length in array.reshape(-1)]
        return np.array(items, object).reshape(array.shape)
    if len(fields) == 1 and fields[0] in dtypes.NAMES:
        return array[fields[0]].view(dtypes.BY_NAME[fields[0]].numpy)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _storable(array: Array) -> Array:
    if array.dtype == object:
        items = [as_bytes(item) for item in array.flat]
        padded = np.array(items, bytes)
        if any(item.endswith(b"\0") for item in items):
            record = list(zip(_STRING_FIELDS, (padded.dtype, np.int64), strict=True))
            padded = np.array([(item, len(item)) for item in items], record)
        return padded.reshape(array.shape)
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.view([(array.dtype.name, f"u{array.dtype.itemsize}")])
    return array


def write_npz(path: files.StrPath, arrays: Mapping[str, Array]) -> None:
    with files.replacing(path) as stream:
        dump_npz(stream, arrays)


def dump_npz(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Writes the same bytes for the same arrays, under any names (`numpy.savez` does neither)."""
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(np.asarray(array)), allow_pickle=False)

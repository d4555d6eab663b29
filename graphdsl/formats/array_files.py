"""Arrays in `.npy`, `.npz`, `.safetensors` and `.json` files. No pickle is ever read."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, spec_error, suggest
from graphdsl.ir import decimals, dtypes
from graphdsl.ir.arrays import natural_dtype
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, as_bytes
from graphdsl.support import files, guard, limits

SUFFIXES = (".npy", ".npz", ".safetensors", ".json")

# NumPy's format has no name for bfloat16 and its kin, and drops the NULs that end a string.
# Such an array is stored as a record, whose field names say what it holds.
_STRING_FIELDS = ["string", "length"]

_SAFETENSORS_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}


class NamedArrays(Mapping[str, Any]):
    """The arrays of a file, each of which is read when it is asked for."""

    def __init__(self, path: Path) -> None:
        with _reading(path):
            self._path, self._content = path, _open(path)
        if not isinstance(self._content, Mapping):
            message = f"{quoted(path.name)} holds one array, but named arrays are needed here"
            hint = "save them with numpy.savez(file, name=array)"
            raise DiagnosticError("invalid-file", message, hint)
        self._names = dict.fromkeys(self._content)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        with _explained(self._path):
            return _restored(self._content[name])

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def listed_type(self, name: str) -> tuple[DType, tuple[int, ...]] | None:
        """Returns an array's dtype and shape, if the file's header gives them."""
        return self._content.type_of(name) if isinstance(self._content, _SafeTensors) else None


def read_arrays(path: Path, wanted: Container[str] | None = None) -> dict[str, Any]:
    """Returns every name in a file with its array. One not `wanted` is None, and is not read."""
    content = NamedArrays(path)
    return {name: content[name] if wanted is None or name in wanted else None for name in content}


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
    # Mapped first, so that an array's size can be refused before the memory is spent.
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, Mapping):
        return _unless_a_bomb(content, path)
    # A mapped array changes with its file, so one that a graph can hold is read.
    return content if content.nbytes > limits.GRAPH_BYTES else np.load(path, allow_pickle=False)


class _SafeTensors(Mapping[str, Any]):
    """The library checks the file, but its NumPy reader lacks the 8-bit floats."""

    def __init__(self, path: Path) -> None:
        from safetensors import safe_open

        with path.open("rb") as stream:
            safe_open(path, "numpy")
            self._entries = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            self._path, self._start = path, stream.tell()
        self._entries.pop("__metadata__", None)

    def type_of(self, name: str) -> tuple[DType, tuple[int, ...]]:
        entry = self._entries[name]
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            message = f"TensorFlow has no dtype for the {entry['dtype']} values of {quoted(name)}"
            raise DiagnosticError("invalid-file", message, "save them as F32 or BF16")
        return dtypes.BY_NAME[_SAFETENSORS_DTYPES[entry["dtype"]]], tuple(entry["shape"])

    def __getitem__(self, name: str) -> Any:
        (dtype, shape), (begin, end) = self.type_of(name), self._entries[name]["data_offsets"]
        data = np.fromfile(self._path, np.uint8, end - begin, offset=self._start + begin)
        return data.view(dtype.numpy).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        return len(self._entries)


def _read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                message = f"{quoted(path.name)} gives {quoted(key)} twice"
                raise DiagnosticError("duplicate-key", message)
        return dict(pairs)

    def read_float(text: str) -> float:
        if math.isinf(number := decimals.read(text)):
            message = f"{text[:40]} in {quoted(path.name)} is too large for any float"
            raise DiagnosticError("value-does-not-fit", message)
        return number

    try:
        data = path.read_bytes()
        return json.loads(data, object_pairs_hook=without_repeats, parse_float=read_float)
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


def _reading(path: Path) -> AbstractContextManager[None]:
    guard.note_read(path)
    return _explained(path)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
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


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    with files.replacing(path) as stream:
        dump(stream, arrays, path)


def dump(stream: BinaryIO, arrays: Mapping[str, Array], path: Path) -> None:
    """Writes safetensors if the path ends so, and otherwise `.npz`."""
    if path.suffix.lower() != ".safetensors":
        dump_npz(stream, arrays)
        return
    from safetensors.numpy import save

    require_storable(path, {name: natural_dtype(array) for name, array in arrays.items()})
    stream.write(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def require_storable(path: Path, kinds: Mapping[str, DType]) -> None:
    """Raises if the path is of a format that cannot hold one of the named dtypes."""
    if path.suffix.lower() in files.NOT_FOR_ARRAYS:
        message = f"arrays are written as .npz or .safetensors, not {path.suffix}"
        raise spec_error("cannot-write", message, None, file_origin(path))
    for name, dtype in kinds.items() if path.suffix.lower() == ".safetensors" else ():
        if dtype.name not in _SAFETENSORS_DTYPES.values():
            message = f"safetensors cannot hold {quoted(name, 200)}, which is {dtype}"
            raise spec_error("cannot-write", message, "write an .npz", file_origin(path))


def dump_npz(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Writes the same bytes for the same arrays, under any names (`numpy.savez` does neither)."""
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(np.asarray(array)), allow_pickle=False)

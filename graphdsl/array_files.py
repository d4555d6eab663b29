"""Arrays in `.npy`, `.npz`, `.safetensors` and `.json` files. No pickle is ever read."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl import dtypes, files
from graphdsl.diagnostics import Mistake, quoted, suggest
from graphdsl.ir import Array, as_bytes

SUFFIXES = (".npy", ".npz", ".safetensors", ".json")

# NumPy's format has no name for bfloat16 and its kin, and drops the NULs that end a string.
# Such an array is stored as a record, whose field names say what it holds.
_STRING_FIELDS = ["string", "length"]


def read_arrays(path: Path) -> dict[str, Any]:
    """Every named array in a file."""
    with _opened(path) as content:
        if not isinstance(content, Mapping):
            message = f"{quoted(path.name)} holds one array, but named arrays are needed here"
            raise Mistake("invalid-file", message, "save them with numpy.savez(file, name=array)")
        return {key: _restored(content[key]) for key in content}


def read_array(path: Path, key: str | None = None) -> Any:
    """One array: the file's only one, or the one called `key`."""
    with _opened(path) as content:
        if not isinstance(content, Mapping):
            if key is not None:
                message = f"{quoted(path.name)} holds one array, so it has no keys"
                raise Mistake("invalid-file", message, at=("key",))
            return _restored(content)
        keys = list(content)
        if key is None and len(keys) != 1:
            message = f"{quoted(path.name)} holds {len(keys)} arrays; `key` must choose one"
            raise Mistake("invalid-file", message, suggest("", keys, "keys"))
        if key is not None and key not in keys:
            message = f"{quoted(path.name)} has no array called {quoted(key)}"
            raise Mistake("invalid-file", message, suggest(key, keys, "keys"), at=("key",))
        return _restored(content[keys[0] if key is None else key])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream:
            head = stream.read(64)
        if head.startswith(b"\x93NUMPY"):
            # Mapped, so that its size can be refused before the memory is spent.
            yield np.load(path, mmap_mode="r", allow_pickle=False)
        elif head.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as archive:
                yield archive
        elif head[8:9] == b"{" and head[4:8] == bytes(4):
            import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
            from safetensors.numpy import load_file

            yield load_file(path)
        elif path.suffix.lower() == ".json":
            yield json.loads(path.read_bytes())
        else:
            kind = "a pickle, which is never read" if head[:1] == b"\x80" else "not an array file"
            hint = "use " + ", ".join(SUFFIXES)
            raise Mistake("invalid-file", f"{quoted(path.name)} is {kind}", hint)
    except Mistake:
        raise
    except OSError as error:
        message = f"cannot read {quoted(str(path), 300)}: {files.reason(error)}"
        raise Mistake("cannot-read", message) from None
    except Exception as error:  # NumPy, zipfile, zlib and safetensors share no narrower class.
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            message = f"{quoted(path.name)} holds pickled objects, which are never read"
            raise Mistake("invalid-file", message, "save text with dtype str or bytes") from None
        message = f"{quoted(path.name)} is damaged: {files.reason(error)}"
        raise Mistake("invalid-file", message) from None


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
    """Writes the same bytes for the same arrays, under any names (`numpy.savez` does neither)."""
    import zipfile

    with files.replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(np.asarray(array)), allow_pickle=False)

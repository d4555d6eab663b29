"""Files of weights, opened as mappings that read an array only when it is asked for."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, listed, quoted
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.checkpoints import CheckpointReader
from graphdsl.formats import array_files, kinds
from graphdsl.formats.stored_names import OBJECT_GRAPH, VALUE_ENDING, object_aliases
from graphdsl.ir import arrays
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array
from graphdsl.support import checkpoints

_INDEX_ENDING = ".safetensors.index.json"
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})\.safetensors")
# What TensorFlow 2 adds to a checkpoint by itself.
_BOOKKEEPING = (OBJECT_GRAPH, "save_counter")

_FROM_TORCH = (
    "import sys, torch, safetensors.torch as s; "
    'w = torch.load(sys.argv[1], map_location="cpu", weights_only=True); '
    'w = w.get("state_dict", w.get("model_state_dict", w)); '
    "s.save_file({k: v.contiguous().clone() for k, v in w.items()}, sys.argv[2])"
)
_FROM_KERAS = (
    "import sys, keras, numpy; m = keras.saving.load_model(sys.argv[1]); "
    "numpy.savez(sys.argv[2], **{w.path: w.numpy() for w in m.weights})"
)
_CONVERTERS = {
    kinds.TORCH: (_FROM_TORCH, ".safetensors"),
    kinds.PICKLE: (_FROM_TORCH, ".safetensors"),
    kinds.KERAS: (_FROM_KERAS, ".npz"),
    kinds.HDF5: (_FROM_KERAS, ".npz"),
}


class Store(Mapping[str, Any]):
    """Named arrays. Reading one may raise DiagnosticError."""

    def __init__(self, parts: Mapping[str, Mapping[str, Any]]) -> None:
        """`parts` has, for each name, the mapping that holds it."""
        self._parts = parts

    def __getitem__(self, name: str) -> Any:
        return self._parts[name][name]

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def array(self, name: str) -> Array:
        value = self[name]
        value = np.asanyarray(value) if hasattr(value, "__array__") else value
        return arrays.convert(value, arrays.natural_dtype(value))

    def type_of(self, name: str) -> tuple[DType, tuple[int, ...]]:
        """Returns an array's dtype and shape, without reading it if its file lists them."""
        value = self.stand_in(name)
        value = self.array(name) if value is None else value
        return arrays.natural_dtype(value), np.shape(value)

    def stand_in(self, name: str) -> Array | None:
        """Returns zeros of an array's dtype and shape, in no memory, if its file lists those."""
        part = self._parts.get(name)
        known = part.listed_type(name) if isinstance(part, array_files.NamedArrays) else None
        return np.broadcast_to(np.zeros((), known[0].numpy), known[1]) if known else None

    def key_of(self, name: str) -> str:
        """Returns the name under which an array is listed, given any of its names."""
        return name


class Checkpoint(Store):
    """An entry is listed without TensorFlow 2's ending, and also found by its variable's name."""

    def __init__(self, prefix: Path) -> None:
        try:
            self._reader = CheckpointReader(prefix)
            self.shapes, self.aliases = self._reader.shapes, object_aliases(prefix)
        except TensorFlowError as error:
            raise _damaged(error) from None
        names = (key.removesuffix(VALUE_ENDING) for key in self.shapes)
        super().__init__({name: {} for name in names if name not in _BOOKKEEPING})

    def __getitem__(self, name: str) -> Any:
        try:
            return self._reader.read(self._stored(name))
        except TensorFlowError as error:
            raise _damaged(error) from None

    def __contains__(self, name: object) -> bool:
        return name in self.shapes or name in self.aliases

    def type_of(self, name: str) -> tuple[DType, tuple[int, ...]]:
        key = self._stored(name)
        return self._reader.dtype(key), self.shapes[key]

    def key_of(self, name: str) -> str:
        return self._stored(name).removesuffix(VALUE_ENDING)

    def _stored(self, name: str) -> str:
        return name if name in self.shapes else self.aliases[name]


def _damaged(error: TensorFlowError) -> DiagnosticError:
    message = f"the checkpoint is damaged: {messages.gist(error.message)}"
    return DiagnosticError("invalid-file", message)


def open_store(path: Path) -> Store:
    """Opens an array file, sharded safetensors or a checkpoint, by its folder or any file."""
    if prefix := checkpoints.find_checkpoint(path):
        return Checkpoint(prefix)
    if path.is_dir():
        path = _weights_in(path)
    is_part = path.suffix.startswith((".data-", ".meta")) or path.name == "checkpoint"
    if is_part and path.is_file():
        message = "this file belongs to a checkpoint whose other files are missing"
        raise DiagnosticError("invalid-file", message, "copy its .index and .data files together")
    _refuse_other_kinds(path)
    parts: dict[str, Mapping[str, Any]] = {}
    for file in _shards(path):
        content = array_files.NamedArrays(file)
        for name in content:
            if parts.setdefault(name, content) is not content:
                raise DiagnosticError("duplicate-key", f"two shards hold {quoted(name, 200)}")
    return Store(parts)


def holds_only_weights(path: Path) -> bool:
    """True if the path names weights, and no model."""
    if prefix := checkpoints.find_checkpoint(path):
        has_graph = any(prefix.parent.parent.glob("saved_model.pb*")) and prefix.name == "variables"
        return not (has_graph or checkpoints.meta_file(prefix))
    if path.is_dir():
        return not any(path.glob("saved_model.pb*")) and bool(_safetensors_in(path))
    is_named_so = path.name.lower().endswith((".npz", ".safetensors", _INDEX_ENDING))
    return is_named_so or kinds.foreign_kind(path)[0] in (*kinds.ARRAYS, kinds.TORCH)


def is_shard(path: Path) -> bool:
    return bool(_SHARD.fullmatch(path.name))


def _safetensors_in(folder: Path) -> list[Path]:
    """Returns one file for each set of safetensors in a folder."""
    found = {}
    for file in sorted(folder.glob("*.safetensors")):
        found[shard[1] if (shard := _SHARD.fullmatch(file.name)) else file.stem] = file
    indexes = sorted(folder.glob(f"*{_INDEX_ENDING}"))
    return list((found | {i.name.removesuffix(_INDEX_ENDING): i for i in indexes}).values())


def _weights_in(folder: Path) -> Path:
    if several := checkpoints.checkpoints_in(folder):
        hint = f"name one: {listed([quoted(str(prefix), 300) for prefix in several[::-1]])}"
        raise DiagnosticError("invalid-file", "the folder has checkpoints of several runs", hint)
    found = _safetensors_in(folder)
    if len(found) > 1:
        hint = f"name one: {listed([quoted(str(file), 300) for file in found])}"
        raise DiagnosticError("invalid-file", "the folder has several files of weights", hint)
    if not found:
        message = "there is no checkpoint or safetensors file in this folder"
        raise DiagnosticError("invalid-file", message, "name the file itself")
    return found[0]


def _shards(path: Path) -> list[Path]:
    """Returns the files of a set, given its index or one of them. Most sets are a single file."""
    if path.name.endswith(_INDEX_ENDING):
        index = array_files.NamedArrays(path).get("weight_map")
        names: list[Any] = list(index.values()) if isinstance(index, dict) else [None]
        if not all(isinstance(name, str) and Path(name).name == name for name in names):
            message = "this index has no `weight_map` from arrays to the files beside it"
            raise DiagnosticError("invalid-file", message)
        names = sorted(set(names))
    elif shard := _SHARD.fullmatch(path.name):
        numbers = range(1, int(shard[2]) + 1)
        names = [f"{shard[1]}-{number:05}-of-{shard[2]}.safetensors" for number in numbers]
        names = names if path.name in names else [path.name]
    else:
        return [path]
    if absent := [quoted(name, 200) for name in names if not (path.parent / name).is_file()]:
        message = f"these weights are in shards, and their folder lacks {listed(absent, 3)}"
        raise DiagnosticError("cannot-read", message, "download them all into one folder")
    return [path.parent / name for name in names]


def _refuse_other_kinds(path: Path) -> None:
    kind, hint = kinds.foreign_kind(path)
    if kind in _CONVERTERS:
        program, suffix = _CONVERTERS[kind]
        line = shlex.join(["python", "-c", program, str(path), str(path.with_suffix(suffix))])
        hint = f"convert it where its library is installed: {line}"
    elif kind not in kinds.NOT_DOWNLOADED:
        return
    raise DiagnosticError("wrong-kind-of-file", f"this is {kind}", hint)

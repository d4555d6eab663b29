"""Reading a TensorFlow checkpoint without a graph."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from graphdsl import emit, registry
from graphdsl.diagnostics import NOWHERE
from graphdsl.edit.assembler import Assembler
from graphdsl.engine import capi, tensors
from graphdsl.engine.capi import tf
from graphdsl.engine.session import Options, Session
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Graph, Versions, as_bytes, as_text
from graphdsl.proto import attr_protos
from graphdsl.support import guard
from graphdsl.support.checkpoints import checkpoint_files


class CheckpointReader:
    """An open checkpoint, which reads one entry at a time. Raises TensorFlowError."""

    def __init__(self, prefix: Path) -> None:
        weakref.finalize(self, (cleanup := ExitStack()).close).atexit = False
        self._prefix, self._reader = prefix, cleanup.enter_context(_opened(prefix))
        self._is_v1 = not Path(f"{prefix}.index").is_file()
        self.shapes = {name: _shape(self._reader, as_bytes(name)) for name in _names(self._reader)}

    def dtype(self, name: str) -> DType:
        number = tf.TF_CheckpointReaderGetVariableDataType(self._reader, as_bytes(name))
        return attr_protos.read_dtype(number)

    def read(self, name: str) -> Array:
        if self._is_v1:
            return _read_v1(self._reader, self._prefix, [name])[name]
        return _read(self._reader, name)


def read_checkpoint(prefix: Path, wanted: Container[str]) -> dict[str, Array | None]:
    """Returns every name in a checkpoint, with its value if `wanted`. Raises TensorFlowError."""
    with _opened(prefix) as reader:
        found: dict[str, Array | None] = dict.fromkeys(_names(reader))
        names = [name for name in found if name in wanted]
        if names and not Path(f"{prefix}.index").is_file():
            return found | _read_v1(reader, prefix, names)
        return found | {name: _read(reader, name) for name in names}


def checkpoint_shapes(prefix: Path) -> dict[str, tuple[int, ...]]:
    """Returns the shape of every entry, and reads no value. Raises TensorFlowError."""
    with _opened(prefix) as reader:
        return {name: _shape(reader, as_bytes(name)) for name in _names(reader)}


@contextmanager
def _opened(prefix: Path) -> Iterator[int]:
    for file in checkpoint_files(prefix):
        guard.note_read(file)
    # Absolute, so that TensorFlow cannot take the path for a URL.
    opened = capi.call(tf.TF_NewCheckpointReader, os.fsencode(prefix.absolute()))
    with capi.owned(opened, tf.TF_DeleteCheckpointReader) as reader:
        yield reader


def _names(reader: int) -> list[str]:
    count = tf.TF_CheckpointReaderSize(reader)
    return sorted(as_text(tf.TF_CheckpointReaderGetVariable(reader, i)) for i in range(count))


def _shape(reader: int, name: bytes) -> tuple[int, ...]:
    dims = (ctypes.c_int64 * tf.TF_CheckpointReaderGetVariableNumDims(reader, name))()
    capi.call(tf.TF_CheckpointReaderGetVariableShape, reader, name, dims, len(dims))
    return tuple(dims)


def _read(reader: int, name: str) -> Array:
    return tensors.from_tensor(capi.call(tf.TF_CheckpointReaderGetTensor, reader, as_bytes(name)))


def _read_v1(reader: int, prefix: Path, names: list[str]) -> dict[str, Array]:
    """Runs RestoreV2, since the reader cannot join the slices of a V1 checkpoint's variable."""
    numbers = (tf.TF_CheckpointReaderGetVariableDataType(reader, as_bytes(name)) for name in names)
    assembler = Assembler(Graph(Versions(registry.GRAPH_VERSION)), "", NOWHERE)
    path, kinds = os.fsencode(prefix.absolute()), list(map(attr_protos.read_dtype, numbers))
    first = assembler.add("RestoreV2", path, names, [""] * len(names), dtypes=kinds)
    with Session.open(emit.to_bytes(assembler.graph), Options(optimize=False)) as session:
        return dict(zip(names, session.prepare([], assembler.outputs(first))([]), strict=True))

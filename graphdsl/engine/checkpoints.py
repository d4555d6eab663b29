"""Reading a TensorFlow checkpoint without a graph."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphdsl.engine import capi, tensors
from graphdsl.engine.capi import tf
from graphdsl.ir.graph import Array, as_bytes, as_text
from graphdsl.support import guard
from graphdsl.support.checkpoints import checkpoint_files


def read_checkpoint(prefix: Path, wanted: Container[str]) -> dict[str, Array | None]:
    """Returns every name in a checkpoint, with its value if `wanted`. Raises TensorFlowError."""
    with _opened(prefix) as reader:
        return {name: _read(reader, name) if name in wanted else None for name in _names(reader)}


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

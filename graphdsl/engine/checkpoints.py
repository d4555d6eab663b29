"""Reading a TensorFlow checkpoint without a graph."""

from __future__ import annotations

import glob
import os
from collections.abc import Container
from pathlib import Path

from graphdsl.engine import capi, tensors
from graphdsl.engine.capi import tf
from graphdsl.ir.graph import Array, as_bytes, as_text
from graphdsl.support import guard


def checkpoint_files(prefix: Path) -> list[Path]:
    """Returns the index and the shards that there are."""
    name = glob.escape(prefix.name)
    return sorted([*prefix.parent.glob(f"{name}.index"), *prefix.parent.glob(f"{name}.data-*")])


def read_checkpoint(prefix: Path, wanted: Container[str]) -> dict[str, Array | None]:
    """Returns every name in a checkpoint, with its value if `wanted`. Raises TensorFlowError."""
    for file in checkpoint_files(prefix):
        guard.note_read(file)
    # Absolute, so that TensorFlow cannot take the path for a URL.
    opened = capi.call(tf.TF_NewCheckpointReader, os.fsencode(prefix.absolute()))
    with capi.owned(opened, tf.TF_DeleteCheckpointReader) as reader:
        count = tf.TF_CheckpointReaderSize(reader)
        names = sorted(as_text(tf.TF_CheckpointReaderGetVariable(reader, i)) for i in range(count))
        return {name: _read(reader, name) if name in wanted else None for name in names}


def _read(reader: int, name: str) -> Array:
    return tensors.from_tensor(capi.call(tf.TF_CheckpointReaderGetTensor, reader, as_bytes(name)))

"""Ops beyond the snapshot: those of a newer TensorFlow, and those of a custom library."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

from graphdsl import registry
from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.engine import capi
from graphdsl.engine.capi import tf
from graphdsl.proto import pool
from graphdsl.registry import records
from graphdsl.support import guard
from graphdsl.support.files import StrPath

loaded: list[Path] = []


def add_installed_ops() -> None:
    _register(capi.all_ops(), public=False)


def load_op_library(path: StrPath) -> None:
    """Makes a library's custom ops usable. This runs its native code, so it must be trusted."""
    file = Path(path).resolve()
    guard.note_read(file)
    try:
        library = capi.call(tf.TF_LoadLibrary, os.fsencode(file))
    except capi.TensorFlowError as error:
        message = f"cannot load the op library: {error.message}"
        raise spec_error("op-library", message, None, file_origin(path)) from None
    ops = tf.TF_GetOpList(library)
    _register(ctypes.string_at(ops.data, ops.length), public=True)
    loaded.append(file)


def _register(op_list: bytes, public: bool) -> None:
    known = set() if public else set(registry.names(public=False))
    found = pool.message("OpList").FromString(op_list).op
    ops = [records.op_from_proto(op) for op in found if op.name not in known]
    if ops:
        for op in ops:
            op.public = public
        kernels = pool.message("KernelList").FromString(capi.all_kernels())
        registry.add_ops(ops, records.kernels_from_proto(kernels))

"""NumPy arrays to and from TF_Tensor."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from graphdsl.engine.capi import TensorFlowError, tf
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array

_STRING_CELL = 24  # sizeof(TF_TString)
_WORTH_SHARING = 1 << 16

_strings_in_use: deque[int] = deque()
_strings_lock = threading.Lock()


class Kept:
    """A TF_Tensor that is fed to many calls without a copy, and deleted with this object."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer
        weakref.finalize(self, tf.TF_DeleteTensor, pointer).atexit = False


@lru_cache(maxsize=256)
def _dims(shape: tuple[int, ...]) -> Any:
    return (ctypes.c_int64 * len(shape))(*shape)


def to_tensor(array: Array, dtype: DType) -> int:
    """Returns a TF_Tensor for the caller to `release`. `array` already has `dtype`'s NumPy type.

    The data is copied, since TensorFlow may keep it: an assigned variable is the fed buffer.
    """
    shape = array.shape
    size = array.size * _STRING_CELL if dtype is dtypes.STRING else array.nbytes
    tensor: int = tf.TF_AllocateTensor(dtype.number, _dims(shape), len(shape), size)
    if not size:
        return tensor
    data = tf.TF_TensorData(tensor) if tensor else None
    if not data:
        raise TensorFlowError("RESOURCE_EXHAUSTED", "there is no memory left for a feed")
    if dtype is dtypes.STRING:
        for cell, item in zip(range(data, data + size, _STRING_CELL), array.flat, strict=True):
            tf.TF_StringInit(cell)
            tf.TF_StringCopy(cell, item, len(item))
    elif size < _WORTH_SHARING:
        ctypes.memmove(data, array.tobytes(), size)
    else:
        np.copyto(_view(data, size, array.dtype, shape)[1], array)
    return tensor


def release(tensor: int, dtype: DType) -> None:
    """Deletes a tensor made by `to_tensor`.

    TensorFlow never frees our strings, and may still be using them. So a string tensor waits
    until a later call finds that nothing else holds it.
    """
    if dtype is not dtypes.STRING:
        tf.TF_DeleteTensor(tensor)
        return
    with _strings_lock:
        _strings_in_use.append(tensor)
        for _ in range(min(len(_strings_in_use), 4)):
            tensor = _strings_in_use.popleft()
            data, size = tf.TF_TensorData(tensor), tf.TF_TensorByteSize(tensor)
            if size and not tf.TF_TensorMaybeMove(tensor):
                _strings_in_use.append(tensor)
                continue
            for offset in range(0, size, _STRING_CELL):
                tf.TF_StringDealloc(data + offset)
            tf.TF_DeleteTensor(tensor)


def from_tensor(tensor: int) -> Array:
    """Returns the tensor's value. The tensor is deleted, now or when the array is."""
    shared = False
    try:
        dtype = dtypes.by_number(tf.TF_TensorType(tensor))
        shape = [tf.TF_Dim(tensor, axis) for axis in range(tf.TF_NumDims(tensor))]
        count = math.prod(shape)
        data = tf.TF_TensorData(tensor)
        if dtype is dtypes.STRING:
            cells = range(data, data + count * _STRING_CELL, _STRING_CELL) if count else ()
            pointer, length = tf.TF_StringGetDataPointer, tf.TF_StringGetSize
            items = [ctypes.string_at(pointer(cell), length(cell)) for cell in cells]
            return np.array(items, object).reshape(shape)
        size = count * dtype.size
        # The buffer is handed over only if nothing else holds it: a variable or a constant may.
        if size >= _WORTH_SHARING and tf.TF_TensorMaybeMove(tensor):
            memory, array = _view(data, size, dtype.numpy, shape)
            # Not at exit: exit handlers and other threads may still read the array.
            weakref.finalize(memory, tf.TF_DeleteTensor, tensor).atexit = False
            shared = True
            return array
        if size >= _WORTH_SHARING:
            return _view(data, size, dtype.numpy, shape)[1].copy()
        return np.ndarray(shape, dtype.numpy, bytearray(ctypes.string_at(data, size)))
    finally:
        if not shared:
            tf.TF_DeleteTensor(tensor)


def _view(data: int, size: int, dtype: np.dtype[Any], shape: Any) -> tuple[object, Array]:
    memory = _Memory(data, size)
    return memory, np.asarray(memory).view(dtype).reshape(shape)


class _Memory:
    """Foreign bytes, as NumPy can see them. A ctypes array would make a new class for each size."""

    def __init__(self, data: int, size: int) -> None:
        self.__array_interface__ = {
            "data": (data, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

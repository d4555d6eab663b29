"""TensorFlow's C API through ctypes: the functions that graphdsl calls, and their statuses."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from graphdsl.engine import loader


class Output(ctypes.Structure):
    _fields_ = (("oper", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_P, _BUFFER = c_void_p, POINTER(Buffer)

# The result type, then the argument types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "TF_Version": (c_char_p,),
    "TF_NewStatus": (_P,),
    "TF_DeleteStatus": (None, _P),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_DeleteBuffer": (None, _BUFFER),
    "TF_GetAllOpList": (_BUFFER,),
    "TF_GetAllRegisteredKernels": (_BUFFER, _P),
    "TF_LoadLibrary": (_P, c_char_p, _P),
    "TF_GetOpList": (Buffer, _P),
    "TF_NewGraph": (_P,),
    "TF_DeleteGraph": (None, _P),
    "TF_SetRequireShapeInferenceFns": (None, _P, c_bool),
    "TF_NewImportGraphDefOptions": (_P,),
    "TF_DeleteImportGraphDefOptions": (None, _P),
    "TF_GraphImportGraphDef": (None, _P, _BUFFER, _P, _P),
    "TF_GraphOperationByName": (_P, _P, c_char_p),
    "TF_GraphGetTensorNumDims": (c_int, _P, Output, _P),
    "TF_GraphGetTensorShape": (None, _P, Output, _P, c_int, _P),
    "TF_GraphSetTensorShape": (None, _P, Output, _P, c_int, _P),
    "TF_TryEvaluateConstant": (c_bool, _P, Output, _P, _P),
    "TF_NewOperation": (_P, _P, c_char_p, c_char_p),
    "TF_AddInput": (None, _P, Output),
    "TF_AddInputList": (None, _P, _P, c_int),
    "TF_SetAttrValueProto": (None, _P, c_char_p, c_char_p, c_size_t, _P),
    "TF_FinishOperation": (_P, _P, _P),
    "TF_OperationNumOutputs": (c_int, _P),
    "TF_AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "TF_DeleteTensor": (None, _P),
    "TF_TensorMaybeMove": (_P, _P),
    "TF_TensorData": (_P, _P),
    "TF_TensorByteSize": (c_size_t, _P),
    "TF_TensorType": (c_int, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_StringInit": (None, _P),
    "TF_StringCopy": (None, _P, c_char_p, c_size_t),
    "TF_StringDealloc": (None, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
    "TF_NewCheckpointReader": (_P, c_char_p, _P),
    "TF_DeleteCheckpointReader": (None, _P),
    "TF_CheckpointReaderSize": (c_int, _P),
    "TF_CheckpointReaderGetVariable": (c_char_p, _P, c_int),
    "TF_CheckpointReaderGetVariableDataType": (c_int, _P, c_char_p),
    "TF_CheckpointReaderGetVariableNumDims": (c_int, _P, c_char_p),
    "TF_CheckpointReaderGetVariableShape": (None, _P, c_char_p, _P, c_int, _P),
    "TF_CheckpointReaderGetTensor": (_P, _P, c_char_p, _P),
    "TF_NewSessionOptions": (_P,),
    "TF_DeleteSessionOptions": (None, _P),
    "TF_SetTarget": (None, _P, c_char_p),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_NewSession": (_P, _P, _P, _P),
    "TF_LoadSessionFromSavedModel": (_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    "TF_SessionListDevices": (_P, _P, _P),
    "TF_DeleteDeviceList": (None, _P),
    "TF_DeviceListCount": (c_int, _P),
    "TF_DeviceListName": (c_char_p, _P, c_int, _P),
    "TF_CloseSession": (None, _P, _P),
    "TF_DeleteSession": (None, _P, _P),
    "TF_SessionRun": (None, _P, _BUFFER, _P, _P, c_int, _P, _P, c_int, _P, c_int, _BUFFER, _P),
}

_CODES = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
]


class TensorFlowError(Exception):
    """A status other than OK. `code` is its name, such as INVALID_ARGUMENT."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


class _Library:
    """Opens the library when a function is first used."""

    _opened: ctypes.CDLL | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        if self._opened is None:
            self._opened = loader.open_library()
        function = getattr(self._opened, name)
        function.restype, *function.argtypes = _SIGNATURES[name]
        setattr(self, name, function)
        return function


tf = _Library()


class _Status:
    def __init__(self) -> None:
        self.pointer: int = tf.TF_NewStatus()
        self._delete = tf.TF_DeleteStatus

    def __del__(self) -> None:
        if hasattr(self, "_delete"):
            self._delete(self.pointer)


_per_thread = threading.local()


def status() -> int:
    """Returns this thread's TF_Status."""
    try:
        return _per_thread.status.pointer  # type: ignore[no-any-return]
    except AttributeError:
        _per_thread.status = _Status()
        return status()


def raise_status(pointer: int) -> None:
    code = tf.TF_GetCode(pointer)
    if code:
        message = tf.TF_Message(pointer).decode("utf-8", "replace")
        # Some functions leave the status alone when they succeed, so a failed one is not reused.
        del _per_thread.status
        raise TensorFlowError(_CODES[code] if code < len(_CODES) else "UNKNOWN", message)


def call(function: Any, *args: Any) -> Any:
    """Calls a function whose last argument is a status, and raises if that is not OK."""
    pointer = status()
    result = function(*args, pointer)
    raise_status(pointer)
    return result


@contextmanager
def owned(pointer: Any, delete: Any) -> Iterator[Any]:
    try:
        yield pointer
    finally:
        delete(pointer)


def borrow(data: bytes) -> Buffer:
    """Returns a TF_Buffer over `data`, which the caller keeps alive."""
    return Buffer(ctypes.cast(c_char_p(data), c_void_p), len(data), None)


def drain(buffer: Buffer) -> bytes:
    """Returns what TensorFlow put in a buffer of ours, which it can then fill again."""
    data = ctypes.string_at(buffer.data, buffer.length) if buffer.data else b""
    if buffer.deallocator:
        ctypes.CFUNCTYPE(None, _P, c_size_t)(buffer.deallocator)(buffer.data, buffer.length)
    buffer.data, buffer.length, buffer.deallocator = None, 0, None
    return data


def _take(buffer: Any) -> bytes:
    with owned(buffer, tf.TF_DeleteBuffer):
        return ctypes.string_at(buffer.contents.data, buffer.contents.length)


def all_ops() -> bytes:
    """Returns a serialised OpList."""
    return _take(tf.TF_GetAllOpList())


def all_kernels() -> bytes:
    """Returns a serialised KernelList."""
    return _take(call(tf.TF_GetAllRegisteredKernels))


def new_graph(graph_def: bytes) -> int:
    """Returns a TF_Graph that holds the GraphDef, for the caller to delete."""
    graph: int = tf.TF_NewGraph()
    try:
        # As in Python: an op without a shape function has outputs of unknown shape.
        tf.TF_SetRequireShapeInferenceFns(graph, False)
        with owned(tf.TF_NewImportGraphDefOptions(), tf.TF_DeleteImportGraphDefOptions) as options:
            call(tf.TF_GraphImportGraphDef, graph, borrow(graph_def), options)
    except BaseException:
        tf.TF_DeleteGraph(graph)
        raise
    return graph

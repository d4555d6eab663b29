"""A TensorFlow session over a GraphDef. Feeds are taken as they are: `running` checks them."""

from __future__ import annotations

import ctypes
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from graphdsl.engine import capi, gpu_setup, loader, tensors, visible_gpus
from graphdsl.engine.capi import Output, TensorFlowError, tf
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, TensorId
from graphdsl.proto import pool

Prepared = Callable[[Sequence[Array]], list[Array]]

# Kernels say "Dnn is not supported" or "No DNN in stream executor", and never why.
_NO_CUDNN = re.compile(r"(?i)(?:\w+ )*\bdnn\b(?: \w+)*")


class Options(NamedTuple):
    gpu: bool = False
    xla: bool = False
    inline: bool = False  # run ops on the caller's thread, which is quickest for small graphs
    target: str = ""
    timeout_ms: int = 0
    # Which nodes must find a device: those that a call needs; all; or all, exactly as requested.
    placement: Literal["needed", "all", "as requested"] = "needed"
    tasks: tuple[str, ...] = ()  # the part of `target`'s cluster to use; by default, all of it
    once: bool = False  # each call will run only once
    optimize: bool = True  # let TensorFlow fold and fuse nodes before a call first runs

    @property
    def local_gpu(self) -> bool:
        return self.gpu and not self.target


class Timing(NamedTuple):
    """One node's run, under the name that it has after TensorFlow's own rewrites."""

    node: str
    op: str
    device: str
    thread: int
    start: int  # in nanoseconds
    nanoseconds: int


class Session:
    """A thread-safe session. Variables and tables live as long as it does."""

    def __init__(self, graph: int, session: int) -> None:
        self._graph, self._session = graph, session
        self._running: list[None] = []  # one item for each call in flight
        self._closed = self._on_local_gpu = False
        self._run_options: capi.Buffer | None = None
        self._run_metadata: Any = None
        self._delete = weakref.finalize(self, delete, graph, session)
        self._delete.atexit = False

    @classmethod
    def open(cls, graph_def: bytes, options: Options) -> Self:
        if options.local_gpu:
            graph_def = visible_gpus.admit_graph(graph_def)
        graph = capi.new_graph(graph_def)
        try:
            with _session_options(options) as pointer:
                session = capi.call(tf.TF_NewSession, graph, pointer)
        except BaseException:
            tf.TF_DeleteGraph(graph)
            raise
        return cls(graph, session)._set_up(options)

    @classmethod
    def load_saved_model(
        cls, folder: os.PathLike[str], tags: Sequence[str], options: Options
    ) -> Self:
        """Loads as TensorFlow Serving does, which restores variables and runs the init op."""
        files = ExitStack()  # a call may read an asset, so they last as long as the session
        if options.local_gpu:
            folder = visible_gpus.admit_saved_model(Path(folder), files)
        graph = tf.TF_NewGraph()
        names = (ctypes.c_char_p * len(tags))(*(tag.encode() for tag in tags))
        try:
            tf.TF_SetRequireShapeInferenceFns(graph, False)
            with _session_options(options) as pointer:
                args = (pointer, None, os.fsencode(folder), names, len(tags), graph, None)
                session = capi.call(tf.TF_LoadSessionFromSavedModel, *args)
        except BaseException:
            tf.TF_DeleteGraph(graph)
            files.close()
            raise
        loaded = cls(graph, session)
        weakref.finalize(loaded, files.close)
        return loaded._set_up(options)

    def devices(self) -> list[str]:
        found = capi.call(tf.TF_SessionListDevices, self._session)
        with capi.owned(found, tf.TF_DeleteDeviceList):
            indices = range(tf.TF_DeviceListCount(found))
            return [capi.call(tf.TF_DeviceListName, found, index).decode() for index in indices]

    def prepare(
        self,
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str] = (),
    ) -> Prepared:
        return self.prepare_with({}, feeds, fetches, targets)

    def prepare_with(
        self,
        kept: Mapping[TensorId, tensors.Kept],
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str],
    ) -> Call:
        """Like `prepare`, but each call is also fed what is `kept`."""
        self._enter()
        try:
            return Call(self, feeds, fetches, targets, kept)
        finally:
            self._running.pop()

    def evaluate(self, fetches: Sequence[TensorId]) -> list[tensors.Kept]:
        """Computes tensors that need no feed, and leaves them in TensorFlow's memory."""
        return self.prepare_with({}, [], fetches, [])([], tensors.Kept)

    @contextmanager
    def timing(self) -> Iterator[list[Timing]]:
        """Yields a list that will hold the nodes of the block's last call. Not thread-safe."""
        usual, timings = self._run_options, list[Timing]()
        options = pool.message("RunOptions").FromString(_on_callers_thread() if usual else b"")
        options.trace_level = "SOFTWARE_TRACE"
        self._run_options = capi.borrow(data := options.SerializeToString())  # noqa: F841
        self._run_metadata = capi.Buffer()
        try:
            yield timings
            metadata = pool.message("RunMetadata").FromString(capi.drain(self._run_metadata))
        finally:
            self._run_options, self._run_metadata = usual, None
        for device in metadata.step_stats.dev_stats:
            for node in device.node_stats:
                op = node.timeline_label.partition(" = ")[2].partition("(")[0]
                times = node.all_start_nanos, node.all_end_rel_nanos
                timings.append(Timing(node.node_name, op, device.device, node.thread_id, *times))

    def close(self) -> None:
        """Cancels the calls in flight, waits for them to return, and frees everything."""
        if not self._closed:
            self._closed = True
            if self._running:
                capi.call(tf.TF_CloseSession, self._session)
            while self._running:
                threading.Event().wait(0.001)
            self._delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _set_up(self, options: Options) -> Self:
        self._on_local_gpu = options.local_gpu
        # Soft placement would run on the CPU a graph that was not rewritten for one.
        if options.local_gpu and not any("/device:GPU:" in name for name in self.devices()):
            self.close()
            raise TensorFlowError("UNAVAILABLE", "it did not take the GPU, and --verbose says why")
        # Asked of each call: the first session's own setting sizes the pool for the whole process.
        if options.inline and not options.target:
            self._run_options = capi.borrow(_on_callers_thread())
        return self

    def _enter(self) -> None:
        # Announced before the test, so that `close` either sees this call or is seen by it.
        self._running.append(None)
        if self._closed:
            self._running.pop()
            raise TensorFlowError("FAILED_PRECONDITION", "the session is closed")

    def _oper(self, name: str) -> int:
        oper: int | None = tf.TF_GraphOperationByName(self._graph, name.encode())
        if not oper:
            raise TensorFlowError("NOT_FOUND", f"the graph has no node called {name}")
        return oper

    def _outputs(self, tensors: Sequence[TensorId]) -> Any:
        outputs = [Output(self._oper(tensor.node), tensor.port) for tensor in tensors]
        for tensor, output in zip(tensors, outputs, strict=True):
            if not 0 <= tensor.port < tf.TF_OperationNumOutputs(output.oper):
                raise TensorFlowError("NOT_FOUND", f"the graph has no tensor called {tensor}")
        return (Output * len(tensors))(*outputs)


class Call:
    """One choice of feeds, fetches and targets, looked up once and run many times."""

    def __init__(
        self,
        session: Session,
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str],
        kept: Mapping[TensorId, tensors.Kept],
    ) -> None:
        self._owner, self._kept = session, kept
        self._pointers = [tensor.pointer for tensor in kept.values()]
        self._dtypes = [dtype.base for _, dtype in feeds]
        self._feeds = session._outputs([*(tensor for tensor, _ in feeds), *kept])
        self._fetches = session._outputs(fetches)
        self._targets = (ctypes.c_void_p * len(targets))(*map(session._oper, targets))
        self._fed = ctypes.c_void_p * len(self._feeds)
        self._fetched = ctypes.c_void_p * len(fetches)

    def __call__(
        self, arrays: Sequence[Array], take: Callable[[int], Any] = tensors.from_tensor
    ) -> list[Any]:
        """Runs once. Each array must already have its feed's NumPy dtype; strings are `bytes`."""
        fetched: Any = self._fetched()
        owner, fed = self._owner, []
        owner._enter()
        try:
            for array, dtype in zip(arrays, self._dtypes, strict=True):
                fed.append(tensors.to_tensor(array, dtype))
            status = capi.status()
            if (metadata := owner._run_metadata) is not None:
                capi.drain(metadata)
            tf.TF_SessionRun(
                owner._session, owner._run_options,
                self._feeds, self._fed(*fed, *self._pointers), len(self._feeds),
                self._fetches, fetched, len(fetched),
                self._targets, len(self._targets),
                metadata, status,
            )  # fmt: skip
            capi.raise_status(status)
            return [take(tensor) for tensor in fetched]
        except TensorFlowError as error:
            if owner._on_local_gpu and (old := gpu_setup.diagnose().problem("old-cudnn")):
                message = _NO_CUDNN.sub(old.message, error.message)
                raise TensorFlowError(error.code, message) from None
            raise
        finally:
            owner._running.pop()
            for tensor, dtype in zip(fed, self._dtypes, strict=False):
                tensors.release(tensor, dtype)


def delete(graph: int, session: int) -> None:
    with capi.owned(tf.TF_NewStatus(), tf.TF_DeleteStatus) as ignored:
        tf.TF_CloseSession(session, ignored)
        tf.TF_DeleteSession(session, ignored)
    tf.TF_DeleteGraph(graph)


@cache
def _on_callers_thread() -> bytes:
    """Returns a serialised RunOptions, which the cache keeps alive."""
    return bytes(pool.message("RunOptions")(inter_op_thread_pool=-1).SerializeToString())


def _session_options(options: Options) -> Any:
    config = pool.message("ConfigProto")()
    config.allow_soft_placement = options.placement != "as requested"
    config.operation_timeout_in_ms = options.timeout_ms
    config.gpu_options.allow_growth = True
    if options.target:
        config.device_filters.extend(options.tasks)
        # Otherwise the sessions on a worker share every variable and table of the same name.
        config.isolate_session_state = True
    else:
        # Otherwise one node without a kernel fails every call, even those that do not need it.
        config.graph_options.place_pruned_graph = options.placement == "needed"
        if options.gpu:
            config.gpu_options.visible_device_list = visible_gpus.device_list()
        else:
            config.device_count["GPU"] = 0
    if not options.optimize:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = "L0"
    if options.xla:
        config.graph_options.optimizer_options.global_jit_level = "ON_1"
        config.graph_options.optimizer_options.cpu_global_jit = True
    data = config.SerializeToString()
    pointer = tf.TF_NewSessionOptions()
    tf.TF_SetTarget(pointer, options.target.encode())
    capi.call(tf.TF_SetConfig, pointer, data, len(data))
    return capi.owned(pointer, tf.TF_DeleteSessionOptions)


def release_freed_memory() -> None:
    """Returns closed sessions' memory, which glibc would keep from the next one's threads."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def has_gpu() -> bool:
    return gpu_setup.diagnose().usable > 0


@contextmanager
def full_float32() -> Iterator[None]:
    """Keeps cuBLAS and cuDNN from multiplying float32 with a 10-bit mantissa, in any session."""
    # The switch behind `tf.config.experimental.enable_tensor_float_32_execution`. C has none.
    library = loader.open_library()
    is_enabled = library._ZN3tsl33tensor_float_32_execution_enabledEv
    enable = library._ZN3tsl32enable_tensor_float_32_executionEb
    is_enabled.restype = ctypes.c_bool
    before = is_enabled()
    enable(False)
    try:
        yield
    finally:
        enable(before)

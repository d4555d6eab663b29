"""Sessions on `tf.distribute.Server` workers, which fail in bounded time if one is down.

Left alone, TensorFlow waits for ever to create a session, to run in it and to close it. Its own
time limit would also cut a long computation short, so only sessions that run nothing have one.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from graphdsl import emit, registry
from graphdsl.diagnostics import NOWHERE, Origin, Report, RunError, quoted, run_error
from graphdsl.engine import capi
from graphdsl.engine.capi import TensorFlowError, tf
from graphdsl.engine.session import Options, Prepared, Session, delete
from graphdsl.ir.devices import DeviceSpec
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Graph, Node, TensorId, Versions

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
PULSE_SECONDS = 1.0

_TARGET = re.compile(r"grpc://(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_BLAMED_TASK = re.compile(r"/job:\w+/replica:\d+/task:\d+")
# No job has this name, so as a filter it leaves only the target's own devices.
_ONLY_THE_TARGET = "/job:only_the_target"


def connect(graph: Graph, options: Options) -> Session:
    """Opens a session. Raises RunError if a requested task is down or is not in the cluster."""
    workers = _Workers(graph, options.target)
    opened = _WatchedSession.open(emit.to_bytes(graph), options._replace(tasks=workers.tasks))
    opened.workers = workers
    # This creates the session on the workers, which TensorFlow would put off until a call.
    workers.await_result(opened.devices)
    return opened


def has_gpu(graph: Graph, target: str) -> bool:
    """True if the target, or a task that the graph requests, has a GPU."""
    return any("/device:GPU:" in name for name in _Workers(graph, target).devices)


def warn_of_tasks(graph: Graph, report: Report) -> None:
    """Warns of each requested task in a graph that is about to run without a target."""
    for task, node in _requested_tasks(graph).items():
        if "/job:" in task and "/job:localhost" not in task and "no-target" not in node.allow:
            message = f"{quoted(node.name)} is pinned to {task}, but will run in this process"
            hint = "to run it on the cluster, name a worker with --target"
            report.warning("no-target", node.origin.at("device"), message, hint)


class _Background(Future[T]):
    """Work on a thread that can be left behind: unlike a pool's, it does not hold up exit."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__()
        threading.Thread(target=self._do, args=(work,), daemon=True).start()

    def _do(self, work: Callable[[], T]) -> None:
        try:
            self.set_result(work())
        except Exception as error:
            self.set_exception(error)

    def ends_within(self, seconds: float) -> bool:
        return bool(wait([self], seconds).done)


class _RemoteSession(Session):
    """A session that can be closed, or garbage-collected, while its workers are down."""

    def __init__(self, graph: int, session: int) -> None:
        super().__init__(graph, session)
        self._delete.detach()
        self._delete = weakref.finalize(self, _delete_soon, graph, session)
        self._delete.atexit = False

    def end_on_workers(self) -> None:
        capi.call(tf.TF_CloseSession, self._session)

    def close(self) -> None:
        _Background(super().close).ends_within(2 * PULSE_SECONDS)


def _delete_soon(graph: int, session: int) -> None:
    with suppress(RuntimeError):  # no thread can start while Python exits
        _Background(partial(delete, graph, session)).ends_within(PULSE_SECONDS)


class _Probe:
    """A health check of one task, through sessions, since only the target knows its address."""

    def __init__(self, target: str, task: str) -> None:
        milliseconds = int(PATIENCE_SECONDS * 1000)
        self._options = Options(target=target, tasks=(task,), timeout_ms=milliseconds)
        self._spare: _RemoteSession | None = None
        self.devices = self._renew()

    def _renew(self) -> list[str]:
        empty = emit.to_bytes(Graph(Versions(registry.GRAPH_VERSION)))
        fresh = _RemoteSession.open(empty, self._options)
        devices, self._spare = fresh.devices(), fresh
        return devices

    def is_up(self) -> bool:
        """True if the task opens a session or closes one. A fully busy task can only close one."""
        with suppress(TensorFlowError):
            return bool(self._renew())
        spare, self._spare = self._spare, None
        try:
            if spare is not None:
                spare.end_on_workers()
        except TensorFlowError:
            return False
        return True


class _Workers:
    """The target and the tasks that a graph names. The rest of the cluster may be down."""

    def __init__(self, graph: Graph, target: str) -> None:
        self._target, self._address = target, _address(target)
        requested = _requested_tasks(graph)
        self.tasks = tuple(requested) or (_ONLY_THE_TARGET,)
        self.devices: list[str] = []
        self._probes: dict[str, _Probe] = {}
        probed = (_ONLY_THE_TARGET, *requested)
        started = {task: _Background(partial(_Probe, target, task)) for task in probed}
        for task, pending in started.items():
            origin = requested[task].origin.at("device") if task in requested else NOWHERE
            try:
                probe = pending.result()
            except TensorFlowError:
                raise _unreachable(task if task in requested else target, origin) from None
            self.devices += probe.devices
            if task in requested:
                self._probes[task] = probe
                if not any({*task.split("/")} <= {*name.split("/")} for name in probe.devices):
                    message = f"{quoted(requested[task].name)} is pinned to {task}, "
                    message += f"but the cluster of {target} has no such task"
                    raise run_error("unknown-task", message, "tasks count from 0", origin)
        self._checks: dict[str, Future[bool]] = {}
        self._lock = threading.Lock()

    def await_result(self, work: Callable[[], T]) -> T:
        """Waits for as long as the work takes, provided that every worker stays up."""
        running = _Background(work)
        while not running.ends_within(PULSE_SECONDS):
            self._check_again()
        try:
            return running.result()
        except TensorFlowError as error:
            if error.code != "UNAVAILABLE":
                raise
            task = _BLAMED_TASK.search(error.message)
            raise _lost(task[0] if task else self._target) from error

    def _check_again(self) -> None:
        """Starts the next check of each worker, and raises if its last one failed."""
        tests = {self._target: self._target_is_up}
        tests |= {task: probe.is_up for task, probe in self._probes.items()}
        with self._lock:
            for worker, test in tests.items():
                last = self._checks.get(worker)
                if last is not None and last.done() and not last.result():
                    raise _lost(worker)
                if last is None or last.done():
                    self._checks[worker] = _Background(test)

    def close_probes(self) -> None:
        """Closes the probes' sessions, which the workers would otherwise keep for ever."""
        self._probes = {}

    def _target_is_up(self) -> bool:
        """True if the target accepts a connection, as gRPC does even while all threads compute."""
        import grpc

        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self._address, options) as channel:
            ready = grpc.channel_ready_future(channel)
            channel.subscribe(lambda state: state.name == "TRANSIENT_FAILURE" and ready.cancel())
            with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                return ready.result(PATIENCE_SECONDS) is None
        return False


class _WatchedSession(_RemoteSession):
    workers: _Workers

    def prepare(
        self,
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str] = (),
    ) -> Prepared:
        call = super().prepare(feeds, fetches, targets)
        return lambda arrays: self.workers.await_result(partial(call, arrays))

    def close(self) -> None:
        super().close()
        _Background(self.workers.close_probes).ends_within(PULSE_SECONDS)


def _address(target: str) -> str:
    match = _TARGET.fullmatch(target)
    if match is None or not 0 < int(match[1]) < 1 << 16:
        message = f"{quoted(target)} is not the address of a worker"
        raise run_error("invalid-target", message, "write it like grpc://127.0.0.1:2222")
    return target.removeprefix("grpc://")


def _requested_tasks(graph: Graph) -> dict[str, Node]:
    """Returns each job or task that the graph requests, with the first node that requests it."""
    requested: dict[str, Node] = {}
    for body in graph.bodies():
        for device, node in {n.device: n for n in reversed(body.nodes.values())}.items():
            if (spec := DeviceSpec.parse(device)) and (task := spec.task_name()):
                requested.setdefault(task, node)
    return dict(sorted(requested.items()))


def _unreachable(worker: str, origin: Origin) -> RunError:
    message = f"the worker {worker} did not answer within {PATIENCE_SECONDS:g} seconds"
    hint = "start it, and check that each worker was given the same list of addresses"
    return run_error("worker-down", message, hint, origin)


def _lost(worker: str) -> RunError:
    hint = "start it again, and open a new session"
    return run_error("worker-down", f"the worker {worker} has stopped answering", hint)

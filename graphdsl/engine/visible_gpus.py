"""The GPUs that this process lets TensorFlow see: the first, and those that its graphs name.

TensorFlow takes memory on every GPU that it sees. It numbers them from 0 without gaps, and a
number keeps its GPU for the life of the process. So the list only grows, and each request for a
GPU is rewritten to that GPU's place in the list.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from graphdsl.engine import gpu_setup
from graphdsl.proto import pool

_REQUEST = re.compile(r"(?i)(?<=[/:]gpu:)\d+")
_LATER_GPU = re.compile(rb"(?:GPU|gpu):0*[1-9]")
XLA_HINT = "XLA reaches only the GPUs of a process's first GPU session: open this one first"
_lock = threading.Lock()
_visible = [0]  # TensorFlow's GPU:i is the machine's `_visible[i]`
_for_xla: list[int] = []  # XLA only ever sees those of the first session


def default_to(number: int) -> None:
    """Makes this the GPU of the nodes that request none. Call it before the first session."""
    _visible[:] = [number]


def device_list() -> str:
    """Returns the `visible_device_list` for a session that is about to open."""
    with _lock:
        _for_xla[:] = _for_xla or _visible
        return ",".join(map(str, _visible))


def beyond_xla(devices: Iterable[str]) -> list[int]:
    """Returns the requested GPUs that XLA can no longer reach in this process."""
    if not _for_xla or _is_shared():  # the program's own session may have been the first
        return []
    return sorted(_named(devices).difference(_for_xla))


def admit_graph(graph_def: bytes) -> bytes:
    """Makes the GPUs that a graph names visible, and returns it with TensorFlow's numbers."""
    if not _LATER_GPU.search(graph_def):
        return graph_def
    graph = pool.message("GraphDef").FromString(graph_def)
    return bytes(graph.SerializeToString()) if _admit([graph]) else graph_def


def admit_saved_model(folder: Path, cleanup: ExitStack) -> Path:
    """Likewise. A SavedModel whose numbers change is loaded from a copy, which links its files."""
    binary, saved = folder / "saved_model.pb", pool.message("SavedModel")()
    file = binary if binary.exists() else folder / "saved_model.pbtxt"
    if not _LATER_GPU.search(data := file.read_bytes()):
        return folder
    if file is binary:
        saved.ParseFromString(data)
    else:
        text_format.Parse(data, saved, allow_unknown_field=True)
    if not _admit(meta.graph_def for meta in saved.meta_graphs):
        return folder
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="graphdsl-")))
    (copy / binary.name).write_bytes(saved.SerializeToString())
    for child in filter(Path.is_dir, folder.absolute().iterdir()):
        (copy / child.name).symlink_to(os.path.realpath(child))
    return copy


def _admit(graph_defs: Iterable[Any]) -> bool:
    """Rewrites the requests in place. Returns True if any changed."""
    nodes = [node for graph_def in graph_defs for node in _nodes(graph_def) if node.device]
    named = _named(devices := {node.device for node in nodes})
    with _lock:
        # A program that uses TensorFlow itself needs its usual numbers, so no GPU is skipped.
        wanted = range(max(named, default=0) + 1) if _is_shared() else sorted(named)
        _visible.extend([number for number in wanted if number not in _visible])
        places = {number: place for place, number in enumerate(_visible)}

    def place(number: re.Match[str]) -> str:
        return str(places.get(int(number[0]), number[0]))

    changed = {old: new for old in devices if (new := _REQUEST.sub(place, old)) != old}
    for node in nodes:
        node.device = changed.get(node.device, node.device)
    return bool(changed)


def _is_shared() -> bool:
    return "tensorflow" in sys.modules


def _nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def _named(devices: Iterable[str]) -> set[int]:
    """Returns the numbers of the requested GPUs that exist."""
    numbers = {int(number) for device in devices for number in _REQUEST.findall(device)}
    return {number for number in numbers if number < gpu_setup.diagnose().usable}

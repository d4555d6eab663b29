"""Which entry of a checkpoint, or which slice of one, holds each variable of a graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from graphdsl.analysis.resources import find_resources, shared_name
from graphdsl.engine.checkpoints import read_checkpoint
from graphdsl.ir.graph import Graph, Node, TensorId, as_text
from graphdsl.proto import pool
from graphdsl.registry.traits import VARIABLE_OPS, source_of

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE_ENDING = "/.ATTRIBUTES/VARIABLE_VALUE"
_SLICE = re.compile(r"((\d+ )+(-|\d+,\d+)(:(-|\d+,\d+))*)?")
_PART = re.compile(r"(.+)/part_(\d+)")


class Entry(NamedTuple):
    """A name in a checkpoint. `part` is a slice as RestoreV2 reads it, such as `4 3 0,2:-`."""

    key: str
    part: str = ""

    def slices(self) -> tuple[slice, ...]:
        axes = self.part.rpartition(" ")[2].split(":") if self.part else ()
        spans = (axis.partition(",") for axis in axes)
        return tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans)

    def whole_shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.part.split()[:-1]))


class StoredNames:
    """Looks variables up by their own names, by the graph's saver, and as parts of a whole."""

    def __init__(
        self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], aliases: Mapping[str, str] = {}
    ) -> None:
        """`shapes` has every entry that is stored, and `aliases` other names for some."""
        self._graph, self._shapes, self._aliases = graph, shapes, aliases

    def find(self, variable: Node, saver_first: bool = False) -> Entry | None:
        for entry in self._candidates(variable, saver_first):
            key = entry.key if entry.key in self._shapes else self._aliases.get(entry.key)
            if key is not None and (not entry.part or entry.whole_shape() == self._shapes[key]):
                return entry._replace(key=key)
        return None

    def _candidates(self, variable: Node, saver_first: bool) -> Iterator[Entry]:
        saved = self._saved.get(shared_name(variable), [])
        if saver_first or variable.name not in (entry.key for entry in saved):
            yield from saved
        yield from map(Entry, (variable.name, shared_name(variable), f"{variable.name}:0"))
        yield from saved
        yield from _as_part(variable, self._graph.nodes)
        # A Checkpoint that holds the saved object puts its own name for it in front.
        for entry in (entry for entry in saved if entry.key.endswith(VALUE_ENDING)):
            if len(keys := self._by_inner_path.get(entry.key, [])) == 1:
                yield entry._replace(key=keys[0])

    @cached_property
    def _by_inner_path(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key in self._shapes:
            found.setdefault(key.partition("/")[2], []).append(key)
        return found

    @cached_property
    def _saved(self) -> dict[str, list[Entry]]:
        return saver_entries(self._graph)


def object_aliases(prefix: Path) -> dict[str, str]:
    """Returns the keys of a TensorFlow 2 checkpoint by their objects' paths and variables' names.

    A name that two variables share is left out. Raises TensorFlowError.
    """
    found = read_checkpoint(prefix, [OBJECT_GRAPH])
    paths = {key.removesuffix(VALUE_ENDING): key for key in found if key.endswith(VALUE_ENDING)}
    if (data := found.get(OBJECT_GRAPH)) is None:
        return paths
    try:
        objects = pool.message("TrackableObjectGraph").FromString(data.item()).nodes
    except (DecodeError, TypeError, ValueError):
        return paths
    named = [(a.full_name, a.checkpoint_key) for item in objects for a in item.attributes]
    counts = Counter(name for name, _ in named)
    return paths | {name: key for name, key in named if counts[name] == 1 and key in found}


def saver_entries(graph: Graph) -> dict[str, list[Entry]]:
    """Returns what the graph's savers would restore each variable from, by its shared name."""
    homes = {node: body.nodes for body in graph.bodies() for node in body.nodes.values()}
    found: dict[str, list[Entry]] = {}
    for variable in find_resources(graph, lambda node: node.op in VARIABLE_OPS):
        for _, node in variable.initializers():
            if len(node.inputs) == 2 and (entry := _restored_from(homes[node], node.inputs[1])):
                found.setdefault(shared_name(variable.handle), []).append(entry)
    return found


def _restored_from(nodes: Mapping[str, Node], value: TensorId) -> Entry | None:
    try:
        name, port = source_of(nodes, value)
        if nodes[name].op not in ("Restore", "RestoreSlice", "RestoreV2"):
            return None
        constants = (nodes[source_of(nodes, t).node].attrs["value"] for t in nodes[name].inputs[1:])
        entry = Entry(*(as_text(tensor.array().flat[port]) for tensor in constants))
    except (LookupError, TypeError, ValueError, AttributeError):
        return None  # the names are computed, or the saver is broken
    return entry if _SLICE.fullmatch(entry.part) else None


def _as_part(variable: Node, nodes: Mapping[str, Node]) -> Iterator[Entry]:
    """Yields the slice of `w` that `w/part_1` is, for each axis along which it may be cut."""
    if not (match := _PART.fullmatch(variable.name)):
        return
    shapes: list[tuple[int, ...]] = []
    while (part := nodes.get(f"{match[1]}/part_{len(shapes)}")) and part.op in VARIABLE_OPS:
        dims = getattr(part.attrs.get("shape"), "dims", None)
        if not dims or None in dims:
            return
        shapes.append(dims)
    number = int(match[2])
    for axis in range(len(shapes[0])) if number < len(shapes) else ():
        if len({(*dims[:axis], *dims[axis + 1 :]) for dims in shapes}) == 1:
            sizes, rank = [dims[axis] for dims in shapes], len(shapes[0])
            whole = [*shapes[0][:axis], sum(sizes), *shapes[0][axis + 1 :]]
            span = f"{sum(sizes[:number])},{sizes[number]}"
            spans = ":".join(span if other == axis else "-" for other in range(rank))
            yield Entry(match[1], f"{' '.join(map(str, whole))} {spans}")

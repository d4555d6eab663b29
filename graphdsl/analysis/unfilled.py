"""Iterators and queues that are read, but that nothing fills first."""

from __future__ import annotations

from collections.abc import Container, Iterator

from graphdsl.analysis.resources import Access, find_resources
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.ir.graph import Graph, Node
from graphdsl.registry.traits import REQUIRED_INPUT_OPS


def _with_v2(*ops: str) -> frozenset[str]:
    return frozenset({*ops, *(f"{op}V2" for op in ops)})


QUEUE_OPS = _with_v2("FIFOQueue", "PaddingFIFOQueue", "PriorityQueue", "RandomShuffleQueue")
ITERATOR_OPS = _with_v2("Iterator", "AnonymousIterator") | {"AnonymousIteratorV3"}
_BY_HANDLE_OPS = _with_v2("IteratorFromStringHandle")
DEQUEUE_OPS = _with_v2("QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo")
# A reader takes its file names from a queue.
_TAKING_OPS = DEQUEUE_OPS | _with_v2("ReaderRead", "ReaderReadUpTo")
_TAKING_OPS |= {"IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional"}
_FILLING_OPS = _with_v2("QueueEnqueue", "QueueEnqueueMany", "QueueClose")
_FILLING_OPS |= {"MakeIterator", "DeserializeIterator"}


def unfilled(
    graph: Graph, live: Container[str], runs: Container[str]
) -> Iterator[tuple[Node, Access]]:
    """Yields each iterator and queue that none of `runs` fills, with each `live` read of it."""

    def is_source(node: Node) -> bool:
        if node.op in _BY_HANDLE_OPS and node.inputs:  # no caller has a handle to feed
            return getattr(graph.nodes.get(node.inputs[0].node), "op", "") in REQUIRED_INPUT_OPS
        return node.op in QUEUE_OPS or node.op in ITERATOR_OPS

    for source in find_resources(graph, is_source):
        if not any(a.node.op in _FILLING_OPS and a.entry in runs for a in source.accesses):
            readers = (a for a in source.accesses if a.node.op in _TAKING_OPS and a.entry in live)
            yield from ((source.handle, reader) for reader in readers)


def refuse_unfilled(graph: Graph, live: set[str], runs: set[str], report: Report) -> None:
    for source, (entry, reader) in unfilled(graph, live, runs):
        kind = "queue" if source.op in QUEUE_OPS else "iterator"
        message = f"{quoted(reader.name)} reads the {kind} {quoted(source.name)}, "
        message += "which nothing fills"
        hint = "in a spec, list what fills it under `init`"
        if entry == reader.name:
            hint = f"cut the graph there with --input {entry} or, {hint}"
        mistake = DiagnosticError("never-filled", message, hint, key=True)
        report.refuse(mistake, reader.origin, reader.allow)

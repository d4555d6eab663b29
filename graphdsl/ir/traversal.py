"""Walks over a graph: reachability and topological order."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import TypeVar

from graphdsl.ir.graph import Node

T = TypeVar("T")

# The ops whose output may feed an earlier node: the back edge of a loop without functions.
BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration"})


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """Returns the roots and everything that they lead to, each once, breadth first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for item in found:
        for other in neighbours(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def upstream(nodes: Mapping[str, Node], roots: Iterable[str], fed: Iterable[str] = ()) -> set[str]:
    """Returns the roots and every node that must run for them. The walk stops at `fed` nodes."""
    stops = set(fed)
    found = reachable(
        roots, lambda n: () if n in stops or n not in nodes else nodes[n].predecessors()
    )
    return set(filter(nodes.__contains__, found))


def topological_order(
    nodes: Mapping[str, Node], roots: Iterable[str] | None = None, done: Container[str] = ()
) -> Iterator[Node]:
    """Yields the roots (by default, every node), each after its predecessors, less those `done`.

    Back edges are not followed, so the order exists for every graph that TensorFlow accepts.
    """
    seen: set[str] = set()
    for root in nodes if roots is None else roots:
        stack = [(root, False)]
        while stack:
            name, ready = stack.pop()
            if ready:
                yield nodes[name]
            elif name not in seen and name not in done and name in nodes:
                seen.add(name)
                stack.append((name, True))
                stack += [
                    (other, False)
                    for other in reversed(nodes[name].predecessors())
                    if other not in seen and other in nodes and nodes[other].op not in BACK_EDGE_OPS
                ]

"""Which `_output_shapes` notes to believe.

A note records the shapes that a node had when the graph was saved. TensorFlow takes it for the
truth, though an input may have been edited since, and no kernel is bound by it. So a note adds to
the inferred shape only while each input upstream has a note too, no note there is stale, and it
fixes no size that the node's own inputs leave open.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum

from graphdsl.analysis.calls import result_functions
from graphdsl.edit.notes import without_notes
from graphdsl.ir.dtypes import RESOURCE
from graphdsl.ir.graph import Dims, Function, Graph, Node, Shape, TensorId
from graphdsl.registry.traits import PLACEHOLDER_OPS

NOTE = "_output_shapes"
# On the nodes that lowering adds to keep Grappler from a fusion.
_ADDED_BY_LOWERING = "_grappler_do_not_remove"


class Trust(IntEnum):
    """What the notes upstream of a node say about its own."""

    STALE = 0  # one is contradicted, so the graph has been edited
    UNSURE = 1  # an input has none, so an edit would not show
    SOUND = 2


class ShapeNotes:
    """Judges the notes of one body, each node after its producers."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._trust: dict[str, Trust] = {}  # of the nodes that are not sound
        self.doubted: dict[str, Trust] = {}  # the nodes whose notes say too much

    def judge(
        self, node: Node, inferred: Callable[[], list[Dims]], shape: Callable[[TensorId], Dims]
    ) -> list[Dims] | None:
        """Returns the shapes to believe, none if the node has no note, or None if it is doubted."""
        trust = Trust.SOUND
        for tensor in node.inputs:
            trust = min(trust, self._trust.get(tensor.node, trust))
        found: list[Dims] | None = []
        if NOTE in node.attrs:
            found, trust = self._judged(node, inferred(), map(shape, node.inputs), trust)
        elif _is_input(node):
            trust = min(trust, Trust.UNSURE)
        if trust is not Trust.SOUND:
            self._trust[node.name] = trust
        if found is None:
            self.doubted[node.name] = trust
        return found

    def _judged(
        self, node: Node, inferred: list[Dims], given: Iterable[Dims], trust: Trust
    ) -> tuple[list[Dims] | None, Trust]:
        note = node.attrs[NOTE] or ()
        if type(note) is not tuple or not all(isinstance(item, Shape) for item in note):
            return None, Trust.STALE
        noted = [item.dims for item in note]
        pairs = list(zip(noted, inferred, strict=False))
        if len(noted) < len(inferred) or any(_contradicts(*pair) for pair in pairs):
            return None, Trust.STALE
        adds = any(
            (own is None and dims is not None) or _fixed_axes(dims, own) for dims, own in pairs
        )
        if _is_input(node):
            # A function's argument, and an old graph's input, have their shape only in the note.
            is_opened = adds and inferred != [None]
            return (None, Trust.STALE) if is_opened else (noted, trust)
        if not adds or self._is_derived(node):
            return noted, trust
        fixed = {min(axis, 1) for pair in pairs for axis in _fixed_axes(*pair)}
        # The first axis, or a later one, may be open because an input was opened with its note.
        if any(
            n is None and min(i, 1) in fixed for dims in given for i, n in enumerate(dims or ())
        ):
            trust = min(trust, Trust.UNSURE)
        return noted if trust is Trust.SOUND else None, trust

    def _is_derived(self, node: Node) -> bool:
        """True if graphdsl has worked the note out, for a subgraph's call or a node of its own."""
        functions = result_functions(node, self._graph)
        if not functions:
            return _ADDED_BY_LOWERING in node.attrs
        return not any(NOTE in f.nodes[name].attrs for f in functions for name in f.args)


def without_shape_notes(graph: Graph, names: Iterable[str]) -> Graph:
    """Returns the graph without the notes of these nodes, or the same graph if they have none."""
    noted = (graph.nodes[name] for name in names if NOTE in graph.nodes[name].attrs)
    bare = {node.name: without_notes(node, (NOTE,)) for node in noted}
    return replace(graph, nodes=graph.nodes | bare) if bare else graph


def with_arguments(graph: Graph, function: Function, given: Sequence[Dims]) -> Graph:
    """Returns a function's body, on arguments of these shapes instead of the noted ones."""
    nodes = dict(function.nodes)
    for name, dims in zip(function.args, given, strict=True):
        if (argument := nodes[name]).attrs["dtype"] is not RESOURCE:
            attrs = without_notes(argument, (NOTE,)).attrs | {"shape": Shape(dims)}
            nodes[name] = replace(argument, attrs=attrs)
    return replace(graph, nodes=nodes)


def _contradicts(noted: Dims, inferred: Dims) -> bool:
    if noted is None or inferred is None:
        return False
    sizes = zip(noted, inferred, strict=False)
    return len(noted) != len(inferred) or any(None not in (a, b) and a != b for a, b in sizes)


def _fixed_axes(noted: Dims, inferred: Dims) -> list[int]:
    """Returns the axes whose size only the note gives."""
    sizes = enumerate(noted or ())
    return [
        i for i, size in sizes if size is not None and (inferred is None or inferred[i] is None)
    ]


def _is_input(node: Node) -> bool:
    return node.op in PLACEHOLDER_OPS and node.attrs.get("dtype") is not RESOURCE

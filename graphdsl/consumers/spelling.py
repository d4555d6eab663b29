"""Writing the same graph so that an older reader accepts it."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import emit
from graphdsl.consumers.consumer import Consumer
from graphdsl.ir.graph import Graph, Node, Versions


def for_older_reader(graph: Graph, consumer: Consumer) -> Graph:
    """Marks the attributes that the consumer does not know, and claims no later graph version."""
    if (declared := consumer.declared) is None:
        return graph

    def marked(node: Node) -> Node:
        # A converter may read a graph without TensorFlow's registry, with defaults of its own.
        needed = (
            node.attrs if consumer.is_converter else declared.row(node.op).get("other_default", ())
        )
        notes = {
            emit.LEFT_OUT: tuple(consumer.unknown_attrs(node)),
            emit.ALWAYS_WRITTEN: tuple(needed),
        }
        notes = {key: names for key, names in notes.items() if names != node.attrs.get(key, ())}
        return replace(node, attrs=node.attrs | notes) if notes else node

    theirs, (producer, least, barred) = declared.about["graph_version"], graph.versions
    versions = Versions(min(producer, theirs), min(least, theirs), barred)
    return replace(graph.map_nodes(marked), versions=versions)

"""Reading TensorFlow's error messages: which node one is about, and its gist in plain words."""

from __future__ import annotations

import re

from graphdsl.ir.graph import Graph, Node

_NODE_MENTION = re.compile(
    r"\{\{node ([^}\s]+)\}\}|(?:[Nn]ode|[Oo]peration|Op) '([^'\s]+)'|for '([^'\s{]+)'|\bnode (\S+)"
)
_CALLER_MENTION = re.compile(r"\[\[([^\]{\s]+)\]\]")
_FUNCTION_MENTION = re.compile(r"\{\{function_node ([^}\s]+)\}\}")

# Applied in order. Each removes a dump of the node, or TensorFlow's markup round a name.
_CLUTTER = (
    (
        r"(?s)^\d+ root error\(s\) found\.\s*\(0\) \w+: (.*?)(\n\s*\(1\).*|\n0 successful.*)?$",
        r"\1",
    ),
    (r"(?s) for '\{\{node .*", ""),
    (r"(?s) for '[^']*' \(op: .*", ""),
    (r"(?s)[;,.]?\s*(NodeDef|Op<name=|in NodeDef|Registered devices):?.*", ""),
    (r"(?s)\s*\[\[.*", ""),
    (r"\{\{function_node [^}]*\}\}\s*", ""),
    (r"\{\{node ([^}]*)\}\}", r"\1"),
    (r"(?s)\s*=== Source Location Trace: ===.*", ""),
    (r"\s+", " "),
)


def named_node(graph: Graph, message: str) -> Node | None:
    """The node that a message blames: in a function if it names one, and otherwise in the graph."""
    names = ["".join(groups) for groups in _NODE_MENTION.findall(message)]
    callers = [
        graph.nodes[name] for name in _CALLER_MENTION.findall(message) if name in graph.nodes
    ]
    called = [
        *_FUNCTION_MENTION.findall(message),
        *(f for n in callers for f in (n.op, *n.functions())),
    ]
    bodies: dict[str, dict[str, Node]] = {}
    for name in called:
        if name in graph.functions and name not in bodies:
            bodies[name] = graph.functions[name].nodes
            called += [inner for node in bodies[name].values() for inner in node.functions()]
    for nodes in [*bodies.values(), graph.nodes]:
        for name in names:
            if name in nodes:
                return nodes[name]
    return next(filter(None, (*(_inlined_node(graph, name) for name in names), *callers)), None)


def _inlined_node(graph: Graph, name: str) -> Node | None:
    """TensorFlow inlines a function as `caller/body/_1/node`, and suffixes nodes that it fuses."""
    nodes, found = graph.nodes, None
    parts = name.split("/")
    while parts:
        stems = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        stem = next((stem for stem in stems if stem in nodes), None)
        if stem is None:
            parts = parts[1:]
            continue
        found, parts = nodes[stem], parts[stem.count("/") + 1 :]
        bodies = [graph.functions[f].nodes for f in found.functions() if f in graph.functions]
        nodes = {key: node for body in bodies for key, node in body.items()}
    return found


def gist(message: str) -> str:
    for pattern, replacement in _CLUTTER:
        message = re.sub(pattern, replacement, message) or message
    message = message.strip().rstrip(".")
    return message[:1].lower() + message[1:] if message[1:2].islower() else message

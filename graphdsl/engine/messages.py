"""Reading TensorFlow's error messages: which node one is about, and its gist in plain words."""

from __future__ import annotations

import re

from graphdsl.analysis.calls import callees
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.traversal import reachable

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
    """Returns the node that a message blames, looking first in the functions that it mentions."""

    def body(function: str) -> dict[str, Node]:
        return graph.functions[function].nodes if function in graph.functions else {}

    names = ["".join(groups) for groups in _NODE_MENTION.findall(message)]
    callers = [graph.nodes[n] for n in _CALLER_MENTION.findall(message) if n in graph.nodes]
    mentioned = _FUNCTION_MENTION.findall(message) + [f for n in callers for f in callees(n, graph)]
    called = reachable(mentioned, lambda f: (g for n in body(f).values() for g in n.functions()))
    for nodes in [*map(body, called), graph.nodes]:
        for name in names:
            if name in nodes:
                return nodes[name]
    return next(filter(None, (*(_inlined_node(graph, name) for name in names), *callers)), None)


def _inlined_node(graph: Graph, name: str) -> Node | None:
    """Finds a node that TensorFlow inlined as `caller/body/_1/node`, or fused and gave a suffix."""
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

"""The bodies that one run may enter, with a function copied for each node that calls it.

Layers share functions, so only a copy can tell which of them a node ran for.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from graphdsl.analysis.calls import MAIN
from graphdsl.diagnostics import SHIPPED, Origin, quoted
from graphdsl.diagnostics.rendering import Span
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node
from graphdsl.ir.names import NameGenerator
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import LOOP_OPS, RESULT_ATTRS

# Calls can nest exponentially. Past this many copied nodes, later callers share a copy.
_MOST_COPIED_NODES = 200_000
_STATEFUL = {op: op.removeprefix("Stateless") for op in RESULT_ATTRS}
_STATEFUL["PartitionedCall"] = "StatefulPartitionedCall"


@dataclass(frozen=True, eq=False)
class Site:
    """The main graph, or one function as one node runs it."""

    body: str
    nodes: dict[str, Node]  # those that may run, but not the arguments
    prefix: str = ""  # such as `loop/body/`
    caller: Place | None = None

    def places(self) -> Iterator[Place]:
        return (Place(self, node) for node in self.nodes.values())


@dataclass(frozen=True)
class Place:
    """A node at a site."""

    site: Site
    node: Node

    @property
    def path(self) -> str:
        return self.site.prefix + self.node.name

    @property
    def entry(self) -> Node:
        """The node of the main graph that leads here."""
        return self.site.caller.entry if self.site.caller else self.node

    @property
    def subject(self) -> str:
        return f"{quoted(self.path, 200)} ({self.node.op})"

    @property
    def origin(self) -> Origin:
        """Where a user wrote it: a function that graphdsl made has its caller's origin."""
        is_lost = self.site.caller and not self.node.origin.path
        return self.site.caller.origin if self.site.caller and is_lost else self.node.origin

    def span(self) -> Span:
        """Returns the user's own line, which for a node of a std layer is the one that uses it."""
        origin = self.origin
        while (span := origin.span()).file.startswith(SHIPPED) and origin.via:
            origin = origin.via
        return span


class Sites:
    """`graph` has the copies. They are to be timed, unless they are `for_probes`."""

    def __init__(self, graph: Graph, needed: Collection[str], for_probes: bool = False) -> None:
        self.graph, self._library, self._for_probes = graph.copy(), graph.functions, for_probes
        self._names = NameGenerator(self.graph.functions)
        self._latest: dict[str, str] = {}  # by function, its last copy
        self._copied = 0
        self.all = [Site(MAIN, {n: node for n, node in graph.nodes.items() if n in needed})]
        self.callers: set[Place] = set()  # whose work is done at other sites
        for site in self.all:  # which grows
            nodes = self.graph.functions[site.body].nodes if site.caller else self.graph.nodes
            for place in site.places():
                if place.node.op in RESULT_ATTRS or place.node.op in self._library:
                    nodes[place.node.name] = self._with_copies(place)

    def places(self) -> Iterator[Place]:
        return (place for site in self.all for place in site.places())

    def _with_copies(self, call: Place) -> Node:
        node = call.node
        if node.op in self._library:
            return replace(node, op=self._enter(call, node.op, ""))
        attrs = dict(node.attrs)

        def entered(ref: FunctionRef, label: str) -> FunctionRef:
            return replace(ref, name=self._enter(call, ref.name, label))

        for key, value in node.attrs.items():
            if isinstance(value, FunctionRef):
                attrs[key] = entered(value, "" if key == "f" else f"{key}/")
            elif key == "branches":
                attrs[key] = tuple(entered(ref, f"{key}/{i}/") for i, ref in enumerate(value))
        if not self._for_probes:
            # TensorFlow times the nodes of a loop only if it has broken the loop up.
            return replace(node, attrs=attrs | {"_lower_using_switch_merge": True})
        if node.op in LOOP_OPS:
            attrs["parallel_iterations"] = 1
        return replace(node, op=_STATEFUL[node.op], attrs=attrs)

    def _enter(self, call: Place, name: str, label: str) -> str:
        """Returns the name of the copy that this call runs."""
        function = self._library.get(name)
        if function is None or function.generics:
            return name
        self.callers.add(call)
        is_spent = self._copied > _MOST_COPIED_NODES
        if name in self._latest and (is_spent or self._is_inside(call, function)):
            return self._latest[name]
        copy = self._latest[name] = self._names.fresh(f"{name}_at")
        self._copied += len(function.nodes)
        stateful = function.stateful or self._for_probes
        self.graph.functions[copy] = replace(
            function, name=copy, nodes=dict(function.nodes), stateful=stateful
        )
        runs = upstream(function.nodes, function.roots()).difference(function.args)
        nodes = {key: node for key, node in function.nodes.items() if key in runs}
        self.all.append(Site(copy, nodes, f"{call.path}/{label}", call))
        return copy

    @staticmethod
    def _is_inside(call: Place | None, function: Function) -> bool:
        while call and function.nodes.get(call.node.name) is not call.node:
            call = call.site.caller
        return call is not None

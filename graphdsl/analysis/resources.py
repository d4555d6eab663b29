"""Variables, tables and other resources, with the nodes that use each, through functions too."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from graphdsl import registry
from graphdsl.analysis.calls import MAIN, Callers, arguments, result_functions
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs, Graph, Node, TensorId
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.ir.uses import Use, Uses
from graphdsl.registry.traits import VARIABLE_OPS, Trait, forwarding_ports, ops_with, traits

_INITIALIZATION_TESTS = ("VarIsInitializedOp", "IsVariableInitialized")
# A body, a handle in it, and the node of the main graph through which the handle got there.
_Place = tuple[str, TensorId, str | None]


class Access(NamedTuple):
    """`node` takes the handle. `entry` is that node, or the main graph's call that runs it."""

    entry: str
    node: Node


@dataclass(eq=False)
class Resource:
    """Handles with one shared name are one resource, and `handle` is the first of them."""

    handle: Node
    accesses: list[Access] = field(default_factory=list)
    entries: set[str] = field(default_factory=set)  # the main graph's nodes that make or use it

    def initializers(self) -> list[Access]:
        """Returns the accesses that give it contents. An op that is not listed may."""
        wanted = Trait.INITIALIZES | Trait.ASSUMED
        return [access for access in self.accesses if traits(access.node.op) & wanted]

    def readers(self) -> list[Access]:
        """Returns the accesses that fail if it has no contents."""
        if _is_reference_variable(self.handle):
            found = [a for a in self.accesses if a.node.op not in ops_with(Trait.INITIALIZES)]
        else:
            found = [a for a in self.accesses if a.node.op in ops_with(Trait.READS_STATE)]
        return [access for access in found if access.node.op not in _INITIALIZATION_TESTS]

    def is_set_first(self, uses: Uses, runs: Container[str]) -> bool:
        """True if each read among `runs` waits for one of them that gives it its contents."""
        setting = {access.entry for access in self.initializers() if access.entry in runs}
        waiting = setting | uses.downstream(setting, control=True) if setting else setting
        reads = (access.entry for access in self.readers() if access.entry in runs)
        return bool(setting) and waiting.issuperset(reads)


def shared_name(handle: Node) -> str:
    return str(handle.attrs.get("shared_name") or handle.name)


def table_op(verb: str, table: Node) -> str:
    """Returns the op that exports or fills this table: older tables have ops of their own."""
    return f"LookupTable{verb}" + ("" if registry.output_types(table)[0].is_reference else "V2")


def assignment(variable: Node) -> tuple[str, Attrs]:
    """Returns the op, with its attributes, that gives this variable a value of any shape."""
    if variable.op == "VarHandleOp":
        return "AssignVariableOp", {"dtype": variable.attrs["dtype"]}
    return "Assign", {"T": variable.attrs["dtype"], "validate_shape": False}


def find_resources(graph: Graph, wanted: Callable[[Node], bool] = lambda _: True) -> list[Resource]:
    """Returns the resources whose handles are `wanted`. With none, no index is built."""
    bodies = dict(graph.named_bodies())
    ops = {node.op for body in bodies.values() for node in body.nodes.values()}
    ops = set(filter(_makes_resource, ops - graph.functions.keys()))
    found: dict[object, Resource] = {}
    flow = None
    for name, body in bodies.items() if ops else ():
        for node in (node for node in body.nodes.values() if node.op in ops and wanted(node)):
            flow = flow or _Flow(graph)
            key = (traits(node.op) & (Trait.TABLE | Trait.VARIABLE), shared_name(node))
            resource = found.setdefault(key, Resource(node))
            accesses = flow.accesses(name, node)
            resource.accesses += accesses
            resource.entries.update(flow.entries(name, node), (a.entry for a in accesses))
    return list(found.values())


def needed_initializers(
    graph: Graph, resources: Sequence[Resource], live: set[str], candidates: Iterable[str]
) -> list[str]:
    """Returns the candidates that touch a resource which `live` nodes, or another result, use."""

    def touched(names: set[str]) -> set[Resource]:
        return {resource for resource in resources if not names.isdisjoint(resource.entries)}

    if not (used := touched(live)):
        return []
    found = {name: touched(upstream(graph.nodes, [name])) for name in candidates}
    used.update(reachable(used, lambda r: (o for s in found.values() if r in s for o in s)))
    return [name for name, its_resources in found.items() if its_resources & used]


def _makes_resource(name: str) -> bool:
    op = registry.find(name)
    gives_handle = op is not None and any(arg.dtype is dtypes.RESOURCE for arg in op.outputs)
    return op is not None and op.stateful and (gives_handle or "shared_name" in op.attrs)


def _is_reference_variable(handle: Node) -> bool:
    return handle.op in VARIABLE_OPS and handle.op != "VarHandleOp"


class _Flow:
    """Follows a handle through forwarding nodes, into functions and out of them."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._callers = graph, Callers(graph)
        self._uses = {name: Uses(body.nodes) for name, body in graph.named_bodies()}
        self._arguments = cache(partial(arguments, graph=graph))

    def entries(self, body: str, node: Node) -> list[str]:
        return [node.name] if body == MAIN else self._callers.entries([body])

    def accesses(self, home: str, handle: Node) -> list[Access]:
        found: list[Access] = []

        def onward(place: _Place) -> list[_Place]:
            body, tensor, entry = place
            places = list(self._returned(place)) if body != MAIN else []
            for use in self._uses[body].of(tensor):
                # An Identity of a reference variable is a read, and a RefIdentity is not.
                is_read = _is_reference_variable(handle) and not _takes_reference(use.node)
                places += (passed := [] if is_read else self._passed_on(place, use))
                if not passed:
                    entries = [entry] if entry else self.entries(body, use.node)
                    found.extend(Access(name, use.node) for name in entries)
            return places

        start: _Place = (home, TensorId(handle.name), None)
        reachable([start], onward)
        return found

    def _passed_on(self, place: _Place, use: Use) -> list[_Place]:
        (body, _, entry), (node, index) = place, use
        if ports := forwarding_ports(node, index):
            return [(body, TensorId(node.name, port), entry) for port in ports]
        entry, callees = node.name if body == MAIN else entry, self._arguments(node).items()
        return [(name, TensorId(args[index]), entry) for name, args in callees if index in args]

    def _returned(self, place: _Place) -> Iterator[_Place]:
        name, tensor, entry = place
        function = self._graph.functions[name]
        ports = [port for port, result in enumerate(function.results) if result.tensor == tensor]
        for body, call in self._callers.of(name) if ports else ():
            is_ours = body != MAIN or entry in (None, call.name)
            if is_ours and function in result_functions(call, self._graph):
                outer = None if body == MAIN else entry
                yield from ((body, TensorId(call.name, port), outer) for port in ports)


def _takes_reference(node: Node) -> bool:
    return any(arg.by_reference for arg in getattr(registry.find(node.op), "inputs", ()))

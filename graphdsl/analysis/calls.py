"""The call graph: which functions a node runs, and which input feeds which argument."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache

from graphdsl import registry
from graphdsl.ir.graph import Array, Function, FunctionRef, Graph, Node, functions_in
from graphdsl.ir.traversal import reachable, topological_order
from graphdsl.registry.traits import CALL_OPS, RESULT_ATTRS, STRUCTURAL_OPS, Trait, traits

MAIN = ""  # a body is known by its function's name, and the main graph by this
_STAYING_A_CALL = ("_noinline", "_XlaMustCompile")


def callees(node: Node, graph: Graph) -> list[str]:
    """Returns the library's functions that the node names, as its op or in an attribute."""
    return [name for name in (node.op, *node.functions()) if name in graph.functions]


def result_functions(node: Node, graph: Graph) -> list[Function]:
    """Returns the functions whose results are the node's outputs: a loop's body, each branch."""
    keys = (RESULT_ATTRS[node.op], "else_branch") if node.op in RESULT_ATTRS else ()
    names = [node.op, *functions_in(map(node.attrs.get, keys))]
    return [graph.functions[name] for name in names if name in graph.functions]


def arguments(node: Node, graph: Graph) -> dict[str, dict[int, str]]:
    """Returns, for each callee, the argument that each of the node's inputs becomes."""
    inputs = dict.fromkeys(callees(node, graph), range(len(node.inputs)))
    if node.op not in graph.functions and node.op not in RESULT_ATTRS:
        with suppress(LookupError, TypeError, ValueError):  # an unknown op, or bad attributes
            op = registry.get(node.op)
            lists = {a.name: op.input_ports(node.attrs)[a.name] for a in op.inputs if a.types_attr}
            for key, value in node.attrs.items():
                # With several functions, a dataset op has a list named after each.
                own = [ports for label, ports in lists.items() if label.startswith(key)]
                ports = (own or list(lists.values()) or [range(0)])[-1]
                inputs |= dict.fromkeys(inputs.keys() & functions_in([value]), ports)
    return {
        name: dict(zip(ports[::-1], graph.functions[name].args[::-1], strict=False))
        for name, ports in inputs.items()
    }


def called_functions(
    graph: Graph,
    nodes: Iterable[Node],
    follows: Callable[[Node, Function], bool] = lambda *_: True,
    gradients: bool = False,
) -> list[str]:
    """Returns the functions that the nodes run, directly or not, and perhaps their gradients'."""

    def entered(nodes: Iterable[Node]) -> list[str]:
        return [f for n in nodes for f in callees(n, graph) if follows(n, graph.functions[f])]

    def neighbours(name: str) -> list[str]:
        gradient = graph.gradient_functions.get(name) if gradients else None
        found = entered(graph.functions[name].nodes.values())
        return [*found, gradient] if gradient and gradient in graph.functions else found

    return reachable(entered(nodes), neighbours) if graph.functions else []


def callees_first(graph: Graph) -> list[str]:
    """Returns the name of each body, after those of the functions that it calls."""
    calls = {}
    for name, function in graph.functions.items():
        called = (f for node in function.nodes.values() for f in callees(node, graph))
        calls[name] = Node(name, "", control_inputs=tuple(called))
    return [*(node.name for node in topological_order(calls)), MAIN]


def branches(node: Node) -> tuple[FunctionRef, ...]:
    """Returns the functions of an If or a Case."""
    found = node.attrs.get("branches")
    return tuple(found or (node.attrs["then_branch"], node.attrs["else_branch"]))


def taken_branch(node: Node, choice: Array) -> int:
    """Returns the position among `branches` of the one that runs, given the node's first input."""
    if "branches" in node.attrs:
        last = len(node.attrs["branches"]) - 1
        return index if 0 <= (index := int(choice.item())) <= last else last
    return 0 if (choice.size if choice.ndim else choice.item()) else 1


def inlinable(call: Node, graph: Graph, force: bool = False) -> Function | None:
    """Returns the function of a plain call, unless it is generic, recursive or marked to stay one.

    `force` overrules the marks `_noinline` and `_XlaMustCompile`.
    """
    is_call = call.op in CALL_OPS or call.op in graph.functions
    for function in result_functions(call, graph)[:1] if is_call else ():
        is_marked = any(call.attrs.get(key) or function.attrs.get(key) for key in _STAYING_A_CALL)
        fits = not function.generics and len(function.args) == len(call.inputs)
        if fits and (force or not is_marked):
            is_recursive = function.name in called_functions(graph, function.nodes.values())
            return None if is_recursive else function
    return None


def with_bodies(
    graph: Graph,
    names: Collection[str],
    follows: Callable[[Node, Function], bool] = lambda *_: True,
) -> Iterator[Node]:
    """Yields the named nodes in the graph's order, then those of the functions that they run."""
    nodes = [node for name, node in graph.nodes.items() if name in names]
    yield from nodes
    for name in called_functions(graph, nodes, follows):
        yield from graph.functions[name].nodes.values()


def effects(nodes: Iterable[Node], graph: Graph) -> Trait:
    """Returns every effect that running the nodes may have, inside functions too."""
    bodies = [nodes := list(nodes)]
    bodies += (list(graph.functions[f].nodes.values()) for f in called_functions(graph, nodes))
    found = Trait(0)
    for op in {node.op for body in bodies for node in body} - graph.functions.keys():
        found |= traits(op)
    return found & Trait.EFFECTS


def having_effects(graph: Graph, wanted: Trait) -> list[str]:
    """Returns the nodes of one body that have any of these effects, inside functions too."""
    ops = {node.op for node in graph.nodes.values()} - graph.functions.keys()
    ops = {op for op in ops if traits(op) & wanted}

    @cache
    def has_them(name: str) -> bool:
        return bool(effects(graph.functions[name].nodes.values(), graph) & wanted)

    return [
        name
        for name, node in graph.nodes.items()
        if node.op in ops or (graph.functions and any(map(has_them, callees(node, graph))))
    ]


def is_pure(node: Node, graph: Graph) -> bool:
    """True if the outputs follow from the inputs alone, and the node has no other purpose."""
    return node.op not in STRUCTURAL_OPS and not effects([node], graph)


class Callers:
    """The call graph, from callee to caller."""

    def __init__(self, graph: Graph) -> None:
        self._calls: dict[str, list[tuple[str, Node]]] = {}
        for name, body in graph.named_bodies() if graph.functions else ():
            for node in body.nodes.values():
                for callee in callees(node, graph):
                    self._calls.setdefault(callee, []).append((name, node))

    def of(self, function: str) -> list[tuple[str, Node]]:
        """Returns each node that calls the function, with the body that it is in."""
        return self._calls.get(function, [])

    def entries(self, functions: Iterable[str]) -> list[str]:
        """Returns the nodes of the main graph that run any of the functions, directly or not."""
        found = reachable(functions, lambda name: (body for body, _ in self.of(name)))
        return [node.name for name in found for body, node in self.of(name) if body == MAIN]

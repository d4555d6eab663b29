"""TensorFlow inlines a call `f` as the nodes `f/NAME`, and aborts if one of those exists."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphdsl.analysis.calls import result_functions
from graphdsl.edit.renaming import renamed_inside
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model
from graphdsl.ir.names import NameGenerator
from graphdsl.passes.manager import PassContext
from graphdsl.registry.traits import CALL_OPS


def keep_inlined_names_apart(model: Model, context: PassContext) -> Model:
    """Renames the node inside the function, since nothing can feed or fetch that one."""
    graph = model.graph
    if not graph.functions:
        return model
    clashing: dict[str, set[str]] = {}
    for body in graph.bodies():
        for name in body.nodes:
            for function, inner in _inlined_as(name, body):
                clashing.setdefault(function, set()).add(inner)
    if not clashing:
        return model
    words = {word for body in graph.bodies() for name in body.nodes for word in name.split("/")}
    scope, functions = NameGenerator(words).fresh("inner"), dict(graph.functions)
    for function, names in clashing.items():
        functions[function] = renamed_inside(
            functions[function], {n: f"{scope}/{n}" for n in names}
        )
    return model.with_graph(replace(graph, functions=functions))


def _inlined_as(name: str, body: Graph) -> Iterator[tuple[str, str]]:
    """Yields each function, and its node, that would get this name in the body."""
    end = name.find("/")
    while end > 0:
        call, rest = body.nodes.get(name[:end]), name[end + 1 :]
        if call and (call.op in CALL_OPS or call.op in body.functions):
            for function in result_functions(call, body):
                if rest in function.nodes and rest not in function.args:
                    yield function.name, rest
                yield from _inlined_as(rest, body.body(function))
        end = name.find("/", end + 1)

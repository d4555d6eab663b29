"""A graph's functions as subgraphs with a `function` section."""

from __future__ import annotations

from typing import Any

from graphdsl import registry
from graphdsl.analysis.calls import callees
from graphdsl.frontend.functions.library import MOST_NESTED
from graphdsl.importer.body import Body
from graphdsl.importer.values import Values
from graphdsl.ir.graph import AttrDeclaration, Function, Graph
from graphdsl.schema.scalars import escaped


def shallow_functions(graph: Graph) -> set[str]:
    """Returns the functions that compile on demand: not recursive, generic or deeply nested."""
    called = {
        name: {callee for node in function.nodes.values() for callee in callees(node, graph)}
        for name, function in graph.functions.items()
    }
    found: set[str] = set()
    for _ in range(MOST_NESTED):
        found |= {name for name, own in called.items() if own <= found}
    return {name for name in found if not graph.functions[name].generics}


def subgraph(graph: Graph, function: Function, values: Values, shallow: set[str]) -> dict[str, Any]:
    body = Body(graph.body(function), function, values, function.roots(), shallow)
    return {
        "function": _section(graph, function, values),
        "inputs": {name: body.input(function.nodes[name]) for name in function.args},
        **body.sections(set(function.args), {}),
        "outputs": {result.name: body.reference(result.tensor) for result in function.results},
    }


def _section(graph: Graph, function: Function, values: Values) -> dict[str, Any]:
    name, control, nodes = function.name, function.control, function.nodes.values()
    stateful = [node for node in nodes if registry.is_stateful(node, graph)]
    # Whether a call is stateful is not known for sure until its function has been compiled.
    plain = [n for n in stateful if n.op not in graph.functions and not any(n.functions())]
    is_sure = bool(plain) or not stateful
    section: dict[str, Any] = {}
    if control or stateful:
        section["control"] = list(control) if list(control) == list(control.values()) else control
    if function.stateful != bool(stateful) or not is_sure:
        section["stateful"] = function.stateful
    others = {
        "attrs": values.extra_attrs(function.attrs, name),
        "generics": {key: _generic(item, values, name) for key, item in function.generics.items()},
        "gradient": escaped(graph.gradient_functions.get(name, "")),
        "gradient_of": escaped(graph.registered_gradients.get(name, "")),
        "resource_ids": function.resource_ids,
        "undeclared_outputs": function.undeclared_results,
    }
    return section | {key: value for key, value in others.items() if value}


def _generic(declaration: AttrDeclaration, values: Values, key: str) -> dict[str, Any]:
    fields = declaration._replace(allowed=declaration.allowed or None)._asdict()  # type: ignore[arg-type]
    return {name: values.attr(value, key) for name, value in fields.items() if value is not None}

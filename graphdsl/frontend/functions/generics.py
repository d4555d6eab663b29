"""Generic functions: each is compiled for example values, which variables then replace."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphdsl import registry
from graphdsl.frontend import attributes
from graphdsl.frontend.scope import Scope
from graphdsl.ir.graph import AttrDeclaration, AttrVariable, Function, FunctionRef, Node, TensorId
from graphdsl.schema.attributes import attr_reader
from graphdsl.schema.existing import Generic

_EXAMPLES = {"type": "float32", "int": 1, "float": 0.0, "bool": False, "string": "", "tensor": 0}


def declare(scope: Scope) -> dict[str, AttrDeclaration]:
    """Returns the function's generic attributes, and binds an example of each as a param."""
    assert scope.spec.function is not None
    found = {}
    for name, generic in scope.spec.function.generics.items():
        with scope.program.reporting(scope.origin.at("function", "generics", name)):
            found[name] = _declaration(scope, name, generic)
        examples = (generic.default, *(generic.allowed or ()), generic.minimum or None)
        fallback = _EXAMPLES.get(generic.kind, [])
        if "list" in generic.kind:
            examples = examples[:1]
        scope.params.values[name] = next((e for e in examples if e is not None), fallback)
    return found


def _declaration(scope: Scope, name: str, generic: Generic) -> AttrDeclaration:
    def value(kind: str, written: Any) -> Any:
        if written is None:
            return None
        written = scope.params.static(written, name)
        checked = attr_reader(name, AttrDeclaration(kind))(written)
        return attributes.attr_value(scope, kind, checked, name)

    listed = generic.kind if "list" in generic.kind else f"list({generic.kind})"
    allowed = value(listed, generic.allowed) or ()
    default = value(generic.kind, generic.default)
    return AttrDeclaration(generic.kind, default, allowed, generic.minimum)


def generalize(scope: Scope, function: Function) -> None:
    """Makes each attribute generic that is written as `$T`, or follows from an input that is."""
    variables = {f"${name}": AttrVariable(name) for name in function.generics}
    graph = scope.body.graph

    def dtype(tensor: TensorId) -> Any:
        node = graph.nodes[tensor.node]
        try:
            return registry.output_types(node, graph)[tensor.port]
        except (AttributeError, TypeError):  # a generic count, or a reference to a generic dtype
            return None

    for name, node in graph.nodes.items():
        attrs = dict(node.attrs)
        op = None if node.op in graph.functions else registry.find(node.op)
        for arg in op.inputs if op else ():
            found = [dtype(tensor) for tensor in registry.named_inputs(node)[arg.name]]
            if arg.type_attr and (generic := [d for d in found if isinstance(d, AttrVariable)]):
                attrs[arg.type_attr] = generic[0]
        if name in scope.sections:
            written = _written_attrs(scope.entry(name), node, op)
            attrs = {key: _generic(written.get(key), v, variables) for key, v in attrs.items()}
        graph.nodes[name] = replace(node, attrs=attrs)
    for index, result in enumerate(function.results):
        if isinstance(kind := dtype(result.tensor), AttrVariable):
            function.results[index] = result._replace(dtype=kind)


def _written_attrs(entry: Any, node: Node, op: registry.Op | None) -> dict[str, Any]:
    own = {key: getattr(entry, op.spelling(key), None) for key in node.attrs} if op else {}
    return own | (getattr(entry, "attrs", None) or {})


def _generic(written: Any, value: Any, variables: dict[str, AttrVariable]) -> Any:
    if isinstance(written, dict) and len(written) == 1:  # {kind: value}
        (written,) = written.values()
    if isinstance(written, str):
        return variables.get(written, value)
    if isinstance(value, FunctionRef) and (given := getattr(written, "attrs", None)):
        attrs = tuple((key, _generic(given.get(key), item, variables)) for key, item in value.attrs)
        return FunctionRef(value.name, attrs)
    return value

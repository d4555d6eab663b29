"""How two graphs differ in meaning. Nodes and functions are matched by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from graphdsl import emit, registry
from graphdsl.diagnostics import counted, listed
from graphdsl.diagnostics.rendering import printable
from graphdsl.ir.devices import DeviceSpec
from graphdsl.ir.graph import Attrs, Function, FunctionRef, Graph, Node, Tensor
from graphdsl.views import tensor_difference
from graphdsl.views.wording import show_tensor_id, show_value

T = TypeVar("T")


class Change(NamedTuple):
    """Something that only the old model has (-), only the new one (+), or both, unalike (~)."""

    mark: Literal["-", "+", "~"]
    subject: str
    details: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        lines = [f"{self.mark} {self.subject}", *(f"    {detail}" for detail in self.details)]
        return [printable(line) for line in lines]


def changes(
    old: Mapping[str, T],
    new: Mapping[str, T],
    subject: Callable[[str, T], str],
    compare: Callable[[T, T], Iterable[str]],
) -> Iterator[Change]:
    for name, item in old.items():
        if name not in new:
            yield Change("-", subject(name, item))
        elif details := tuple(compare(item, new[name])):
            yield Change("~", subject(name, new[name]), details)
    yield from (Change("+", subject(name, item)) for name, item in new.items() if name not in old)


def changed(what: str, old: object, new: object) -> list[str]:
    return [] if old == new else [f"{what}: {old} -> {new}"]


def keyed(noun: str, old: Mapping[str, T], new: Mapping[str, T]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        yield from changed(f"{noun} {key}", old.get(key, "none"), new.get(key, "none"))


def compare_graphs(old: Graph, new: Graph, assets: Container[str] = ()) -> Iterator[Change]:
    """Yields the changes, less those to `assets`, whose paths depend on where the model lies."""
    if details := tuple(_graph_details(old, new)):
        yield Change("~", "graph", details)
    comparison = _Comparison(old, new, assets)
    yield from changes(old.nodes, new.nodes, _node_subject, comparison.nodes)
    bodies = _Comparison(old, new, ())
    yield from changes(old.functions, new.functions, _function_subject, bodies.functions)


def _node_subject(name: str, node: Node) -> str:
    return f"node {name} ({node.op})"


def _function_subject(name: str, function: Function) -> str:
    return f"function {name} ({counted(len(function.nodes) - len(function.args), 'node')})"


def _graph_details(old: Graph, new: Graph) -> Iterator[str]:
    yield from changed("producer version", old.versions.producer, new.versions.producer)
    yield from keyed("gradient of", old.gradient_functions, new.gradient_functions)
    yield from keyed("op differentiated by", old.registered_gradients, new.registered_gradients)


class _Comparison(NamedTuple):
    old: Graph
    new: Graph
    assets: Container[str]

    def nodes(self, old: Node, new: Node) -> Iterator[str]:
        yield from changed("op", old.op, new.op)
        if old.inputs != new.inputs:
            yield from _input_details(old, new)
        if old.control_inputs != new.control_inputs:
            yield from _set_details("after", set(old.control_inputs), set(new.control_inputs))
        devices = [DeviceSpec.parse(node.device) or node.device for node in (old, new)]
        if devices[0] != devices[1]:
            yield f"device: {show_value(old.device)} -> {show_value(new.device)}"
        before, after = _full_attrs(old, self.old), _full_attrs(new, self.new)
        if old.name in self.assets:
            before["value"] = after["value"] = None
        if old.op != new.op:  # of course they differ in what only one of the ops declares
            shared = before.keys() & after.keys()
            before, after = (
                {key: value for key, value in attrs.items() if key in shared or key[:1] == "_"}
                for attrs in (before, after)
            )
        yield from _attr_details(before, after)

    def functions(self, old: Function, new: Function) -> Iterator[str]:
        yield from changed("arguments", *(f"({', '.join(f.args)})" for f in (old, new)))
        yield from changed("results", *(_results(f) for f in (old, new)))
        yield from changed("stateful", show_value(old.stateful), show_value(new.stateful))
        yield from _set_details("must run", set(old.control.values()), set(new.control.values()))
        yield from keyed("resource id of", old.resource_ids, new.resource_ids)
        yield from _attr_details(old.attrs, new.attrs)
        yield from _attr_details(_declarations(old), _declarations(new))
        for change in changes(_body(old), _body(new), _node_subject, self.nodes):
            yield from change.lines()


def _results(function: Function) -> str:
    results = (f"{r.name}: {r.dtype} = {show_tensor_id(r.tensor)}" for r in function.results)
    return f"({', '.join(results)})"


def _declarations(function: Function) -> Attrs:
    return {f"declaration of {name}": tuple(item) for name, item in function.generics.items()}


def _body(function: Function) -> dict[str, Node]:
    """Returns the nodes without the arguments' shapes, which serve checks and are not written."""
    args = (function.nodes[name] for name in function.args)
    return function.nodes | {
        arg.name: Node(arg.name, "argument", attrs=arg.attrs | {"shape": None}) for arg in args
    }


def _input_details(old: Node, new: Node) -> Iterator[str]:
    before, after = ([show_tensor_id(tensor) for tensor in node.inputs] for node in (old, new))
    if len(before) != len(after):
        yield f"inputs: [{listed(before)}] -> [{listed(after)}]"
        return
    for index, pair in enumerate(zip(before, after, strict=True)):
        yield from changed(f"input {index}", *pair)


def _set_details(what: str, old: set[str], new: set[str]) -> Iterator[str]:
    if old - new:
        yield f"{what}: no longer {listed(sorted(old - new))}"
    if new - old:
        yield f"{what}: now also {listed(sorted(new - old))}"


def _full_attrs(node: Node, graph: Graph) -> Attrs:
    if node.op in graph.functions:
        declared = graph.functions[node.op].generics.items()
        return {name: d.default for name, d in declared if d.default is not None} | node.attrs
    op = registry.find(node.op)
    return (op.defaults if op else {}) | node.attrs


def _attr_details(old: Attrs, new: Attrs, prefix: str = "") -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        if key not in new:
            yield f"{prefix}{key}: {show_value(old[key])} -> not set"
        elif key not in old:
            yield f"{prefix}{key}: not set -> {show_value(new[key])}"
        elif old[key] is not new[key]:
            yield from _value_details(prefix + key, old[key], new[key])


def _value_details(key: str, old: Any, new: Any) -> Iterator[str]:
    kind = type(old) if type(old) is type(new) else None
    if kind is Tensor:
        if text := tensor_difference.describe(old, new):
            yield f"{key}: {text}"
    elif kind is FunctionRef and old.name == new.name:
        yield from _attr_details(dict(old.attrs), dict(new.attrs), f"{key}.")
    elif kind is tuple and len(old) == len(new):
        pairs = enumerate(zip(old, new, strict=True))
        details = [text for i, pair in pairs for text in _value_details(f"{key}[{i}]", *pair)]
        is_short = len(old) <= 8 and all(type(item) is int for item in (*old, *new))
        yield from [_replaced(key, old, new)] if details and is_short else details
    elif kind in (None, tuple, FunctionRef) or not _same_scalar(old, new):
        yield _replaced(key, old, new)


def _same_scalar(old: Any, new: Any) -> bool:
    both_nan = isinstance(old, float) and math.isnan(old) and math.isnan(new)
    return both_nan or emit.same_attr(old, new)


def _replaced(key: str, old: Any, new: Any) -> str:
    before, after = show_value(old), show_value(new)
    if before == after and isinstance(old, str) and isinstance(new, str):
        pairs = enumerate(zip(old, new, strict=False))
        start = next((i for i, (a, b) in pairs if a != b), min(len(old), len(new)))
        before, after = show_value(old[start:]), show_value(new[start:])
        key += f", from character {start}"
    return f"{key}: {before} -> {after}"

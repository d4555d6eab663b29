"""All that a model computes, in terms that do not depend on some names, nor on their order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from graphdsl import emit, registry
from graphdsl.frontend.params import seed_for
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, Tensor, TensorId
from graphdsl.lsp.worker.compiling import Compiled

_WORD = re.compile(r"[a-z0-9]+")
_UNDECLARED = re.compile(r"^argument_\d+$")  # one that a function is passed and does not name
_NAMING_ATTRS = ("shared_name", "_class")


class Facts:
    def __init__(self, compiled: Compiled, names: Iterable[str]) -> None:
        assert compiled.model is not None
        self._model = compiled.model
        self._struck = set(_WORD.findall(" ".join(names).lower()))
        owners = [*self._model.variables]
        for scope in compiled.scopes:
            inner = () if scope.prefix else scope.body.graph.nodes
            owners += [scope.path + name for name in ("", *scope.sections, *inner)]
            owners.append(scope.path.rstrip("/"))
        self._owners = {seed_for(owner): owner for owner in owners}
        self.seeds: dict[int, str] = {}  # those in use, with the name that each follows from
        self.nodes: dict[Any, str] = {}  # the node that each fact is about
        self.facts = Counter([*self._of_nodes(), *self._of_functions(), *self._of_interface()])

    def _of_nodes(self) -> Iterator[Any]:
        """A step, `save` and `restore` go through the variables in the order of their names.

        So of these it counts only which ops they have, and what they read.
        """
        model = self._model
        ordered = (*model.steps, *(("save", "restore") if model.variables else ()))
        for owner, body in model.graph.named_bodies():
            for node in body.nodes.values():
                parts = (p for p in ordered if not owner and f"{node.name}/".startswith(f"{p}/"))
                if part := next(parts, None):
                    read = (n for n in node.predecessors() if not n.startswith(f"{part}/"))
                    yield from ((self._name(part), self._name(name)) for name in read)
                    yield self._name(part), node.op
                else:
                    self.nodes[fact := (self._name(owner), self._node(node, body))] = node.name
                    yield fact

    def _of_functions(self) -> Iterator[Any]:
        graph = self._model.graph
        for name, function in graph.functions.items():
            for label, _, tensor in function.results:
                yield (
                    self._name(name),
                    self._label(label),
                    self._tensor(tensor, graph.body(function)),
                )

    def _of_interface(self) -> Iterator[Any]:
        model = self._model
        for name, item in model.inputs.items():
            dims = (self._name(dim) if isinstance(dim, str) else dim for dim in item.dims or ())
            yield self._name(name), tuple(dims)
        parts = [("", model.outputs), *((name, s.outputs) for name, s in model.signatures.items())]
        parts += [(test.name, side) for test in model.tests for side in (test.fed, test.fetched)]
        for part, tensors in parts:
            for name, tensor in tensors.items():
                yield part, self._name(name), self._tensor(tensor, model.graph)

    def _name(self, name: str) -> tuple[str, ...]:
        words = _WORD.findall(_UNDECLARED.sub("argument", name).lower())
        return tuple(word for word in words if word not in self._struck)

    def _label(self, result: str) -> tuple[str, ...]:
        return self._name(result.removeprefix("out_"))

    def _node(self, node: Node, body: Graph) -> Any:
        inputs, attrs = [self._tensor(tensor, body) for tensor in node.inputs], node.attrs
        if functions := self._functions(node):
            # Arguments that are given by name stand in the order of their names, as do their types.
            names = (self._argument(functions, len(inputs) - at) for at in range(len(inputs)))
            inputs = sorted(zip(names, inputs, strict=True), key=repr)
            attrs = {k: v for k, v in attrs.items() if type(v) is not tuple or k == "branches"}
        op = self._name(node.op) if node.op in body.functions else node.op
        settings = frozenset((key, self._attr(key, value)) for key, value in attrs.items())
        after = tuple(sorted(map(self._name, node.control_inputs)))
        return self._name(node.name), op, tuple(inputs), after, settings, node.device

    def _functions(self, node: Node) -> list[Function]:
        known = self._model.graph.functions
        return [known[name] for name in node.functions() if name in known]

    def _argument(self, functions: list[Function], from_end: int) -> tuple[Any, ...]:
        return tuple(self._name(f.args[-from_end]) for f in functions if from_end <= len(f.args))

    def _tensor(self, tensor: TensorId, body: Graph) -> Any:
        """Returns a tensor's node and its port or, for a function's result, that result's name."""
        port: object = tensor.port
        if (node := body.nodes.get(tensor.node)) and (functions := self._functions(node)):
            count = len(registry.output_types(node, body))
            labels = (f.results[tensor.port].name for f in functions if len(f.results) == count)
            port = frozenset(map(self._label, labels)) or port
        return self._name(tensor.node), port

    def _attr(self, key: str, value: Any) -> Any:
        if isinstance(value, FunctionRef):
            return self._name(value.name), emit.attr_key(FunctionRef("", value.attrs))
        if isinstance(value, tuple):
            return tuple(self._attr(key, item) for item in value)
        if isinstance(value, str) and key in _NAMING_ATTRS:
            return self._name(value)
        if isinstance(value, Tensor) and value.dtype.kind == "int" and value.size <= 2:
            return value.dtype, value.shape, self._attr(key, tuple(map(int, value.array().flat)))
        if type(value) is int and value in self._owners:
            self.seeds[value] = self._owners[value]
            return "seed"
        return emit.attr_key(value)

"""Deciding whether a rename leaves a spec's graph the same, but for the name.

The edits come from reading text, and a name can also be computed, or take a second meaning. So
both versions are compiled, and compared with the two names struck out of every node's.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from graphdsl import emit, registry
from graphdsl.diagnostics import quoted
from graphdsl.frontend.params import seed_for
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.lsp.requests import Compare, Comparison
from graphdsl.lsp.worker.compiling import Compiled, Compiler

_WORD = re.compile(r"[a-z0-9]+")
_NAMING_ATTRS = ("shared_name", "_class")


def compare(compiler: Compiler, request: Compare) -> Comparison:
    struck = set(_WORD.findall(" ".join(request.names).lower()))
    versions = compiler.variants(request.before), compiler.variants(request.after)
    if len(versions[0]) != len(versions[1]):
        return Comparison("it would change what depends on $training")
    variables, is_reseeded = set[str](), False
    for before, after in zip(*versions, strict=True):
        errors = [[d for d in c.diagnostics if d.severity == "error"] for c in (before, after)]
        known = Counter((d.file, d.line, d.code) for d in errors[0])
        if new := next((d for d in errors[1] if (d.file, d.line, d.code) not in known), None):
            return Comparison(f"on line {new.line} of {new.file}, {new.message}")
        if before.model is None or after.model is None:
            return Comparison(f"{errors[0][0].file} cannot be read: {errors[0][0].message}")
        old, renamed = _Facts(before, struck), _Facts(after, struck)
        if old.facts != renamed.facts:
            changed = next(iter(old.facts - renamed.facts or renamed.facts - old.facts))
            node = old.nodes.get(changed) or renamed.nodes.get(changed)
            return Comparison(f"it would change {quoted(node) if node else 'the graph'}")
        reseeded = [owner for seed, owner in old.seeds.items() if seed not in renamed.seeds]
        if test := _test_that_needs(before.model, reseeded):
            return Comparison(
                f"the test {quoted(test)} depends on random values that follow from this name; "
                "give them a seed, or set the test aside"
            )
        variables |= before.model.variables.keys() - after.model.variables.keys()
        is_reseeded |= bool(reseeded)
    return Comparison(None, tuple(sorted(variables)), is_reseeded)


def _test_that_needs(model: Model, owners: list[str]) -> str | None:
    scopes = {o[: end.start()] for o in owners for end in re.finditer("/|$", o)}
    for test in model.tests if owners else ():
        fetched, fed = ([t.node for t in side.values()] for side in (test.fetched, test.fed))
        if not scopes.isdisjoint(upstream(model.graph.nodes, fetched, fed)):
            return test.name
    return None


class _Facts:
    """All that a model computes, in terms that neither of the two names changes."""

    def __init__(self, compiled: Compiled, struck: set[str]) -> None:
        assert compiled.model is not None
        self._model, self._struck = compiled.model, struck
        owners = [*self._model.variables]
        for scope in compiled.scopes:
            inner = () if scope.prefix else scope.body.graph.nodes
            owners += [scope.path + name for name in ("", *scope.sections, *inner)]
            owners.append(scope.path.rstrip("/"))
        self._owners = {seed_for(owner): owner for owner in owners}
        self.seeds: dict[int, str] = {}  # those in use, with the name that each follows from
        self.nodes: dict[Any, str] = {}  # the node that each fact is about
        self.facts = Counter(self._all())

    def _all(self) -> Iterator[Any]:
        model, graph = self._model, self._model.graph
        for owner, body in graph.named_bodies():
            for node in body.nodes.values():
                # These list every variable, in the order of their names.
                if (
                    owner
                    or not model.variables
                    or node.name.split("/")[0] not in ("save", "restore")
                ):
                    self.nodes[fact := self._node(owner, node, body)] = node.name
                    yield fact
        for name, function in graph.functions.items():
            body = graph.body(function)
            for result in function.results:
                yield (
                    "result",
                    self._name(name),
                    self._label(result.name),
                    self._tensor(result.tensor, body),
                )
        for name, item in model.inputs.items():
            dims = item.dims and tuple(
                self._name(d) if isinstance(d, str) else d for d in item.dims
            )
            yield "input", self._name(name), dims
        parts = [("outputs", model.outputs), *((n, s.outputs) for n, s in model.signatures.items())]
        parts += [(test.name, side) for test in model.tests for side in (test.fed, test.fetched)]
        for part, tensors in parts:
            yield from ((part, self._name(n), self._tensor(t, graph)) for n, t in tensors.items())

    def _name(self, name: str) -> tuple[str, ...]:
        return tuple(word for word in _WORD.findall(name.lower()) if word not in self._struck)

    def _label(self, result: str) -> tuple[str, ...]:
        return self._name(result.removeprefix("out_"))

    def _node(self, owner: str, node: Node, body: Graph) -> Any:
        inputs = [self._tensor(tensor, body) for tensor in node.inputs]
        attrs = dict(node.attrs)
        if functions := self._functions(node):
            # Arguments that are given by name stand in the order of their names.
            args = max((function.args for function in functions), key=len)
            count = min(len(args), len(inputs))
            names = [()] * (len(inputs) - count) + [
                self._name(a) for a in args[len(args) - count :]
            ]
            inputs = sorted(zip(names, inputs, strict=True), key=repr)
            attrs = {k: v for k, v in attrs.items() if type(v) is not tuple or k == "branches"}
        settings = frozenset((key, self._attr(key, value)) for key, value in attrs.items())
        after = tuple(sorted(map(self._name, node.control_inputs)))
        return (
            self._name(owner),
            self._name(node.name),
            self._op(node),
            tuple(inputs),
            after,
            settings,
            node.device,
        )

    def _op(self, node: Node) -> object:
        return self._name(node.op) if node.op in self._model.graph.functions else node.op

    def _functions(self, node: Node) -> list[Function]:
        known = self._model.graph.functions
        return [known[name] for name in sorted(node.functions()) if name in known]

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
            return (
                value.dtype,
                value.shape,
                tuple(self._attr(key, int(n)) for n in value.array().flat),
            )
        if type(value) is int and value in self._owners:
            self.seeds[value] = self._owners[value]
            return "seed"
        return emit.attr_key(value)

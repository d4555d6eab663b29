"""One copy of a spec: its names, and what a reference to one of them means."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Protocol

from graphdsl import registry
from graphdsl.analysis import tensor_names
from graphdsl.diagnostics import DiagnosticError, Origin, quoted, suggest
from graphdsl.frontend.params import Params
from graphdsl.frontend.program import (
    AlreadyReported,
    Binding,
    BodyState,
    Context,
    Definition,
    Literal,
    Operand,
    OperandSite,
    Value,
)
from graphdsl.ir.graph import FunctionRef, TensorId
from graphdsl.schema import nodes, scalars
from graphdsl.schema.spec import NAMED_SECTIONS

_VALID_NAME = re.compile(r"[A-Za-z0-9.][\w./-]*(?:>[A-Za-z0-9.][\w./-]*)*", re.ASCII)
_NON_FINITE = ("inf", "+inf", "-inf", "nan")

# What `Scope.bindings` holds for an entry with an error, and for one that `when` leaves out.
BROKEN, LEFT_OUT = Binding((), ()), Binding((), (), {})

# Where this is set, it collects each copy that is compiled, so that an editor can show its shapes.
opened_scopes: ContextVar[list[Scope] | None] = ContextVar("opened_scopes", default=None)


class Compiler(Protocol):
    """The language's recursion: a node holds subgraphs, which hold nodes.

    Lower modules make these calls through the scope, so that no import leads upwards.
    """

    def add_node(self, scope: Scope, written: nodes.Node, site: OperandSite) -> Binding: ...
    def add_expression(
        self, scope: Scope, node: nodes.Expression, site: OperandSite
    ) -> Binding: ...
    def compile_entries(self, scope: Scope, names: Iterable[str] | None = None) -> None: ...
    def dependencies(self, scope: Scope, written: Any, owner: str) -> list[str]: ...
    def step_counter(self, scope: Scope, step: str) -> Operand: ...
    def add_weights(self, scope: Scope, declared: list[str]) -> None: ...
    def function_ref(self, scope: Scope, written: Any, owner: str) -> FunctionRef: ...


class Scope:
    def __init__(
        self,
        compiler: Compiler,
        body: BodyState,
        definition: Definition,
        origin: Origin,
        params: Params,
        prefix: str = "",
        path: str = "",
        context: Context = Context(),  # noqa: B008
        callers: tuple[Definition, ...] = (),
    ) -> None:
        self.compiler, self.definition = compiler, definition
        self.body, self.program = body, body.program
        self.spec, self.origin, self.params = definition.spec, origin, params
        self.prefix = prefix  # of its nodes' names, within the body
        self.path = path  # of the names of its variables, and for seeds: unique in the program
        self.context, self.callers = context, (*callers, definition)
        self.is_frozen = False  # it lies in a use with `trainable: false`
        self.sections: dict[str, str] = {}  # each name's section
        self.bindings: dict[str, Binding] = {}
        self.plain: dict[str, Value] = {}  # the names that can only mean one tensor
        self.used: set[str] = set()  # the entries that have a consumer
        self._collect_names()
        if (opened := opened_scopes.get()) is not None:
            opened.append(self)

    def _collect_names(self) -> None:
        for section in NAMED_SECTIONS:
            entries = getattr(self.spec, section)
            for name in entries.keys() & self.sections.keys():
                other = (("the other is at", self.origin_of(name)),)
                message = f"{quoted(name)} is in both {self.sections[name]} and {section}"
                hint = "these sections share one namespace: rename one"
                mistake = DiagnosticError("name-clash", message, hint, key=True, see=other)
                self.program.fail(mistake, self.origin.at(section, name))
                self.bindings[name] = BROKEN
            self.sections |= dict.fromkeys(entries, section)

    def entry(self, name: str) -> Any:
        return getattr(self.spec, self.sections[name])[name]

    def origin_of(self, name: str) -> Origin:
        origin = self.origin
        return Origin(origin.source, (*origin.path, self.sections[name], name), origin.via)

    def full_path(self, node_name: str) -> str:
        return self.path + node_name[len(self.prefix) :]

    def bind(self, name: str, binding: Binding) -> None:
        self.bindings[name] = binding
        if self.prefix:
            self.body.bindings[self.prefix + name] = binding
        if binding.tensors and binding.main == 0 and "." not in name:
            first = binding.tensors[0]
            if type(first) is Value:
                self.plain[name] = first

    def entry_for(self, name: str) -> str | None:
        """Returns the entry called `name`, or else the one that would make a node of that name."""
        while name not in self.sections:
            name, slash, _ = name[: tensor_names.LONGEST_OWNER].rpartition("/")
            if not slash:
                return None
        return name

    def counted_step(self, text: str) -> str | None:
        """Returns the step whose count `text` is. The step itself may read that."""
        step = text.removesuffix("/iterations")
        return (
            step
            if step != text and step in self.spec.training and text not in self.sections
            else None
        )

    def owners(self, text: str) -> list[str]:
        """Returns the entries that must be compiled before the reference can be resolved."""
        if self.counted_step(text):
            return []
        found = [reading.owner for reading in tensor_names.parse(text, self.sections.__contains__)]
        if not found and (outer := self.entry_for(text)) is not None:
            return [outer]
        return found

    def has(self, name: str) -> bool:
        """True for an entry, and for something under one that has been compiled."""
        return name in self.sections or bool(self.entry_for(name) and self._inner(name))

    def output_names(self, name: str) -> Any:
        return self.named_outputs(self._binding(name))

    def tensor(self, text: str) -> Operand | list[Operand]:
        """Resolves a reference that is written as an input."""
        if text in self.plain:
            return self.plain[text]
        if step := self.counted_step(text):
            return self.compiler.step_counter(self, step)
        if text in _NON_FINITE and text not in self.sections:
            return Literal(float(text))
        reference, binding = self._resolve(text)
        if binding is LEFT_OUT:
            message = f"{quoted(reference.owner)} is left out, since its `when` is false"
            if self.sections.get(reference.owner) == "inputs":
                message = f"the optional input {quoted(reference.owner)} is not given"
            hint = "choose the input with an expression, as in $('a' if condition else 'b')"
            raise DiagnosticError("left-out", message, hint)
        if reference.output is None and reference.item is None and binding.main != 0:
            if binding.main is None:
                named = [name for name, port in (binding.names or {}).items() if type(port) is int]
                hint = "name one: " + ", ".join(f"{text}.{name}" for name in named)
                raise DiagnosticError("unknown-output", f"{quoted(text)} has several outputs", hint)
            return binding.tensors[binding.main]
        names = self.named_outputs(binding) if reference.output is not None else {}
        return tensor_names.select(reference, binding.tensors, names)

    def control(self, text: str) -> tuple[str, ...]:
        """Returns the control inputs that a reference means under `after` or `init`."""
        if text in self.sections:
            return self._binding(text).control
        return self._resolve(text)[1].control

    def _resolve(self, text: str) -> tuple[tensor_names.Reference, Binding]:
        readings = tensor_names.parse(text, self.sections.__contains__)
        if not readings and (outer := self.entry_for(text)) is not None:
            if self._binding(outer) is LEFT_OUT:
                return tensor_names.Reference(outer), LEFT_OUT
            readings = tensor_names.parse(text, lambda name: self._inner(name) is not None)
        if not readings:
            raise self.unknown(text)
        found = [(reading, self._binding(reading.owner)) for reading in readings]
        found = [pair for pair in found if self._has_output(*pair)] or found[:1]
        if len(found) > 1:
            (whole, _), (part, _) = found[:2]
            message = f"{quoted(text)} is both a node and an output of {quoted(part.owner)}"
            hint = f"write {whole.owner}:0 for the node, or the output by position: {part.owner}:N"
            raise DiagnosticError("ambiguous-name", message, hint)
        return found[0]

    def _has_output(self, reading: tensor_names.Reference, binding: Binding) -> bool:
        return reading.output is None or reading.output in self.named_outputs(binding)

    def _binding(self, name: str) -> Binding:
        binding = self.bindings.get(name, BROKEN) if name in self.sections else self._inner(name)
        if binding is BROKEN or binding is None:
            raise AlreadyReported
        return binding

    def _inner(self, name: str) -> Binding | None:
        """Looks up an entry of a subgraph, such as `first/w`, or a node that graphdsl added."""
        full, graph = self.prefix + name, self.body.graph
        if full in self.body.bindings:
            return self.body.bindings[full]
        if variable := self.program.model.variables.get(self.path + name):
            value = self.body.variable(variable, self.origin)
            return Binding((value,), (value.handle.node,), {})
        if full not in graph.nodes:
            return None
        kinds = registry.output_types(graph.nodes[full], graph)
        values = [Value(TensorId(full, port), kind) for port, kind in enumerate(kinds)]
        return Binding(values, (full,))

    def named_outputs(self, binding: Binding) -> Any:
        if binding.names is not None:
            return binding.names
        return tensor_names.named_ports(self.body.graph.nodes[binding.control[0]], self.body.graph)

    def unknown(self, text: str) -> DiagnosticError:
        name = text if "/" in text else text.partition(":")[0].partition(".")[0] or text
        may_search = self.program.searches_left > 0
        self.program.searches_left -= 1 + len(self.sections) // 100
        if not may_search:
            return DiagnosticError("unknown-name", f"nothing is called {quoted(name)}")
        known = list(self.sections)
        if (outer := self.entry_for(text)) is not None:
            start = f"{self.prefix}{outer}/"
            inner = (*self.body.bindings, *self.body.graph.nodes)
            known += [full[len(self.prefix) :] for full in inner if full.startswith(start)]
        hint = scalars.typing_hint(text) or suggest(name, known)
        if self.params.knows(text):
            hint = f"to use the param, write ${text}"
        elif re.search(r"[\w)\]] ?[-+*/@%<>=&|]+ |\w[(\[*+]|^[-~]", text):
            name, hint = text, f"bare text is a reference; write {{expr: {quoted(text)}}}"
        elif text.lower().endswith((".txt", ".npy", ".npz")):
            name, hint = text, f"bare text is a reference; for a file, write {{file: {text}}}"
        elif text.startswith("^"):
            hint = "a control input goes under `after`, without the ^"
        elif hint is None and len(self.callers) > 1:
            hint = "a subgraph sees only its own names: pass it in as an input"
        elif hint is None:
            hint = f"bare text is a reference; for a constant, write {{value: {quoted(text, 30)}}}"
        return DiagnosticError("unknown-name", f"nothing is called {quoted(name)}", hint)


def check_name(name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        hint = "a name starts with a letter, a digit or a dot; the rest may also use _ - and /"
        message = f"TensorFlow does not allow the name {quoted(name)}"
        raise DiagnosticError("invalid-name", message, scalars.typing_hint(name) or hint, key=True)

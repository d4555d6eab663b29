"""Calls of ops and of subgraphs, which become the nodes that a spec would write for them."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, counted, quoted
from graphdsl.frontend import requirements, subgraphs
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import names
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.names import Callee
from graphdsl.frontend.tensor_expressions.terms import (
    Flexible,
    Pending,
    Term,
    described,
    is_number,
    is_static,
)
from graphdsl.registry import fields as op_fields
from graphdsl.schema import nodes, scalars, tensors
from graphdsl.schema.base import reader_of
from graphdsl.schema.spec import Spec

_ENTRY_KEYS = ("op", "use", "when", "after")


class Signature(NamedTuple):
    """The fields of an op or a subgraph, as a call sees them."""

    callee: Callee
    positions: list[str]
    inputs: Container[str]
    lists: Container[str]  # the inputs that take several tensors
    names: Container[str]  # the fields that take a bare name, and not its value
    choices: Mapping[str, Sequence[str]]  # the words that a field may be, in lower case
    spec: Spec | None = None

    def word(self, scope: Scope, key: str | None, words: list[str] | None) -> str | None:
        """Returns a bare name as text, where the field takes one of some words: `padding=same`."""
        if not words or words[1:] or not (choices := self.choices.get(key or "")):
            return None
        is_known = words[0] in scope.sections or scope.params.knows(words[0])
        is_word = words[0].lower() in choices or not (is_known or names.builtin(scope, words))
        return words[0] if is_word else None


def signature_of(scope: Scope, callee: Callee) -> Signature:
    if callee.kind == "op":
        return _op_signature(callee)
    spec = subgraphs.find(scope, callee.name).spec
    positions = [*spec.inputs, *spec.params]
    choices = {
        key: requirements.choices_of(spec, key) for key in spec.requires.keys() & spec.params
    }
    return Signature(callee, positions, spec.inputs, (), {"share"} - {*positions}, choices, spec)


@cache
def _op_signature(callee: Callee) -> Signature:
    fields = op_fields.fields(registry.get(callee.name))
    args = {name: f.arg for f in fields if f.arg for name in (f.name, f.own_name)}
    lists = {name for name, arg in args.items() if arg.is_list}
    functions = {f.name for f in fields if f.attr and "func" in f.attr.kind}
    texts = {f.name: f.attr for f in fields if f.attr and f.attr.kind == "string"}
    choices = {key: [str(word).lower() for word in attr.allowed] for key, attr in texts.items()}
    positions = [f.name for f in fields if f.arg or f.required]
    return Signature(callee, positions, args, lists, functions, choices)


def call(
    e: Emitter, signature: Signature, args: Sequence[Term], keywords: Mapping[str, Term]
) -> Pending:
    (kind, name), positions = signature.callee, signature.positions
    if len(args) > len(positions):
        message = f"{name} takes {counted(len(positions), 'argument')} by position, not {len(args)}"
        hint = f"they are {', '.join(positions)}; name the others" if positions else None
        raise DiagnosticError("wrong-count", message, hint, at=(len(positions),))
    given = dict(zip(positions, args, strict=False))
    for key in keywords:
        if key in given:
            raise DiagnosticError("duplicate-key", f"{key} is given twice", at=(f"{key}=",))
        if key in _ENTRY_KEYS:
            hint = f"write it beside the expression: {{expr: ..., {key}: ...}}"
            message = f"a call cannot take {quoted(key)}"
            raise DiagnosticError("unknown-field", message, hint, at=(f"{key}=",))
    if signature.spec:
        _refuse_misplaced_params(name, signature.spec, given, keywords)
    fields = {}
    for key, term in (given | dict(keywords)).items():
        try:
            if key not in signature.inputs:
                fields[key] = _setting(term, takes_sizes=kind != "op")
            elif term is not None:
                fields[key] = _input(e, term, key in signature.lists)
        except DiagnosticError as mistake:
            raise mistake.under(key) from None
    try:
        node = nodes.read_node({"op": name, **fields}) if kind == "op" else _use(name, fields)
    except scalars.DiagnosticErrors as error:
        raise error.mistakes[0] from None
    return Pending(node, name.removeprefix("std."), e.origin)


def _refuse_misplaced_params(
    name: str, spec: Spec, given: Mapping[str, Term], keywords: Container[str]
) -> None:
    """Raises if numbers by position went to optional inputs, and left required params out."""
    required = (key for key, default in spec.params.items() if default is None)
    missing = [key for key in required if key not in given and key not in keywords]
    optional = (key for key, item in spec.inputs.items() if not getattr(item, "is_required", True))
    if missing and (taken := [key for key in optional if is_number(given.get(key))]):
        named = ", ".join(f"{a}={given[b]}" for a, b in zip(missing, taken, strict=False))
        hint = f"by position, {given[taken[0]]} is the input {taken[0]}; write {named}"
        raise DiagnosticError("missing-field", f"{quoted(name)} needs {', '.join(missing)}", hint)


def _use(name: str, fields: dict[str, Any]) -> nodes.Use:
    for key in sorted(fields.keys() & nodes.Use.model_fields):
        (fields[key],) = scalars.read_each(reader_of(nodes.Use, key), [(key, fields[key])])
    return nodes.Use.model_construct(set(fields), use=name, **fields)


def _input(e: Emitter, term: Term, is_list: bool) -> Any:
    if is_list and isinstance(term, list):
        return [e.input(item) for item in term]
    if is_list and isinstance(term, dict):
        return {key: e.input(item) for key, item in term.items()}
    return e.input(term)


def _setting(term: Term, takes_sizes: bool) -> Any:
    """Returns the value of an attribute or a param, as a spec would hold it."""
    if isinstance(term, list):
        return [_setting(item, takes_sizes) for item in term]
    if isinstance(term, dict):
        found = {key: _setting(item, takes_sizes) for key, item in term.items()}
        return tensors.read_tensor(found) if found.keys() & {"file", "asset"} else found
    if isinstance(term, Flexible):
        if term.size is not None and takes_sizes:
            return term.size
        raise DiagnosticError("runtime-size", "this size is not known at build time")
    if not is_static(term) or term is ...:
        message = f"this must be known at build time, but is {described(term)}"
        raise DiagnosticError("wrong-type", message)
    return scalars.Verbatim(term) if isinstance(term, str) else term

"""Walking an expression's tree: its names, operators and indices."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from graphdsl.diagnostics import DiagnosticError, Excerpt, quoted, suggest
from graphdsl.frontend import expressions, literals
from graphdsl.frontend.params import RuntimeSize, holds
from graphdsl.frontend.program import Binding, OperandSite
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import functions, indexing, names, operators
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import (
    DTypeText,
    Flexible,
    ParamList,
    ParamText,
    Pending,
    Term,
    described,
    is_static,
)
from graphdsl.ir.names import NameGenerator
from graphdsl.syntax.expression import Parsed


class Walker(ABC):
    def __init__(self, scope: Scope, parsed: Parsed, site: OperandSite) -> None:
        self.scope, self.parsed, self.site = scope, parsed, site
        self.e = Emitter(scope, site)
        self._seeds = NameGenerator()
        self._last: ast.expr = parsed.tree  # the part whose value is the result

    def _at(
        self, node: ast.AST, subject: str = "", arguments: Mapping[Any, ast.AST] | None = None
    ) -> AbstractContextManager[None]:
        excerpt = self.parsed.excerpt(node)
        if arguments:
            inner = {key: self._excerpt(part) for key, part in arguments.items()}
            excerpt = Excerpt(excerpt.start, excerpt.end, inner)
        return self.e.working_on(self.site.origin.at("expr", excerpt), subject)

    def _excerpt(self, node: ast.AST) -> Excerpt:
        whole = self.parsed.excerpt(node)
        items = dict(enumerate(map(self._excerpt, getattr(node, "elts", ()))))
        return Excerpt(whole.start, whole.end, items) if items else whole

    def term(self, node: Any) -> Term:
        """Evaluates a part. Its own node is left pending."""
        if isinstance(node, ast.Constant) and not isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.BinOp):
            return self._chain(node)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        with self._at(node):
            if self.parsed.is_param(node):
                return self._param(self.parsed.source(node))
            if words := self.parsed.dotted(node):
                return self._named(words)
            return self._other(node)

    def value(self, node: Any) -> Term:
        """Evaluates a part that another part reads."""
        return self.e.settle(self.term(node))

    def _other(self, node: Any) -> Term:
        match node:
            case ast.Constant():
                return expressions.bounded(node.value)
            case ast.List() | ast.Tuple():
                return expressions.bounded(self._items(node.elts))
            case ast.Dict() if None not in node.keys:
                keys = [getattr(key, "id", None) or self.value(key) for key in node.keys]
                if all(isinstance(key, str) for key in keys):
                    return dict(zip(keys, map(self.value, node.values), strict=True))
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(part and self.value(part) for part in parts))
            case ast.Attribute():
                return self._attribute(self.value(node.value), node.attr)
            case ast.UnaryOp():
                return self._operator(node, node.op, x=(node.operand, self.value(node.operand)))
            case ast.IfExp():
                taken = node.body if self._holds(node.test) else node.orelse
                self._last = taken if self._last is node else self._last
                return self.term(taken)
            case ast.BoolOp():
                return self._logic(node)
            case ast.Compare():
                return self._comparison(node)
        raise DiagnosticError("invalid-expression", "this cannot stand here")

    def _items(self, written: list[ast.expr]) -> list[Term]:
        items = []
        for node in written:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node))
            elif isinstance(found := self.value(node.value), list):
                items += found
            else:
                with self._at(node):
                    raise DiagnosticError("wrong-type", f"* takes a list, not {described(found)}")
        return items

    def _param(self, text: str) -> Term:
        owner = self.scope.full_path(self.site.name)
        if "seed" in text:  # two draws in one expression must not be alike
            owner = self._seeds.fresh(owner)
        return self._from_param(self.scope.params.substitute(text, owner))

    def _from_param(self, value: Any) -> Term:
        if isinstance(value, RuntimeSize):
            read = value.read if value.body is self.scope.body else value.refuse
            return Flexible(lambda _: read(), is_scalar=True, size=value)
        if isinstance(value, list):
            return ParamList(map(self._from_param, value))
        if hasattr(value, "model_fields_set"):  # a constant that a caller gave
            return literals.read_literal(self.scope, value, self.site.name)
        return ParamText(value) if isinstance(value, str) else value

    def _named(self, words: list[str]) -> Term:
        names.refuse_shadowed_value(self.scope, words)
        if found := names.builtin(self.scope, words):
            return DTypeText(found[0]) if isinstance(found[0], str) else found[0]
        own = self.site.name[len(self.scope.prefix) :]
        text, attributes = names.reference(self.scope, words, own)
        term: Term = self._tensor(text)
        for name in attributes:
            term = self._attribute(term, name)
        return term

    def _tensor(self, text: str) -> Term:
        try:
            return self.scope.tensor(text)
        except DiagnosticError as mistake:
            if mistake.code == "left-out":
                mistake.hint = "choose with `a if $condition else b`"
            raise

    def _attribute(self, term: Term, name: str) -> Term:
        outputs = self.scope.named_outputs(self.e.add(term)) if _is_written(term) else {}
        if name in outputs:
            tensors, ports = self.e.add(term).tensors, outputs[name]
            return tensors[ports] if isinstance(ports, int) else [tensors[i] for i in ports]
        if name not in names.ATTRIBUTES:
            hint = suggest(name, [*outputs, *names.ATTRIBUTES], "choices")
            message = f"there is no output or attribute called {quoted(name)} here"
            raise DiagnosticError("unknown-output", message, hint)
        self.e.subject = f".{name}"
        if name == "dtype":
            return DTypeText(self.e.own_dtype(term).name)
        return functions.call(self.e, names.ATTRIBUTES[name], [term], {})

    def _operator(self, node: ast.AST, op: ast.AST, **sides: tuple[ast.AST, Term]) -> Term:
        written = {name: part for name, (part, _) in sides.items()}
        with self._at(node, operators.OPERATORS[type(op)][0], written):
            return operators.apply(self.e, type(op), *(term for _, term in sides.values()))

    def _chain(self, node: ast.BinOp) -> Term:
        """Evaluates `a + b + c` in a loop, since it may be longer than the stack is deep."""
        steps = [node]
        while isinstance(steps[-1].left, ast.BinOp):
            steps.append(steps[-1].left)
        term = self.term(steps[-1].left)
        for step in reversed(steps):
            self.e.settle(term)
            right = (step.right, self.value(step.right))
            term = self._operator(step, step.op, x=(step.left, term), y=right)
        return term

    def _holds(self, test: ast.expr) -> bool:
        term = self.value(test)
        with self._at(test):
            if not is_static(term):
                message = "this condition is not known at build time"
                hint = "to choose by a tensor, write where(condition, a, b), or use the op If"
                raise DiagnosticError("wrong-type", message, hint)
            return holds(term)

    def _logic(self, node: ast.BoolOp) -> Term:
        term = self.value(node.values[0])
        for part in node.values[1:]:
            if not is_static(term):
                term = self._operator(node, node.op, x=(node, term), y=(part, self.value(part)))
            elif bool(expressions.as_bool(term)) == isinstance(node.op, ast.Or):
                break
            else:
                term = self.value(part)
        return term

    def _comparison(self, node: ast.Compare) -> Term:
        for middle in node.comparators[:-1]:
            if isinstance(getattr(middle, "op", None), ast.BitAnd | ast.BitOr | ast.BitXor):
                with self._at(middle):
                    hint = "put each comparison in parentheses, as in (x > 0) & (y > 0)"
                    message = "this is worked out before the comparisons on either side"
                    raise DiagnosticError("invalid-expression", message, hint)
        left, result = (node.left, self.value(node.left)), None
        for op, part in zip(node.ops, node.comparators, strict=True):
            right = (part, self.value(part))
            term = self._operator(node, op, x=left, y=right)
            if result is not None:
                term = self._operator(node, ast.And(), x=(node, result), y=(node, term))
            left, result = right, term
        return result

    def _subscript(self, node: ast.Subscript) -> Term:
        term, is_tuple = self.value(node.value), isinstance(node.slice, ast.Tuple)
        parts: list[ast.expr] = node.slice.elts if is_tuple else [node.slice]  # type: ignore[attr-defined]
        items = self._items(parts)
        with self._at(node, "indexing", dict(enumerate(parts))):
            if _is_written(term) and (pieces := self._list_output(self.e.add(term))):
                term = self._attribute(term, pieces)
            elif (words := self.parsed.dotted(node.value)) and not is_tuple:
                self._refuse_bare_list("/".join(words), items[0])
            is_sequence = isinstance(term, list | dict | str) and not self.e.is_reference(term)
            if is_sequence and not is_tuple and _is_plain_index(items[0]):
                found = _item_of(term, items[0])
                is_part = isinstance(term, ParamList) and type(found) is list
                return ParamList(found) if is_part else found
            if isinstance(term, Flexible):
                return self._part_of(term, items)
            return indexing.index(self.e, term, items)

    def _part_of(self, term: Flexible, items: list[Term]) -> Flexible:
        kinds = list(map(type, items)) if term.is_shape else []
        return self.e.flexibly(
            lambda dtype: indexing.index(self.e, term.make(dtype), items),
            term.is_float,
            is_scalar=kinds == [int],
            is_shape=kinds == [slice],
            bounds=term.bounds,
        )

    def _list_output(self, binding: Binding) -> str | None:
        """Returns the name of a node's only output, if that is a list."""
        outputs = self.scope.named_outputs(binding) if binding.tensors else {}
        is_list = len(outputs) == 1 and isinstance(next(iter(outputs.values())), range)
        return next(iter(outputs)) if is_list else None

    def _refuse_bare_list(self, name: str, index: Term) -> None:
        binding = self.scope.bindings.get(name)
        if type(index) is int and binding and (output := self._list_output(binding)):
            message = f"{quoted(name)} gives a list of tensors, but its bare name means the first"
            hint = f"write {name}.{output}[{index}] for an item of the list"
            raise DiagnosticError("ambiguous-name", message, hint)

    @abstractmethod
    def _call(self, node: ast.Call) -> Term: ...


def _is_written(term: Term) -> bool:
    """True for a call of an op or a subgraph, whose outputs can be named."""
    return isinstance(term, Pending) and term.subject is None


def _is_plain_index(item: Term) -> bool:
    parts = [item.start, item.stop, item.step] if isinstance(item, slice) else [item]
    return item is not None and all(part is None or isinstance(part, int | str) for part in parts)


def _item_of(sequence: Any, index: Any) -> Term:
    try:
        return sequence[index]
    except (LookupError, TypeError, ValueError):
        message = f"there is no item {described(index)} among these {len(sequence)}"
        raise DiagnosticError("index-out-of-range", message, at=(0,)) from None

"""Evaluating an expression and its calls, and giving the result the name of its entry."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend import literals
from graphdsl.frontend.program import Binding, Literal, OperandSite, under
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import calls, functions, names
from graphdsl.frontend.tensor_expressions.terms import (
    Flexible,
    Pending,
    Term,
)
from graphdsl.frontend.tensor_expressions.walker import Walker
from graphdsl.schema import nodes
from graphdsl.schema.spec import NAMED_SECTIONS
from graphdsl.syntax.expression import parse

_TAKE_A_LIST = ("reshape", "transpose")  # as methods, these also take its items one by one


def add_expression(scope: Scope, node: nodes.Expression, site: OperandSite) -> Binding:
    """Compiles an expression. Only its first error is reported."""
    owner = scope.full_path(site.name)
    allow = scope.params.field(node, "allow", owner) if node.allow else None
    with under("expr"):
        parsed = parse(node.expr)
        names.refuse_joined_names(scope, parsed)
    is_entry = scope.spec.nodes.get(site.name[len(scope.prefix) :]) is node
    with scope.body.waiving(allow or ()):
        return _Evaluator(scope, parsed, site).result(is_entry, bool(node.after or node.device))


class _Evaluator(Walker):
    def result(self, is_entry: bool, is_placed: bool) -> Binding:
        e, site, term = self.e, self.site, self.term(self.parsed.tree)
        with self._at(self.parsed.tree, "this expression"):
            if isinstance(term, Flexible):
                term = term.make(e.own_dtype(term))
            if not isinstance(term, Pending) or term.binding is not None:
                operand = e.operand(term)
                if not (is_entry or is_placed):
                    return Binding([operand], (), {})
                if isinstance(operand, Literal) and not (operand.declared or is_placed):
                    return literals.bind_literal(self.scope, operand, site)
                term = e.op("Identity", operand)
            return e.add(term, site.name)

    def _call(self, node: ast.Call) -> Term:
        with self._at(node.func):
            callee, written = self._callee(node)
            is_node = callee.kind in ("op", "subgraph")
            signature = calls.signature_of(self.scope, callee) if is_node else None
        if signature and signature.spec and node is self._last:
            entries = (n for section in NAMED_SECTIONS for n in getattr(signature.spec, section))
            self.e.reserved.update(f"{self.site.name}/{n.partition('/')[0]}" for n in entries)
        is_function = callee.kind == "function"
        positions = functions.positional_names(callee.name) if is_function else []
        positions = signature.positions if signature else positions
        keywords = {}
        args: list[Term] = []
        for part in written:
            is_one = len(args) < len(positions) and not isinstance(part, ast.Starred)
            key = positions[len(args)] if is_one else None
            args += [self._argument(signature, key, part)] if key else self._items([part])
        places: dict[Any, ast.AST] = dict(enumerate(written))
        places |= dict(zip(positions, written, strict=False))
        for item in node.keywords:
            if item.arg is None:
                return self.term(item)
            keywords[item.arg] = self._argument(signature, item.arg, item.value)
            places |= {item.arg: item.value, f"{item.arg}=": item}
        with self._at(node, callee.name, places):
            if signature:
                return calls.call(self.e, signature, args, keywords)
            if callee.kind == "ref":
                return self._ref(written, keywords, args)
            if callee.kind == "dtype":
                return functions.call(self.e, "astype", args, {"dtype": callee.name, **keywords})
            if written is not node.args and callee.name in _TAKE_A_LIST and len(args) > 2:
                args = [args[0], args[1:]]
            return functions.call(self.e, callee.name, args, keywords)

    def _argument(self, signature: calls.Signature | None, key: str, node: ast.expr) -> Term:
        if signature and key in signature.names:
            return self._name(node)
        word = signature and signature.word(self.scope, key, self.parsed.dotted(node))
        return word or self.value(node)

    def _callee(self, node: ast.Call) -> tuple[names.Callee, list[ast.expr]]:
        """Returns what is called, and its arguments by position. A method's first is its tensor."""
        words, function = self.parsed.dotted(node.func), node.func
        if words and (callee := names.find_callee(self.scope, words)):
            return callee, node.args
        is_method = not words or names.is_method_call(self.scope, words)
        if isinstance(function, ast.Attribute) and is_method:
            if function.attr in functions.FUNCTIONS:
                return names.Callee("function", function.attr), [function.value, *node.args]
            words = [function.attr]
        if not words:
            hint = "is an operator missing before the parenthesis?"
            raise DiagnosticError("invalid-expression", "this cannot be called", hint)
        raise names.unknown_callee(self.scope, words)

    def _name(self, node: ast.expr) -> Term:
        """Evaluates an argument that names a subgraph or a node, with or without quotes."""
        if isinstance(node, ast.List | ast.Tuple):
            return [self._name(item) for item in node.elts]
        if isinstance(node, ast.Call) and self.parsed.dotted(node.func) == ["ref"] and node.args:
            return self._name(node.args[0])
        words = self.parsed.dotted(node)
        if not words or words[0] in names.VALUES:
            return self.value(node)
        return ".".join(words) if words[0] == "std" else "/".join(words)

    def _ref(self, written: list[ast.expr], keywords: Mapping[str, Term], args: list[Term]) -> Term:
        is_plain = len(written) == 1 and (
            isinstance(written[0], ast.Constant) or self.parsed.is_param(written[0])
        )
        if keywords or not is_plain or not isinstance(args[0], str):
            hint = 'write ref("tower/1.x"), or compute the text inside $(...)'
            raise DiagnosticError("wrong-type", "ref takes one reference, as text", hint)
        return self._tensor(args[0][:])

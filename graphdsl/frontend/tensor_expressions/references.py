"""What an expression reads and which subgraphs it copies, found without evaluating it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from graphdsl.diagnostics import Excerpt
from graphdsl.frontend.program import FAILURES
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import names
from graphdsl.frontend.tensor_expressions.calls import signature_of
from graphdsl.schema import nodes, scalars
from graphdsl.syntax.expression import Parsed, parse


class Found(list[tuple[Excerpt, str]]):
    """References, each with where it stands."""


def find(scope: Scope, text: str, owner: str) -> Found:
    """Returns the references, those of a branch that is not taken included. Errors come later."""
    try:
        parsed = parse(text)
    except FAILURES:
        return Found()
    found, own = Found(), owner[len(scope.path) :]
    pending: list[tuple[ast.AST, bool]] = [(parsed.tree, True)]  # and whether it may be a tensor
    while pending:
        node, is_tensor = pending.pop()
        if isinstance(node, ast.Constant) or not isinstance(node, ast.expr):
            continue
        written: list[Any] = []
        if parsed.is_param(node):
            with suppress(*FAILURES):
                value = scope.params.substitute(parsed.source(node), owner)
                written = (value if isinstance(value, list) else [value]) if is_tensor else []
        elif words := parsed.dotted(node):
            entry = None if names.builtin(scope, words) else names.first_entry(scope, words, own)
            written = [entry[0]] if entry else []
        elif isinstance(node, ast.Call):
            written, parts = _call(scope, parsed, node, own)
            pending += parts
        elif isinstance(node, ast.IfExp):
            pending += [(node.test, False), (node.body, is_tensor), (node.orelse, is_tensor)]
        elif isinstance(node, ast.Dict):
            pending += [(value, is_tensor) for value in node.values]
        else:
            pending += [(child, is_tensor) for child in ast.iter_child_nodes(node)]
        found += [(parsed.excerpt(node), text[:]) for text in written if isinstance(text, str)]
    return found


def _call(
    scope: Scope, parsed: Parsed, node: ast.Call, own: str
) -> tuple[list[Any], list[tuple[ast.AST, bool]]]:
    """Returns the references that a call makes itself, and its parts."""
    words = parsed.dotted(node.func)
    callee = words and names.find_callee(scope, words)
    given = [(key.arg, key.value) for key in node.keywords]
    if not callee or callee.kind not in ("op", "subgraph"):
        is_text = bool(callee) and callee[1] in ("str", "len")  # type: ignore[index]
        parts: list[tuple[ast.AST, bool]] = [(item, not is_text) for item in node.args]
        if not callee and isinstance(node.func, ast.Attribute):
            parts.append((node.func.value, True))
        is_ref = callee and callee.kind == "ref"
        written = [getattr(item, "value", None) for item in node.args] if is_ref else []
        return written, parts + [(value, True) for _, value in given]
    try:
        signature = signature_of(scope, callee)
    except FAILURES:
        return [], []
    given += zip([*signature.positions, *[None] * len(node.args)], node.args, strict=False)
    shared = [value.value for key, value in given if key == "share" and type(value) is ast.Constant]
    kept = [(k, value) for k, value in given if k == "share" or k not in signature.names]
    kept = [(k, value) for k, value in kept if not signature.word(scope, k, parsed.dotted(value))]
    return shared, [(value, key == "share" or key in signature.inputs) for key, value in kept]


def copies(text: str, holds: Callable[[str], bool | None]) -> Iterator[nodes.Use]:
    """Yields a `use` for each call that is sure to be made, and may be that of a subgraph.

    `holds` says whether a condition such as `$deep` is true, or None if that is not known.
    """
    try:
        parsed = parse(text)
    except FAILURES:
        return
    pending: list[ast.AST] = [parsed.tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.IfExp):
            taken = holds(parsed.source(node.test)) if parsed.is_param(node.test) else None
            pending += [] if taken is None else [node.body if taken else node.orelse]
        elif not isinstance(node, ast.BoolOp):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.Call) and (words := parsed.dotted(node.func)):
            fields = {key.arg: _written(parsed, key.value) for key in node.keywords if key.arg}
            yield nodes.Use.model_construct(None, **fields | {"use": ".".join(words)})


def _written(parsed: Parsed, node: ast.expr) -> Any:
    """Returns an argument as `$(...)`, which may fail to evaluate."""
    return scalars.Expr(f"$({parsed.source(node).replace('$', '')})")

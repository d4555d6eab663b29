"""Expressions in the `weights` section.

Their arrays have no shapes until a file is read. So each is checked here as far as its text allows,
and is compiled then, as a spec whose inputs are the arrays.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphdsl.diagnostics import DiagnosticError, Origin, Path, Report, quoted
from graphdsl.diagnostics.rendering import Span
from graphdsl.engine.rejections import report_rejections
from graphdsl.engine.session import Options
from graphdsl.frontend import expressions
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import names
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array
from graphdsl.runtime.running import Runner
from graphdsl.schema import nodes, scalars
from graphdsl.schema.base import traced
from graphdsl.schema.spec import Spec
from graphdsl.syntax.expression import Parsed, parse

Captures = Mapping[str, str]  # what each placeholder of an entry's key stands for
CompileSpec = Callable[[Spec, Report], Any]
Compute = Callable[[Sequence[Array]], Array]

_BRACES = re.compile(r"\{([^{}]*)\}")


def text_of(scope: Scope, written: str, captures: Captures) -> str:
    """Returns a name with its `$name`, `$(...)`, or parts such as `{i}` and `{i + 1}` filled in."""

    def evaluated(text: str) -> str:
        value = expressions.evaluate(text, partial(_look_up, scope, captures))
        if not isinstance(value, int | str):
            raise scalars.wrong("text or a whole number", value)
        return expressions.as_text(value)

    def filled(found: re.Match[str]) -> str:
        name = found[1].strip()
        if name.isidentifier() and name not in captures and not scope.params.knows(name):
            hint = f"write {{{name}}} in the entry's key too, for the part that varies"
            raise DiagnosticError("unknown-param", f"{quoted(found[0])} stands for nothing", hint)
        return captures.get(name) or evaluated(f"$({name})")

    return _BRACES.sub(filled, evaluated(written) if scalars.is_expression(written) else written)


def _look_up(scope: Scope, captures: Captures, name: str) -> Any:
    if name in captures:
        return int(captures[name]) if captures[name].isdecimal() else captures[name]
    return scope.params.fixed(scope.params.look_up(name, scope.path))


def read(
    scope: Scope, text: str, captures: Captures, origin: Origin, compile_spec: CompileSpec
) -> tuple[tuple[str, ...], Compute]:
    """Returns the names of the arrays that an expression reads, and what computes it from them."""
    reader = _Reader(scope, parse(text), captures)
    reader.visit(reader.parsed.tree)
    if not reader.inputs and not isinstance(reader.parsed.tree, ast.Call | ast.BinOp | ast.List):
        raise DiagnosticError("wrong-type", "this reads no array", f"write array({text.strip()})")
    formula = _Formula(reader.text, list(reader.inputs), reader.params, origin, compile_spec)
    return tuple(reader.inputs.values()), formula.compute


class _Reader:
    """Puts an input's name, of the same length, in the place of each call of `array`."""

    def __init__(self, scope: Scope, parsed: Parsed, captures: Captures) -> None:
        self._scope, self.parsed, self._captures = scope, parsed, captures
        self.text = parsed.text
        self.inputs: dict[str, str] = {}  # by input, its array
        self.params: dict[str, Any] = {}

    def visit(self, node: ast.AST) -> None:
        pending = [node]
        while pending:
            node = pending.pop()
            try:
                pending += reversed(self._parts(node))
            except DiagnosticError as mistake:
                mistake.at = (self.parsed.excerpt(node),)
                raise

    def _parts(self, node: ast.AST) -> list[ast.AST]:
        """Checks a node, and returns those of its parts that are still to be visited."""
        words = self.parsed.dotted(node)
        if self.parsed.is_param(node):
            expressions.evaluate(self.parsed.source(node), self._note_param)
        elif words and not names.builtin(self._scope, words):
            message = f"nothing is called {quoted('.'.join(words))} here"
            hint = f'an array of the file is written array("{".".join(words)}")'
            raise DiagnosticError("unknown-name", message, hint)
        elif isinstance(node, ast.Call):
            return self._call(node)
        elif isinstance(node, ast.IfExp) and self.parsed.is_param(node.test):
            is_true = expressions.evaluate(self.parsed.source(node.test), self._note_param)
            return [node.body if expressions.as_bool(is_true) else node.orelse]
        return [] if words else list(ast.iter_child_nodes(node))

    def _call(self, node: ast.Call) -> list[ast.AST]:
        words, arguments = self.parsed.dotted(node.func), [*node.args, *node.keywords]
        if words is None:
            return [getattr(node.func, "value", node.func), *arguments]
        if words == ["array"]:
            start, end = (excerpt := self.parsed.excerpt(node)).start, excerpt.end
            name = f"a{len(self.inputs)}".ljust(end - start, "_")
            self.inputs[name] = self._array_name(node)
            self.text = self.text[:start] + name + self.text[end:]
            return []
        callee = names.find_callee(self._scope, words)
        if callee is None:
            raise names.unknown_callee(self._scope, words)
        if callee.kind not in ("function", "dtype"):
            message = f"{quoted(callee.name)} cannot be called here"
            hint = "weights are made with operators and functions, such as transpose and concat"
            raise DiagnosticError("unsupported", message, hint)
        return list(arguments)

    def _array_name(self, call: ast.Call) -> str:
        if len(call.args) != 1 or call.keywords:
            raise DiagnosticError("wrong-count", "array takes one name", 'write array("name")')
        (argument,) = call.args
        written = getattr(argument, "value", None) if isinstance(argument, ast.Constant) else None
        if not isinstance(written, str):
            source = self.parsed.source(argument)
            if not re.search(r"""["'$]""", source):
                message, hint = "an array's name is text", f'write array("{source}")'
                raise DiagnosticError("wrong-type", message, hint)
            written = f"$({source.replace('$', '')})"
        return text_of(self._scope, written, self._captures)

    def _note_param(self, name: str) -> Any:
        value = _look_up(self._scope, self._captures, name)
        if not all(isinstance(item, int | float | str) for item in np.array(value, object).flat):
            raise scalars.wrong("a number, text or a list of them", value)
        self.params[name] = scalars.escaped(value) if isinstance(value, str) else value
        return value


class _Formula(NamedTuple):
    text: str
    inputs: list[str]
    params: dict[str, Any]
    origin: Origin
    compile_spec: CompileSpec

    def locate(self, path: Path, key: bool) -> Span:
        """As the source of its spec, points into the entry."""
        return self.origin.at(*path[2:] if path[:1] == ("nodes",) else ()).span()

    def compute(self, values: Sequence[Array]) -> Array:
        if self.inputs == [self.text.strip()]:
            return values[0]
        feeds = dict(zip(self.inputs, map(_widened, values), strict=True))
        inputs = {
            name: {"dtype": arrays.natural_dtype(value).name, "shape": list(value.shape)}
            for name, value in feeds.items()
        }
        node = traced(nodes.Expression(expr=self.text), None)
        spec = Spec(params=self.params, inputs=inputs, nodes={"value": node}, outputs=["value"])
        model, inference = self.compile_spec(traced(spec, self), found := Report())
        report_rejections(inference, found, partial=found.failed)
        (report := Report()).extend(d for d in found.diagnostics if d.severity == "error")
        report.raise_errors()
        with Runner(model, Options(once=True, optimize=False)) as runner:
            return runner.run(feeds)["value"]


def _widened(value: Array) -> Array:
    """Returns a narrow float as float32, so that a result is rounded only once."""
    dtype = arrays.natural_dtype(value)
    return value.astype(np.float32) if dtype.kind == "float" and dtype.size < 4 else value

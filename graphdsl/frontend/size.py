"""Counting a spec's nodes before any is made, so that a few lines cannot use up the memory.

The count errs on the low side: whatever depends on a shape, or has a mistake, counts as little.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from graphdsl.diagnostics import DiagnosticError, Origin, SpecError
from graphdsl.frontend import expressions, op_nodes, subgraphs
from graphdsl.frontend.params import holds
from graphdsl.frontend.program import FAILURES, AlreadyReported, Definition
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import references
from graphdsl.schema import nodes, scalars
from graphdsl.schema.base import Part
from graphdsl.schema.spec import Spec
from graphdsl.support import limits

# Past this many different copies, params are no longer followed, so that counting stays quick.
_MOST_COPIES_FOLLOWED = 5_000
_NODES_OF_A_VARIABLE = 4
_INHERITED = ("index", "training")
_UNKNOWN = object()


def check(scope: Scope) -> None:
    """Raises SpecError if there are too many nodes, on the innermost line that alone makes them."""
    spec = scope.spec
    if spec.subgraphs or {nodes.Use, nodes.Expression} & set(map(type, spec.nodes.values())):
        _Counter(scope).count(scope.definition, dict(scope.params.values), 0)


class _Values:
    """The params of one copy, as far as they can be known without compiling it."""

    def __init__(self, declared: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self.declared, self.known = declared, dict(given)

    def of(self, written: Any) -> Any:
        if not scalars.is_expression(written):
            return written
        try:
            return expressions.evaluate(written, self._look_up)
        except (*FAILURES, RecursionError):
            return _UNKNOWN

    def is_wanted(self, part: Any) -> bool:
        """True if `when` is absent or holds. False if it cannot be evaluated here."""
        with suppress(*FAILURES):
            written = getattr(part, "when", False)
            return written is None or ((value := self.of(written)) is not _UNKNOWN and holds(value))
        return False

    def holds(self, condition: str) -> bool | None:
        with suppress(*FAILURES):
            return None if (value := self.of(condition)) is _UNKNOWN else holds(value)
        return None

    def _look_up(self, name: str) -> Any:
        if name not in self.known:
            self.known[name] = _UNKNOWN
            self.known[name] = self.of(self.declared.get(name, _UNKNOWN))
        if not isinstance(self.known[name], int | float | str | list):
            raise AlreadyReported
        return self.known[name]


class _Counter:
    def __init__(self, root: Scope) -> None:
        self._root = root
        self._counts: dict[tuple[int, str], int] = {}

    def count(self, definition: Definition, given: dict[str, Any], depth: int) -> int:
        spec = definition.spec
        if len(self._counts) > _MOST_COPIES_FOLLOWED:
            given = dict.fromkeys(spec.params, _UNKNOWN)
        key = (id(spec), repr(given))
        if key in self._counts or depth > limits.SUBGRAPH_DEPTH:
            return self._counts.get(key, 0)
        self._counts[key] = 0  # for a subgraph that uses itself, which is reported later
        values = _Values(spec.params, given)
        variables = sum(values.is_wanted(entry) for entry in spec.variables.values())
        total = len(spec.constants) + _NODES_OF_A_VARIABLE * variables
        for section in ("nodes", "outputs"):
            entries = getattr(spec, section)
            for name, entry in entries.items() if isinstance(entries, dict) else ():
                for part, count in self._parts(definition, entry, values, depth):
                    total += count
                    if total > limits.NODES:
                        at = () if getattr(part, "repeat", None) is None else ("repeat",)
                        self._refuse(definition.origin.at(section, name, *at), total)
        self._counts[key] = max(1, total)
        return self._counts[key]

    def _parts(
        self, definition: Definition, entry: Any, values: _Values, depth: int
    ) -> Iterator[tuple[Any, int]]:
        """Yields the entry, the nodes written inside it and its functions, each with its count."""
        pending = [entry]
        while pending:
            part = pending.pop()
            if isinstance(part, list | dict):
                items = part.values() if isinstance(part, dict) else part
                pending += [item for item in items if isinstance(item, Part | list | dict)]
            elif isinstance(part, nodes.Node) and values.is_wanted(part):
                pending += [part.__dict__, part.model_extra]
                if isinstance(part, nodes.Use):
                    yield part, self._copies(definition, part, values, depth)
                    continue
                if isinstance(part, nodes.Expression):
                    uses = references.copies(part.expr, values.holds)
                    yield (
                        part,
                        max(1, sum(self._copies(definition, u, values, depth) for u in uses)),
                    )
                    continue
                yield part, 1
                for function in _functions(part):
                    yield part, self._copies(definition, function, values, depth)

    def _copies(self, caller: Definition, use: Any, values: _Values, depth: int) -> int:
        definition = self._find(caller, values.of(getattr(use, "use", use)))
        repeat = values.of(getattr(use, "repeat", None))
        copies = int(repeat) if isinstance(repeat, int | float) and 0 <= repeat < 1e100 else 1
        if definition is None or not copies:
            return 0
        counts = []
        for index in {0, copies // 2, copies - 1}:
            indexed = {} if repeat is None else {"index": index}
            here = _Values(values.declared, values.known | indexed)
            given = {name: value for name, value in here.known.items() if name in _INHERITED}
            for name, value in (getattr(use, "model_extra", None) or {}).items():
                if name in definition.spec.params:
                    given[name] = here.of(value)
            counts.append(self.count(definition, given, depth + 1))
        return copies * min(counts)

    def _find(self, caller: Definition, name: Any) -> Definition | None:
        """Finds a subgraph. Returns None for a function, which is made once, or a GraphDef."""
        if not isinstance(name, str):
            return None
        parent = caller.declaring(name)
        if parent is None and name not in subgraphs.shipped():
            return None
        entry = parent.spec.subgraphs[name] if parent else ""
        if isinstance(entry, Spec | str) and not scalars.is_expression(entry):
            scope = copy.copy(self._root)
            scope.definition = caller
            with suppress(*FAILURES):
                found = subgraphs.find(scope, name)
                return found if found.spec.function is None else None
        return None

    def _refuse(self, origin: Origin, total: int) -> None:
        message = f"this makes at least {total:,} nodes, but the limit is {limits.NODES:,}"
        hint = "to run a subgraph many times without copying it, use the op While"
        report = self._root.program.report
        report.add(DiagnosticError("limit", message, hint), origin)
        raise SpecError(report.diagnostics)


def _functions(node: nodes.Node) -> Iterator[Any]:
    if isinstance(node, nodes.Op) and (plan := op_nodes.plan_of(node.op)).has_functions:
        for name, attr in plan.op.attrs.items():
            if "func" in attr.kind and (written := getattr(node, name, None)) is not None:
                yield from written if isinstance(written, list) else [written]

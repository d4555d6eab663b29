"""What `--weights` or `weights=` names: files or mappings, each for the variables of one scope."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl.diagnostics import DiagnosticError, Origin, file_origin, quoted, spec_error, suggest
from graphdsl.formats.stored_names import StoredNames
from graphdsl.formats.weight_stores import Checkpoint, Store, open_store
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.support.checkpoints import find_checkpoint
from graphdsl.support.files import StrPath

Weights = StrPath | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]]


class Given(NamedTuple):
    scope: str  # empty, or ending in a slash
    source: Path | Mapping[str, Any]


def parse(weights: Weights, variables: Container[str]) -> list[Given]:
    """Returns the files and mappings in order. A mapping may also be of scopes to those."""
    if isinstance(weights, Mapping):
        is_scoped = all(
            isinstance(value, str | os.PathLike | Mapping) and key not in variables
            for key, value in weights.items()
        )
        if not (weights and is_scoped):
            return [Given("", weights)]
        sources = (v if isinstance(v, Mapping) else Path(v) for v in weights.values())
        return list(map(Given, map(_as_scope, weights), sources))
    if isinstance(weights, str | os.PathLike):
        scope, equals, rest = os.fspath(weights).partition("=")
        whole = Path(weights)
        if not (scope and equals and rest) or os.path.lexists(whole) or find_checkpoint(whole):
            return [Given("", whole)]
        return [Given(_as_scope(scope), Path(rest).expanduser())]
    if not isinstance(weights, Sequence) or isinstance(weights, bytes):
        raise TypeError(f"weights are a path, a mapping or a list, not {type(weights).__name__}")
    return [given for item in weights for given in parse(item, variables)]


def _as_scope(name: str) -> str:
    return f"{name.removesuffix('/')}/" if name else ""


def is_within(name: str, scope: str) -> bool:
    return f"{name}/".startswith(scope)


class Stored(NamedTuple):
    """The array that a variable takes by its own name."""

    key: str
    read: Callable[[], Any]


class WeightFile:
    """One open file or mapping. In that of a scope, names may be in full or start below it."""

    def __init__(self, given: Given, model: Model, variables: Collection[str]) -> None:
        self.scope, source, self._model = given.scope, given.source, model
        self.origin: Origin = file_origin(source) if isinstance(source, Path) else model.origin
        self.label = quoted(source.name or str(source)) if isinstance(source, Path) else "weights"
        self.variables = [name for name in variables if is_within(name, self.scope)]
        if not self.variables:
            raise self._unknown_scope(variables)
        with self.reading():
            is_file = isinstance(source, Path)
            self.store = open_store(source) if is_file else Store(dict.fromkeys(source, source))  # type: ignore[arg-type]
        # Whichever way of naming suits more variables.
        ways = {cut: self._own(cut) for cut in (self.scope, "")}
        self.cut = max(ways, key=lambda cut: len(ways[cut]))
        self.own = ways[self.cut]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except DiagnosticError as error:
            raise spec_error(error.code, error.message, error.hint, self.origin) from None

    def _own(self, cut: str) -> dict[str, Stored]:
        found = ((name, self._find(name, name.removeprefix(cut))) for name in self.variables)
        return {name: stored for name, stored in found if stored}

    def _find(self, variable: str, name: str) -> Stored | None:
        store = self.store
        if not isinstance(store, Checkpoint):
            return Stored(name, lambda: store[name]) if name in store else None
        node = self._model.graph.nodes.get(variable) if name == variable else None
        saver_first = self._model.restore is not None
        if entry := self._names.find(node or Node(name, "VarHandleOp"), saver_first):
            return Stored(store.key_of(entry.key), lambda: store[entry.key][(*entry.slices(), ...)])
        return None

    @cached_property
    def _names(self) -> StoredNames:
        assert isinstance(self.store, Checkpoint)
        return StoredNames(self._model.graph, self.store.shapes, self.store.aliases)

    def _unknown_scope(self, variables: Collection[str]) -> Exception:
        scopes = {name[:at] for name in variables for at, c in enumerate(name) if c == "/"}
        name = self.scope.removesuffix("/")
        hint = suggest(name, sorted(scopes))
        hint = hint or suggest("", sorted(s for s in scopes if "/" not in s), "scopes")
        message = f"there are no variables under {quoted(name, 200)}"
        return spec_error("invalid-weights", message, hint, self.origin)

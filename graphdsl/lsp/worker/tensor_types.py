"""The dtype and shape of every entry, in each copy of its subgraph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from graphdsl.diagnostics import SHIPPED
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.frontend.program import Binding, Literal, Operand, Value, VariableValue
from graphdsl.frontend.scope import Scope
from graphdsl.ir.graph import TensorId, show_dims
from graphdsl.lsp.requests import Place, Types
from graphdsl.schema.base import PartSource, source_of
from graphdsl.support import files
from graphdsl.syntax.document import Document

_MOST_COPIES = 16
_MOST_ITEMS = 4  # of an output that is a list


def add(found: Types, scopes: list[Scope], names: DimensionNames) -> None:
    copies = Counter[object]()
    for scope in scopes:
        unit = _unit(scope)
        copies[unit] += 1
        if unit is None or copies[unit] > _MOST_COPIES:
            continue
        for name, is_output, outputs in _Typer(scope, names).entries():
            for output, text in outputs.items():
                known = found.setdefault(Place(*unit, name, is_output), {})
                if text not in known.setdefault(output, []):
                    known[output].append(text)


def _unit(scope: Scope) -> tuple[Path, tuple[str, ...]] | None:
    """Returns the file and the keys of a copy's subgraph, unless users cannot edit it."""
    source = scope.origin.source
    document = source_of(source.root) if isinstance(source, PartSource) else None
    if not isinstance(document, Document) or document.name.startswith(SHIPPED):
        return None
    path = files.real(document.folder / Path(document.name).name)
    return path, tuple(map(str, scope.origin.path))


class _Typer:
    def __init__(self, scope: Scope, names: DimensionNames) -> None:
        self._scope, self._body = scope, scope.body
        self._shape = names.shape if scope.body.is_root else scope.body.inference.shape

    def entries(self) -> Iterator[tuple[str, bool, dict[str, str]]]:
        scope = self._scope
        for name, binding in scope.bindings.items():
            if binding.tensors:
                yield name, False, self._outputs(binding, name in scope.spec.variables)
        for name in scope.spec.outputs if isinstance(scope.spec.outputs, dict) else ():
            node = name if len(scope.callers) == 1 else f"{scope.prefix}outputs/{name}"
            if node in self._body.graph.nodes and (text := self._tensor(TensorId(node))):
                yield name, True, {"": text}

    def _outputs(self, binding: Binding, is_variable: bool) -> dict[str, str]:
        found, tensors = {}, binding.tensors
        if binding.main is not None:
            found[""] = self._operand(tensors[binding.main])
        if (len(tensors) > 1 or binding.names) and not is_variable:
            ports = self._scope.named_outputs(binding)
            is_named = bool(binding.names) and any(type(p) is int for p in ports.values())
            for name, port in ports.items():
                if isinstance(port, int):
                    found[name] = self._operand(tensors[port])
                elif not is_named:
                    items = [self._operand(tensors[index]) for index in port[:_MOST_ITEMS]]
                    rest = ["..."] * (len(port) > _MOST_ITEMS)
                    found[name] = f"[{', '.join(items + rest)}]" if all(items) else ""
        return {name: text for name, text in found.items() if text}

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand, VariableValue):
            return f"{operand.dtype}{show_dims(operand.variable.dims)}"
        if isinstance(operand, Literal) and operand.declared:
            return self._tensor(TensorId(operand.declared.name))
        return self._tensor(operand.tensor) if isinstance(operand, Value) else ""

    def _tensor(self, tensor: TensorId) -> str:
        """Returns the type, or nothing if TensorFlow refuses the node."""
        inference = self._body.inference
        if not (dtype := inference.known_dtype(tensor)) or not inference.accepts(tensor.node):
            return ""
        return f"{dtype}{show_dims(self._shape(tensor))}"

"""The dtype and shape of a handle, found by compiling the spec as far as it has been built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphdsl import pipeline
from graphdsl.analysis.tensor_names import find_tensor
from graphdsl.builder.formulas import DTypeName
from graphdsl.builder.symbols import Dimension
from graphdsl.diagnostics import DiagnosticError, Origin, Report, SpecError, spec_error
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.rejections import report_rejections
from graphdsl.frontend import Compiled
from graphdsl.ir.graph import TensorId
from graphdsl.schema.sites import call_site
from graphdsl.schema.spec import Spec


class Types:
    """Entries are only ever added, so what one compilation found stays true."""

    def __init__(self, spec: Callable[[], Spec]) -> None:
        self._spec = spec
        self._known: tuple[Compiled, DimensionNames] | None = None

    def of(self, reference: str) -> tuple[DTypeName, tuple[Any, ...] | None]:
        if found := self._find(reference):
            return found
        # What comes out is not decided yet, and nothing has to run.
        spec = self._spec().model_copy(update={"outputs": None, "signatures": {}, "tests": {}})
        compiled = pipeline.read(spec, None, report := Report())
        self._known = compiled, DimensionNames(compiled.model, compiled.inference)
        if found := self._find(reference):
            return found
        report_rejections(compiled.inference, report, partial=report.failed)
        if errors := [found for found in report.diagnostics if found.severity == "error"]:
            raise SpecError(errors)
        message = f"{reference} is not one tensor, so it has no dtype or shape"
        raise spec_error("unknown-output", message, None, Origin(call_site()))

    def _find(self, reference: str) -> tuple[DTypeName, tuple[Any, ...] | None] | None:
        if self._known is None:
            return None
        (model, inference), names = self._known
        try:
            tensor = find_tensor(model, reference)
        except DiagnosticError:
            return None
        if not isinstance(tensor, TensorId) or not inference.accepts(tensor.node):
            return None
        dims = names.shape(tensor)
        sizes = dims and tuple(Dimension(n) if isinstance(n, str) else n for n in dims)
        return DTypeName(inference.dtype(tensor).name), sizes

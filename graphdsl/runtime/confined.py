"""Sessions for `build`, `import` and `export`, which reach nothing outside the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphdsl.analysis.file_access import FileAccess
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.edit.startup import part_for
from graphdsl.engine.session import Options
from graphdsl.formats.init_ops import started_for
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.runtime.running import Runner


def open_confined(
    model: Model, roots: Iterable[str], weights: Mapping[str, Array] | None = None
) -> Runner:
    """Starts as much of the model as the roots need. Raises SpecError if that reaches outside.

    The roots are graphdsl's own nodes, which read or save state.
    """
    roots = list(roots)
    part, report = part_for(started_for(model, roots), roots), Report()
    for _, node in FileAccess(part).foreign(upstream(part.graph.nodes, part.startup_roots())):
        message = f"{quoted(node.name)} ({node.op}) reaches outside the model, "
        message += "and would have to run now to give its state a value"
        hint = "only `run`, `test`, `train` and `serve` run such ops. "
        hint += "A file that belongs to the model is written {asset: NAME}"
        report.refuse(DiagnosticError("outside-op", message, hint, key=True), node.origin)
    report.raise_errors()
    given = {name: weights[name] for name in weights if name in part.graph.nodes} if weights else {}
    return Runner(part, Options(once=True), given)

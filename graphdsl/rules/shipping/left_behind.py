"""Files that a shipped model needs, and would not have."""

from __future__ import annotations

from graphdsl.analysis.file_access import FileAccess
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.ir.model import Model
from graphdsl.registry.traits import Trait, ops_with


def check(model: Model, names: set[str], report: Report) -> None:
    """Refuses a file that would be left behind: a vocabulary, or a path of this machine.

    Any other access is a warning: a request looks for the file where the model runs.
    """
    access = FileAccess(model)
    for body, node in access.foreign(names):
        sources = (s for _, s in access.path_sources(body, node) if s.name not in model.assets)
        paths = [path for s in sources if s.op == "Const" for path in s.attrs["value"].values]
        if any(node.op in ops_with(Trait.INITIALIZES) or path[:1] == b"/" for path in paths):
            message = f"{quoted(node.name)} ({node.op}) reads a file that would be left behind"
            hint = "in a spec, a file that is written {asset: NAME} goes with the model"
            mistake = DiagnosticError("touches-files", message, hint, key=True)
            report.refuse(mistake, node.origin, node.allow)
        elif node.op not in ops_with(Trait.CALLS_PYTHON) and "touches-files" not in node.allow:
            message = f"{quoted(node.name)} ({node.op}) reaches outside the model where it runs"
            report.warning("touches-files", node.origin, message, key=True)

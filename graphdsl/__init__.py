"""Write TensorFlow graphs as YAML or pydantic models; check, build, run and serve them."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from graphdsl.version import __version__

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Builder": "builder.builder",
    "Diagnostic": "diagnostics",
    "Expr": "schema.scalars",
    "Graph": "api",
    "RunError": "diagnostics",
    "Session": "api",
    "Spec": "schema.spec",
    "SpecError": "diagnostics",
    "build": "api",
    "check": "api",
    "dump": "api",
    "import_graph": "api",
    "load": "api",
    "load_op_library": "engine.op_libraries",
    "train": "api",
}

__all__ = [
    "Builder",
    "Diagnostic",
    "Expr",
    "Graph",
    "RunError",
    "Session",
    "Spec",
    "SpecError",
    "__version__",
    "build",
    "check",
    "dump",
    "fn",
    "import_graph",
    "load",
    "load_op_library",
    "ops",
    "train",
]

if _TYPE_CHECKING:
    from graphdsl import fn, ops
    from graphdsl.api import Graph, Session, build, check, dump, import_graph, load, train
    from graphdsl.builder.builder import Builder
    from graphdsl.diagnostics import Diagnostic, RunError, SpecError
    from graphdsl.engine.op_libraries import load_op_library
    from graphdsl.schema.scalars import Expr
    from graphdsl.schema.spec import Spec
else:

    def __getattr__(name: str) -> object:
        if name in ("fn", "ops"):
            return _import_module(f"graphdsl.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'graphdsl' has no attribute {name!r}")
        globals()[name] = getattr(_import_module(f"graphdsl.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__

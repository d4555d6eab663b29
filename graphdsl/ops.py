"""A pydantic model for each TensorFlow op, made on first use. `ops.pyi` lists them for editors."""

from __future__ import annotations

from graphdsl import engine as _engine  # noqa: F401  (finds the ops that the snapshot lacks)
from graphdsl import registry as _registry
from graphdsl.registry import familiar_names as _familiar_names
from graphdsl.schema import nodes as _nodes


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name.startswith("__") or _registry.find(name) is None:
        hint = "" if name.startswith("_") else f": {_familiar_names.unknown_op(name).hint}"
        raise AttributeError(f"there is no op called {name!r}{hint}")
    globals()[name] = _nodes.op_model(name)
    return globals()[name]


def __dir__() -> list[str]:
    return _registry.names()

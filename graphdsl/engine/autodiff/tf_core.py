"""TensorFlow's Python API, of which only the quarter that autodiff needs is imported at first.

`import tensorflow` would load 3,700 modules. Here the package starts empty, and its `__init__`
runs only if a name or a gradient is wanted that the core lacks.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from functools import cache
from operator import attrgetter
from typing import Any

from graphdsl.engine import loader

_CORE = (
    "pywrap_tensorflow framework.importer framework.load_library ops.gradients_impl ops.nn_impl "
    "ops.state_grad ops.data_flow_grad proto_exports compat.v2_compat"
)
_DTYPES = ("float16", "bfloat16", "float32", "int32", "resource", "variant")


def module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


@cache
def _exported() -> dict[str, Any]:
    """Imports the core, and returns the public names that it has given so far."""
    spec, path = importlib.util.find_spec("tensorflow"), loader.library_path()
    if "tensorflow" in sys.modules or spec is None or path is None:
        return {}
    sys.modules["tensorflow"] = importlib.util.module_from_spec(spec)
    os.environ["TF2_BEHAVIOR"] = "1"
    # Before the library, whose own OpenSSL they would otherwise be given.
    import hashlib  # noqa: F401
    import ssl  # noqa: F401

    loader.open_unbound(path)
    try:
        for name in _CORE.split():
            module(name)
        module("compat.v2_compat").enable_v2_behavior()
        return dict(module("util.tf_export")._NAME_TO_SYMBOL_MAPPING)
    except (ImportError, AttributeError):  # another version of TensorFlow
        return {}


@cache
def import_all() -> Any:
    package = importlib.import_module("tensorflow")
    return package if hasattr(package, "__version__") else importlib.reload(package)


class _Namespace:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        path, exported = self._prefix + name, _exported()
        if path in exported:
            found = exported[path]
        elif any(other.startswith(f"{path}.") for other in exported):
            found = _Namespace(f"{path}.")
        elif not self._prefix and exported and name in _DTYPES:
            found = getattr(module("framework.dtypes"), name)
        else:
            found = attrgetter(path)(import_all())
        setattr(self, name, found)
        return found


def load() -> None:
    if not _exported():
        import_all()


tf: Any = _Namespace("")

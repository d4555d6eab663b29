"""A model as a Graphviz picture."""

from __future__ import annotations

from pathlib import Path

import graphviz

from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.ir.model import Model
from graphdsl.support import files
from graphdsl.views.picture.dot import to_dot
from graphdsl.views.picture.folding import fold
from graphdsl.views.sketch import Sketch


def source(model: Model) -> str:
    """Returns the picture in the DOT language."""
    sketch = Sketch(model)
    return to_dot(model.name, sketch, fold(sketch.boxes))


def write(model: Model, path: Path) -> None:
    """Writes the picture, in the format that the suffix of `path` names."""
    kind = path.suffix.lower().removeprefix(".")
    data = source(model).encode()
    if kind != "dot":
        data = _rendered(data, kind, path)
    with files.replacing(path) as stream:
        stream.write(data)


def _rendered(dot: bytes, kind: str, path: Path) -> bytes:
    try:
        return bytes(graphviz.pipe("dot", kind, dot, quiet=True))
    except graphviz.ExecutableNotFound:
        message = "drawing needs Graphviz, and its program `dot` is not on the PATH"
        hint = "install Graphviz (apt install graphviz, brew install graphviz), "
        hint += "or write a .dot file"
    except graphviz.CalledProcessError as error:
        reason = (error.stderr or b"").decode(errors="replace").strip().partition("\n")[0]
        message = f"Graphviz failed: {reason or f'exit status {error.returncode}'}"
        hint = "write a .dot file, and draw that with another version or layout engine"
    except OSError as error:
        message = f"cannot start Graphviz's program `dot`: {files.reason(error)}"
        hint = "install Graphviz again, or write a .dot file"
    raise spec_error("cannot-draw", message, hint, file_origin(path))

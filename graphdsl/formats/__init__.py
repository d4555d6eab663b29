"""The files that hold a model: telling them apart by content, and reading TensorFlow's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphdsl.formats.kinds import is_spec

if TYPE_CHECKING:
    from graphdsl.ir.model import Model
    from graphdsl.support.files import StrPath

__all__ = ["is_spec", "read_model"]


def read_model(path: StrPath) -> Model:
    """Reads a GraphDef, a SavedModel or a `.meta` file, binary or text, without TensorFlow."""
    # Imported here, so that asking about a spec does not load protobuf and NumPy.
    from graphdsl.formats import reading

    return reading.read_model(path)

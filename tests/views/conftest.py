import numpy as np
import pytest
from google.protobuf import text_format

from graphdsl import emit, formats, registry
from graphdsl.diagnostics import NOWHERE
from graphdsl.edit.assembler import Assembler
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, Versions
from graphdsl.proto import pool


@pytest.fixture
def from_text(tmp_path):
    """The model of a GraphDef in text form."""

    def read(text):
        proto = text_format.Parse(text, pool.message("GraphDef")())
        (tmp_path / "g.pb").write_bytes(proto.SerializeToString())
        return formats.read_model(tmp_path / "g.pb")

    return read


class Sketchpad(Assembler):
    def __init__(self, path):
        super().__init__(Graph(Versions(registry.GRAPH_VERSION)), "", NOWHERE)
        self.path = path
        self.x = self.placeholder(dtypes.FLOAT32, (None, 4), "x")

    def dense(self, x, scope):
        kernel = self.constant(np.ones((4, 4), "f4"), name=f"{scope}/kernel")
        product = self.add("MatMul", x, kernel, name=f"{scope}/product")
        return self.add("Relu", product, name=f"{scope}/active")

    def model(self):
        emit.write(self.graph, self.path)
        return formats.read_model(self.path)


@pytest.fixture
def pad(tmp_path):
    """An assembler that starts with the input `x`, float32[?, 4]."""
    return Sketchpad(tmp_path / "drawn.pb")

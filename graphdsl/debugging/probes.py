"""Probes: nodes that sum a tensor up wherever it is made, in a loop or a branch too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphdsl import registry
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Function, FunctionRef, Graph, Node, Result, TensorId
from graphdsl.ir.traversal import BACK_EDGE_OPS
from graphdsl.registry.traits import ENTER_OPS

# These make up a loop, and nothing may stand between them and their readers.
_FRAME_OPS = ENTER_OPS | BACK_EDGE_OPS | {"LoopCond"}


class Summary(NamedTuple):
    """What a probe sees. The last three leave NaNs out. Complex numbers are magnitudes."""

    size: float
    nans: float
    infinities: float
    minimum: float
    maximum: float
    total: float


FIELDS = len(Summary._fields)


def has_numbers(dtype: DType) -> bool:
    return dtype.kind in ("float", "int", "bool", "complex")


def dtype_of(tensor: TensorId, body: Graph) -> DType:
    """Returns the dtype, which for a reference variable says that it is one."""
    return registry.output_types(body.nodes[tensor.node], body)[tensor.port]


def can_probe(node: Node) -> bool:
    return node.op not in _FRAME_OPS


def read_numbers(text: str) -> list[float]:
    """Returns the float64s that a graph printed as `Probes.exact` gives them."""
    bits = np.array([int(word) for word in re.findall(r"-?\d+", text)], np.int64)
    return list(bits.view(np.float64).tolist())


class Probes:
    """Adds probes to one body. What reads a tensor then waits for its probes."""

    def __init__(self, editor: GraphEditor) -> None:
        self.editor = editor
        self._summaries: dict[TensorId, TensorId] = {}
        self._probes: dict[TensorId, list[str]] = {}
        self._readers = dict(editor.body.nodes)

    def assembler(self, tensor: TensorId) -> Assembler:
        """Returns one whose constants stay in the tensor's loop or branch."""
        owner = self._readers[tensor.node]
        assembler = Assembler(self.editor.assembler(owner).graph, owner.name, owner.origin)
        anchor: list[str] = []

        def insert(node: Node) -> None:
            if not node.inputs and self.editor.has_frames:
                anchor[:] = anchor or [assembler.add("Identity", tensor).node]
                node = replace(node, control_inputs=tuple(anchor))
            self.editor.insert(node, owner)

        assembler.insert = insert
        return assembler

    def dtype(self, tensor: TensorId) -> DType:
        return dtype_of(tensor, self.editor.body)

    def summary(self, tensor: TensorId, beside: TensorId | None = None) -> TensorId:
        """Returns a `Summary` as a float64 vector. A probe's own tensor is `beside` another."""
        if tensor not in self._summaries:
            dtype = self.dtype(tensor).base
            name = f"graphdsl_summary_{dtype}"
            if name not in self.editor.body.functions:
                self.editor.add_function(_summarising(name, dtype, self.editor.body))
            self._summaries[tensor] = self.assembler(beside or tensor).add(
                "PartitionedCall", [tensor], Tout=[dtypes.FLOAT64], f=FunctionRef(name)
            )
        return self._summaries[tensor]

    def exact(self, tensor: TensorId, vectors: Sequence[object]) -> TensorId:
        """Returns float64 vectors as one of integers, which TensorFlow prints in full."""
        add = self.assembler(tensor).add
        return add("Bitcast", add("ConcatV2", vectors, 0, T=dtypes.FLOAT64), type=dtypes.INT64)

    def hold(self, tensor: TensorId, probe: TensorId) -> None:
        self._probes.setdefault(tensor, []).append(probe.node)

    def finish(self) -> dict[TensorId, TensorId]:
        """Returns, for each probed tensor, the copy of it that has waited for its probes."""
        editor = self.editor
        held = {
            tensor: self.assembler(tensor).add("Identity", tensor, after=probes)
            for tensor, probes in self._probes.items()
        }
        # What reads a reference variable must be given the variable itself.
        copies = {old: new for old, new in held.items() if not self.dtype(old).is_reference}
        for node in editor.nodes():
            if (inputs := tuple(copies.get(t, t) for t in node.inputs)) != node.inputs:
                editor.update(replace(node, inputs=inputs))
        if function := editor.function:
            function.results[:] = [
                result._replace(tensor=held.get(result.tensor, result.tensor))
                for result in function.results
            ]
        return held


def _summarising(name: str, dtype: DType, graph: Graph) -> Function:
    body = replace(graph, nodes={})
    assembler = Assembler(body, "", next(iter(graph.nodes.values())).origin)
    add, wide = assembler.add, dtypes.FLOAT64
    x = assembler.placeholder(dtype, None, "x")
    if dtype.kind == "complex":
        x = add("ComplexAbs", add("Cast", x, DstT=dtypes.COMPLEX128), Tout=wide)
    elif dtype.size == 1 and dtype.kind != "bool":  # the narrowest have few casts
        x = add("Cast", x, DstT=dtypes.FLOAT32 if dtype.kind == "float" else dtypes.INT32)
    values = add("Reshape", add("Cast", x, DstT=wide), [-1])
    is_nan = add("IsNan", values)
    fields = [
        add("Cast", add("Size", values, out_type=dtypes.INT64), DstT=wide),
        *(add("Sum", add("Cast", m, DstT=wide), 0) for m in (is_nan, add("IsInf", values))),
        *(
            add(op, add("SelectV2", is_nan, neutral, values), 0)
            for op, neutral in (("Min", np.inf), ("Max", -np.inf), ("Sum", 0.0))
        ),
    ]
    return Function(name, ["x"], body.nodes, [Result("summary", wide, add("Pack", fields))])

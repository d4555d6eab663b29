"""Following the names of the inputs' dimensions through a graph.

Shapes are inferred once more, with an odd size of its own standing in for each name. Wherever an
unknown size then comes out as one of these, it is that dimension. So no op needs a rule here.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from graphdsl.diagnostics import SHIPPED
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node, Shape, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.uses import Uses

NamedDims = tuple[int | str | None, ...] | None

# Each stand-in is this times a prime. So it can be halved or split in three, as a size often is,
# and is no multiple of another; and the product of three still fits int32.
_FACTOR, _FIRST_PRIME = 24, 29
_UNEQUAL = re.compile(r"must be equal, but are (\d+) and (\d+)")


class Disagreement(NamedTuple):
    """A node that cannot run unless two dimensions of different names have one size."""

    node: Node
    names: tuple[str, str]


class DimensionNames:
    def __init__(self, model: Model, inference: ShapeInference) -> None:
        self._inputs, self.inference = list(model.inputs.values()), inference

    def shape(self, tensor: TensorId) -> NamedDims:
        """Returns the static shape, with a name in place of each unknown size that has one."""
        dims = self.inference.known_shape(tensor)
        if dims is None or None not in dims or not self._names:
            return dims
        probed = self._probe.known_shape(tensor)
        if probed is None or len(probed) != len(dims):
            return dims
        return tuple(
            self._names.get(p) if n is None else n for n, p in zip(dims, probed, strict=True)
        )

    def disagreements(self) -> Iterator[Disagreement]:
        if len(self._names) < 2:
            return
        # Only where two tensors that come from the inputs meet: the rest is not inferred again.
        nodes, fed = self.inference.graph.nodes, {item.tensor.node for item in self._inputs}
        fed |= Uses(nodes).downstream(fed, control=False)
        meetings = [node for node in nodes.values() if sum(t.node in fed for t in node.inputs) > 1]
        # A shipped layer does not confuse the axes of one tensor.
        is_alone = sum(any(isinstance(n, str) for n in i.dims or ()) for i in self._inputs) == 1
        for node in meetings:
            if not (is_alone and node.origin.via and node.origin.span().file.startswith(SHIPPED)):
                self._probe.accepts(node.name)
        for node, message in self._probe.refused:
            if found := _UNEQUAL.search(message):
                one, other = (self._names.get(int(size)) for size in found.groups())
                if one and other:
                    yield Disagreement(node, (one, other))

    @cached_property
    def _names(self) -> Mapping[int | None, str]:
        names = sorted({n for item in self._inputs for n in item.dims or () if isinstance(n, str)})
        primes = (n for n in count(_FIRST_PRIME) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        return {_FACTOR * prime: name for name, prime in zip(names, primes, strict=False)}

    @cached_property
    def _probe(self) -> _Probe:
        graph, sizes = self.inference.graph, {name: size for size, name in self._names.items()}
        nodes = dict(graph.nodes)
        for tensor, dtype, dims, _ in self._inputs:
            node = nodes.get(tensor.node)
            if node and dims and "shape" in node.attrs:
                shape = Shape(tuple(sizes[n] if isinstance(n, str) else n for n in dims))
                attrs = {"dtype": dtype, "shape": shape}
                nodes[node.name] = replace(node, op="Placeholder", inputs=(), attrs=attrs)
        for name, node in nodes.items():
            # The shape that is stated for a look-up is that of its keys, but has no names.
            if node.op == "LookupTableFindV2" and "_output_shapes" in node.attrs:
                attrs = {"SrcT": node.attrs["Tin"], "DstT": node.attrs["Tout"], "Truncate": False}
                nodes[name] = replace(node, op="Cast", inputs=node.inputs[1:2], attrs=attrs)
        return _Probe(replace(graph, nodes=nodes), self.inference)


class _Probe(ShapeInference):
    """Goes on past a node that takes the real sizes but not their stand-ins."""

    def __init__(self, graph: Graph, real: ShapeInference) -> None:
        super().__init__(graph)
        self._real = real
        self.refused: list[tuple[Node, str]] = []

    def _add(self, node: Node) -> int | None:
        try:
            return super()._add(node)
        except TensorFlowError as error:
            if not self._real.accepts(node.name):
                raise
            self.refused.append((node, error.message))
        ports = range(len(self.known_dtypes(node) or ()))
        self._hide(node, [self._real.shape(TensorId(node.name, port)) for port in ports])
        return self._finish(Node(f"{node.name}/refused.{len(self._opers)}", "NoOp"), [])

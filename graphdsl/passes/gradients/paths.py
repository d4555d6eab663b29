"""Which tensors lie between `wrt` and `of`, port by port, in loops and branches too.

A set of ports, arguments or sources is an integer with a bit for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

from graphdsl import registry
from graphdsl.analysis import calls
from graphdsl.engine.autodiff.client import OVERRIDE, Route
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Function, Graph, Node, TensorId
from graphdsl.ir.traversal import topological_order
from graphdsl.registry.traits import LOOP_OPS

CUDNN_RNNS = frozenset({"CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"})
_BATCH_NORMS = {f"FusedBatchNorm{grad}{v}" for grad in ("", "Grad") for v in ("", "V2", "V3")}
_CONSTANT_TO_AUTODIFF = frozenset({"StopGradient", "ZerosLike", "OnesLike"})


def is_differentiable(dtype: DType) -> bool:
    """True for floats and complex numbers, and for handles, which may hold them."""
    return dtype.kind in ("float", "complex") or dtype.base in (dtypes.RESOURCE, dtypes.VARIANT)


def _ports(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


class Paths:
    """Finds the paths in a graph and its functions. A function must not change once asked about."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._summaries: dict[str, list[int]] = {}

    def reached(
        self, nodes: dict[str, Node], sources: Sequence[TensorId], target: TensorId
    ) -> list[bool]:
        """Returns, for each source, whether the target varies with it."""
        found = self._spread(_needed(nodes, [target]), sources).get(target, 0)
        return [bool(found >> index & 1) for index in range(len(sources))]

    def routes(
        self, nodes: dict[str, Node], sources: Sequence[TensorId], targets: Sequence[TensorId]
    ) -> dict[str, Route]:
        """Returns the nodes on a path from a source to a target, last first."""
        order = _needed(nodes, targets)
        varied, useful, routes = self._spread(order, sources), set(targets), {}
        for node in reversed(order):
            links = self._links(node)
            wanted = [port for port in range(len(links)) if TensorId(node.name, port) in useful]
            needed = _union(links[port] for port in wanted)
            inputs = [port for port in _ports(needed) if node.inputs[port] in varied]
            if inputs:
                # A loop variable may matter only to a later turn, and not after the loop.
                outputs, live = _ports(needed) if node.op in LOOP_OPS else wanted, _bits(inputs)
                routes[node.name] = Route(
                    tuple(inputs), tuple(p for p in outputs if links[p] & live)
                )
                useful.update(node.inputs[port] for port in inputs)
        return routes

    def _spread(self, order: list[Node], sources: Sequence[TensorId]) -> dict[TensorId, int]:
        """Returns, for each tensor, the sources that it varies with."""
        found: dict[TensorId, int] = {}
        for index, tensor in enumerate(sources):
            found[tensor] = found.get(tensor, 0) | 1 << index
        for node in order:
            if any(tensor in found for tensor in node.inputs):
                links = self._links(node)
                merged = {
                    link: _union(found.get(node.inputs[port], 0) for port in _ports(link))
                    for link in set(links)
                }
                for port, link in enumerate(links):
                    if merged[link]:
                        tensor = TensorId(node.name, port)
                        found[tensor] = found.get(tensor, 0) | merged[link]
        return found

    def _links(self, node: Node) -> list[int]:
        """Returns, for each output, the inputs that it varies with."""
        kinds = registry.output_types(node, self._graph)
        if functions := calls.result_functions(node, self._graph):
            skipped = len(node.inputs) - len(functions[0].args)
            summaries = zip(*map(self._summary, functions), strict=True)
            links = [_union(options) << skipped for options in summaries]
            links = _after_any_number_of_turns(links) if node.op in LOOP_OPS else links
        elif OVERRIDE in node.attrs:
            links = [_bits(range(len(node.inputs)))] * len(kinds)
        elif node.op == "IdentityN":
            links = [1 << port for port in range(len(kinds))]
        else:
            links = [_inputs_that_count(node)] * len(kinds)
        return [link if is_differentiable(d) else 0 for link, d in zip(links, kinds, strict=True)]

    def _summary(self, function: Function) -> list[int]:
        """Returns, for each result, the arguments that it varies with."""
        if function.name not in self._summaries:
            results = [result.tensor for result in function.results]
            # All of them, for a recursive or generic function, or one with its own gradient.
            self._summaries[function.name] = [(1 << len(function.args)) - 1] * len(results)
            if not function.generics and function.name not in self._graph.gradient_functions:
                order = _needed(function.nodes, results)
                found = self._spread(order, [TensorId(name) for name in function.args])
                self._summaries[function.name] = [found.get(tensor, 0) for tensor in results]
        return self._summaries[function.name]


def _bits(ports: Iterable[int]) -> int:
    return _union(1 << port for port in ports)


def _needed(nodes: dict[str, Node], targets: Sequence[TensorId]) -> list[Node]:
    return list(topological_order(nodes, [tensor.node for tensor in targets]))


def _after_any_number_of_turns(links: list[int]) -> list[int]:
    links = [link | 1 << port for port, link in enumerate(links)]
    while True:
        further = [_union(links[port] for port in _ports(link)) for link in links]
        if further == links:
            return links
        links = further


def _inputs_that_count(node: Node) -> int:
    everything = (1 << len(node.inputs)) - 1
    if node.op in _CONSTANT_TO_AUTODIFF:
        return 0
    if node.op in _BATCH_NORMS:
        # In training the statistics follow from x, and TensorFlow's gradients allow for that.
        return _bits(range(3 if node.attrs["is_training"] else 5))
    if node.op in CUDNN_RNNS and node.attrs["rnn_mode"] != "lstm":
        return everything & ~_bits([2])  # input_c is not read, and its gradient is not written
    return everything

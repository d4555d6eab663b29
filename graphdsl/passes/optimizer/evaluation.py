"""Running the part of a graph that needs no input."""

from __future__ import annotations

from dataclasses import replace

from graphdsl import registry
from graphdsl.diagnostics import Report, SpecError
from graphdsl.engine.session import Options
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable
from graphdsl.passes.lowering import rewrite_ops
from graphdsl.passes.manager import run_passes
from graphdsl.runtime.running import Runner

# Each failure costs a run. After this many, the rest is left to fail or succeed at run time.
_MOST_FAILURES = 64


def evaluate(graph: Graph, names: list[str]) -> dict[str, list[Tensor]]:
    """Returns the outputs of pure nodes, on the CPU. One that fails may never be meant to run."""
    needed = reachable(names, lambda name: (tensor.node for tensor in graph.nodes[name].inputs))
    part = Graph(graph.versions, {name: _alone(graph.nodes[name]) for name in reversed(needed)})
    found: dict[str, list[Tensor]] = {}
    try:
        model = run_passes(Model(part, ""), [rewrite_ops], Report(), "cpu")
        runner = Runner(model, Options(once=True, optimize=False))
    except SpecError:
        return found
    with runner:
        pending, failures = [names], 0
        while pending and failures < _MOST_FAILURES:
            group = pending.pop()
            kinds = {name: registry.output_types(graph.nodes[name]) for name in group}
            fetches = [TensorId(name, port) for name in group for port in range(len(kinds[name]))]
            try:
                values = iter(runner.call({}, fetches))
            except SpecError:
                failures, half = failures + 1, len(group) // 2
                pending += [group[:half], group[half:]] if half else []
            else:
                found |= {n: [Tensor.of(next(values), kind) for kind in kinds[n]] for n in group}
    return {name: found[name] for name in names if name in found}


def _alone(node: Node) -> Node:
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
    return replace(node, attrs=attrs, control_inputs=(), device="")

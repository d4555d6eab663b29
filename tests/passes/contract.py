"""What every pass must keep to."""

import copy
from dataclasses import fields

from graphdsl import emit, registry
from graphdsl.diagnostics import Report
from graphdsl.engine.rejections import body_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Purpose
from graphdsl.passes.manager import run_passes


def checked(run, model, device=None, weights=None, report=None):
    """Runs one pass, holds it to the contract, and returns its result."""
    before = state_of(model)
    result = run_passes(model, [run], report or Report(), device, weights)
    assert state_of(model) == before, "the pass changed its input"
    assert missing(result) == [], "the model names what is not in its graph"
    emit.to_bytes(result.graph)  # fails on a function whose results name what is gone
    assert rejected(result.graph) <= rejected(model.graph), "TensorFlow refuses the result"
    return result


def state_of(model):
    nodes = [node for body in model.graph.bodies() for node in body.nodes.values()]
    others = {f.name: copy.copy(getattr(model, f.name)) for f in fields(model) if f.name != "graph"}
    return emit.to_bytes(model.graph), [(node, node.allow, node.origin) for node in nodes], others


def missing(model):
    graph, tensors = model.graph, [*model.outputs.values(), *model.aliases.values()]
    for signature in model.signatures.values():
        tensors += [*signature.outputs.values(), *(i.tensor for i in signature.inputs.values())]
    for test in model.tests:
        tensors += [*test.fed.values(), *test.fetched.values()]
    for request in model.gradients:
        tensors += [request.of, *request.wrt, *map(TensorId, request.results)]
    names = model.preserved().union(*map(model.roots, Purpose), (t.node for t in tensors))
    if absent := sorted(names - graph.nodes.keys()):
        return absent
    return [t for t in tensors if t.port >= len(registry.output_types(graph.nodes[t.node], graph))]


def rejected(graph):
    found = {("", node and node.name) for node, _ in ShapeInference(graph).verify()}
    for name, function in graph.functions.items():
        if not function.generics:
            found |= {(name, node.name) for node, *_ in body_rejections(graph.body(function))}
    return found

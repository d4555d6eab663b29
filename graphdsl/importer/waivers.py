"""Waivers for the nodes that fail our own checks, which must not stop what TensorFlow loads."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from graphdsl import registry, rules
from graphdsl.analysis.defaults import is_default_output
from graphdsl.diagnostics import Report, quoted
from graphdsl.engine.rejections import body_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import Model, Purpose
from graphdsl.passes.lowering import will_rewrite
from graphdsl.registry.traits import RESULT_ATTRS


def add_waivers(model: Model, inference: ShapeInference, report: Report) -> Model:
    """Returns the model with its waivers, and warns once for each code."""
    graph = model.graph
    findings = rules.findings(model, inference, None, will_rewrite)
    found = [(item.node, item.code, item.message) for item in findings if item.severity == "error"]
    for function in graph.functions.values():
        rejections = () if function.generics else body_rejections(graph.body(function))
        found += [
            (node, code, told.diagnostics[0].message)
            for node, code, told in rejections
            if code != "unknown-op"
        ]
    for body in graph.bodies():
        found += [(n, *fault) for n in body.nodes.values() if (fault := _bad_call(n, graph))]
    counts, waived = Counter[str](), dict[Node, Node]()
    first: dict[str, tuple[str, str]] = {}
    for node, code, message in found:
        if code not in (allow := waived.get(node, node).allow):
            waived[node] = replace(node, allow=(*allow, code))
            counts[code] += 1
            first.setdefault(code, (node.name, message))
    for code, (name, message) in first.items():
        others = f" and {counts[code] - 1} more" if counts[code] > 1 else ""
        text = f"{quoted(name)}{others} got `allow: [{code}]`: {message}"
        report.warning("waived", model.origin, text, "mend the node, then remove its waiver")
    return model.with_graph(graph.map_nodes(lambda n: waived.get(n, n))) if waived else model


def spare_unread(model: Model) -> Model:
    """Waives `unused-node` for the graph's ends that are not among its outputs."""
    graph = model.graph
    read = {*model.roots(Purpose.RUN), *(p for n in graph.nodes.values() for p in n.predecessors())}
    ends = {
        name: replace(node, allow=(*node.allow, "unused-node"))
        for name, node in graph.nodes.items()
        if name not in read and is_default_output(node, graph) and not any(node.functions())
    }
    return model.with_graph(replace(graph, nodes=graph.nodes | ends)) if ends else model


def _bad_call(node: Node, graph: Graph) -> tuple[str, str] | None:
    if node.op in graph.functions:
        callees, count = [node.op], len(node.inputs)
    elif (op := registry.find(node.op)) is None:
        return None
    else:
        declared = [node.attrs[key] for key, attr in op.attrs.items() if "func" in attr.kind]
        if not declared:
            return None
        callees = [item.name for v in declared for item in (v if type(v) is tuple else (v,))]
        if not callees or any(name not in graph.functions for name in callees):
            return "unknown-subgraph", "it names no function of the graph's library"
        if node.op not in RESULT_ATTRS:
            return None
        count = sum(arg.length(node.attrs) for arg in op.inputs if arg.types_attr)
    if any(len(graph.functions[name].args) != count for name in callees):
        return "wrong-count", "it passes its function the wrong number of arguments"
    return None

"""Importing a graph that TensorFlow refuses, so that it can be mended in its spec."""

from __future__ import annotations

from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import Diagnostic, Report, counted, listed, quoted, spec_error
from graphdsl.engine.rejections import add_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.formats.leftovers import without_leftovers
from graphdsl.ir.model import Model
from graphdsl.schema.spec import Spec, read_spec

_LOAD_IT = "load its library with --op-library"


def without_unknown_leftovers(model: Model, report: Report) -> Model:
    """Leaves out the unknown ops that no output needs: a spec with one would not compile."""
    graph = model.graph
    ops = {node.op for body in graph.bodies() for node in body.nodes.values()}
    unknown = sorted(op for op in ops - graph.functions.keys() if not registry.find(op))
    # Without an output that an input reaches, the unknown op may well be the result.
    is_sure = unknown and model.inputs_for(tensor.node for tensor in model.results())
    if not (is_sure and (rest := without_leftovers(model, unknown))):
        return model
    count = len(graph.nodes) - len(rest.graph.nodes)
    message = f"left out: what needs the unknown op {listed(list(map(quoted, unknown)))}"
    message += f" ({counted(count, 'node')})" if count else ""
    report.warning("dropped", model.origin, message, f"no output needs it. To keep it, {_LOAD_IT}")
    return rest


def find_faults(model: Model, inference: ShapeInference) -> list[Diagnostic]:
    """Returns TensorFlow's reasons to refuse the graph, and the nodes that no function can run."""
    graph, report = model.graph, Report()
    add_rejections(inference.verify(), inference, report, origin=model.origin)
    for function in graph.functions.values():
        for node in function.nodes.values():
            op = None if node.op in graph.functions else registry.find(node.op)
            subject = f"{quoted(node.name)} in the function {quoted(function.name)}"
            if op is None and node.op not in graph.functions:
                message = f"{subject} has the unknown op {quoted(node.op)}"
                report.error("unknown-op", model.origin, message, _LOAD_IT)
            elif op and (missing := sorted(op.attrs.keys() - node.attrs.keys())):
                message = f"{subject} lacks the attribute {missing[0]}"
                report.error("invalid-graph", model.origin, message)
    return report.diagnostics


def read_faulty(data: dict[str, Any]) -> tuple[Spec, bool]:
    """Returns the spec, and whether it is valid. A node that is not stands in it as plain data."""
    plain: dict[tuple[str | None, str], Any] = {}
    for error in read_spec(data)[1]:
        function = str(error.at[1]) if error.at[:1] == ("subgraphs",) and error.at[1:] else None
        at, owner = (error.at[2:], data["subgraphs"][function]) if function else (error.at, data)
        if at[:1] == ("nodes",) and at[1:]:
            plain.setdefault((function, str(at[1])), owner["nodes"][at[1]])
            owner["nodes"][at[1]] = {"op": "NoOp"}
    spec, errors = read_spec(data)
    if spec is None or errors:
        raise spec_error("cannot-import", errors[0].message)
    for (function, name), entry in plain.items():
        written: Any = spec if function is None else spec.subgraphs[function]
        written.nodes[name] = entry
    return spec, not plain

"""Cutting a model down to what serving needs: its signatures, and what initializes their tables."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.resources import Resource, find_resources, needed_initializers
from graphdsl.diagnostics import Report, quoted
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.formats.init_ops import needs_feed, with_init
from graphdsl.ir.devices import DeviceSpec, with_devices
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.passes.manager import PassContext
from graphdsl.passes.prune import prune
from graphdsl.registry.traits import STATIC_TABLE_OPS, VARIABLE_OPS, Trait, ops_with
from graphdsl.serving import signatures


def prune_for_serving(model: Model, context: PassContext) -> Model:
    """Returns a model that starts as it did, but has no training nodes and names no cluster.

    Its `initializers` become what a loader must run after it has restored the variables.
    """
    graph = model.graph
    live = signatures.needed_by_any(graph, model)
    if not model.init_is_known:
        # Its `init` fills tables, but what that gives to variables is not their trained values.
        model = replace(with_init(model), init_ops=[])
    # The checkpoint holds all that an initializer did to variables, so that is not done twice.
    resources = find_resources(graph, lambda handle: handle.op not in VARIABLE_OPS)
    initializers = model.initializers
    if not model.restore:
        initializers = needed_initializers(graph, resources, live, _ungrouped(graph, initializers))
    runs = live | upstream(graph.nodes, initializers)
    read = [r for r in resources if any(access.entry in live for access in r.accesses)]
    initializers = [*initializers, *_unlisted_initializers(graph, read, runs, context.report)]

    served = list(model.signatures.values())
    main = model.signatures.get(signatures.DEFAULT_SIGNATURE, served[0])
    inputs = {name: item for signature in served for name, item in signature.inputs.items()}
    model = replace(model, inputs=inputs, outputs=main.outputs, initializers=initializers)
    model = prune(model, context, model.roots(Purpose.SERVE))
    # TensorFlow Serving refuses a device that it lacks, and takes a GPU without being asked.
    graph = with_devices(model.graph, DeviceSpec.without_task)
    graph = graph if context.device == "gpu" else with_devices(graph, DeviceSpec.without_gpu)
    return model.with_graph(graph)


def serving_part(model: Model) -> Graph:
    """Returns what a loader runs of a pruned model. A spec's initial values are left behind."""
    editor = GraphEditor(model.graph)
    # A table that waited for a variable's first value must not have it assigned again.
    done = {variable.assign for variable in model.variables.values()}
    for name in upstream(model.graph.nodes, model.initializers, done):
        node = model.graph.nodes[name]
        kept = tuple(other for other in node.control_inputs if other not in done)
        editor.update(replace(node, control_inputs=kept))
    startup = replace(model, init_ops=[]).startup_roots()
    return prune_graph(editor.finish()[0], [*model.roots(Purpose.SERVE), *startup])


def _ungrouped(graph: Graph, names: list[str]) -> list[str]:
    """Returns the nodes, with each NoOp replaced by its control inputs."""
    groups = {name: n.control_inputs for name, n in graph.nodes.items() if n.op == "NoOp"}
    return [name for name in reachable(names, lambda n: groups.get(n, ())) if name not in groups]


def _unlisted_initializers(
    graph: Graph, read: list[Resource], runs: set[str], report: Report
) -> list[str]:
    """Finds the initializers of tables for which start-up runs none, as in a bare GraphDef."""
    found = []
    for table in (resource for resource in read if resource.handle.op in STATIC_TABLE_OPS):
        if any(access.entry in runs for access in table.initializers()):
            continue
        names = (a.entry for a in table.accesses if a.node.op in ops_with(Trait.INITIALIZES))
        if name := next((name for name in names if not needs_feed(graph, name)), None):
            found.append(name)
        else:
            message = f"nothing would fill the table {quoted(table.handle.name)} "
            message += "when the export is loaded"
            hint = "in the spec, list an InitializeTableV2 for it under `init`"
            hint += ", with keys that need no input. `graphdsl import` makes a spec of a graph"
            report.error("never-filled", table.handle.origin, message, hint, key=True)
    return list(dict.fromkeys(found))

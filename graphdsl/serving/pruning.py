"""Cutting a model down to what serving needs: its signatures, and what initializes their tables."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.file_access import path_variables
from graphdsl.analysis.resources import Resource, find_resources, needed_initializers, shared_name
from graphdsl.analysis.unfilled import refuse_unfilled
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import prune_graph
from graphdsl.edit.startup import ungrouped
from graphdsl.formats.init_ops import needs_feed, started_for, with_init
from graphdsl.ir.devices import DeviceSpec, with_devices
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import DEFAULT_SIGNATURE, Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.passes.manager import PassContext
from graphdsl.passes.prune import prune
from graphdsl.registry.traits import (
    MUTABLE_TABLE_OPS,
    STATIC_TABLE_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Trait,
    ops_with,
    traits,
)
from graphdsl.serving import signatures


def prune_for_serving(model: Model, context: PassContext) -> Model:
    """Returns a model that starts as it did, but has no training nodes and names no cluster.

    Its `initializers` become what a loader must run after it has restored the variables.
    """
    live = signatures.needed_by_any(model.graph, model)
    if not model.init_is_known:
        # Its `init` fills tables, but what that gives to variables is not their trained values.
        model = replace(with_init(model), init_ops=[])
    elif model.kind != "spec":
        # A checkpoint that has to be copied whole keeps its whole saver.
        needed = prune_graph(model.graph, [*live, *model.initializers])
        model = started_for(model, live, restore=not _has_other_state(model, needed))
    graph = model.graph
    # The checkpoint holds all that an initializer did to variables, so that is not done twice.
    # A SavedModel's holds their values from before its init op, and none holds an asset's path.
    paths = path_variables(model)

    def is_filled_on_loading(handle: Node) -> bool:
        if model.restore or handle.op not in VARIABLE_OPS:
            return True
        is_text = handle.attrs["dtype"].kind == "string"  # in a bare GraphDef, so not a weight
        return shared_name(handle) in paths or (is_text and not model.init_is_known)

    resources = find_resources(graph, is_filled_on_loading)
    candidates = ungrouped(graph, model.initializers)
    candidates += (item.assign for name, item in model.variables.items() if name in paths)
    initializers = needed_initializers(graph, resources, live, candidates)
    runs = live | upstream(graph.nodes, initializers)
    read = [r for r in resources if any(access.entry in live for access in r.accesses)]
    initializers = [*initializers, *_unlisted_initializers(graph, read, runs, context.report)]
    refuse_unfilled(graph, live, runs, context.report)
    _refuse_empty_tables(model, read, runs, context.report)

    served = list(model.signatures.values())
    main = model.signatures.get(DEFAULT_SIGNATURE, served[0])
    inputs = {name: item for signature in served for name, item in signature.inputs.items()}
    model = replace(model, inputs=inputs, outputs=main.outputs, initializers=initializers)
    model = prune(model, context, model.roots(Purpose.SERVE))
    # TensorFlow Serving refuses a device that it lacks, and takes a GPU without being asked.
    graph = with_devices(model.graph, DeviceSpec.without_task)
    graph = graph if context.device == "gpu" else with_devices(graph, DeviceSpec.without_gpu)
    return model.with_graph(graph)


def serving_part(model: Model) -> Graph:
    """Returns what a loader runs of a pruned model.

    A spec's initial values are left behind, and so is a SavedModel's saver where ours will do.
    """
    editor = GraphEditor(model.graph)
    # A table that waited for a variable's first value must not have it assigned again.
    done = {variable.assign for variable in model.variables.values()} - {*model.initializers}
    for name in upstream(model.graph.nodes, model.initializers, done):
        node = model.graph.nodes[name]
        kept = tuple(other for other in node.control_inputs if other not in done)
        editor.update(replace(node, control_inputs=kept))
    graph, roots = editor.finish()[0], [*model.roots(Purpose.SERVE), *model.initializers]
    if _has_other_state(model, part := prune_graph(graph, roots)):
        return prune_graph(graph, [*roots, *replace(model, init_ops=[]).startup_roots()])
    return part


def _has_other_state(model: Model, graph: Graph) -> bool:
    """True if a checkpoint holds more for this graph than variables and tables, such as trees."""
    restored = upstream(model.graph.nodes, [model.restore.op] if model.restore else ())
    known = VARIABLE_OPS | TABLE_OPS
    return bool(find_resources(graph, lambda node: node.name in restored and node.op not in known))


def _refuse_empty_tables(
    model: Model, read: list[Resource], runs: set[str], report: Report
) -> None:
    """Refuses a mutable table that would answer every request with its default."""
    runs = runs | upstream(model.graph.nodes, [model.restore.op] if model.restore else ())
    for table in (resource for resource in read if resource.handle.op in MUTABLE_TABLE_OPS):
        writers = [a.entry for a in table.accesses if traits(a.node.op) & Trait.WRITES_STATE]
        # One that nothing at all writes to may be meant, unless freezing has cut its writer away.
        if runs.isdisjoint(writers) and (writers or not model.init_is_known):
            hint = "in a spec, list what fills it under `init`. Saved contents come with the "
            hint += ".meta file or the SavedModel"
            report.refuse(_never_filled(table, hint), table.handle.origin, table.handle.allow)


def _never_filled(table: Resource, hint: str) -> DiagnosticError:
    message = f"nothing would fill the table {quoted(table.handle.name)} when the export is loaded"
    return DiagnosticError("never-filled", message, hint, key=True)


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
            hint = "in the spec, list an InitializeTableV2 for it under `init`"
            hint += ", with keys that need no input. `graphdsl import` makes a spec of a graph"
            report.add(_never_filled(table, hint), table.handle.origin)
    return list(dict.fromkeys(found))

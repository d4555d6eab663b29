"""Cutting a model down to what serving needs: its signatures, and what fills their tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdsl import pipeline, registry
from graphdsl.analysis import resources
from graphdsl.diagnostics import Report, quoted
from graphdsl.edit.prune import prune
from graphdsl.formats.init_ops import needs_feed, with_init
from graphdsl.formats.meta_graph import VARIABLE_OPS
from graphdsl.ir.devices import DeviceSpec, with_devices
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model, Startup
from graphdsl.ir.traversal import upstream
from graphdsl.serving import signatures

_STATIC_TABLES = ("HashTable", "HashTableV2")
_FILLERS = ("InitializeTable", "LookupTableImport")
_TABLE_READERS = ("LookupTableFind", "LookupTableSize", "LookupTableExport")


def own_restore(model: Model) -> Startup | None:
    """How a model that was read from a SavedModel or a `.meta` file restores its checkpoint."""
    return next((step for step in model.startup if step.feeds), None)


def trim(model: Model, device: str | None, report: Report) -> Model:
    """A model that still starts as it did, but has no training nodes and no pins to a cluster.

    Its `initializers` become what a loader must run after it has restored the variables.
    """
    graph = model.graph
    live = signatures.needed_by_any(graph, model)
    if model.kind == "GraphDef":
        # Its `init` fills tables, but what that gives to variables is not their trained values.
        model = replace(with_init(model), startup=[])
    read = [t for t in resources.find(graph).values() if any(name in live for name, _ in t.uses)]
    initializers = model.initializers if own_restore(model) else _for_tables(model, live, read)
    runs = live | upstream(graph.nodes, initializers)
    initializers = [*initializers, *_unlisted_initializers(graph, read, runs, report)]
    model = replace(model, inputs=signatures.all_inputs(model), initializers=initializers)
    model = pipeline.narrowed(model, signatures.roots(model))
    # TensorFlow Serving refuses a pin that it cannot honour, and takes a GPU without one.
    graph = with_devices(model.graph, DeviceSpec.without_task)
    graph = graph if device == "gpu" else with_devices(graph, DeviceSpec.without_gpu)
    main = model.signatures.get(signatures.DEFAULT_SIGNATURE, next(iter(model.signatures.values())))
    return replace(
        model,
        graph=graph,
        outputs=main.outputs,
        assets={name: path for name, path in model.assets.items() if name in graph.nodes},
        steps={},
        aliases={},
    )


def serving_part(model: Model) -> Graph:
    """Of a trimmed model, what a loader runs. A spec's initial values are left behind."""
    graph, roots = model.graph.copy(), [*signatures.roots(model), *model.initializers]
    if restore := own_restore(model):
        return prune(graph, [*roots, restore.target, *(tensor.node for tensor in restore.feeds)])
    # A table that waited for a variable's first value must not have it assigned again.
    done = {variable.assign for variable in model.variables.values()}
    for name in upstream(graph.nodes, model.initializers, done):
        node = graph.nodes[name]
        graph.nodes[name] = replace(
            node, control_inputs=tuple(n for n in node.control_inputs if n not in done)
        )
    return prune(graph, roots)


def _for_tables(model: Model, live: set[str], read: list[resources.Table]) -> list[str]:
    """The checkpoint holds all that an initialiser did to variables, so that is not done twice."""
    graph = model.graph

    def state(names: Iterable[str]) -> set[str]:
        return {
            resources.identity(node)
            for node in map(graph.nodes.__getitem__, names)
            if "shared_name" in node.attrs
            and node.op not in VARIABLE_OPS
            and registry.is_stateful(node, graph)
        }

    used, users = state(live), {name for table in read for name, _ in table.uses}
    steps = _members(graph, model.initializers) if used or users else ()
    needs = ((name, upstream(graph.nodes, [name])) for name in steps)
    return [name for name, needed in needs if users & needed or used & state(needed)]


def _members(graph: Graph, names: list[str]) -> Iterator[str]:
    """The nodes, with each NoOp replaced by what it groups."""
    pending, seen = list(names), set()
    for name in pending:
        if name not in seen:
            seen.add(name)
            if graph.nodes[name].op == "NoOp":
                pending += graph.nodes[name].control_inputs
            else:
                yield name


def _unlisted_initializers(
    graph: Graph, read: list[resources.Table], runs: set[str], report: Report
) -> list[str]:
    """A bare GraphDef cannot say what fills its tables, but the nodes that do so are plain."""
    found = []
    for table, uses in read:
        if table.op not in _STATIC_TABLES:
            continue
        if any(name in runs and not op.startswith(_TABLE_READERS) for name, op in uses):
            continue
        fillers = (name for name, op in uses if op.startswith(_FILLERS))
        if filler := next((name for name in fillers if not needs_feed(graph, name)), None):
            found.append(filler)
        else:
            message = f"nothing would fill the table {quoted(table.name)} when the export is loaded"
            hint = "in the spec, list an InitializeTableV2 for it under `init`"
            hint += ", with keys that need no input. `graphdsl import` makes a spec of a graph"
            report.error("never-filled", table.origin, message, hint, key=True)
    return list(dict.fromkeys(found))

"""Cutting a model down to what serving needs: its signatures, and what fills their tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdsl import pipeline, registry
from graphdsl.diagnostics import Report, quoted
from graphdsl.engine import cluster
from graphdsl.formats.meta_graph import VARIABLE_OPS
from graphdsl.ir import Graph, Node, upstream
from graphdsl.model import Model, Startup
from graphdsl.rewrites.pins import without_gpu_pins
from graphdsl.rewrites.prune import prune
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
    initializers = model.initializers if own_restore(model) else _for_tables(model, live)
    initializers = [*initializers, *_forgotten_fillers(graph, live, initializers, report)]
    model = replace(model, inputs=signatures.all_inputs(model), initializers=initializers)
    model = pipeline.narrowed(model, signatures.roots(model))
    # TensorFlow Serving refuses a pin that it cannot honour, and takes a GPU without one.
    graph = cluster.without_tasks(model.graph)
    graph = graph if device == "gpu" else without_gpu_pins(graph, Report())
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
        return prune(graph, [*roots, restore.target, *(ref.node for ref in restore.feeds)])
    # A table that waited for a variable's first value must not have it assigned again.
    done = {variable.assign for variable in model.variables.values()}
    for name in upstream(graph.nodes, model.initializers, done):
        node = graph.nodes[name]
        graph.nodes[name] = replace(node, after=tuple(n for n in node.after if n not in done))
    return prune(graph, roots)


def _identity(node: Node) -> str:
    """Handles with one shared name are one table."""
    return node.attrs.get("shared_name") or node.name


def _for_tables(model: Model, live: set[str]) -> list[str]:
    """The checkpoint holds all that an initialiser did to variables, so that is not done twice."""
    graph = model.graph

    def resources(names: Iterable[str]) -> set[str]:
        return {
            _identity(node)
            for node in map(graph.nodes.__getitem__, names)
            if "shared_name" in node.attrs
            and node.op not in VARIABLE_OPS
            and registry.is_stateful(node, graph)
        }

    used = resources(live)
    steps = _members(graph, model.initializers) if used else ()
    return [name for name in steps if used & resources(upstream(graph.nodes, [name]))]


def _members(graph: Graph, names: list[str]) -> Iterator[str]:
    """The nodes, with each NoOp replaced by what it groups."""
    pending, seen = list(names), set()
    for name in pending:
        if name not in seen:
            seen.add(name)
            if graph.nodes[name].op == "NoOp":
                pending += graph.nodes[name].after
            else:
                yield name


def _forgotten_fillers(
    graph: Graph, live: set[str], initializers: list[str], report: Report
) -> list[str]:
    """A bare GraphDef cannot say what fills its tables, but the nodes that do so are plain."""
    nodes, found = graph.nodes, []
    tables = {_identity(nodes[n]): nodes[n] for n in sorted(live) if nodes[n].op in _STATIC_TABLES}
    users: dict[str, list[Node]] = {key: [] for key in tables}
    for node in nodes.values() if tables else ():
        for source in (nodes[ref.node] for ref in node.inputs):
            if source.op in _STATIC_TABLES and _identity(source) in tables:
                users[_identity(source)].append(node)
    runs = live | upstream(nodes, initializers)
    for key, table in tables.items():
        if any(n.name in runs and not n.op.startswith(_TABLE_READERS) for n in users[key]):
            continue
        fillers = [node.name for node in users[key] if node.op.startswith(_FILLERS)]
        needs = upstream(nodes, fillers[:1])
        if fillers and not any(nodes[name].op == "Placeholder" for name in needs):
            found.append(fillers[0])
        else:
            message = f"nothing would fill the table {quoted(table.name)} when the export is loaded"
            hint = "list an InitializeTableV2 for it under `init`, with keys that need no input"
            report.error("never-filled", table.origin, message, hint, key=True)
    return found

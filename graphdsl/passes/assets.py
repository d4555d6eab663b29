"""The files that a model needs: naming them as assets, and taking their content into the graph."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from graphdsl import registry
from graphdsl.analysis.calls import MAIN
from graphdsl.analysis.file_access import FileAccess
from graphdsl.analysis.resources import find_resources
from graphdsl.diagnostics import DiagnosticError, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.startup import part_for
from graphdsl.engine.session import Options
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, Node, Tensor, Versions, as_bytes
from graphdsl.ir.model import Model, Purpose
from graphdsl.passes.manager import PassContext, edit_bodies
from graphdsl.registry.traits import TABLE_OPS
from graphdsl.runtime.running import Runner
from graphdsl.support import files, guard, limits
from graphdsl.support.project import Project

# Each op that fills a table from a vocabulary file, and the one that does so from tensors.
_FROM_TENSORS = {
    "InitializeTableFromTextFile": "LookupTableImport",
    "InitializeTableFromTextFileV2": "LookupTableImportV2",
}
_HOLDS_PATH = re.compile(r"^/|hash_table_.*[/\\]")


def adopt_vocabularies(model: Model, context: PassContext) -> Model:
    """Makes an asset of each vocabulary that a graph file names: a GraphDef cannot list any."""
    if model.kind == "spec":
        return model
    access, assets = FileAccess(model), dict(model.assets)
    project = Project.around(Path(model.origin.span().file).absolute().parent)
    for body, node in access.foreign():
        for home, source in access.path_sources(body, node) if node.op in _FROM_TENSORS else ():
            if home == MAIN and source.op == "Const" and source.attrs["value"].size == 1:
                name = os.fsdecode(source.attrs["value"].array().item())
                try:
                    project.require(path := Path(name).absolute(), name)
                except DiagnosticError as mistake:
                    context.report.add(mistake, source.origin)
                if os.path.isfile(path):  # noqa: PTH113
                    guard.note_read(assets.setdefault(source.name, path))
    return replace(model, assets=assets)


def hide_table_paths(model: Model, context: PassContext) -> Model:
    """Renames each table that TensorFlow has named after its vocabulary's absolute path."""

    def renamed(node: Node) -> Node:
        name = node.attrs.get("shared_name", "") if node.op in TABLE_OPS else ""
        if not _HOLDS_PATH.search(name):
            return node
        digest = hashlib.sha256(as_bytes(name)).hexdigest()[:32]
        return replace(node, attrs=node.attrs | {"shared_name": f"table_{digest}"})

    return model.with_graph(model.graph.map_nodes(renamed))


def embed_assets(model: Model, context: PassContext) -> Model:
    """Replaces each read of an asset by what it gives, so that the graph needs no other file."""
    if not model.assets:
        return model
    model = part_for(model, model.roots(Purpose.RUN))
    access, reads = FileAccess(model), dict[tuple[str, str], Path]()
    for body, node in access.nodes():
        sources = access.path_sources(body, node) if node.op in ("ReadFile", *_FROM_TENSORS) else ()
        paths = {
            model.assets.get(source.name) if home == MAIN else None for home, source in sources
        }
        if len(paths) == 1 and (path := paths.pop()):
            reads[body, node.name] = path
    tables = {
        use.node: table.handle
        for table in find_resources(model.graph, lambda node: node.op in TABLE_OPS)
        for use in table.accesses
    }

    def edit(editor: GraphEditor) -> None:
        for node in editor.nodes():
            path, assembler = reads.get((editor.name, node.name)), editor.assembler
            if path and node.op == "ReadFile":
                content = files.read_bytes(path, limits.GRAPH_BYTES)
                editor.replace_node(node, [assembler(node).constant(content)], wait=False)
            elif path and node in tables:
                inputs = node.inputs[0], *_entries(node, tables[node], path)
                op, after = _FROM_TENSORS[node.op], node.control_inputs
                assembler(node).add(op, *inputs, name=node.name, after=after)

    model = part_for(edit_bodies(model, edit), model.roots(Purpose.RUN))
    _require_unread(model)
    return _without_paths(model)


def _entries(filling: Node, table: Node, path: Path) -> list[Tensor]:
    """Returns a vocabulary's keys, in order, and its values, as TensorFlow reads them."""
    kinds = table.attrs["key_dtype"], table.attrs["value_dtype"]
    assembler = Assembler(Graph(Versions(registry.GRAPH_VERSION)), filling.name, filling.origin)
    handle = assembler.add("HashTableV2", key_dtype=kinds[0], value_dtype=kinds[1])
    attrs = {key: value for key, value in filling.attrs.items() if key[0] != "_"}
    op = "InitializeTableFromTextFileV2"
    filled = assembler.add(op, handle, os.fsencode(path), name=filling.name, **attrs)
    export = assembler.add(
        "LookupTableExportV2", handle, after=[filled.node], Tkeys=kinds[0], Tvalues=kinds[1]
    )
    with Runner(Model(assembler.graph, "", filling.origin), Options()) as runner:
        keys, values = runner.call({}, assembler.outputs(export))
    order = keys.argsort()
    return list(map(Tensor.of, (keys[order], values[order]), kinds))


def _require_unread(model: Model) -> None:
    """Raises if an asset's path still matters. It may be passed to a function that ignores it."""
    access, nodes = FileAccess(model), model.graph.nodes
    places = [(MAIN, nodes[tensor.node], tensor) for tensor in model.results()]
    for name, body in model.graph.named_bodies() if model.assets else ():
        places += ((name, n, t) for n in body.nodes.values() for t in access.used_inputs(name, n))
    for name, node, tensor in places:
        for home, source in access.sources((name, tensor)):
            if home == MAIN and source.name in model.assets:
                message = f"{quoted(node.name)} ({node.op}) needs the path of "
                message += f"{quoted(model.assets[source.name].name)}, which a frozen graph lacks"
                hint = "only ReadFile and a table's vocabulary are taken in. `export` keeps files"
                raise spec_error("cannot-freeze", message, hint, node.origin)


def _without_paths(model: Model) -> Model:
    editor = GraphEditor(model.graph)
    for name, path in model.assets.items():
        node = model.graph.nodes[name]
        value = replace(Tensor.of(path.name, dtypes.STRING), shape=node.attrs["value"].shape)
        editor.update(replace(node, attrs=node.attrs | {"value": value}))
    return replace(model, assets={}).with_graph(*editor.finish())

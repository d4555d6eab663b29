"""A SavedModel as a graph that needs no checkpoint: what its signatures use, with its values."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.edit.prune import prune_graph
from graphdsl.edit.renaming import renamed
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Array, Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.passes.state import add_initializer, started_state
from graphdsl.proto import pool
from graphdsl.registry.traits import MUTABLE_TABLE_OPS, PLACEHOLDER_OPS, VARIABLE_OPS
from graphdsl.support.checkpoints import checkpoints_in

ADDED_NAMES = ("init", "save", "restore")
_VARIABLE_PARTS = ("value", "assign", "initial")


class Stored(NamedTuple):
    """An entry of `variables`."""

    value: Tensor
    trainable: bool


def has_more_than_a_graph(model: Model, meta: Any, report: Report) -> bool:
    """True if the model must be unpacked. Otherwise it is imported unchanged, as a GraphDef is."""
    is_saved = model.restore and model.restore.has_values
    has_variables = any(node.op in VARIABLE_OPS for node in model.graph.nodes.values())
    if has_variables and meta.HasField("saver_def") and not is_saved:
        report.add(_no_checkpoint(model), model.origin, "warning")
        model.restore = None
    return bool(meta.signature_def or model.startup_roots() or model.assets)


def _no_checkpoint(model: Model) -> DiagnosticError:
    message = "the variables' values are not beside this file, so they are not imported"
    if model.kind == "SavedModel":
        return DiagnosticError(
            "dropped", message, "they are in the SavedModel's folder, under variables/"
        )
    file = Path(model.origin.span().file)
    hint = f"there is no {file.stem}.index"
    if others := checkpoints_in(file.parent):
        hint += f". Give the spec --weights {others[-1]}, or name the .meta file after that"
    return DiagnosticError("dropped", message, hint)


def unpack(
    model: Model, meta: Any, report: Report, is_cut: bool
) -> tuple[Model, dict[str, Stored]]:
    """Returns the pruned model and its `variables`, which are still nodes with their own ops."""
    whole = model.graph
    listed = (whole.nodes[name] for name in model.initializers)
    initializers = [node.name for node in listed if node.op != "NoOp" or node.control_inputs]
    roots = [*model.roots(Purpose.SERVE), *initializers]
    if not (is_cut or _has_signatures(model, meta)):
        roots += [name for name, node in whole.nodes.items() if node.op in VARIABLE_OPS]
    graph = prune_graph(whole, roots).copy()
    if not is_cut:
        _report_dropped(model, graph, meta, report)
    state = _restored(model, graph, report)
    for name, node in graph.nodes.items():
        if node.attrs.get("_class") == ():  # it named only nodes that are gone
            graph.nodes[name] = _without(node, "_class")
    _drop_inferable_shapes(graph)
    fixed, declared = _untrainable(meta), _declarable(graph, state)
    names = _new_names(graph, declared, bool(state or initializers))
    variables = {}
    for name in declared:
        attrs = graph.nodes[name].attrs
        trainable = fixed.isdisjoint((name, attrs["shared_name"]))
        variables[names[name]] = Stored(Tensor.of(state[name][0], attrs["dtype"]), trainable)
    model = replace(model, initializers=initializers, init_ops=[], restore=None)
    model = renamed(model.with_graph(graph), names)
    _share_by_node_name(model.graph)
    restores = {
        names[name]: add_initializer(model.graph, names[name], values)
        for name, values in state.items()
        if names[name] not in variables
    }
    _restore_before_init(model, restores | {name: f"{name}/assign" for name in variables})
    model.initializers += restores.values()
    return model, variables


def _has_signatures(model: Model, meta: Any) -> bool:
    """True if the file gave the model's signatures, so that they are not a guess."""
    return bool(model.signatures.keys() & meta.signature_def.keys())


def _report_dropped(model: Model, kept: Graph, meta: Any, report: Report) -> None:
    whole, has_objects = model.graph, meta.HasField("object_graph_def")
    parts = []
    if count := len(whole.nodes) - len(kept.nodes):
        parts.append(f"{count} of {len(whole.nodes)} nodes")
    if count := len(whole.functions) - len(kept.functions):
        parts.append(f"{count} of {len(whole.functions)} functions")
    dropped = [f"{' and '.join(parts)}, which no signature needs"] if parts else []
    if has_objects:
        dropped.append("the object graph (Keras layers and other Python objects)")
    if has_objects and not _has_signatures(model, meta):
        message = "this SavedModel has no signatures, so none of its functions is imported"
        message += ": the spec holds only its state"
        hint = "save it again with tf.saved_model.save(model, path, signatures=...)"
        report.warning("dropped", model.origin, message, hint)
    elif dropped:
        hint = "the signatures give the same answers without them"
        report.warning("dropped", model.origin, f"left out: {'; '.join(dropped)}", hint)


def _restored(model: Model, graph: Graph, report: Report) -> dict[str, list[Array]]:
    if model.restore is None:
        return {}
    resources = []
    for name in sorted(upstream(model.graph.nodes, [model.restore.op]) & graph.nodes.keys()):
        node = graph.nodes[name]
        holds = node.attrs.get("dtype") if node.op in VARIABLE_OPS else None
        if node.op in MUTABLE_TABLE_OPS or (holds and holds.kind != "handle"):
            resources.append(node)
        elif not node.inputs and "handle" in (d.kind for d in registry.output_types(node, graph)):
            message = (
                f"the spec would lack what the checkpoint holds for {quoted(name)} ({node.op})"
            )
            hint = "only variables and tables are carried over; `run` and `export` keep it all"
            report.refuse(DiagnosticError("dropped", message, hint), model.origin)
    report.raise_errors()
    return started_state(replace(model, init_ops=[], initializers=[]), resources, {})


def _untrainable(meta: Any) -> set[str]:
    """Returns the names, of nodes or shared, of the variables that training should leave alone."""
    saved = [node.variable for node in meta.object_graph_def.nodes if node.HasField("variable")]

    def collected(key: str) -> set[str]:
        items = meta.collection_def[key].bytes_list.value if key in meta.collection_def else ()
        names = (pool.message("VariableDef").FromString(item).variable_name for item in items)
        return {name.removesuffix(":0") for name in names}

    fixed = collected("variables") - collected("trainable_variables")
    return fixed | {variable.name for variable in saved if not variable.trainable}


def _declarable(graph: Graph, state: dict[str, list[Array]]) -> list[str]:
    """Returns the variables that an entry of `variables` can replace with no change of meaning."""
    handles = [n for body in graph.bodies() for n in body.nodes.values() if n.op in VARIABLE_OPS]
    keys = Counter(key for node in handles for key in {node.name, node.attrs["shared_name"]} - {""})
    written = set()
    for node in graph.nodes.values():
        if node.op not in graph.functions and (op := registry.find(node.op)):
            args = (arg.name for arg in op.inputs if arg.by_reference)
            written |= {t.node for name in args for t in registry.named_inputs(node)[name]}

    def is_declarable(node: Node) -> bool:
        if node.op not in VARIABLE_OPS or node.name in written or node.control_inputs:
            return False
        is_alone = keys[node.name] == 1 and keys[node.attrs["shared_name"]] <= 1
        # A variable with an open shape may be assigned another.
        is_fixed = node.op != "VarHandleOp" or node.attrs["shape"].dims == state[node.name][0].shape
        return is_alone and is_fixed

    return [name for name, node in graph.nodes.items() if name in state and is_declarable(node)]


def _share_by_node_name(graph: Graph) -> None:
    """Shares resources by node name, so that each copy of the spec under `use` has its own."""
    resources = [n for body in graph.bodies() for n in body.nodes.values() if _shared_name(n)]
    keys = Counter(map(_shared_name, resources))
    for name, node in graph.nodes.items():
        if keys[_shared_name(node)] != 1 or (keys[name] and name != _shared_name(node)):
            continue
        if node.op == "VarHandleOp":
            graph.nodes[name] = replace(node, attrs=node.attrs | {"shared_name": name})
        elif "use_node_name_sharing" in node.attrs:
            own = {"shared_name": "", "use_node_name_sharing": True}
            graph.nodes[name] = replace(node, attrs=node.attrs | own)


def _shared_name(node: Node) -> Any:
    by_name = node.attrs.get("use_node_name_sharing")
    return node.attrs.get("shared_name") or (node.name if by_name else "")


def _restore_before_init(model: Model, restores: dict[str, str]) -> None:
    """Runs `restores` before the init op, as TensorFlow does: a spec's `init` runs all at once."""
    nodes = model.graph.nodes
    for name in upstream(nodes, model.initializers) - upstream(nodes, model.roots(Purpose.SERVE)):
        if first := [restores[t.node] for t in nodes[name].inputs if t.node in restores]:
            nodes[name] = replace(nodes[name], control_inputs=(*nodes[name].control_inputs, *first))


def _new_names(graph: Graph, variables: list[str], has_init: bool) -> dict[str, str]:
    """Returns each node's name: its old one, unless the compiler needs that for its own node."""
    added = {f"{name}/{part}" for name in variables for part in _VARIABLE_PARTS}
    added |= {"init"} if has_init else set()
    names = {}
    for name in graph.nodes:
        head, slash, rest = name.partition("/")
        if variables and head in ADDED_NAMES and head != "init":
            names[name] = free_name(f"{head}_{slash}{rest}", graph.nodes)
        else:
            names[name] = free_name(f"{name}_", graph.nodes) if name in added else name
    return names


def _drop_inferable_shapes(graph: Graph) -> None:
    """Drops each `_output_shapes` that inference gives anyway, since they only hinder an edit."""
    for body in graph.bodies():
        # A twin without its note, on the same inputs, shows what follows from those alone.
        probe, twins = replace(body, nodes=dict(body.nodes)), {}
        for name, node in body.nodes.items():
            if "_output_shapes" in node.attrs and (body is graph or node.op != "Placeholder"):
                twins[name] = twin = free_name(f"{name}/twin", probe.nodes)
                probe.nodes[twin] = replace(_without(node, "_output_shapes"), name=twin)
        shape, kept = ShapeInference(probe).known_shape, list[TensorId]()
        for name, twin in twins.items():
            ports = range(len(body.nodes[name].attrs["_output_shapes"] or ()))
            if all(shape(TensorId(name, port)) == shape(TensorId(twin, port)) for port in ports):
                body.nodes[name] = replace(probe.nodes[twin], name=name)
            else:
                kept += (TensorId(name, port) for port in ports)
        # The notes that are left may be believed only while those of their inputs are there.
        after = ShapeInference(replace(body, nodes=dict(body.nodes))).known_shape
        for name in upstream(body.nodes, (t.node for t in kept if after(t) != shape(t))):
            if body.nodes[name].op in PLACEHOLDER_OPS:
                body.nodes[name] = probe.nodes[name]


def _without(node: Node, key: str) -> Node:
    return replace(node, attrs={name: value for name, value in node.attrs.items() if name != key})

"""What a MetaGraphDef adds to its graph: signatures, assets, a checkpoint and an init op."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from graphdsl import registry
from graphdsl.analysis.defaults import declared_dims
from graphdsl.decode import parse_tensor_id
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.formats.restoring import add_restore
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, Shape, Tensor, TensorId
from graphdsl.ir.model import Input, Model, Purpose, Restore, Signature
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.proto import attr_protos, pool
from graphdsl.registry.traits import VARIABLE_OPS
from graphdsl.support import checkpoints, guard
from graphdsl.support.project import Project

PREDICT = "tensorflow/serving/predict"
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def choose(saved_model: Any) -> Any:
    """Returns the MetaGraphDef that is tagged for serving, or else has the plainest tags."""
    if not saved_model.meta_graphs:
        return pool.message("MetaGraphDef")()

    def rank(meta: Any) -> tuple[int, ...]:
        tags = set(meta.meta_info_def.tags)
        return "serve" not in tags, "train" in tags, "tpu" in tags, len(tags)

    return min(saved_model.meta_graphs, key=rank)


def describe(model: Model, meta: Any, file: Path, checkpoint: Path) -> None:
    """Fills in a model that so far has only its graph, and was read from `file`."""
    graph, own = model.graph, Project.of_model(file)
    for name in sorted(meta.signature_def):
        if not name.startswith("__saved_model_"):
            model.signatures[name] = _signature(graph, name, meta.signature_def[name])
    if model.signatures:
        first = model.signatures[main_signature(model.signatures)]
        model.inputs, model.outputs = dict(first.inputs), dict(first.outputs)
    for item in _asset_files(meta):
        _add_asset(model, item, file.parent / "assets", own)
    for part in checkpoints.checkpoint_files(checkpoint):
        own.require(part, part.name)
        guard.note_read(part)
    model.initializers = [_tensor(graph, name, "the init op").node for name in _init_ops(meta)]
    model.init_ops, saver = list(model.initializers), meta.saver_def
    is_saved = checkpoints.has_values(checkpoint)
    if is_saved and not saver.restore_op_name:  # as in a module of TensorFlow Hub
        model.restore = add_restore(graph, checkpoint, model.origin)
    elif saver.restore_op_name and (is_saved or _needs_values(model)):
        op = _tensor(graph, saver.restore_op_name, "the saver").node
        path = _tensor(graph, saver.filename_tensor_name, "the saver")
        model.restore = Restore(op, path, checkpoint)


def main_signature(names: Collection[str]) -> str:
    """Returns the signature that `run` uses."""
    return "serving_default" if "serving_default" in names else min(names)


def _needs_values(model: Model) -> bool:
    """True if serving reads saved variables. Then a failed restore names the real cause."""
    nodes = model.graph.nodes
    needed = upstream(nodes, model.roots(Purpose.SERVE)) - upstream(nodes, model.initializers)
    return any(nodes[name].op in VARIABLE_OPS for name in needed)


def _signature(graph: Graph, name: str, proto: Any) -> Signature:
    owner, inputs = f"the signature {quoted(name)}", {}
    for key, info in _tensors(proto.inputs):
        tensor = _tensor(graph, info.name, owner)
        node = graph.nodes[tensor.node]
        dims = attr_protos.read_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
        dtype = attr_protos.read_dtype(info.dtype).base
        if dtype is dtypes.INVALID and registry.find(node.op):
            dtype = registry.tensor_type(graph, tensor)
        optional = node.op == "PlaceholderWithDefault"
        if key in proto.defaults and node.op == "Placeholder":
            _give_default(graph, tensor.node, attr_protos.read_tensor(proto.defaults[key]))
            optional = True
        inputs[key] = Input(tensor, dtype, declared_dims(dims, graph), optional)
    outputs = {key: _tensor(graph, info.name, owner) for key, info in _tensors(proto.outputs)}
    return Signature(inputs, outputs, proto.method_name)


def _tensors(infos: Any) -> Iterator[tuple[str, Any]]:
    """Yields a signature's tensors by key, and a sparse or ragged one's parts as `key/part`."""
    pending = sorted(infos.items(), key=lambda pair: pair[0], reverse=True)
    while pending:
        key, info = pending.pop()
        if info.HasField("composite_tensor"):
            parts = enumerate(info.composite_tensor.components)
            pending += reversed([(f"{key}/{index}", part) for index, part in parts])
        elif info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                name = getattr(info.coo_sparse, f"{part}_tensor_name")
                yield f"{key}/{part}", type(info)(name=name)
        else:
            yield key, info


def _tensor(graph: Graph, name: str, owner: str) -> TensorId:
    tensor = parse_tensor_id(name)
    if tensor.node not in graph.nodes:
        message = f"{owner} names {quoted(name)}, which is not in the graph"
        raise DiagnosticError("invalid-graph", message)
    return tensor


def _give_default(graph: Graph, name: str, value: Tensor) -> None:
    node, held = graph.nodes[name], free_name(f"{name}/default", graph.nodes)
    attrs = {"dtype": value.dtype, "value": value}
    graph.nodes[held] = replace(node, name=held, op="Const", attrs=attrs)
    attrs = {"dtype": value.dtype, "shape": node.attrs.get("shape", Shape(None))}
    inputs = (TensorId(held),)
    graph.nodes[name] = replace(node, op="PlaceholderWithDefault", inputs=inputs, attrs=attrs)


def _asset_files(meta: Any) -> list[Any]:
    if meta.asset_file_def or "saved_model_assets" not in meta.collection_def:
        return list(meta.asset_file_def)
    packed = meta.collection_def["saved_model_assets"].any_list.value
    return [pool.message("AssetFileDef").FromString(item.value) for item in packed]


def _add_asset(model: Model, item: Any, folder: Path, own: Project) -> None:
    """Makes an asset's path a constant, as it is in a spec. TensorFlow's loader would feed it."""
    if not PurePosixPath(item.filename).parts:
        raise DiagnosticError("invalid-graph", "an asset has no file name")
    name = _tensor(model.graph, item.tensor_info.name, "an asset").node
    own.require(path := folder / item.filename, item.filename)
    if model.kind == "MetaGraphDef" and not path.exists():
        return  # a Saver copies no assets, so the path in the graph is the one that counts
    model.assets[name] = path
    guard.note_read(path)
    attrs = {"dtype": dtypes.STRING, "value": Tensor.of(os.fsencode(path), dtypes.STRING)}
    model.graph.nodes[name] = replace(model.graph.nodes[name], op="Const", inputs=(), attrs=attrs)


def _init_ops(meta: Any) -> list[str]:
    if _INIT_SIGNATURE in meta.signature_def:
        return [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    for key in _INIT_COLLECTIONS:
        if key in meta.collection_def:
            return list(meta.collection_def[key].node_list.value)
    return []

"""The files of one version: `saved_model.pb`, its checkpoint and its assets."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphdsl import emit, registry
from graphdsl.consumers import stages
from graphdsl.consumers.consumer import Consumer
from graphdsl.diagnostics import quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.formats.meta_graph import PREDICT
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Dims, Graph, Shape, Tensor, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.proto import attr_protos, pool
from graphdsl.serving import checkpoint, signatures
from graphdsl.serving.checkpoint import Saver
from graphdsl.serving.pruning import serving_part
from graphdsl.serving.servable import EXACT_SHAPES, TAGS
from graphdsl.support import files, limits

_INIT_SIGNATURE = "__saved_model_init_op"
# Field numbers, with the wire type of a length-delimited field.
_META_GRAPHS, _GRAPH_DEF = b"\x12", b"\x12"

# By the name of a signature and of its output.
OutputShapes = Mapping[tuple[str, str], Dims]


def write(
    model: Model,
    shapes: OutputShapes,
    weights: Mapping[str, Array],
    folder: Path,
    consumer: Consumer | None = None,
) -> None:
    """Fills the empty `folder` with the model's serving part. Raises OSError."""
    graph = serving_part(model).copy()
    meta = pool.message("MetaGraphDef")()
    assembler = Assembler(graph, checkpoint.PREFIX, model.origin)
    meta.meta_info_def.tags.extend(TAGS)
    meta.meta_info_def.tensorflow_version = registry.TENSORFLOW_VERSION
    meta.meta_info_def.stripped_default_attrs = True
    if not model.is_imported:
        meta.collection_def[EXACT_SHAPES].int64_list.value.append(1)
    _describe_signatures(meta, model, shapes)
    prefix = folder / "variables" / "variables"
    is_frozen = consumer and consumer.is_converter
    if not is_frozen and (saver := checkpoint.write(model, graph, weights, prefix)):
        _describe_saver(meta, model, assembler, saver)
    if steps := [*model.initializers, *_copy_assets(meta, model, assembler, folder / "assets")]:
        init = assembler.add("NoOp", name=assembler.fresh_name("init"), after=steps)
        output = meta.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE]
        output.name, output.tensor_shape.unknown_rank = init.node, True
    graph = stages.finished(graph, consumer) if consumer else graph
    _write_proto(meta, graph, model, folder / "saved_model.pb")


def _describe_signatures(meta: Any, model: Model, shapes: OutputShapes) -> None:
    def describe(info: Any, tensor: TensorId, dims: Dims) -> None:
        info.name, info.dtype = str(tensor), registry.tensor_type(model.graph, tensor).number
        attr_protos.write_shape(info.tensor_shape, dims)

    for name, signature in model.signatures.items():
        proto = meta.signature_def[name]
        proto.method_name = signature.method or PREDICT
        for key, item in signature.inputs.items():
            dims = item.dims
            sizes = None if dims is None else tuple(d if type(d) is int else None for d in dims)
            describe(proto.inputs[key], item.tensor, sizes)
            if default := signatures.default_of(model, item):
                attr_protos.write_tensor(proto.defaults[key], default)
        for key, tensor in signature.outputs.items():
            describe(proto.outputs[key], tensor, shapes[name, key])


def _describe_saver(meta: Any, model: Model, assembler: Assembler, saver: Saver) -> None:
    restore, variables = saver
    meta.saver_def.filename_tensor_name = meta.saver_def.save_tensor_name = str(restore.path)
    meta.saver_def.restore_op_name, meta.saver_def.version = restore.op, "V2"
    # Unless they are listed, Python gives the variables of every model that it loads one home.
    for node in variables:
        if node.op == "VarHandleOp":
            declared = model.variables.get(node.name)
            proto = pool.message("VariableDef")(
                variable_name=str(TensorId(node.name)),
                initializer_name=restore.op,
                snapshot_name=str(checkpoint.read(assembler, node)),
                is_resource=True,
                trainable=declared is not None and declared.trainable,
            )
            meta.collection_def["variables"].bytes_list.value.append(proto.SerializeToString())


def _copy_assets(meta: Any, model: Model, assembler: Assembler, folder: Path) -> list[str]:
    """Copies the assets. Returns the nodes to run at loading, the only time paths are fed."""
    graph, steps = assembler.graph, []
    live = signatures.needed_by_any(graph, model)
    at_init = upstream(graph.nodes, model.initializers)
    copies: dict[Path, str] = {}
    for name, source in model.assets.items():
        if name not in graph.nodes:
            continue
        if source not in copies:
            copies[source] = _copy_asset(source, folder, model, name)
        node, fed = graph.nodes[name], assembler.fresh_name("asset") if name in live else name
        attrs = node.attrs | {"value": Tensor.of(copies[source], dtypes.STRING)}
        graph.nodes[fed] = replace(node, name=fed, attrs=attrs)
        meta.asset_file_def.add(filename=copies[source]).tensor_info.name = str(TensorId(fed))
        if name in live:
            file = folder / copies[source]
            steps.append(_keep_path(assembler, name, TensorId(fed), at_init, file))
    return steps


def _keep_path(
    assembler: Assembler, name: str, path: TensorId, at_init: set[str], file: Path
) -> str:
    """Has requests read the asset `name` from a variable. Returns the node that sets it."""
    nodes = assembler.graph.nodes
    # Python's loader shares a variable among all models that give it the same name.
    digest = hashlib.sha256()
    for part in sorted(file.rglob("*")) if file.is_dir() else [file]:
        if part.is_file():
            with part.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    shared = f"asset_{digest.hexdigest()}"
    handle = assembler.add("VarHandleOp", dtype=dtypes.STRING, shape=Shape(()), shared_name=shared)
    # An initializer would read the variable before it is set.
    for consumer in map(nodes.__getitem__, at_init):
        if TensorId(name) in consumer.inputs:
            inputs = tuple(path if tensor.node == name else tensor for tensor in consumer.inputs)
            nodes[consumer.name] = replace(consumer, inputs=inputs)
    del nodes[name]
    assembler.add("ReadVariableOp", handle, name=name, dtype=dtypes.STRING)
    return assembler.add("AssignVariableOp", handle, path).node


def _copy_asset(source: Path, folder: Path, model: Model, name: str) -> str:
    folder.mkdir(exist_ok=True)
    taken = {path.stem for path in folder.iterdir() if path.suffix == source.suffix}
    target = folder / (free_name(source.stem, taken) + source.suffix)
    try:
        if source.is_dir():
            shutil.copytree(source, target)
        else:
            shutil.copyfile(source, target)
    except OSError as error:
        if error.errno in files.OUTPUT_ERRORS:
            raise
        message = f"cannot copy the asset {quoted(str(source), 300)}: {files.reason(error)}"
        raise spec_error("cannot-read", message, None, model.graph.nodes[name].origin) from None
    return target.name


def _write_proto(meta: Any, graph: Graph, model: Model, path: Path) -> None:
    """Writes `saved_model.pb`, framed here so that large constants go out without a copy."""
    graph_def = emit.framed(_GRAPH_DEF, emit.to_chunks(graph, strip_defaults=True))
    chunks = [
        pool.message("SavedModel")(saved_model_schema_version=1).SerializeToString(),
        *emit.framed(_META_GRAPHS, [*graph_def, meta.SerializeToString(deterministic=True)]),
    ]
    if sum(map(len, chunks)) > limits.GRAPH_BYTES:
        message = "saved_model.pb would reach 2 GiB, which TensorFlow cannot read"
        raise spec_error("graph-too-large", message, "keep weights in `variables`", model.origin)
    with path.open("wb") as stream:
        stream.writelines(chunks)

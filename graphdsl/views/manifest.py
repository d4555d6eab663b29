"""What a caller in another language needs to know of a graph, as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphdsl import emit
from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.engine.dimension_names import DimensionNames, NamedDims
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.formats.init_ops import with_init
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input, Model
from graphdsl.support import files, guard
from graphdsl.support.files import StrPath

_Object = dict[str, Any]
_OWN_KEY = "after_init"  # no spec has it


def write_with_graph(model: Model, graph: StrPath, path: StrPath, strip_defaults: bool) -> None:
    """Writes both files. An earlier manifest is replaced freely, and other JSON as a spec is.

    The path `-` is standard output.
    """
    if str(path) == "-":
        text = manifest(model)
        emit.write(model.graph, graph, strip_defaults)
        print(text, end="")
        return
    if Path(graph).resolve() == (target := Path(path)).resolve():
        message = "the graph and its manifest cannot be one file"
        raise spec_error("would-overwrite", message, None, file_origin(path))
    is_source = None
    with suppress(OSError, ValueError, TypeError):
        is_source = (
            False if target.is_file() and _OWN_KEY in json.loads(target.read_bytes()) else None
        )
    guard.require_replaceable(target, None, is_source)
    with files.replacing(target, is_source) as stream:
        stream.write(manifest(model).encode())
        emit.write(model.graph, graph, strip_defaults)


def manifest(model: Model) -> str:
    model = with_init(model)
    names = DimensionNames(model, ShapeInference(model.graph))

    def outputs(tensors: Mapping[str, TensorId]) -> _Object:
        return {
            name: _tensor(tensor, names.inference.known_dtype(tensor), names.shape(tensor))
            for name, tensor in tensors.items()
        }

    found = {
        "inputs": _inputs(model.inputs),
        "outputs": outputs(model.outputs),
        "init": next(iter(model.init_ops), None),
        _OWN_KEY: model.init_ops[1:],
        "signatures": {
            name: {"inputs": _inputs(signature.inputs), "outputs": outputs(signature.outputs)}
            for name, signature in model.signatures.items()
        },
        "steps": {
            name: {"node": step.name, "inputs": _inputs(model.inputs_for([step.name]))}
            | outputs({"loss": step.loss})
            for name, step in model.steps.items()
        },
        "save": _checkpointing(model, "save"),
        "restore": _checkpointing(model, "restore"),
        "variables": {
            name: _tensor(item.value, item.dtype, item.dims)
            | {"initial": str(item.initial), "trainable": item.trainable}
            for name, item in model.variables.items()
        },
        "assets": {
            name: {"tensor": str(TensorId(name)), "file": path.name}
            for name, path in model.assets.items()
        },
    }
    return json.dumps(found, indent=2) + "\n"


def _tensor(tensor: TensorId, dtype: DType | None, dims: NamedDims) -> _Object:
    return {"tensor": str(tensor), "dtype": dtype and dtype.name, "shape": dims}


def _inputs(inputs: Mapping[str, Input]) -> _Object:
    return {
        name: _tensor(tensor, dtype, dims) | ({"optional": True} if optional else {})
        for name, (tensor, dtype, dims, optional) in inputs.items()
    }


def _checkpointing(model: Model, node: str) -> _Object | None:
    """Returns the node that writes or reads a checkpoint, and the tensor that takes its prefix."""
    if model.restore and node == "restore":
        return {"node": model.restore.op, "path": str(model.restore.path)}
    is_there = model.variables and {node, "save/path"} <= model.graph.nodes.keys()
    return {"node": node, "path": str(TensorId("save/path"))} if is_there else None

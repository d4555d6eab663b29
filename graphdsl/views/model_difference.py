"""How two models differ: their graphs, then their signatures, assets and saved values."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator
from pathlib import Path

from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.checkpoints import read_checkpoint
from graphdsl.ir.graph import Tensor
from graphdsl.ir.model import Input, Model, Signature
from graphdsl.support import files
from graphdsl.views import tensor_difference
from graphdsl.views.difference import Change, changed, changes, compare_graphs, keyed
from graphdsl.views.wording import show_tensor_id, show_type

# Not a variable: a description of the Python objects that were saved.
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_KEY_ENDING = "/.ATTRIBUTES/VARIABLE_VALUE"


def compare_models(old: Model, new: Model, graphs_only: bool) -> Iterator[Change]:
    """Yields the changes. `graphs_only` is for a bare GraphDef, which has nothing but a graph."""
    assets = [name for name in old.assets if name in new.assets]
    yield from compare_graphs(old.graph, new.graph, set(assets))
    if graphs_only:
        return
    yield from changes(old.signatures, new.signatures, lambda name, _: f"signature {name}", _keys)
    for name in assets:
        if not _same_file(old.assets[name], new.assets[name]):
            detail = f"the files differ: {old.assets[name]} and {new.assets[name]}"
            yield Change("~", f"asset {name}", (detail,))
    if details := changed("runs", *(f"[{', '.join(_startup(m))}]" for m in (old, new))):
        yield Change("~", "start-up", tuple(details))
    yield from changes(_saved_values(old), _saved_values(new), _variable_subject, _values)


def _startup(model: Model) -> list[str]:
    return [model.restore.op, *model.init_ops] if model.restore else model.init_ops


def _keys(old: Signature, new: Signature) -> Iterator[str]:
    def described(item: Input) -> str:
        dims = item.dims and tuple(size if isinstance(size, int) else None for size in item.dims)
        return f"{show_tensor_id(item.tensor)} ({show_type(item.dtype, dims)})"

    inputs = ({key: described(item) for key, item in s.inputs.items()} for s in (old, new))
    outputs = ({key: show_tensor_id(item) for key, item in s.outputs.items()} for s in (old, new))
    yield from keyed("input", *inputs)
    yield from keyed("output", *outputs)


def _same_file(old: Path, new: Path) -> bool:
    try:
        return filecmp.cmp(old, new, shallow=False)
    except OSError as error:
        message = f"cannot read the asset: {files.reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(error.filename)) from None


def _variable_subject(name: str, value: Tensor) -> str:
    kind = show_type(value.dtype, value.shape)
    return f"saved variable {name.removesuffix(_KEY_ENDING)} ({kind})"


def _values(old: Tensor, new: Tensor) -> list[str]:
    text = tensor_difference.describe(old, new)
    return [text] if text else []


def _saved_values(model: Model) -> dict[str, Tensor]:
    """Returns the values in the checkpoint that start-up restores, without running the graph."""
    if not (model.restore and model.restore.has_values):
        return {}
    prefix = model.restore.prefix
    try:
        names = read_checkpoint(prefix, ()).keys() - {_OBJECT_GRAPH}
        found = read_checkpoint(prefix, names)
    except TensorFlowError as error:
        message = f"cannot read the saved variables: {messages.gist(error.message)}"
        raise spec_error("invalid-file", message, None, file_origin(prefix)) from None
    return {name: Tensor.of(value) for name, value in found.items() if name in names}

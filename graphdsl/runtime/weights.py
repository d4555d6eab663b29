"""Values for a model's variables, from `.npz`, `.safetensors` or a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from graphdsl.diagnostics import (
    DiagnosticError,
    Origin,
    Report,
    closest,
    file_origin,
    listed,
    quoted,
    spec_error,
)
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.checkpoints import checkpoint_shapes, read_checkpoint
from graphdsl.formats import array_files
from graphdsl.formats.stored_names import OBJECT_GRAPH, VALUE_ENDING, StoredNames, object_aliases
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, Dims, Node, show_dims
from graphdsl.ir.model import Model, Variable
from graphdsl.runtime.undeclared import undeclared_variables
from graphdsl.support.checkpoints import checkpoints_in, find_checkpoint
from graphdsl.support.files import StrPath

_MOST_NAMES = 10
# What TensorFlow 2 adds to a checkpoint by itself.
_BOOKKEEPING = (OBJECT_GRAPH, "save_counter")


def read_weights(path: StrPath, model: Model) -> dict[str, Array]:
    origin = file_origin(path)
    prefix = find_checkpoint(Path(path))
    try:
        found = _read_checkpoint(prefix, model) if prefix else _read_file(Path(path), model)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, origin) from None
    # What trained an imported graph is not in it, but is in its checkpoints.
    return check_weights(found, model, origin, may_have_more=bool(prefix) and model.is_imported)


def check_weights(
    found: Mapping[str, Any], model: Model, origin: Origin, may_have_more: bool = False
) -> dict[str, Array]:
    """Returns each variable's value in its dtype and shape. Optimiser state may be left out.

    An array that no variable takes belongs to another model, unless training left it behind.
    An undeclared variable may be left out too, until `require_weights` knows that it is needed.
    """
    variables = _variables(model)
    if not variables:
        message = f"{quoted(model.name)} has no `variables`, so it takes no weights"
        raise spec_error("invalid-weights", message, None, origin)
    report, weights = Report(), {}
    absent = [variable for name, variable in model.variables.items() if name not in found]
    surplus = [name for name in found if not (name in variables or _is_state(name, model))]
    missing = [variable.name for variable in absent if not variable.optimizer_state]
    if not model.variables and variables.keys().isdisjoint(found):
        missing = list(variables)
    if missing:
        message = f"there are no weights for {_listed(missing)}"
        report.error("invalid-weights", origin, message, _renaming_hint(missing[0], surplus))
    elif surplus and not may_have_more and (model.variables or not model.is_imported):
        message = f"no variable takes the weights for {_listed(surplus)}"
        hint = "they are of another model, or of a build with other params"
        report.refuse(DiagnosticError("unused-weights", message, hint), origin)
    # Part of a step's state, such as another optimiser's count of steps, would mislead it.
    # What a half-precision variable could not hold of its steps may start at zero alone.
    afresh = {_step_of(v, model) for v in absent if not v.name.endswith("/remainder")} - {None}
    for name, variable in variables.items():
        if name in found and _step_of(variable, model) not in afresh:
            try:
                weights[name] = _fitted(found[name], variable)
            except DiagnosticError as error:
                message = f"the weights for {quoted(name, 200)} do not fit: {error.message}"
                report.error("invalid-weights", origin, message, error.hint)
    report.raise_errors()
    return weights


def _variables(model: Model) -> dict[str, Variable]:
    return undeclared_variables(model) | model.variables


def _read_checkpoint(prefix: Path, model: Model) -> dict[str, Any]:
    """Returns the values under their variables' names, and None for each entry that none takes."""
    nodes = {n: model.graph.nodes.get(n) or Node(n, "VarHandleOp") for n in _variables(model)}
    try:
        shapes = checkpoint_shapes(prefix)
        names = StoredNames(model.graph, shapes, object_aliases(prefix))
        find = partial(names.find, saver_first=model.restore is not None)
        entries = {name: entry for name, node in nodes.items() if (entry := find(node))}
        taken = {entry.key for entry in entries.values()}
        stored: dict[str, Any] = read_checkpoint(prefix, taken)
    except TensorFlowError as error:
        message = f"the checkpoint is damaged: {messages.gist(error.message)}"
        raise DiagnosticError("invalid-file", message) from None
    rest = (key.removesuffix(VALUE_ENDING) for key in shapes if key not in taken)
    found = {name: stored[entry.key][(*entry.slices(), ...)] for name, entry in entries.items()}
    return {key: None for key in rest if key not in _BOOKKEEPING and key not in nodes} | found


def _read_file(path: Path, model: Model) -> Mapping[str, Any]:
    if path.is_dir() and (several := checkpoints_in(path)):
        hint = f"name one: {listed([quoted(str(prefix), 300) for prefix in several[::-1]])}"
        raise DiagnosticError("invalid-file", "the folder has checkpoints of several runs", hint)
    if path.is_dir():
        raise DiagnosticError("invalid-file", "there is no checkpoint in this folder")
    is_part = path.suffix.startswith((".data-", ".meta")) or path.name == "checkpoint"
    if is_part and path.is_file():
        message = "this file belongs to a checkpoint whose other files are missing"
        raise DiagnosticError("invalid-file", message, "copy its .index and .data files together")
    return array_files.read_arrays(path, _variables(model))


def _fitted(value: Any, variable: Variable) -> Array:
    array = arrays.convert(value, variable.dtype)
    if not _fits(array.shape, variable.dims):
        message = f"they are {show_dims(array.shape)}, and the variable {show_dims(variable.dims)}"
        turned = _fits(array.shape[::-1], variable.dims)
        raise DiagnosticError("invalid-weights", message, "transpose them" if turned else None)
    return array


def _fits(shape: tuple[int, ...], dims: Dims) -> bool:
    if dims is None or len(dims) != len(shape):
        return dims is None
    return all(dim in (None, size) for dim, size in zip(dims, shape, strict=True))


def _is_state(name: str, model: Model) -> bool:
    own = model.training_state
    return name in own or str(name).startswith(tuple(step for step in own if step.endswith("/")))


def _step_of(variable: Variable, model: Model) -> str | None:
    if not variable.optimizer_state:
        return None
    return max((s for s in model.steps if variable.name.startswith(f"{s}/")), key=len, default="")


def _listed(names: list[str]) -> str:
    return listed([quoted(name, 200) for name in names], _MOST_NAMES)


def _renaming_hint(name: str, surplus: list[str]) -> str:
    if match := closest(name, surplus):
        return f"is {quoted(match, 200)} meant for {quoted(name, 200)}? The names must be the same."
    unused = f", and no variable is called {_listed(surplus)}" if surplus else ""
    return f"arrays must be named after variables{unused}"

"""Values for a model's variables, from `.npz`, `.safetensors` or a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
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
from graphdsl.engine.checkpoints import read_checkpoint
from graphdsl.formats import array_files
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, Dims, show_dims
from graphdsl.ir.model import Model, Variable
from graphdsl.support.files import StrPath

_MOST_NAMES = 10


def read_weights(path: StrPath, model: Model) -> dict[str, Array]:
    origin = file_origin(path)
    try:
        found = _read(Path(path), model)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, origin) from None
    return check_weights(found, model, origin)


def check_weights(found: Mapping[str, Any], model: Model, origin: Origin) -> dict[str, Array]:
    """Returns each variable's value in its dtype and shape. Optimiser state may be left out.

    An array that no variable takes belongs to another model, unless training left it behind.
    """
    if not model.variables:
        message = f"{quoted(model.name)} has no `variables`, so it takes no weights"
        raise spec_error("invalid-weights", message, None, origin)
    report, weights = Report(), {}
    absent = [variable for name, variable in model.variables.items() if name not in found]
    surplus = [name for name in found if not (name in model.variables or _is_state(name, model))]
    if missing := [variable.name for variable in absent if not variable.optimizer_state]:
        message = f"there are no weights for {_listed(missing)}"
        report.error("invalid-weights", origin, message, _renaming_hint(missing[0], surplus))
    elif surplus:
        message = f"no variable takes the weights for {_listed(surplus)}"
        hint = "they are of another model, or of a build with other params"
        report.refuse(DiagnosticError("unused-weights", message, hint), origin)
    # Part of a step's state, such as another optimiser's count of steps, would mislead it.
    # What a half-precision variable could not hold of its steps may start at zero alone.
    afresh = {_step_of(v, model) for v in absent if not v.name.endswith("/remainder")} - {None}
    for name, variable in model.variables.items():
        if name in found and _step_of(variable, model) not in afresh:
            try:
                weights[name] = _fitted(found[name], variable)
            except DiagnosticError as error:
                message = f"the weights for {quoted(name, 200)} do not fit: {error.message}"
                report.error("invalid-weights", origin, message, error.hint)
    report.raise_errors()
    return weights


def _read(path: Path, model: Model) -> Mapping[str, Any]:
    prefix = path.with_suffix("") if path.suffix == ".index" else path
    if (prefix != path or not path.is_file()) and Path(f"{prefix}.index").is_file():
        try:
            return read_checkpoint(prefix, model.variables)
        except TensorFlowError as error:
            message = f"the checkpoint is damaged: {messages.gist(error.message)}"
            raise DiagnosticError("invalid-file", message) from None
    if path.is_dir() or path.suffix.startswith(".data-"):
        hint = "name a checkpoint by its prefix: the path of its .index file, less that ending"
        raise DiagnosticError("invalid-file", f"{quoted(path.name)} is not a file of weights", hint)
    return array_files.read_arrays(path, model.variables)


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

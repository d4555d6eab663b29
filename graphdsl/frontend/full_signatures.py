"""Signatures that give their own names to tensors, as those of a SavedModel do."""

from __future__ import annotations

from graphdsl import registry
from graphdsl.analysis.tensor_names import find_tensor
from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.formats.meta_graph import main_signature
from graphdsl.frontend.program import AlreadyReported
from graphdsl.frontend.scope import Scope
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input, Signature
from graphdsl.ir.names import plain_name
from graphdsl.schema import existing


def add_signature(scope: Scope, name: str, written: existing.Signature) -> None:
    """Adds a signature to the model. If it is the main one, `run` takes its names too."""
    model, origin = scope.program.model, scope.origin.at("signatures", name)
    entry = scope.params.resolve(written, name)
    fed = _tensors(scope, entry.inputs, origin.at("inputs"))
    outputs = _tensors(scope, entry.outputs, origin.at("outputs"))
    inputs = {key: _input(scope, tensor) for key, tensor in fed.items()}
    model.signatures[name] = Signature(inputs, outputs, entry.method)
    if name == main_signature(scope.spec.signatures):
        tensors = set(fed.values())
        others = {n: i for n, i in model.inputs.items() if i.tensor not in tensors}
        model.inputs = inputs | {n: i for n, i in others.items() if n not in inputs}
        if scope.spec.outputs is None:
            model.outputs = dict(outputs)


def use_signature_names(scope: Scope) -> None:
    """Renames an output such as `init_` to its key in the signature, which no node could have."""
    spec, model = scope.spec, scope.program.model
    main = spec.signatures[main_signature(spec.signatures)] if spec.signatures else None
    if not isinstance(main, existing.Signature) or not isinstance(spec.outputs, dict):
        return
    keys = {
        name: key
        for key, text in main.outputs.items()
        for name in (plain_name(key), f"{plain_name(key)}_")
        if key not in model.outputs and name not in main.outputs and spec.outputs.get(name) == text
    }
    model.outputs = {keys.get(name, name): tensor for name, tensor in model.outputs.items()}


def _tensors(scope: Scope, written: dict[str, str], origin: Origin) -> dict[str, TensorId]:
    found = {}
    for key, text in written.items():
        with scope.program.reporting(origin.at(key), go_on=True):
            owners = scope.owners(text)
            scope.used.update(owners)
            if owners and scope.program.broken:
                raise AlreadyReported
            tensor = find_tensor(scope.program.model, text)
            if isinstance(tensor, str):
                raise DiagnosticError("unknown-output", f"{quoted(text)} has no output")
            found[key] = tensor
    return found


def _input(scope: Scope, tensor: TensorId) -> Input:
    model = scope.program.model
    declared = next((item for item in model.inputs.values() if item.tensor == tensor), None)
    dtype = registry.tensor_type(model.graph, tensor)
    return declared or Input(tensor, dtype, scope.body.inference.shape(tensor))

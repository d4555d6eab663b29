"""Drawing a case of one op, or of several, and making a trial of it."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

import graphdsl
from graphdsl import emit, registry
from graphdsl.ir import dtypes
from graphdsl.ir.model import Model
from tools.consumers.cases import DTYPES, Case, Unfit
from tools.consumers.real import Trial
from tools.consumers.recipes import RECIPES

_ATTEMPTS = 12


@cache
def dtypes_of(op: str) -> list[str]:
    """Returns the dtypes in which to draw the op, the most common first."""
    signature = registry.get(op)
    if op in ("All", "Any", "IdentityN"):
        return list(DTYPES) if op == "IdentityN" else ["bool"]
    name = next(
        (key for key in ("T", "Tparams", "SrcT", "Ta", "Tidx") if key in signature.attrs), None
    )
    if name is None:
        return [signature.inputs[0].dtype.name]
    allowed = signature.attrs[name].allowed or dtypes.BY_NAME.values()
    on_cpu = [kernel for kernel in registry.kernels(op) if kernel.device == "CPU"]
    runs = {d.name for k in on_cpu for d in k.constraints.get(name, allowed) if d in allowed}
    return [dtype for dtype in DTYPES if dtype in runs]


def single(op: str, dtype: str, number: int) -> Case | None:
    """Returns a case of one node that reads an input, or None if the recipe gives none."""
    for attempt in range(_ATTEMPTS):
        case = Case(f"{op} {dtype} {number} {attempt}", dtype)
        with suppress(Unfit, ValueError, OverflowError):
            RECIPES[op](case, op)
            if case.feeds()[0]:
                return case
    return None


def several(seed: int, ops: list[str] | None = None) -> Case:
    """Returns a case of two to five nodes. Successive seeds begin with successive ops."""
    ops, case = ops or sorted(RECIPES), Case(f"graph {seed}")
    wanted = case.between(2, 5)
    for attempt in range(_ATTEMPTS * wanted):
        op = ops[seed % len(ops)] if not case.nodes and attempt < _ATTEMPTS else case.choice(ops)
        kinds = dtypes_of(op)
        at_hand = [t.dtype for t in case.results if t.dtype in kinds]
        if case.nodes and not at_hand:
            continue
        case.dtype = case.choice(at_hand or (kinds if case.chance(0.2) else kinds[:1]))
        with suppress(Unfit, ValueError, OverflowError):
            RECIPES[op](case, op)
        if len(case.nodes) >= wanted and case.feeds()[0]:
            break
    return case


def built(case: Case, **options) -> Model:
    return graphdsl.build(graphdsl.Spec.model_validate(case.spec()), **options)._model


def trial(model: Model, feeds: list[dict], expected: list[dict]) -> Trial:
    """Returns the trial of a built model. Feeds and values come under the spec's own names."""
    inputs = {name: str(item.tensor) for name, item in model.inputs.items()}
    return Trial(
        emit.to_bytes(model.graph),
        [{inputs[name]: v for name, v in feed.items() if name in inputs} for feed in feeds],
        [{str(model.outputs[name]): v for name, v in values.items()} for values in expected],
        tuple(model.init_ops),
    )

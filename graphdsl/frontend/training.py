"""`gradients` and `training`: requests for autodiff, and the nodes that apply an optimiser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphdsl.analysis.resources import find_resources
from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.frontend import operands, outputs, variables
from graphdsl.frontend.program import FAILURES, Binding, OperandSite, Program, Value, VariableValue
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import TensorId, show_dims
from graphdsl.ir.model import Gradient, TrainingStep, Variable
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import Trait, ops_with
from graphdsl.schema import sections

# Keras's defaults.
_LEARNING_RATES = {"sgd": 0.01, "momentum": 0.01, "adam": 0.001, "adamw": 0.001, "rmsprop": 0.001}
_WEIGHT_DECAYS = {"adamw": 0.004}
_MOMENTUM, _BETA1, _BETA2, _RHO, _EPSILON = 0.9, 0.9, 0.999, 0.9, 1e-7


def add_gradients(scope: Scope, entry: sections.Gradients, site: OperandSite) -> Binding:
    of = _differentiable(scope, entry.of, site.inner("of"))
    targets, scopes = _targets(scope, entry, site)
    targets |= {name[len(scope.path) :]: value for name, value in scopes.items()}
    targets = dict(sorted(targets.items()))
    seed = None
    if entry.upstream is not None:
        seed = operands.read_tensor(scope, entry.upstream, site.inner("upstream"), of.dtype)
        if seed.dtype.base is not of.dtype.base:
            message = f"upstream is {seed.dtype}, but `of` is {of.dtype}"
            raise DiagnosticError("dtype-mismatch", message, at=("upstream",))
    results = _request(scope, of, targets, site, seed.tensor if seed else None)
    return outputs.by_name(scope, site.name, results)


def _differentiable(scope: Scope, written: Any, site: OperandSite) -> Value:
    if not scope.body.is_root:
        message = "gradients cannot be taken inside a function"
        raise DiagnosticError("unsupported", message, key=True)
    value = operands.read_tensor(scope, written, site)
    _check_dtype(value.dtype, site)
    return value


def _check_dtype(dtype: DType, site: OperandSite, depth: int = 1) -> None:
    if dtype.kind not in ("float", "complex"):
        message = f"{dtype} values have no gradient"
        raise DiagnosticError("no-gradient", message, at=site.origin.path[-depth:])


def entries_in_scopes(scope: Scope, entry: Any, owner: str) -> list[str]:
    """Returns the entries under the scopes that `wrt` may name, which are compiled first."""
    with suppress(*FAILURES):
        starts = tuple(f"{t.rstrip('/')}/" for t in scope.params.field(entry, "wrt", owner) or ())
        inside = (name for name in scope.sections if name.startswith(starts))
        return [name for name in inside if scope.sections[name] in ("variables", "nodes")]
    return []


def _targets(
    scope: Scope, entry: Any, site: OperandSite
) -> tuple[dict[str, Value | VariableValue], dict[str, VariableValue]]:
    """Returns what `wrt` names one by one, and the trainable variables of the scopes in it."""
    targets, in_scopes, program = {}, dict[str, VariableValue](), scope.program
    for index, text in enumerate(scope.params.field(entry, "wrt", scope.full_path(site.name))):
        place, start = site.inner("wrt").inner(index), f"{scope.path}{text.rstrip('/')}/"
        inside = [name for name in program.declared if name.startswith(start)]
        if inside and _means_scope(scope, text, isinstance(entry, sections.Training)):
            found = {name: program.model.variables[program.declared[name]] for name in inside}
            if not (found := {name: v for name, v in found.items() if _learns(v)}):
                message = f"there is no trainable variable under {quoted(text)}"
                raise DiagnosticError("no-gradient", message, at=("wrt", index))
            in_scopes |= {name: scope.body.variable(v, site.origin) for name, v in found.items()}
            continue
        targets[text] = operands.settle(scope.body, operands.read_one(scope, text, place), place)
        _check_dtype(targets[text].dtype, place, 2)
    return dict(sorted(targets.items())), in_scopes


def _means_scope(scope: Scope, text: str, is_step: bool) -> bool:
    """A layer's name is also that of its output, by which a gradient may be taken."""
    if scope.path + text in scope.program.declared:
        return False
    if is_step or text.endswith("/"):
        return True
    try:
        scope.tensor(text)
    except DiagnosticError:
        return True
    return False


def _learns(variable: Variable) -> bool:
    return variable.trainable and variable.dtype.kind in ("float", "complex")


def _request(
    scope: Scope,
    of: Value,
    targets: Mapping[str, Value | VariableValue],
    site: OperandSite,
    seed: TensorId | None = None,
    optional: bool = False,
) -> dict[str, Value]:
    """Requests gradients. Zeros substitute for them, so the rest can be checked before autodiff."""
    assembler, results = scope.body.assembler(site.name, site.origin), {}
    after = sorted({of.tensor.node, seed.node} if seed else {of.tensor.node})
    for text, target in targets.items():
        like = target.tensor if isinstance(target, Value) else target.variable.value
        name = f"{site.name}/{text.replace(':', '_')}"
        zeros = assembler.add("ZerosLike", like, name=name, after=after)
        results[text] = Value(zeros, target.dtype.base)
    wrt = tuple(target[0] for target in targets.values())
    names = tuple(value.tensor.node for value in results.values())
    request = Gradient(site.name, of.tensor, wrt, names, seed, site.origin, optional)
    scope.program.model.gradients.append(request)
    return results


def add_step(scope: Scope, written: sections.Training, site: OperandSite) -> Binding:
    body, name = scope.body, site.name
    if scope.is_frozen:
        scope.program.model.training_state |= {f"{name}/"}
        return LEFT_OUT
    entry = scope.params.resolve(written, name, skip=("minimize", "learning_rate", "wrt", "after"))
    loss = _differentiable(scope, entry.minimize, site.inner("minimize"))
    if body.shape(loss):
        message = (
            f"the loss must be a scalar, but has the shape {show_dims(body.named_shape(loss))}"
        )
        hint = "reduce it with Mean or Sum"
        raise DiagnosticError("shape-mismatch", message, hint, at=("minimize",))
    trained, is_each_named = _trained(scope, entry, loss, site)
    after = operands.control_inputs(scope, entry, "after", name, site.context.after)
    rate = _LEARNING_RATES[entry.optimizer] if entry.learning_rate is None else entry.learning_rate
    dtype = next(iter(trained.values())).dtype
    dtype = _widened(dtype) if isinstance(rate, int | float) else dtype
    rate = operands.read_tensor(scope, rate, site.inner("learning_rate"), dtype)
    if rate.dtype.kind != "float" or body.shape(rate):
        message = "learning_rate must be a float scalar"
        raise DiagnosticError("wrong-type", message, at=("learning_rate",))
    place = site._replace(name=f"{name}/gradients")
    requested = _request(scope, loss, trained, place, optional=not is_each_named)
    gradients = [value.tensor for value in requested.values()]
    assembler = body.assembler(name, site.origin)
    if entry.clip_norm is not None:
        gradients = _clipped(assembler, gradients, entry.clip_norm)
    # No variable may change while the loss or another's gradient still has to read it.
    needs = {loss.tensor.node, rate.tensor.node, *after, *(tensor.node for tensor in gradients)}
    ready = assembler.add("NoOp", name=f"{name}/ready", after=sorted(needs))
    decay = (
        _WEIGHT_DECAYS.get(entry.optimizer) if entry.weight_decay is None else entry.weight_decay
    )
    kind = "adam" if entry.optimizer == "adamw" else entry.optimizer
    optimizer = _Optimizer(scope, assembler, kind, rate.tensor, float(decay or 0), ready.node)
    pairs = zip(trained.values(), gradients, strict=True)
    applied = [optimizer.apply(value.variable, gradient).node for value, gradient in pairs]
    if kind != "adam" and name in scope.program.choices.counted_steps:
        applied.append(optimizer.count().node)
    assembler.add("NoOp", name=name, after=applied)
    scope.program.model.steps[name] = TrainingStep(name, loss.tensor, site.origin)
    scope.program.model.training_state |= {f"{name}/"}
    return Binding((), (name,))


def step_counter(scope: Scope, step: str) -> VariableValue:
    """Returns the variable that counts a step's runs. Only Adam has one unless it is read."""
    program, name = scope.program, scope.path + step
    if f"{name}/iterations" not in program.model.variables:
        program.choices.counted_steps.add(name)
        program.stale |= name in program.model.steps
    counter = _state(scope, f"{name}/iterations", dtypes.INT64, (), scope.origin_of(step))
    return scope.body.variable(program.model.variables[counter.node], scope.origin)


def _state(scope: Scope, name: str, dtype: DType, dims: Any, origin: Origin) -> TensorId:
    known = scope.program.model.variables.get(name)
    if not (known and known.optimizer_state):
        variable = Variable(name, dtype, dims, trainable=False, optimizer_state=True)
        variables.create(scope.program, variable, origin, "", variables.fill_initializer(0))
    return TensorId(name)


def _trained(
    scope: Scope, entry: sections.Training, loss: Value, site: OperandSite
) -> tuple[dict[str, VariableValue], bool]:
    """Returns the variables to train, and whether `wrt` names any of them by itself."""
    known, named = scope.program.model.variables, []
    offered = set(known)
    if entry.wrt is not None:
        targets, in_scopes = _targets(scope, entry, site)
        offered = {value.variable.name for value in in_scopes.values()}
        for text, target in targets.items():
            if not isinstance(target, VariableValue):
                message = f"{quoted(text)} is not a variable, so it cannot be trained"
                raise DiagnosticError("wrong-type", message, at=("wrt",))
            if target.variable.name in scope.program.frozen:
                message = f"{quoted(text)} lies in a use with `trainable: false`"
                raise DiagnosticError("conflicting-fields", message, at=("wrt",))
            named.append(target.variable)
    needed = upstream(scope.body.graph.nodes, [loss.tensor.node])
    found = [*named, *filter(_learns, (known[name] for name in sorted(needed & offered)))]
    if not found:
        message = "the loss depends on no trainable variable"
        message += "" if entry.wrt is None else " of `wrt`"
        raise DiagnosticError("no-gradient", message, at=("minimize",))
    return {v.name: scope.body.variable(v, site.origin) for v in found}, bool(named)


def warn_of_moving_averages(program: Program) -> None:
    """Warns of a layer that is not trained, and whose averages a step still moves."""
    model = program.model
    learnt = {tensor.node for request in model.gradients for tensor in request.wrt}
    by_layer: dict[str, list[Variable]] = {}
    for name, variable in model.variables.items() if model.steps else ():
        by_layer.setdefault(name.rpartition("/")[0], []).append(variable)
    idle = {
        variable.name
        for layer, own in by_layer.items()
        if layer and any(map(_learns, own)) and learnt.isdisjoint(v.name for v in own)
        for variable in own
        if not variable.trainable and variable.dtype.kind == "float"
    }
    idle |= program.frozen if model.steps else set()
    resources = find_resources(model.graph, lambda node: node.name in idle) if idle else []
    for step in model.steps.values() if resources else ():
        runs, writing = upstream(model.graph.nodes, [step.loss.node]), ops_with(Trait.WRITES_STATE)
        for state in resources:
            if any(a.entry in runs and a.node.op in writing for a in state.accesses):
                message = f"{quoted(state.handle.name)} is not trained, but still changes"
                hint = "to fix a part of the model, give its use `trainable: false`"
                if state.handle.name in program.frozen:
                    hint = "declare it with `trainable: false`, and write it only when $training"
                program.report.warning("moving-averages", step.origin.at("wrt"), message, hint)
                break


def _widened(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype.kind == "float" and dtype.size < 4 else dtype


def _cast(assembler: Assembler, tensor: TensorId, dtype: DType) -> TensorId:
    return tensor if assembler.dtype(tensor) is dtype else assembler.add("Cast", tensor, DstT=dtype)


def _clipped(assembler: Assembler, gradients: Sequence[TensorId], limit: Any) -> list[TensorId]:
    """Scales the gradients together, so that their global norm is at most `limit`."""
    if not limit > 0:
        message = f"clip_norm must be above 0, not {limit}"
        raise DiagnosticError("too-small", message, at=("clip_norm",))
    add = assembler.add
    halves = [add("L2Loss", _cast(assembler, tensor, dtypes.FLOAT32)) for tensor in gradients]
    norm = add("Sqrt", add("Mul", add("AddN", halves), 2.0))
    scale = add("RealDiv", limit, add("Maximum", norm, limit))
    return [add("Mul", g, _cast(assembler, scale, assembler.dtype(g))) for g in gradients]


class _Optimizer:
    def __init__(
        self,
        scope: Scope,
        assembler: Assembler,
        kind: str,
        rate: TensorId,
        decay: float,
        ready: str,
    ) -> None:
        self._scope, self._assembler, self._kind = scope, assembler, kind
        self._rate, self._decay, self._after = rate, decay, [ready]
        self._powers = self._adam_powers() if kind == "adam" else []

    def apply(self, variable: Variable, gradient: TensorId) -> TensorId:
        assembler, dtype = self._assembler, _widened(variable.dtype)
        gradient = _cast(assembler, gradient, dtype)
        rate, handle = _cast(assembler, self._rate, dtype), TensorId(variable.name)

        def slot(label: str) -> TensorId:
            return self._state(f"{variable.name}/{label}", dtype, variable.dims)

        inputs: list[Any]
        if self._kind == "sgd":
            op, inputs = "ResourceApplyGradientDescent", [rate, gradient]
        elif self._kind == "momentum":
            op, inputs = "ResourceApplyKerasMomentum", [slot("momentum"), rate, gradient, _MOMENTUM]
        elif self._kind == "rmsprop":
            op = "ResourceApplyRMSProp"
            inputs = [slot("square"), slot("momentum"), rate, _RHO, 0.0, _EPSILON, gradient]
        else:
            op = "ResourceApplyAdam"
            powers = [_cast(assembler, power, dtype) for power in self._powers]
            inputs = [slot("m"), slot("v"), *powers, rate, _BETA1, _BETA2, _EPSILON, gradient]
        name = f"{assembler.prefix}/apply/{variable.name}"
        if dtype is variable.dtype:
            after = self._decayed(variable, handle, rate)
            return assembler.add(op, handle, *inputs, name=name, after=after)
        # In half precision, squared gradients underflow and small steps are rounded away. So the
        # step is taken in float32, and what the variable cannot hold of it waits in a slot.
        add, remainder = assembler.add, slot("remainder")
        stepped = [add(op, remainder, *inputs, after=self._decayed(variable, remainder, rate)).node]
        old = add("ReadVariableOp", handle, dtype=variable.dtype, after=stepped)
        step = add("ReadVariableOp", remainder, dtype=dtype, after=stepped)
        exact = add("AddV2", _cast(assembler, old, dtype), step)
        new = _cast(assembler, exact, variable.dtype)
        kept = add("AssignVariableOp", remainder, add("Sub", exact, _cast(assembler, new, dtype)))
        return add("AssignVariableOp", handle, new, name=name, after=[kept.node])

    def _decayed(self, variable: Variable, handle: TensorId, rate: TensorId) -> list[str]:
        """Takes the variable's decay from `handle`. Returns what its step must wait for."""
        if not self._decay:
            return self._after
        add, dtype = self._assembler.add, self._assembler.dtype(rate)
        old = add(
            "ReadVariableOp", TensorId(variable.name), dtype=variable.dtype, after=self._after
        )
        loss = add("Mul", _cast(self._assembler, old, dtype), add("Mul", rate, self._decay))
        return [add("AssignSubVariableOp", handle, loss).node]

    def count(self) -> TensorId:
        add, counter = self._assembler.add, self._state("iterations", dtypes.INT64, ())
        return add("AssignAddVariableOp", counter, 1, after=self._after, dtype=dtypes.INT64)

    def _adam_powers(self) -> list[TensorId]:
        add, counted = self._assembler.add, self.count()
        counter = self._state("iterations", dtypes.INT64, ())
        count = add("ReadVariableOp", counter, after=[counted.node], dtype=dtypes.INT64)
        steps = _cast(self._assembler, count, dtypes.FLOAT64)
        return [add("Pow", beta, steps) for beta in (_BETA1, _BETA2)]

    def _state(self, label: str, dtype: DType, dims: Any) -> TensorId:
        name = f"{self._assembler.prefix}/{label}"
        return _state(self._scope, name, dtype, dims, self._assembler.origin)

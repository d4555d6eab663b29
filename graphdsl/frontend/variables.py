"""Variables: their nodes and initial values, and the nodes `init`, `save` and `restore`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphdsl.analysis.resources import find_resources
from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.frontend import literals, operands
from graphdsl.frontend.params import seed_for
from graphdsl.frontend.program import (
    AlreadyReported,
    Binding,
    Literal,
    OperandSite,
    Program,
    Value,
    under,
)
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Shape, Tensor, TensorId, show_dims
from graphdsl.ir.model import Model, Purpose, Variable
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import Trait, ops_with
from graphdsl.schema import sections, tensors
from graphdsl.schema.sections import RandomInit

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_STDDEV = 0.87962566103423978
_NORMAL_OPS = {"he_normal": "StatelessTruncatedNormal", "normal": "StatelessRandomNormal"}

Initializer = Callable[[Assembler, Variable], TensorId]


def add_variable(scope: Scope, written: sections.Variable, site: OperandSite) -> Binding:
    name = scope.full_path(site.name)
    if not scope.params.is_wanted(written, name):
        return LEFT_OUT
    entry = scope.params.resolve(written, name, skip=("when",))
    shape = None if entry.shape is None else literals.known_shape(entry.shape)
    with under("init"):
        dtype, shape, initial, random = _initial_value(scope, entry, shape, name)
    if shape is None:
        hint = "for a scalar, write shape: []"
        raise DiagnosticError("missing-field", "a variable needs a shape", hint, key=True)
    if dtype.kind == "handle" or dtype.is_reference:
        raise DiagnosticError("dtype-not-allowed", f"a variable cannot hold {dtype}", at=("dtype",))
    is_trainable = entry.trainable is not False and not scope.is_frozen
    variable = Variable(name, dtype, shape, is_trainable, random)
    if scope.is_frozen:
        scope.program.frozen.add(name)
    if shared := _shared(scope.program, variable, site.origin):
        variable = shared
        scope.program.shared_variables.add(shared.name)
    # A loop's body may be compiled again, once the shapes of its arguments have been widened.
    elif scope.body.is_root or name not in scope.program.model.variables:
        device = operands.requested_device(scope, written, site, name)
        with scope.body.waiving(entry.allow or ()):
            create(scope.program, variable, site.origin, device, initial)
    scope.program.declared.pop(name, None)  # so that a copy's variables are always the last
    scope.program.declared[name] = variable.name
    scope.body.copies.setdefault(variable.name, set()).add(scope.prefix)
    value = scope.body.variable(variable, site.origin)
    handle = Value(value.handle, dtypes.RESOURCE)
    return Binding([handle, value], (handle.tensor.node,), {"resource": 0}, main=1)


def _shared(program: Program, wanted: Variable, declared: Origin) -> Variable | None:
    """Returns the variable that `share` puts in this one's place, if any."""
    name, origin = wanted.name, None
    while program.shared:
        owners = (name[:index] for index in range(len(name), 0, -1) if name[index - 1] == "/")
        if (path := next(filter(program.shared.__contains__, owners), None)) is None:
            break
        other, place = program.shared[path]
        name, origin = other + name[len(path) :], origin or place
    if origin is None:
        return None
    found, see = program.model.variables.get(name), (("declared at", declared),)
    if found is None:
        if program.broken:
            raise AlreadyReported
        message = f"there is no variable {quoted(name)} to share as {quoted(wanted.name)}"
        hint = "both must use the same subgraph, with params that give it the same variables"
        raise program.reported(DiagnosticError("unknown-name", message, hint, see=see), origin)
    if (found.dtype, found.dims) != (wanted.dtype, wanted.dims):
        theirs, ours = (f"{v.dtype}{show_dims(v.dims)}" for v in (found, wanted))
        message = f"{quoted(name)} is {theirs}, so it cannot be shared as {ours}"
        mistake = DiagnosticError("shape-mismatch", message, see=see)
        mistake.code = mistake.code if found.dtype is wanted.dtype else "dtype-mismatch"
        raise program.reported(mistake, origin)
    if (name in program.frozen) != (wanted.name in program.frozen):
        message = "two uses share their variables, and only one has `trainable: false`"
        hint = "give it to both; or to learn through only one, put StopGradient after the other"
        raise program.reported(DiagnosticError("conflicting-fields", message, hint), origin)
    return found


def fill_initializer(value: Any) -> Initializer:
    """Fills with a scalar. It uses Fill, so that a variable can be larger than a GraphDef."""

    def initial(assembler: Assembler, variable: Variable) -> TensorId:
        scalar, name = Tensor.of(value, variable.dtype), variable.initial.node
        if not variable.dims:
            return assembler.constant(scalar, name=name)
        dims = Tensor.of(variable.dims, _index_dtype(variable))
        constant = assembler.constant(scalar, name=f"{name}/value")
        return assembler.add("Fill", dims, constant, name=name)

    return initial


def create(
    program: Program, variable: Variable, origin: Origin, device: str, initial: Initializer
) -> None:
    name, dtype = variable.name, variable.dtype
    handle = program.root.assembler(name, origin, device).add(
        "VarHandleOp", name=name, dtype=dtype, shape=Shape(variable.dims), shared_name=name
    )
    assembler = program.root.assembler(variable.initial.node, origin)
    assembler.add("AssignVariableOp", handle, initial(assembler, variable), name=variable.assign)
    assembler.add("ReadVariableOp", handle, name=variable.value.node, dtype=dtype)
    program.model.variables[name] = variable


def _index_dtype(variable: Variable) -> DType:
    count = math.prod(size or 1 for size in variable.dims or ())
    return dtypes.INT32 if count < 2**31 else dtypes.INT64


def _initial_value(
    scope: Scope, entry: sections.Variable, shape: tuple[int, ...] | None, name: str
) -> tuple[DType, tuple[int, ...] | None, Initializer, bool]:
    """Returns the variable's dtype, shape and initializer, and whether that is random."""
    init, dtype = entry.init or "zeros", dtypes.BY_NAME[entry.dtype or "float32"]
    if isinstance(init, tensors.Tensor):
        literal = literals.read_literal(scope, init, name)
        dtype = dtype if entry.dtype else literal.dtype or dtype
        if literal.asset is not None and dtype is dtypes.STRING:
            return dtype, shape or (), _asset_initializer(scope, literal, shape or ()), False
        may_fill = shape is not None and literal.shape is None
        if may_fill and not isinstance(literal.value, list) and not np.ndim(literal.value):
            return dtype, shape, fill_initializer(arrays.convert(literal.value, dtype)), False
        tensor = literals.to_tensor(replace(literal, shape=literal.shape or shape), dtype)
        if shape not in (None, tensor.shape):
            message = f"init has the shape {show_dims(tensor.shape)}, not {show_dims(shape)}"
            raise DiagnosticError("invalid-shape", message)
        return dtype, tensor.shape, lambda a, v: a.constant(tensor, name=v.initial.node), False
    if init in ("zeros", "ones"):
        if dtype is dtypes.STRING and init == "ones":
            raise DiagnosticError("value-does-not-fit", "a string variable cannot start as ones")
        value = b"" if dtype is dtypes.STRING else int(init == "ones")
        return dtype, shape, fill_initializer(value), False
    if isinstance(init, str):
        random = sections.read_init({init: True})
    else:
        random = scope.params.resolve(init, name)
    return dtype, shape, _random(random, dtype, shape or (), name), True


def _asset_initializer(scope: Scope, literal: Literal, shape: tuple[int, ...]) -> Initializer:
    def initial(assembler: Assembler, variable: Variable) -> TensorId:
        name = variable.initial.node
        path = assembler.constant(literal.value, dtypes.STRING, f"{name}/value" if shape else name)
        literals.note_asset(scope.program.root, path.node, literal)
        return assembler.add("Fill", list(shape), path, name=name) if shape else path

    return initial


def _random(init: RandomInit, dtype: DType, shape: Sequence[int], name: str) -> Initializer:
    kinds = init.distributions()
    if len(kinds) != 1:
        message = f"init needs one distribution, not {len(kinds)}"
        raise DiagnosticError("conflicting-fields", message)
    kind, (fan_in, fan_out) = kinds[0], _fans(shape)
    if isinstance(init.fans, list):
        fan_in, fan_out = (max(0, fan) for fan in init.fans)
        if kind in ("uniform", "normal"):
            message = "fans are only for glorot_uniform and he_normal"
            raise DiagnosticError("conflicting-fields", message, at=("fans",), key=True)
    low, high = (0.0, 0.0)
    if kind == "glorot_uniform":
        high = math.sqrt(6 / max(1, fan_in + fan_out))
        low = -high
    elif kind == "he_normal":
        high = math.sqrt(2 / max(1, fan_in)) / _TRUNCATED_STDDEV
    else:
        low, high = getattr(init, kind)
    is_uniform = kind.endswith("uniform")
    if not (low < high if is_uniform else high >= 0) or not math.isfinite(high - low):
        needs = "low below high" if is_uniform else "a stddev of 0 or more"
        message = f"{kind} needs {needs}, not [{low}, {high}]"
        raise DiagnosticError("invalid-value", message, at=(kind,))
    is_integer = kind == "uniform" and dtype in (dtypes.INT32, dtypes.INT64)
    if not is_integer and (dtype.kind != "float" or dtype.size < 2):
        raise DiagnosticError("dtype-not-allowed", f"{kind} cannot make {dtype} values")
    spread = high - low if is_uniform and not is_integer else high
    bounds = arrays.convert([low, high, spread], dtype)
    seed = Tensor.of([seed_for(name) if init.seed is None else init.seed, 0], dtypes.INT64)

    def initial(assembler: Assembler, variable: Variable) -> TensorId:
        # Stateless ops, so that `init` gives the same values however often it runs.
        dims, result = Tensor.of(shape, _index_dtype(variable)), variable.initial.node
        low, high, scale = map(Tensor.of, bounds)
        if is_integer:
            return assembler.add("StatelessRandomUniformInt", dims, seed, low, high, name=result)
        op = _NORMAL_OPS.get(kind, "StatelessRandomUniform")
        drawn = assembler.add(op, dims, seed, name=f"{result}/random", dtype=dtype)
        scaled = assembler.add("Mul", drawn, scale, name=f"{result}/scaled")
        return assembler.add("AddV2", scaled, low, name=result)

    return initial


def _fans(shape: Sequence[int]) -> tuple[float, float]:
    """Returns fan-in and fan-out: the last two axes, each times a convolution's window."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    window = math.prod(shape[:-2])
    return window * shape[-2], window * shape[-1]


def check_state_names(program: Program) -> None:
    """Reports a node that has a name which `add_state_nodes` needs."""
    model = program.model
    for name in ("init", "save", "restore", "save/path") if model.variables else ("init",):
        if node := model.graph.nodes.get(name):
            message = f"{quoted(name)} is the name of a node that graphdsl adds"
            hint = "rename it. A spec with variables or an init section gets init, save and restore"
            program.fail(DiagnosticError("name-clash", message, hint, key=True), node.origin)


def add_state_nodes(model: Model, origin: Origin) -> None:
    assembler = Assembler(model.graph, "", origin)
    variables = [model.variables[name] for name in sorted(model.variables)]
    initializers = {*(variable.assign for variable in variables), *model.initializers}
    assembler.add("NoOp", name="init", after=sorted(initializers))
    model.init_ops = ["init"]
    if variables:
        _add_save_and_restore(assembler, variables)


def note_trained(model: Model) -> None:
    """Marks the variables that an optimiser's op changes, or that change only around a step."""
    nodes = model.graph.nodes
    steps = [name for name, node in nodes.items() if node.op in ops_with(Trait.OPTIMIZES)]
    if not steps:
        return
    around = upstream(nodes, [*steps, *model.steps])
    around |= upstream(nodes, Uses(nodes).downstream(steps, control=True))
    around -= upstream(nodes, [*model.roots(Purpose.RUN), *model.init_ops]) - {*steps}
    writing = ops_with(Trait.WRITES_STATE)
    for state in find_resources(model.graph, lambda node: node.name in model.variables):
        if any(use.entry in around and use.node.op in writing for use in state.accesses):
            name = state.handle.name
            model.variables[name] = model.variables[name]._replace(trained=True)


def _add_save_and_restore(assembler: Assembler, variables: Sequence[Variable]) -> None:
    add, path = assembler.add, assembler.placeholder(dtypes.STRING, (), "save/path")
    names, slices = [variable.name for variable in variables], [""] * len(variables)
    add("SaveV2", path, names, slices, [variable.value for variable in variables], name="save")
    kinds = [variable.dtype for variable in variables]
    stored = add("RestoreV2", path, names, slices, name="restore/tensors", dtypes=kinds)
    assigns = [f"restore/assign/{name}" for name in names]
    for name, value, assign in zip(names, assembler.outputs(stored), assigns, strict=True):
        add("AssignVariableOp", TensorId(name), value, name=assign, validate_shape=True)
    add("NoOp", name="restore", after=assigns)

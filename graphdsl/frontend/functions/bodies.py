"""Compiling a subgraph as a function, for the arguments that one node passes to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.engine.rejections import report_rejections
from graphdsl.frontend import operands, subgraphs
from graphdsl.frontend.program import (
    AlreadyReported,
    BodyState,
    Definition,
    Operand,
    OperandSite,
    Value,
    VariableValue,
    handle_argument,
)
from graphdsl.frontend.scope import Scope, check_name
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Function, FunctionRef, Node, Result, TensorId
from graphdsl.ir.model import Variable
from graphdsl.ir.names import free_name
from graphdsl.registry.lookup import snapshot_ops


class Parameter(NamedTuple):
    """What a function is passed. One without a name binds by position."""

    name: str | None
    dtype: DType
    dims: Dims
    site: OperandSite
    variable: Variable | None = None
    producer: Node | None = None


class Callee(NamedTuple):
    """A function attribute as it is written."""

    definition: Definition
    fields: dict[str, Any]
    site: OperandSite


def read_callee(scope: Scope, written: Any, site: OperandSite) -> Callee:
    owner = scope.full_path(site.name)
    with scope.program.reporting(site.origin):
        name = written if isinstance(written, str) else scope.params.field(written, "use", owner)
        fields = {} if isinstance(written, str) else written.model_extra
        return Callee(subgraphs.find(scope, name), fields, site)


class Body:
    """A function being built. DiagnosticErrors are reported, and AlreadyReported is raised."""

    def __init__(self, caller: Scope, target: Callee, parameters: Sequence[Parameter]) -> None:
        self.caller, self.target, self.site = caller, target, target.site
        self.state = BodyState(caller.program, replace(caller.body.graph, nodes={}))
        self.args: list[Value | VariableValue] = []
        self.results: list[Value] = []
        with caller.program.reporting(self.site.origin):
            self.outputs = self._compile(parameters)

    def _compile(self, parameters: Sequence[Parameter]) -> dict[str, tuple[Operand, OperandSite]]:
        definition = self.target.definition
        names = self._bound_names(parameters)
        stray, params = subgraphs.split_fields(definition, self.target.fields, set(names))
        for key in stray:
            hint = "pass it in the node's own arguments"
            raise DiagnosticError(
                "unknown-field",
                f"{quoted(key)} is an input, not a param",
                hint,
                at=(key,),
                key=True,
            )
        values = subgraphs.param_values(self.caller, params, self.caller.full_path(self.site.name))
        scope = subgraphs.open_copy(self.caller, definition, values, self.site, self.state)
        given = {}
        for index, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
            label = name or free_name(f"argument_{index}", scope.sections)
            check_name(label)
            self.args.append(self._argument(label, parameter))
            if name is not None:
                given[name] = (self.args[-1], parameter.site)
        return subgraphs.fill(scope, given)

    def _bound_names(self, parameters: Sequence[Parameter]) -> list[str | None]:
        """The input that each parameter gives, if the function declares one for it."""
        declared = self.target.definition.spec.inputs
        named = {parameter.name for parameter in parameters}
        free = [name for name in declared if name not in named]
        if (count := sum(parameter.name is None for parameter in parameters)) > len(free):
            subject = quoted(self.target.definition.name)
            message = f"{subject} gets {count} arguments by position, but takes {len(free)}"
            raise DiagnosticError("wrong-count", message)
        positional = iter(free)
        return [
            next(positional) if p.name is None else p.name if p.name in declared else None
            for p in parameters
        ]

    def _argument(self, name: str, parameter: Parameter) -> Value | VariableValue:
        if parameter.variable is not None:
            self.state.add(handle_argument(name, parameter.variable, parameter.site.origin))
            return VariableValue(TensorId(name), parameter.variable)
        if parameter.producer is not None:
            self.state.producers[name] = parameter.producer
        assembler = self.state.assembler("", parameter.site.origin)
        return Value(assembler.placeholder(parameter.dtype, parameter.dims, name), parameter.dtype)

    def add_result(self, operand: Operand, site: OperandSite, dtype: DType | None = None) -> Value:
        self.results.append(operands.materialize(self.state, operand, site, dtype))
        return self.results[-1]

    def check(self) -> list[Dims]:
        """Has TensorFlow check the body, and returns the shape of each result."""
        program = self.state.program
        subgraphs.finish_body(self.state)
        if program.stale:
            return [None] * len(self.results)
        if report_rejections(self.state.inference, program.report, partial=program.broken):
            program.broken = True
            raise AlreadyReported
        return [self.state.inference.shape(result.tensor) for result in self.results]

    def finish(
        self, captured: Sequence[Variable], labels: Sequence[str], returns_captured: bool = False
    ) -> FunctionRef:
        """Adds the function to the library. It takes the captured variables after the rest."""
        state, program = self.state, self.state.program
        handles = [state.variable(variable, self.site.origin).handle for variable in captured]
        args = [value[0].node for value in self.args] + [handle.node for handle in handles]
        results = self.results + [
            Value(handle, dtypes.RESOURCE) for handle in handles if returns_captured
        ]
        names: list[str] = []
        for label in (*labels, *["variable"] * (len(results) - len(labels))):
            names.append(free_name(re.sub(r"[^a-z0-9]", "_", f"out_{label}".lower()), args, names))
        stateful = [
            name
            for name, node in state.graph.nodes.items()
            if registry.is_stateful(node, state.graph)
        ]
        path = self.caller.full_path(self.site.name)
        if path not in program.function_names:
            stem = re.sub(r"[^A-Za-z0-9]", "_", path)
            stem = stem if stem[0].isalpha() else f"f_{stem}"
            program.function_names[path] = free_name(stem, state.graph.functions, snapshot_ops())
        name = program.function_names[path]
        state.graph.functions[name] = Function(
            name,
            args,
            state.graph.nodes,
            [
                Result(label, value.dtype.base, value.tensor)
                for label, value in zip(names, results, strict=True)
            ],
            # TensorFlow skips a stateful node in a function unless it is listed here.
            {node: node for node in stateful},
            stateful=bool(stateful),
        )
        return FunctionRef(name)


def captured_by(bodies: Sequence[Body]) -> list[Variable]:
    """The variables that are declared inside any of the functions."""
    names = sorted({name for body in bodies for name in body.state.captured})
    return [bodies[0].state.program.model.variables[name] for name in names]

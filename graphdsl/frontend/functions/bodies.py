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
    Located,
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
    """One argument that a function is passed. One without a name binds by position."""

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
    with scope.program.reporting(site.origin):
        name = subgraphs.name_of(scope, written, scope.full_path(site.name))
        fields = {} if isinstance(written, str) else written.model_extra
        return Callee(subgraphs.find(scope, name), fields, site)


class Body:
    """A function being built. Errors are reported here, and raised as AlreadyReported."""

    def __init__(self, caller: Scope, target: Callee, parameters: Sequence[Parameter]) -> None:
        self.caller, self.target, self.site = caller, target, target.site
        self.state = BodyState(caller.program, replace(caller.body.graph, nodes={}))
        self.args: list[Value | VariableValue] = []
        self.results: list[Value] = []
        with caller.program.reporting(self.site.origin):
            self.outputs = self._compile(parameters)

    def _compile(self, parameters: Sequence[Parameter]) -> dict[str, Located]:
        definition = self.target.definition
        names = self._input_names(parameters)
        stray, params = subgraphs.split_fields(definition, self.target.fields, set(names))
        for key in stray:
            message = f"{quoted(key)} is an input, not a param"
            hint = "pass it in the node's own arguments"
            raise DiagnosticError("unknown-field", message, hint, at=(key,), key=True)
        scope = subgraphs.open_copy(self.caller, definition, params, self.site, self.state)
        given = {}
        for index, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
            label = name or free_name(f"argument_{index}", scope.sections)
            check_name(label)
            self.args.append(self._argument(label, parameter))
            if name is not None:
                given[name] = (self.args[-1], parameter.site)
        return subgraphs.fill(scope, given)

    def _input_names(self, parameters: Sequence[Parameter]) -> list[str | None]:
        """Returns the input that each parameter binds to, or None if the function has none."""
        declared = self.target.definition.spec.inputs
        named = {parameter.name for parameter in parameters}
        free = [name for name in declared if name not in named]
        if (count := sum(parameter.name is None for parameter in parameters)) > len(free):
            subject = quoted(self.target.definition.name)
            message = f"{subject} gets {count} arguments by position, but takes {len(free)}"
            raise DiagnosticError("wrong-count", message)
        positional = iter(free)
        names = [next(positional) if p.name is None else p.name for p in parameters]
        return [name if name in declared else None for name in names]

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
        graph, values = self.state.graph, list(self.results)
        handles = [self.state.variable(variable, self.site.origin).handle for variable in captured]
        args = [value[0].node for value in self.args] + [handle.node for handle in handles]
        if returns_captured:
            values += [Value(handle, dtypes.RESOURCE) for handle in handles]
        results: dict[str, Result] = {}
        padding = ["variable"] * (len(values) - len(labels))
        for label, value in zip([*labels, *padding], values, strict=True):
            key = free_name(re.sub(r"[^a-z0-9]", "_", f"out_{label}".lower()), args, results)
            results[key] = Result(key, value.dtype.base, value.tensor)
        # TensorFlow skips a stateful node in a function unless it is a control output.
        control = {n: n for n, node in graph.nodes.items() if registry.is_stateful(node, graph)}
        name = self._function_name()
        graph.functions[name] = Function(
            name, args, graph.nodes, list(results.values()), control, stateful=bool(control)
        )
        return FunctionRef(name)

    def _function_name(self) -> str:
        names, path = self.state.program.function_names, self.caller.full_path(self.site.name)
        if path not in names:
            stem = re.sub(r"[^A-Za-z0-9]", "_", path)
            stem = stem if stem[0].isalpha() else f"f_{stem}"
            names[path] = free_name(stem, self.state.graph.functions, snapshot_ops())
        return names[path]


def captured_by(bodies: Sequence[Body]) -> list[Variable]:
    """Returns the variables that are declared inside any of the functions."""
    names = sorted({name for body in bodies for name in body.state.captured})
    return [bodies[0].state.program.model.variables[name] for name in names]

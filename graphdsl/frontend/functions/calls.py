"""Nodes whose attributes name functions: loops, branches, calls and the dataset ops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend import inputs, operands, outputs
from graphdsl.frontend.dtype_inference import Given
from graphdsl.frontend.functions.bodies import Callee, Parameter, read_callee
from graphdsl.frontend.program import (
    AlreadyReported,
    Binding,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import Scope
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Attrs, Dims, FunctionRef, Shape, TensorId
from graphdsl.ir.model import Variable
from graphdsl.registry.traits import LOOP_OPS
from graphdsl.schema import nodes, scalars

Argument = tuple[str | None, Operand, OperandSite]


class Call:
    """A node with function attributes, while its functions are compiled."""

    def __init__(self, scope: Scope, node: nodes.Op, site: OperandSite, attrs: Attrs) -> None:
        self.scope, self.node, self.site, self.attrs = scope, node, site, attrs
        self.op = op = registry.get(node.op)
        self.inputs: dict[str, TensorId] = {}  # the node's inputs that are not arguments
        self.given: list[Given] = []
        self.names: dict[str, int] = {}  # of the node's outputs
        self.variables: dict[int, Variable] = {}  # the outputs that are variables' handles
        self.ordered = True
        self.callees: dict[str, list[Callee]] = {}
        self.arguments: dict[str, list[Argument]] = {}
        functions = [name for name, attr in op.attrs.items() if "func" in attr.kind]
        for name in functions:
            with suppress(AlreadyReported):
                self.callees[name] = self._read_callees(name)
        lists = [arg.name for arg in op.inputs if arg.types_attr]
        for name in lists:
            with suppress(AlreadyReported):
                self.arguments[name] = self._read_arguments(name)
        if len(self.callees) < len(functions) or len(self.arguments) < len(lists):
            raise AlreadyReported

    def _read_callees(self, name: str) -> list[Callee]:
        written = self.scope.params.field(self.node, name, self.scope.full_path(self.site.name))
        site = self.site.inner(name)
        if not isinstance(written, list):
            return [] if written is None else [read_callee(self.scope, written, site)]
        return [read_callee(self.scope, item, site.inner(i)) for i, item in enumerate(written)]

    def _read_arguments(self, name: str) -> list[Argument]:
        scope, written, site = self.scope, getattr(self.node, name), self.site.inner(name)
        if not isinstance(written, dict):
            items = [] if written is None else operands.read_list(scope, written, site)
            return [(None, operand, place) for operand, place in items]
        found: list[Argument] = []
        for key in sorted(written):
            place = site.inner(key)
            with scope.program.reporting(place.origin, go_on=True):
                if not key.isascii() or not key.replace("-", "_").replace("/", "_").isidentifier():
                    message = f"an argument cannot be called {quoted(key)}"
                    raise DiagnosticError("invalid-name", message, key=True)
                found.append((key, operands.read_one(scope, written[key], place), place))
        if len(found) < len(written):
            raise AlreadyReported
        return found

    def pass_on(
        self, field: str, callees: Sequence[Callee], first: int = 0, by_value: Any = ()
    ) -> list[Parameter]:
        """Makes the tensors of one input, as the functions' parameters from position `first` on.

        A variable goes as its handle, unless its name or position is in `by_value`.
        """
        body, parameters = self.scope.body, []
        arg = next(arg for arg in self.op.inputs if arg.name == field)
        written = self.attrs.get(arg.types_attr, ())
        for index, (name, operand, site) in enumerate(self.arguments[field]):
            is_written = index < len(written)
            dtype = written[index] if is_written else _declared_dtype(callees, name, first + index)
            key = index if name is None else name
            if isinstance(operand, VariableValue) and key not in by_value:
                value, variable = Value(operand.handle, dtypes.RESOURCE), operand.variable
            else:
                value, variable = operands.materialize(body, operand, site, dtype), None
            dims = body.shape(value)
            producer = body.producer(value.tensor) if value.dtype.kind == "handle" else None
            parameters.append(Parameter(name, value.dtype.base, dims, site, variable, producer))
            self.given.append(Given(arg, value, site.origin.path[len(self.site.origin.path) :]))
        self.ordered &= all(parameter.name is None for parameter in parameters)
        return parameters

    def capture(self, field: str | None, variables: Sequence[Variable]) -> None:
        """Passes on the variables that the functions declare."""
        arg = next((arg for arg in self.op.inputs if arg.name == field), None)
        for variable in variables:
            if arg is None:
                message = f"this function of {self.op.name} cannot have variables"
                raise DiagnosticError("unsupported", message)
            handle = self.scope.body.variable(variable, self.site.origin).handle
            self.given.append(Given(arg, Value(handle, dtypes.RESOURCE), ()))

    def set_functions(self, name: str, refs: Sequence[FunctionRef]) -> None:
        if refs:
            self.attrs[name] = tuple(refs) if self.op.attrs[name].kind != "func" else refs[0]

    def set_dtypes(self, name: str, kinds: Sequence[DType]) -> None:
        """Sets an attribute that follows from the functions' results, or checks a written one."""
        if name in self.op.attrs and self.attrs.setdefault(name, tuple(kinds)) != tuple(kinds):
            message = f"{name} is {list(self.attrs[name])}, but the function gives {list(kinds)}"
            raise DiagnosticError("dtype-mismatch", message, f"leave {name} out", at=(name,))

    def set_shapes(self, shapes: Sequence[Dims]) -> None:
        name = "output_shapes" if "output_shapes" in self.op.attrs else "_output_shapes"
        if not self.attrs.get(name) or (name == "output_shapes" and self.op.name in LOOP_OPS):
            self.attrs[name] = tuple(map(Shape, shapes))
        elif len(self.attrs[name]) != len(shapes):
            raise scalars.wrong(f"{len(shapes)} shapes", f"{len(self.attrs[name])}").under(name)

    def binding(self, name: str, values: Sequence[Value]) -> Binding:
        if not self.names:
            return Binding(values, (name,))
        tensors: list[Operand] = list(values)
        for port, variable in self.variables.items():
            tensors[port] = VariableValue(values[port].tensor, variable)
        names: dict[str, int | range] = {**self.op.output_ports(self.attrs), **self.names}
        main = 0 if self.ordered or len(self.names) == 1 else self.names.get("x")
        outputs.note_aliases(self.scope, name, tensors, self.names, None)
        return Binding(tensors, (name,), names, main)


def _declared_dtype(callees: Sequence[Callee], name: str | None, position: int) -> DType | None:
    """Returns the dtype that a function declares for an argument, which a literal then takes."""
    for callee in callees:
        declared = callee.definition.spec.inputs
        entry = declared.get(name) if name else next(iter(list(declared.values())[position:]), None)
        if dtype := inputs.declared_dtype(entry):
            return dtype
    return None

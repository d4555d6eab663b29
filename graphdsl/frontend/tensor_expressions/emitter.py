"""Making the nodes of an expression from its terms, and choosing their dtypes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphdsl.diagnostics import DiagnosticError, Origin, quoted
from graphdsl.frontend import literals, op_nodes, operands
from graphdsl.frontend.program import (
    FAILURES,
    Binding,
    Literal,
    Operand,
    OperandSite,
    Stack,
    Value,
)
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import bounds
from graphdsl.frontend.tensor_expressions.terms import (
    OPERANDS,
    Flexible,
    ParamText,
    Pending,
    Term,
    beside,
    described,
    is_constant,
    is_number,
    is_static,
)
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, show_dims
from graphdsl.ir.names import NameGenerator
from graphdsl.schema import nodes, scalars, tensors


class Emitter:
    """Adds the nodes of one expression, under its name."""

    def __init__(self, scope: Scope, site: OperandSite) -> None:
        self.scope, self.site = scope, site
        self.origin, self.subject = site.origin, ""  # of the part that is being evaluated
        self.reserved: set[str] = set()  # names under the entry's own that are not free
        self._names = NameGenerator(self.reserved, scope.body.graph.nodes, _Entries(scope))

    @contextmanager
    def working_on(self, origin: Origin, subject: str) -> Iterator[None]:
        """Gives the block's nodes and errors this origin."""
        outer, self.origin, self.subject = (self.origin, self.subject), origin, subject
        try:
            yield
        except FAILURES as error:
            raise self.scope.program.reported(error, origin) from None
        finally:
            self.origin, self.subject = outer

    def op(self, name: str, /, *inputs: Term, **attrs: Any) -> Pending:
        fields = {key: v.name if isinstance(v, DType) else v for key, v in attrs.items()}
        for (field, arg, _), term in zip(op_nodes.plan_of(name).inputs, inputs, strict=True):
            fields[field] = list(map(self.input, term)) if arg.is_list else self.input(term)
        return Pending(nodes.read_node({"op": name, **fields}), name, self.origin, self.subject)

    def flexibly(self, make: Callable[[DType], Term], is_float: bool, **facts: Any) -> Flexible:
        """Returns a Flexible whose nodes and errors will belong to the current part."""
        origin, subject = self.origin, self.subject

        def make_here(dtype: DType) -> Term:
            with self.working_on(origin, subject):
                return make(dtype)

        return Flexible(make_here, is_float, **facts)

    def is_reference(self, term: Term) -> bool:
        return isinstance(term, ParamText) and bool(self.scope.owners(term))

    def input(self, term: Term) -> nodes.Resolved:
        return nodes.Resolved(self.operand(term))

    def add(self, pending: Pending, name: str | None = None) -> Binding:
        if pending.binding is None:
            name = name or self._names.fresh(f"{self.site.name}/{pending.stem}")
            site = OperandSite(name, pending.origin, self.site.context)
            try:
                pending.binding = op_nodes.add_node(self.scope, pending.node, site)
            except (DiagnosticError, scalars.DiagnosticErrors) as error:
                first = _reworded(scalars.mistakes_in(error)[0], pending.subject)
                raise self.scope.program.reported(first, pending.origin) from None
        return pending.binding

    def settle(self, term: Term) -> Term:
        """Adds a pending node now, so that nodes are numbered in the order of their writing."""
        if isinstance(term, Pending) and term.transposes is None:
            self.add(term)
        return term

    def operand(self, term: Term, dtype: DType | None = None) -> Operand:
        """Returns the term as a node's input. One that has no dtype of its own takes `dtype`."""
        if isinstance(term, OPERANDS):
            return term
        if isinstance(term, Pending):
            return self._main_output(term)
        if isinstance(term, ParamText):
            return self.operand(self._referent(term), dtype)
        if isinstance(term, Flexible):
            return self.operand(self._computed(term, dtype))
        if isinstance(term, dict) and is_static(list(term.values())):
            return literals.read_literal(self.scope, tensors.read_tensor(term), self.site.name)
        if isinstance(term, list) and not is_constant(term):
            dtype = self.common_dtype(term) or dtype
            if dtype is None and any(map(self.is_float, term)):
                dtype = dtypes.FLOAT32
            items = [self.operand(item, dtype) for item in term]
            return Stack(items, next((item.dtype.base for item in items if item.dtype), None))
        if not is_constant(term):
            raise DiagnosticError("wrong-type", f"expected a tensor, found {described(term)}")
        return Literal(term if dtype is None else beside(term, dtype))

    def dtype(self, term: Term) -> DType | None:
        """Returns the term's dtype, or None if it takes that of the tensor beside it."""
        if isinstance(term, list):
            return self.common_dtype(term)
        if isinstance(term, Flexible) or is_number(term):
            return None
        found = self.operand(term).dtype
        return found and found.base

    def own_dtype(self, term: Term) -> DType:
        """Returns the dtype that the term has when nothing is beside it."""
        if isinstance(term, Flexible):
            return dtypes.FLOAT32 if term.is_float else dtypes.INT32
        return operands.own_dtype(self.scope.body, self.operand(term))

    def is_float(self, term: Term) -> bool:
        return self.own_dtype(term).kind == "float"

    def common_dtype(self, terms: list[Term]) -> DType | None:
        found = list(dict.fromkeys(filter(None, map(self.dtype, terms))))
        if len(found) > 1:
            wide = max(found[:2], key=lambda d: (d.kind in ("float", "complex"), d.size))
            narrow = found[found[0] is wide]
            message = f"{self.subject or 'this'} needs one dtype, but has {found[0]} and {found[1]}"
            hint = f"convert the {narrow} one with astype(..., {wide})"
            raise DiagnosticError("dtype-mismatch", message, hint)
        return found[0] if found else None

    def alike(self, *terms: Term, floats: bool = False) -> list[Operand]:
        """Returns operands that will have one dtype: with `floats`, a float if none has any."""
        others = [term for term in terms if not isinstance(term, ParamText)]
        if len(others) < len(terms) and dtypes.STRING in map(self.own_dtype, others):
            terms = tuple("".join(t) if isinstance(t, ParamText) else t for t in terms)
        dtype = self.common_dtype(list(terms))
        if dtype is not None:
            return [self.operand(term, dtype) for term in terms]
        if floats or any(isinstance(term, Flexible) for term in terms):
            kinds = [self.own_dtype(term) for term in terms]
            dtype = next((d for d in kinds if d.kind in ("float", "complex")), None)
            dtype = dtype or (dtypes.FLOAT32 if floats else None)
        return [self.typed(term, dtype) if dtype else self.operand(term) for term in terms]

    def floats(self, term: Term) -> Operand:
        """Returns the operand, which must be of a float dtype."""
        (found,) = self.alike(term, floats=True)
        if not self.is_float(found):
            message = f"{self.subject} does not take {self.own_dtype(found)}"
            hint = "convert it with astype(..., float32)"
            raise DiagnosticError("dtype-not-allowed", message, hint, at=("x",))
        return found

    def typed(self, term: Term, dtype: DType) -> Operand:
        """Returns an operand that has a dtype: its own, or else this one."""
        found = self.operand(term, dtype)
        if isinstance(found, Literal) and found.declared and not found.dtype:
            return operands.materialize(self.scope.body, found, OperandSite("", self.origin), dtype)
        if isinstance(found, Literal):
            found = Literal(found.value, found.dtype or dtype, found.shape, asset=found.asset)
        return found._replace(dtype=found.dtype or dtype) if isinstance(found, Stack) else found

    def cast(self, term: Term, dtype: DType) -> Term:
        if isinstance(term, Flexible) and dtype.kind in ("float", "complex"):
            return self._computed(term, dtype)
        if isinstance(term, Flexible) and dtype.kind == "int" and not term.is_float:
            return self._converted(term, dtype)
        source = self.own_dtype(term)
        if self.dtype(term) is None and source.kind != "string" and dtype.kind != "bool":
            keeps_value = dtype.kind != "int" or source.kind != "float"
            source = dtype if keeps_value and source.kind != "bool" else source
        found = term if self.dtype(term) else self.typed(term, source)
        return found if self.dtype(found) is dtype else self.op("Cast", found, DstT=dtype)

    def dims(self, term: Term) -> Dims:
        if isinstance(term, Flexible) and term.is_scalar:
            return ()
        found = self.operand(term)
        if isinstance(found, Literal):
            arrays.natural_dtype(found.value)  # refuses rows that differ in length
            return np.shape(found.value) if found.shape is None else found.shape
        if isinstance(found, Stack):
            inner = self.dims(found.items[0])
            return None if inner is None else (len(found.items), *inner)
        return self.scope.body.shape(found)

    def shown_shape(self, term: Term) -> str:
        found = self.operand(term)
        is_node = isinstance(found, Value)
        return show_dims(self.scope.body.named_shape(found) if is_node else self.dims(found))  # type: ignore[arg-type]

    def rank(self, term: Term) -> int:
        dims = self.dims(term)
        if dims is None:
            message = f"{self.subject} needs the rank of this tensor, which is not known"
            hint = "give the input a shape, or state it with EnsureShape(x, shape=[None, 4])"
            raise DiagnosticError("runtime-size", message, hint)
        return len(dims)

    def shape(self, term: Term) -> Term:
        """Returns a list of sizes or, if the rank is not known, a vector."""
        dims, whole = self.dims(term), self.op("Shape", term)
        if dims is None:
            return Flexible(lambda _: whole, is_shape=True)
        return [self._size(whole, axis) if n is None else n for axis, n in enumerate(dims)]

    def size(self, term: Term, axis: int) -> Term:
        shape = self.shape(term)
        return shape[axis] if isinstance(shape, list) else self._size(shape, axis)

    def _size(self, shape: Term, axis: int) -> Flexible:
        ends = ([axis], [axis + 1], [1])
        return Flexible(
            lambda _: self.op("StridedSlice", shape, *ends, shrink_axis_mask=1), is_scalar=True
        )

    def _computed(self, term: Flexible, dtype: DType | None) -> Term:
        own = self.own_dtype(term)
        if dtype is not None and dtype.kind not in ("float", "complex", own.kind):
            message = f"this is made of sizes and numbers, and cannot be {dtype}"
            hint = f"convert the tensor beside it with astype(..., {own})"
            raise DiagnosticError("dtype-mismatch", message, hint)
        is_other = dtype is not None and dtype.kind == "int" and dtype is not own
        if dtype and is_other and not bounds.fit(term.bounds, dtype):
            message = f"this is made of sizes and numbers, and may not fit {dtype}"
            hint = f"convert the tensor beside it with astype(..., int64), or this to {dtype}"
            raise DiagnosticError("dtype-mismatch", message, hint)
        return self._converted(term, dtype or own)

    def _converted(self, term: Flexible, dtype: DType) -> Term:
        """Computes the term in a dtype that is wide enough, and only then converts it."""
        own = self.own_dtype(term)
        if term.is_float and dtype in (dtypes.FLOAT64, dtypes.COMPLEX128):
            own = dtypes.FLOAT64
        elif not term.is_float and dtype is not own and not bounds.fit(term.bounds, own):
            own = dtypes.INT64
        found = term.make(own)
        is_right = dtype is own is self.own_dtype(term) or self.own_dtype(found) is dtype
        return found if is_right else self.op("Cast", found, DstT=dtype)

    def _referent(self, text: str) -> Term:
        owners = self.scope.owners(text)
        if not owners or not all(name in self.scope.bindings for name in owners):
            hint = "text from $ is a reference here; for the text itself, write str($name)"
            raise DiagnosticError("unknown-name", f"nothing is called {quoted(text)}", hint)
        return self.scope.tensor(text)

    def _main_output(self, pending: Pending) -> Operand:
        binding = self.add(pending)
        if not binding.tensors or binding.main is None:
            names = ", ".join(f".{name}" for name in self.scope.named_outputs(binding))
            message = f"{pending.stem} has {'several outputs' if binding.tensors else 'no output'}"
            hint = f"name one: {names}" if binding.tensors else "give it an entry of its own"
            mistake = DiagnosticError("unknown-output", message, hint)
            raise self.scope.program.reported(mistake, pending.origin)
        return binding.tensors[binding.main]


class _Entries:
    """The full names of a scope's entries, which may not have their nodes yet."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __contains__(self, name: Any) -> bool:
        return name[len(self._scope.prefix) :] in self._scope.sections


def _reworded(mistake: DiagnosticError, subject: str | None) -> DiagnosticError:
    """Puts a node's error in the words of the expression that needs the node."""
    if cast := re.fullmatch(r"convert it with \{op: Cast.*DstT: (\w+)\}", mistake.hint or ""):
        mistake.hint = f"convert it with astype(..., {cast[1]})"
    if subject and mistake.code == "dtype-not-allowed" and mistake.message.endswith(" string"):
        mistake.message = f"{subject} does not take string"
        mistake.hint = "strings have ==, != and +; the op StringToNumber reads a number from one"
    elif subject and mistake.code == "dtype-not-allowed":
        taken = (mistake.hint or "").removeprefix("it takes ").split(", ")
        mistake.message = f"{subject} does not take {mistake.message.rpartition(' ')[2]}"
        mistake.hint = (
            f"convert it with astype(..., {'float32' if 'float32' in taken else taken[0]})"
        )
    return mistake

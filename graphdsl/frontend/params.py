"""What `$name` means in one copy of a spec: its params, its named dimensions and the built-ins."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from graphdsl.diagnostics import DiagnosticError, Origin, quoted, suggest
from graphdsl.frontend import expressions
from graphdsl.frontend.program import FAILURES, AlreadyReported, Program, Value, under
from graphdsl.schema import scalars
from graphdsl.schema.base import Part, reader_of
from graphdsl.schema.scalars import DiagnosticErrors, Verbatim, is_expression
from graphdsl.schema.spec import Unreadable
from graphdsl.support import limits

P = TypeVar("P", bound=Part)

_FAILED, _PENDING = object(), object()


class RuntimeSize:
    """A named dimension whose size is not known at build time. Only an input can take one."""

    def __init__(self, name: str, read: Callable[[], Value], body: object) -> None:
        self.name, self.read, self.body = name, read, body

    def refuse(self, *_: object) -> NoReturn:
        hint = (
            f"${self.name} can be a node's input, or stand in an expression outside $(...), as in "
            f"zeros([2 * ${self.name}, 4]). In a loop, no size that the body changes is known"
        )
        message = f"the size of {quoted(self.name)} is not known at build time"
        raise DiagnosticError("runtime-size", message, hint)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = refuse
    __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __bool__ = __index__ = refuse
    __hash__ = object.__hash__


def seed_for(name: str) -> int:
    """Returns the seed for a node's name: never 0, which many ops take to mean a random seed."""
    return zlib.crc32(name.encode()) % (2**31 - 1) + 1


class Params:
    def __init__(
        self,
        program: Program,
        declared: Mapping[str, Any],
        given: Mapping[str, Any],
        origin: Origin,
        owner: str,
        training: bool,
    ) -> None:
        self._program, self._declared, self._origin = program, declared, origin
        self._owner, self._training = owner, training
        self._depth = 0
        self.values: dict[str, Any] = dict(given)
        self.given = given.keys()
        self.used: set[str] = set()
        self.incomplete = False  # an input has an error, so its dimensions are missing

    def knows(self, name: str) -> bool:
        return name in self.values or name in self._declared

    def check_all(self) -> None:
        """Evaluates the params that nothing has used, to report their errors."""
        for name in self._declared:
            if name not in self.values:
                self._evaluate_param(name)

    def training(self) -> bool:
        return bool(scalars.read_bool(self.fixed(self.look_up("training", ""))))

    def look_up(self, name: str, owner: str) -> Any:
        """Returns the value of `$name`. `$seed` follows from `owner`, the asking node's name."""
        self.used.add(name)
        if name not in self.values and name in self._declared:
            self._evaluate_param(name)
        if name in self.values:
            value = self.values[name]
            if value is _FAILED:
                raise AlreadyReported
            if value is _PENDING:
                pending = [key for key, other in self.values.items() if other is _PENDING]
                chain = " -> ".join([*pending[pending.index(name) :], name])
                message = f"the param {quoted(name)} depends on itself: {chain}"
                raise DiagnosticError("cycle", message)
            if isinstance(value, DiagnosticError):
                raise DiagnosticError(value.code, value.message, value.hint)
            return value
        if name == "seed":
            return seed_for(owner)
        if name == "training":
            return self._training
        if self.incomplete:
            raise AlreadyReported
        hint = suggest(name, dict.fromkeys([*self._declared, *self.values]), "params")
        hint = "$index is known only under `repeat`" if name == "index" else hint
        message = f"there is no param or dimension called {quoted(name)}"
        raise DiagnosticError("unknown-param", message, hint or "declare it under `params`")

    def peek(self, name: str) -> Any:
        """Returns a dimension's size, without counting that as a use of the input that has it."""
        return self.look_up(name, self._owner) if name in self._declared else self.values[name]

    def _evaluate_param(self, name: str) -> None:
        written, self.values[name] = self._declared[name], _PENDING
        self._depth += 1
        try:
            if self._depth > limits.NESTING:
                message = f"params refer to later ones more than {limits.NESTING} deep"
                raise DiagnosticError("limit", message)
            if isinstance(written, Unreadable):
                raise AlreadyReported
            if written is None:
                message = f"the param {quoted(name)} has no value"
                hint = f"give one with --set {name}=VALUE"
                raise DiagnosticError("missing-param", message, hint, key=True)
            value = self.substitute(written, self._owner)
            # Lists of params that are lists of params could otherwise double at every step.
            self.values[name] = value if value is written else expressions.bounded(value)
        except FAILURES as error:
            self.values[name] = _FAILED
            self._program.fail(error, self._origin.at("params", name))
        finally:
            self._depth -= 1

    def substitute(self, value: Any, owner: str) -> Any:
        """Returns the value with its expressions evaluated: the same object if it has none."""
        if isinstance(value, str):
            if not is_expression(value):
                return value
            if value[1:2] == "$":
                return Verbatim(value[1:])
            self._program.reads_training |= "training" in value
            return _verbatim(expressions.evaluate(value, lambda name: self.look_up(name, owner)))
        if not has_expression(value):
            return value
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        items = scalars.read_each(lambda item: self.substitute(item, owner), steps)
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items

    def fixed(self, value: Any) -> Any:
        """Returns the value, unless it holds a size that is known only at run time."""
        if isinstance(value, RuntimeSize):
            value.refuse()
        if isinstance(value, list | dict):
            steps = value.items() if isinstance(value, dict) else enumerate(value)
            scalars.read_each(self.fixed, steps)
        return value

    def static(self, value: Any, owner: str) -> Any:
        """Evaluates a value that must be known at build time."""
        return self.fixed(self.substitute(value, owner))

    def is_wanted(self, part: Any, owner: str) -> bool:
        """True if a node or a variable has no `when`, or one that holds."""
        with under("when"):
            return part.when is None or holds(self.static(part.when, owner))

    def field(self, part: Part, name: str, owner: str) -> Any:
        """Returns a field's value with its expressions evaluated, validated as if written so."""
        value = getattr(part, name)
        if not has_expression(value):
            return value
        try:
            return reader_of(type(part), name)(self.static(value, owner))
        except (DiagnosticError, DiagnosticErrors) as error:
            alias = type(part).__pydantic_fields__[name].validation_alias
            spellings = tuple(getattr(alias, "choices", [name]))
            raise DiagnosticErrors(scalars.mistakes_in(error, spellings)) from None

    def resolve(self, part: P, owner: str, skip: tuple[str, ...] = ()) -> P:
        """Returns the part with the expressions in its own fields evaluated."""
        names = [n for n, value in part.__dict__.items() if n not in skip and has_expression(value)]
        values, mistakes = {}, []
        for name in names:
            try:
                values[name] = self.field(part, name, owner)
            except DiagnosticErrors as error:
                mistakes += error.mistakes
        if mistakes:
            raise DiagnosticErrors(mistakes)
        return part.model_copy(update=values) if values else part


def holds(condition: Any) -> bool:
    """True if a condition holds. Text must be a word for true or false; the rest is as Python."""
    return bool(scalars.read_condition(condition) if isinstance(condition, str) else condition)


def has_expression(value: Any) -> bool:
    kind = type(value)
    if kind is list or kind is dict:
        return any(map(has_expression, value if kind is list else value.values()))
    return kind is str and value[:1] == "$"


def _verbatim(value: Any) -> Any:
    if not has_expression(value):
        return value
    if isinstance(value, dict):
        return {key: _verbatim(item) for key, item in value.items()}
    return Verbatim(value) if isinstance(value, str) else [_verbatim(item) for item in value]

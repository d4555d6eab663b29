"""What `$name` means in one copy of a spec: its params, its named dimensions and the built-ins."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from graphdsl.diagnostics import DiagnosticError, Origin, quoted, suggest
from graphdsl.frontend import expressions
from graphdsl.frontend.program import AlreadyReported, Program, Value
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
            f"${self.name} can only be a node's input, or an item of one, as in "
            f"{{op: Fill, dims: [${self.name}, 4], value: 0.0}}. In a loop, no size that the body "
            "changes is known"
        )
        message = f"the size of {quoted(self.name)} is not known at build time"
        raise DiagnosticError("runtime-size", message, hint)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = refuse
    __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __bool__ = __index__ = refuse
    __hash__ = object.__hash__


def seed_for(name: str) -> int:
    """Never 0, which many ops take as a request for a random seed."""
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
        self.used: set[str] = set()
        self.incomplete = False  # an input is broken, so its dimensions are missing

    def knows(self, name: str) -> bool:
        return name in self.values or name in self._declared

    def check_all(self) -> None:
        """Reports the mistakes in params that nothing has used."""
        for name in self._declared:
            if name not in self.values:
                self._work_out(name)

    def training(self) -> bool:
        value = self.look_up("training", "")
        return bool(scalars.read_bool(self.fixed(value)))

    def look_up(self, name: str, owner: str) -> Any:
        """`owner` is the full name of the node that asks, from which `$seed` follows."""
        self.used.add(name)
        if name not in self.values and name in self._declared:
            self._work_out(name)
        if name in self.values:
            value = self.values[name]
            if value is _FAILED:
                raise AlreadyReported
            if value is _PENDING:
                pending = [key for key, other in self.values.items() if other is _PENDING]
                chain = " -> ".join([*pending[pending.index(name) :], name])
                raise DiagnosticError(
                    "cycle", f"the param {quoted(name)} depends on itself: {chain}"
                )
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
        """A dimension's size, without counting that as a use of the input that has it."""
        return self.look_up(name, self._owner) if name in self._declared else self.values[name]

    def _work_out(self, name: str) -> None:
        written, self.values[name] = self._declared[name], _PENDING
        self._depth += 1
        try:
            if self._depth > limits.NESTING:
                raise DiagnosticError(
                    "limit", f"params refer to later ones more than {limits.NESTING} deep"
                )
            if isinstance(written, Unreadable):
                raise AlreadyReported
            if written is None:
                message = f"the param {quoted(name)} has no value"
                raise DiagnosticError(
                    "missing-param", message, f"give one with --set {name}=VALUE", key=True
                )
            value = self.substitute(written, self._owner)
            # Lists of params that are lists of params could otherwise double at every step.
            self.values[name] = value if value is written else expressions.bounded(value)
        except (DiagnosticError, DiagnosticErrors, AlreadyReported) as error:
            self.values[name] = _FAILED
            self._program.fail(error, self._origin.at("params", name))
        finally:
            self._depth -= 1

    def substitute(self, value: Any, owner: str) -> Any:
        """The value with every expression in it worked out: the same object if there is none."""
        if isinstance(value, str):
            if not is_expression(value):
                return value
            if value[1:2] == "$":
                return Verbatim(value[1:])
            return _verbatim(expressions.evaluate(value, lambda name: self.look_up(name, owner)))
        if not has_expression(value):
            return value
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        items = scalars.read_each(lambda item: self.substitute(item, owner), steps)
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items

    def fixed(self, value: Any) -> Any:
        """Refuses a value that holds a size known only at run time."""
        if isinstance(value, RuntimeSize):
            value.refuse()
        if isinstance(value, list | dict):
            scalars.read_each(
                self.fixed, value.items() if isinstance(value, dict) else enumerate(value)
            )
        return value

    def is_wanted(self, part: Any, owner: str) -> bool:
        """Reads the `when` of a node or a variable."""
        try:
            return part.when is None or holds(self.fixed(self.substitute(part.when, owner)))
        except DiagnosticError as mistake:
            raise mistake.under("when") from None

    def field(self, part: Part, name: str, owner: str) -> Any:
        """A field's value with its expressions worked out, and checked as if written so."""
        value = getattr(part, name)
        if not has_expression(value):
            return value
        try:
            return reader_of(type(part), name)(self.fixed(self.substitute(value, owner)))
        except (DiagnosticError, DiagnosticErrors) as error:
            alias = type(part).__pydantic_fields__[name].validation_alias
            raise DiagnosticErrors(
                scalars.mistakes_in(error, tuple(getattr(alias, "choices", [name])))
            ) from None

    def resolve(self, part: P, owner: str, skip: tuple[str, ...] = ()) -> P:
        """The part with the expressions in its own fields worked out."""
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
    """Text must be a word for true or false. Any other value counts as it does in Python."""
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

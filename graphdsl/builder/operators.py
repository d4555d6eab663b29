"""A tensor's handle. Each operator on it adds one step of an expression to its Builder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from graphdsl.builder import formulas
from graphdsl.diagnostics import suggest
from graphdsl.frontend.tensor_expressions.functions import FOREIGN, FUNCTIONS
from graphdsl.frontend.tensor_expressions.names import ATTRIBUTES
from graphdsl.schema import nodes

_LONGEST_IN_PLACE = 400  # text that is used twice at each step would otherwise double

Binary = Callable[[Any, Any], "Output"]


def _binary(stem: str, symbol: str) -> tuple[Binary, Binary]:
    """Returns the methods for a handle on the left, and for one on the right."""
    template = f"{{}} {symbol} {{}}"
    return (
        lambda self, other: step(stem, template, self, other),
        lambda self, other: step(stem, template, other, self),
    )


def _unary(stem: str, template: str) -> Callable[[Any], Output]:
    return lambda self: step(stem, template, self)


class Owner(Protocol):
    """What a handle needs of its Builder."""

    def _defer(self, stem: str, write: Callable[[], str]) -> Callable[[], str]: ...
    def _entry_for(self, value: Any) -> str: ...
    def _type_of(self, reference: str) -> tuple[Any, Any]: ...


class Output(nodes.Referable):
    """One tensor. `name` is the reference that a YAML spec would write."""

    def __init__(self, name: str, owner: Owner | None = None) -> None:
        self._name, self._owner = name, owner

    @cached_property
    def name(self) -> str:
        return self._name

    @cached_property
    def dtype(self) -> Any:
        """The dtype's name. Asking compiles the spec so far, with its params' defaults."""
        return self._type()[0]

    @cached_property
    def shape(self) -> Any:
        """A tuple of sizes, names of dimensions and None; or None if the rank is not known."""
        if (dims := self._type()[1]) is None:
            return None
        whole = _text("shape({})", [self], self._owner)
        return tuple(
            _UnknownSize(f"{whole}[{axis}]", self._owner) if n is None else n
            for axis, n in enumerate(dims)
        )

    def _type(self) -> tuple[Any, Any]:
        if self._owner is None:
            raise TypeError("this belongs to no Builder yet: add it to one")
        return self._owner._type_of(self._reference())

    def _reference(self) -> str:
        return self.name

    __array_ufunc__ = None  # so that NumPy leaves `array * handle` to the handle

    __add__, __radd__ = _binary("add", "+")
    __sub__, __rsub__ = _binary("subtract", "-")
    __mul__, __rmul__ = _binary("multiply", "*")
    __truediv__, __rtruediv__ = _binary("divide", "/")
    __floordiv__, __rfloordiv__ = _binary("floor_divide", "//")
    __mod__, __rmod__ = _binary("remainder", "%")
    __pow__, __rpow__ = _binary("pow", "**")
    __matmul__, __rmatmul__ = _binary("matmul", "@")
    __and__, __rand__ = _binary("and", "&")
    __or__, __ror__ = _binary("or", "|")
    __xor__, __rxor__ = _binary("xor", "^")
    __lshift__, __rlshift__ = _binary("left_shift", "<<")
    __rshift__, __rrshift__ = _binary("right_shift", ">>")
    __lt__, __le__ = _binary("less", "<")[0], _binary("less_equal", "<=")[0]
    __gt__, __ge__ = _binary("greater", ">")[0], _binary("greater_equal", ">=")[0]
    __neg__, __pos__ = _unary("negative", "-{}"), _unary("positive", "+{}")
    __invert__, __abs__ = _unary("invert", "~{}"), _unary("abs", "abs({})")

    def __getitem__(self, index: Any) -> Output:
        items = index if isinstance(index, tuple) else (index,)
        template = "{}[" + ("{}, " * len(items) or "...").removesuffix(", ") + "]"
        return step("index", template, self, *items)

    def __iter__(self) -> Any:
        self._refuse("cannot be iterated over; index it")

    def _refuse(self, why: str) -> NoReturn:
        raise TypeError(f"a tensor has no value until the graph runs, so it {why}")

    def astype(self, dtype: Any) -> Output:
        return step("astype", "astype({}, {})", self, dtype)

    @cached_property
    def T(self) -> Any:
        return step("transpose", "transpose({})", self)

    def _attribute(self, name: str) -> Any:
        """Gives `.mT` and the like, and the functions as methods, as an expression does."""
        if name == "ndim" and self._owner:
            return None if self.shape is None else len(self.shape)
        if name in ATTRIBUTES and name not in ("shape", "dtype", "ndim"):
            return apply(ATTRIBUTES[name], self)
        if name not in FUNCTIONS or name in ATTRIBUTES:
            hint = suggest(FOREIGN.get(name, name), FUNCTIONS) if name[:1] != "_" else None
            raise AttributeError(f"a tensor has no {name!r}" + (f": {hint}" if hint else ""))
        return partial(self._method, name)

    if not TYPE_CHECKING:  # a type checker would then pass any misspelt output
        __getattr__ = _attribute

    def _method(self, name: str, /, *args: Any, **keywords: Any) -> Output:
        is_spread = name in ("reshape", "transpose") and len(args) > 1
        return apply(name, self, *([args] if is_spread else args), **keywords)

    def __array_function__(self, function: Any, _: Any, args: Any, keywords: Any) -> Output:
        if function.__name__ not in FUNCTIONS:
            self._refuse(f"cannot be given to NumPy's {function.__name__}; see graphdsl.fn")
        return apply(function.__name__, *args, **keywords)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else _Comparison("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else _Comparison("not_equal", self, other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self._name}>"


class Computed(Output):
    """The result of an operator or a function."""

    def __bool__(self) -> bool:
        self._refuse("is neither true nor false; use & | ~ or fn.where")


class _Comparison(Output):
    """`a == b`. Between entries its truth compares names, as a list must; it is added if read."""

    def __init__(self, stem: str, handle: Output, other: Any) -> None:
        super().__init__(stem, _owner_of([handle, other]))
        self._sides, template = (handle, other), "{} == {}" if stem == "equal" else "{} != {}"
        self._write = partial(_text, template, self._sides, self._owner)
        self._add = self._owner._defer(stem, self._write) if self._owner else None

    @cached_property
    def name(self) -> str:
        return self._add() if self._add else _Loose(self._write()).name

    def __bool__(self) -> bool:
        handle, other = self._sides
        is_same = isinstance(other, Output | str) and handle.name == str(other)
        are_named = all(isinstance(s, Output) and not isinstance(s, Computed) for s in self._sides)
        if not (is_same or are_named):
            self._refuse("is neither true nor false; use & | ~ or fn.where")
        return is_same == (self._name == "equal")


class _Loose(Computed):
    """A function of no handle, such as `fn.arange(4)`. It is written in place where it is used."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._node = nodes.Expression(expr=text)

    @cached_property
    def name(self) -> str:
        raise TypeError(f"{self._name} has no name until it is added to a Builder")


class Size(Computed):
    """Made of sizes and numbers. Written in place, it takes the dtype of the tensor beside it."""

    def __init__(self, text: str, owner: Owner | None) -> None:
        super().__init__(text, owner)
        self._node = nodes.Expression(expr=text)
        self._add = owner._defer("size", lambda: text) if owner else None

    @cached_property
    def name(self) -> str:
        return self._add() if self._add else _Loose(self._name).name


class _UnknownSize(Size):
    """Equals None and is shown so, but as a slice's bound or an operand it is the size."""

    __hash__ = None.__hash__

    def __eq__(self, other: object) -> Any:
        if other is None or isinstance(other, _UnknownSize | int | str):
            return other is None or isinstance(other, _UnknownSize)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return not same if isinstance(same := self == other, bool) else super().__ne__(other)

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "None"


class _Shape(Computed):
    """`fn.shape(x)`: a vector, which is added only if more than its items is read."""

    def __init__(self, handle: Output, owner: Owner) -> None:
        super().__init__("shape", owner)
        self._text = _text("shape({})", [handle], owner)
        self._add = owner._defer("shape", lambda: self._text)

    @cached_property
    def name(self) -> str:
        return self._add()

    def __getitem__(self, index: Any) -> Output:
        if type(index) is int:
            return Size(f"{self._text}[{index}]", self._owner)
        return super().__getitem__(index)


def apply(name: str, /, *args: Any, **keywords: Any) -> Output:
    """Calls a function of expressions."""
    if unknown := [key for key in keywords if not key.isidentifier()]:
        raise TypeError(f"{name} has no argument called {unknown[0]!r}")
    values = [list(v) if isinstance(v, Iterator) else v for v in (*args, *keywords.values())]
    if len(args) == len(values) == 1 and isinstance(x := args[0], Output) and x._owner:
        if name == "shape":
            return _Shape(x, x._owner)
        if name in ("size", "len", "ndim"):
            return Size(_text(f"{name}({{}})", args, x._owner), x._owner)
    slots = ["{}"] * len(args) + [f"{key}={{}}" for key in keywords]
    return step(name, f"{name}({', '.join(slots)})", *values)


def step(stem: str, template: str, *operands: Any) -> Output:
    """Adds one step of an expression to its operands' Builder, and returns its handle."""
    owner = _owner_of(operands)
    if owner is None:
        return _Loose(_text(template, operands, None))
    if all(isinstance(item, Size | _Loose | int | float | str) for item in operands):
        text = _text(template, operands, owner)
        if len(text) <= _LONGEST_IN_PLACE:
            return Size(text, owner)
    return Computed(owner._defer(stem, partial(_text, template, operands, owner))(), owner)


def _text(template: str, operands: Sequence[Any], owner: Owner | None) -> str:
    name = owner._entry_for if owner else None
    return template.format(*(formulas.written(item, name) for item in operands))


def _owner_of(operands: Sequence[Any]) -> Owner | None:
    owners, pending = set(), list(operands)
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple):
            pending += item
        elif isinstance(item, Output) and item._owner is not None:
            owners.add(item._owner)
    if len(owners) > 1:
        raise TypeError("these handles belong to different Builders")
    return next(iter(owners), None)

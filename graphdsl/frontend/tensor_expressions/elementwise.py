"""The operators, and the functions that work on each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphdsl.diagnostics import DiagnosticError
from graphdsl.frontend.tensor_expressions import bounds
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import Flexible, Term, is_number
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType

_SAME = "Identity"  # stands for no op at all
Make = str | Callable[..., Term]


class Elementwise(NamedTuple):
    """How to compute one operator or function: by an op's name, or by a function of operands."""

    make: Make
    fold: Callable[..., Any] | None  # computes it at build time, from numbers
    arity: int = 1
    gives: str = "same"  # or "float" whatever it is given, or "bool"
    by_kind: dict[str, Make] | None = None  # for the kinds of dtype that need another op

    def __call__(self, e: Emitter, *terms: Term) -> Term:
        if self.fold and all(map(is_number, terms)):
            return self._folded(terms)
        is_free = all(isinstance(term, Flexible | int | float) for term in terms)
        if is_free and self.gives != "bool":
            is_float = self.gives == "float" or any(map(e.is_float, terms))
            is_scalar = all(getattr(term, "is_scalar", True) for term in terms)

            def make(dtype: DType) -> Term:
                return self._emit(e, [e.typed(term, dtype) for term in terms])

            reach = bounds.ANY if is_float else bounds.of_result(self.fold, terms)
            return e.flexibly(make, is_float, is_scalar=is_scalar, bounds=reach)
        if (narrow := _too_narrow(e, terms)) and (narrow.kind == "float" or self.gives == "bool"):
            found = self._emit(e, e.alike(*(_widened(e, term, narrow) for term in terms)))
            return found if self.gives == "bool" else e.op("Cast", found, DstT=narrow)
        return self._emit(e, e.alike(*terms, floats=self.gives == "float"))

    def _emit(self, e: Emitter, operands: list[Any]) -> Term:
        dtype = e.common_dtype(operands) or max(map(e.own_dtype, operands), key=_breadth)
        kind = "unsigned" if dtype.name.startswith("uint") else dtype.kind
        by_kind = self.by_kind or {}
        make = by_kind.get(kind) or by_kind.get(dtype.kind) or self.make
        if not isinstance(make, str):
            if make is self.make and self.gives == "float" and kind != "complex":
                e.floats(operands[0] if e.dtype(operands[0]) else operands[-1])
            return make(e, *(e.typed(operand, dtype) for operand in operands))
        return operands[0] if make == _SAME else e.op(make, *operands)

    def _folded(self, numbers: tuple[Any, ...]) -> Any:
        assert self.fold is not None
        try:
            with np.errstate(all="ignore"):
                given = [n + 0.0 for n in numbers] if self.gives == "float" else numbers
                return np.asarray(self.fold(*given)).item()
        except (ArithmeticError, TypeError, ValueError):
            message = f"this cannot be worked out for {' and '.join(map(str, numbers))}"
            raise DiagnosticError("invalid-expression", message) from None


def _too_narrow(e: Emitter, terms: tuple[Term, ...]) -> DType | None:
    """Returns the dtype of the tensor beside a size, if that dtype could not hold the size."""
    sizes = [term for term in terms if isinstance(term, Flexible)]
    dtype = e.common_dtype(list(terms)) if sizes else None
    if dtype is None or dtype.kind != "int":
        return dtype if dtype and dtype.kind == "float" and dtype.size < 4 else None
    fits = all(size.is_float or bounds.fit(size.bounds, dtype) for size in sizes)
    return None if fits else dtype


def _widened(e: Emitter, term: Term, dtype: DType) -> Term:
    if isinstance(term, Flexible):
        return term
    if dtype is dtypes.UINT64:
        term = e.op("Minimum", term, 2**63 - 1)
    return e.cast(term, dtypes.FLOAT32 if dtype.kind == "float" else dtypes.INT64)


def _breadth(dtype: DType) -> int:
    return {"int": 1, "float": 2, "complex": 3}.get(dtype.kind, 0)


def _divide_integers(e: Emitter, x: Term, y: Term) -> Term:
    message = f"/ does not take {e.own_dtype(x)}, since its result is a float"
    hint = "write // to round down, or convert with astype(..., float32)"
    raise DiagnosticError("dtype-not-allowed", message, hint)


def _floor_divide_floats(e: Emitter, x: Term, y: Term) -> Term:
    """FloorDiv rounds the quotient first, so 1 // 0.1 would be 10. NumPy's is 9."""
    floor, divisor = e.op("FloorDiv", x, y), getattr(y, "value", None)
    if isinstance(divisor, float) and abs(math.frexp(divisor)[0]) == 0.5:
        return floor
    remainder = e.op("FloorMod", x, y)
    e.dims(remainder)  # shapes that do not fit end it here, with one error
    exact = e.op("Round", e.op("RealDiv", e.op("Sub", x, remainder), y))
    return e.op("SelectV2", e.op("IsFinite", exact), exact, floor)


def _negate_unsigned(e: Emitter, x: Term) -> Term:
    """Neg takes no unsigned integers, and a session would turn `0 - x` into Neg."""
    return e.op("AddV2", e.op("Invert", x), 1)


def _power(e: Emitter, x: Term, y: Term) -> Term:
    exponent = getattr(y, "value", None)
    if is_number(exponent) and exponent == 2:
        return e.op("Square", x)
    # A session makes Square or Sqrt of a Pow whose exponents are all alike, and so would lose
    # the axes that they add.
    dims = e.dims(y)
    if dims and None not in dims and (e.dims(x) or ())[-len(dims) :] != dims:
        x = e.op("BroadcastTo", x, e.op("BroadcastArgs", e.op("Shape", x), list(dims)))
    return e.op("Pow", x, y)


def _on_floats(e: Emitter, *_: Term) -> Term:
    message = f"{e.subject} takes bools or integers, not floats"
    hint = "for a power, write **" if e.subject == "^" else None
    if e.subject in ("&", "|"):
        hint = f"put each comparison in parentheses, as in (x > 0) {e.subject} (y > 0)"
    raise DiagnosticError("dtype-not-allowed", message, hint)


def _as_integers(op: str) -> Make:
    return lambda e, x, y: e.op(op, e.cast(x, dtypes.INT32), e.cast(y, dtypes.INT32))


def _always(value: bool) -> Make:
    return lambda e, x: e.op("Equal" if value else "NotEqual", x, x)


def _scaled_log(base: int) -> Make:
    return lambda e, x: e.op("RealDiv", e.op("Log", x), math.log(base))


def _trunc(e: Emitter, x: Term) -> Term:
    return e.op("SelectV2", e.op("Less", x, 0), e.op("Ceil", x), e.op("Floor", x))


def _logaddexp(e: Emitter, x: Term, y: Term) -> Term:
    larger = e.op("StopGradient", e.op("Maximum", x, y))
    shift = e.op("SelectV2", e.op("IsFinite", larger), larger, 0)
    parts = (e.op("Exp", e.op("Sub", term, shift)) for term in (x, y))
    return e.op("AddV2", e.op("Log", e.op("AddV2", *parts)), shift)


def _float(make: Make, fold: Callable[..., Any] | None, arity: int = 1) -> Elementwise:
    return Elementwise(make, fold, arity, "float")


def _pair(make: Make, fold: Callable[..., Any], **by_kind: Make) -> Elementwise:
    return Elementwise(make, fold, 2, by_kind=by_kind)


def _single(make: Make, fold: Callable[..., Any], **by_kind: Make) -> Elementwise:
    return Elementwise(make, fold, by_kind=by_kind)


def _order(op: str, fold: Callable[..., Any]) -> Elementwise:
    return Elementwise(op, fold, 2, "bool", {"bool": _as_integers(op)})


def _test(op: str, fold: Callable[..., Any], otherwise: bool) -> Elementwise:
    return Elementwise(op, fold, 1, "bool", dict.fromkeys(("int", "bool"), _always(otherwise)))


def _logical(op: str, fold: Callable[..., Any], arity: int = 2) -> Callable[..., Term]:
    row = Elementwise(op, fold, arity, "bool")
    if arity == 1:
        return lambda e, x: row(e, truth(e, x))
    return lambda e, x, y: row(e, truth(e, x), truth(e, y))


_NAMED_ALIKE = (
    "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
)
_NUMPY_NAMES = {n: f"arc{n[1:]}" for n in ("asin", "acos", "atan", "asinh", "acosh", "atanh")}

TABLE: dict[str, Elementwise] = {
    "add": _pair("AddV2", np.add, bool="LogicalOr", string="Add"),
    "subtract": _pair("Sub", np.subtract),
    "multiply": _pair("Mul", np.multiply, bool="LogicalAnd"),
    "divide": Elementwise("RealDiv", np.divide, 2, "float", {"int": _divide_integers}),
    "floor_divide": _pair("FloorDiv", np.floor_divide, float=_floor_divide_floats),
    "remainder": _pair("FloorMod", np.remainder),
    "pow": _pair(_power, np.power),
    "maximum": _pair("Maximum", np.maximum, bool="LogicalOr"),
    "minimum": _pair("Minimum", np.minimum, bool="LogicalAnd"),
    "bitwise_and": _pair("BitwiseAnd", np.bitwise_and, bool="LogicalAnd", float=_on_floats),
    "bitwise_or": _pair("BitwiseOr", np.bitwise_or, bool="LogicalOr", float=_on_floats),
    "bitwise_xor": _pair("BitwiseXor", np.bitwise_xor, bool="NotEqual", float=_on_floats),
    "bitwise_invert": _single("Invert", np.invert, bool="LogicalNot", float=_on_floats),
    "bitwise_left_shift": _pair("LeftShift", np.left_shift),
    "bitwise_right_shift": _pair("RightShift", np.right_shift),
    "equal": Elementwise("Equal", np.equal, 2, "bool"),
    "not_equal": Elementwise("NotEqual", np.not_equal, 2, "bool"),
    "less": _order("Less", np.less),
    "less_equal": _order("LessEqual", np.less_equal),
    "greater": _order("Greater", np.greater),
    "greater_equal": _order("GreaterEqual", np.greater_equal),
    "isnan": _test("IsNan", np.isnan, False),
    "isinf": _test("IsInf", np.isinf, False),
    "isfinite": _test("IsFinite", np.isfinite, True),
    "positive": _single(_SAME, np.positive),
    "negative": _single("Neg", np.negative, unsigned=_negate_unsigned),
    "abs": _single("Abs", np.abs, unsigned=_SAME, bool=_SAME, complex="ComplexAbs"),
    "sign": _single("Sign", np.sign, unsigned=lambda e, x: e.op("Minimum", x, 1)),
    "square": _single("Square", np.square),
    "floor": _single("Floor", np.floor, int=_SAME),
    "ceil": _single("Ceil", np.ceil, int=_SAME),
    "round": _single("Round", np.round, int=_SAME),
    "trunc": _single(_trunc, np.trunc, int=_SAME),
    "real": _single(_SAME, np.real, complex="Real"),
    "imag": _single("ZerosLike", np.imag, complex="Imag"),
    "conj": _single(_SAME, np.conj, complex="Conj"),
    "relu": _single("Relu", lambda x: np.maximum(x, 0)),
    **{
        n: _float(n.capitalize(), getattr(np, _NUMPY_NAMES.get(n, n))) for n in _NAMED_ALIKE.split()
    },
    "reciprocal": _float("Reciprocal", np.reciprocal),
    "log2": _float(_scaled_log(2), np.log2),
    "log10": _float(_scaled_log(10), np.log10),
    "atan2": _float("Atan2", np.arctan2, 2),
    "logaddexp": _float(_logaddexp, np.logaddexp, 2),
    "rsqrt": _float("Rsqrt", lambda x: 1 / np.sqrt(x)),
    "erf": _float("Erf", math.erf),
    "erfc": _float("Erfc", math.erfc),
    "sigmoid": _float("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    "softplus": _float("Softplus", lambda x: np.logaddexp(x, 0)),
    "silu": _float(lambda e, x: e.op("Mul", x, e.op("Sigmoid", x)), None),
}

# NumPy's older names for those of the array API standard.
ALIASES = {old: new for new, old in _NUMPY_NAMES.items()} | {
    "absolute": "abs",
    "arctan2": "atan2",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "mod": "remainder",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "true_divide": "divide",
}


def truth(e: Emitter, x: Term) -> Term:
    """Returns where the elements are not zero."""
    return x if e.own_dtype(x) is dtypes.BOOL else TABLE["not_equal"](e, x, 0)


def where(e: Emitter, condition: Term, x: Term, y: Term) -> Term:
    """Takes x where the condition holds, and y elsewhere."""
    return e.op("SelectV2", truth(e, condition), *e.alike(x, y))


def clip(e: Emitter, x: Term, min: Term = None, max: Term = None) -> Term:
    """Limits the elements to a range. Either end may be left out."""
    x = x if min is None else TABLE["maximum"](e, x, min)
    return x if max is None else TABLE["minimum"](e, x, max)


def gelu(e: Emitter, x: Term, approximate: bool = False) -> Term:
    """x times the normal distribution's CDF at x, or that CDF's approximation by tanh."""
    x = e.floats(x)
    if approximate:
        cubic = e.op("AddV2", x, e.op("Mul", e.op("Pow", x, 3), 0.044715))
        curve = e.op("Tanh", e.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = e.op("Erf", e.op("Mul", x, math.sqrt(0.5)))
    return e.op("Mul", e.op("Mul", x, 0.5), e.op("AddV2", curve, 1))


FUNCTIONS: dict[str, Callable[..., Term]] = {
    "logical_and": _logical("LogicalAnd", np.logical_and),
    "logical_or": _logical("LogicalOr", np.logical_or),
    "logical_xor": _logical("NotEqual", np.logical_xor),
    "logical_not": _logical("LogicalNot", np.logical_not, 1),
    "where": where,
    "clip": clip,
    "gelu": gelu,
}

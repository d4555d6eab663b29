"""Reading a value by the type of its field. Each reader also lets an expression through."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from graphdsl.diagnostics import DiagnosticError, Step, closest, did_you_mean, quoted, suggest
from graphdsl.ir import decimals, dtypes

Reader = Callable[[Any], Any]

# YAML 1.2's core schema.
_INTEGER = r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+"
_FLOAT = r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
_NON_FINITE = r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
_BOOLS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
NOT_TEXT = re.compile(f"({_INTEGER})|({_FLOAT})|({_NON_FINITE})|{'|'.join(_BOOLS)}")
NULLS = frozenset({"", "~", "null", "Null", "NULL"})

BOOL_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_LONGEST_INTEGER = 400
FLOW_HINT = "inside {...} or [...], a value with a comma, a bracket or ? needs quotes"

COLON_HINT = "YAML takes `: ` for the end of a key: drop the space, or put the expression in quotes"


class Plain(str):
    """An unquoted scalar that looks like a number or a bool. In a text field, it is its text."""

    __slots__ = ()

    def value(self) -> bool | int | float:
        match = NOT_TEXT.fullmatch(self)
        kind = match.lastindex if match else None
        if kind == 1 and len(self) <= _LONGEST_INTEGER:
            return int(self, 0 if self[1:2] in ("o", "x") else 10)
        if kind == 1:
            raise DiagnosticError("limit", f"a number has more than {_LONGEST_INTEGER} digits")
        if kind == 2 and math.isinf(float(self)):
            raise DiagnosticError("value-does-not-fit", f"{self[:40]} is too large for any float")
        if kind:
            return decimals.read(self) if kind == 2 else float(self.replace(".", ""))
        return _BOOLS[self]


class Verbatim(str):
    """Text that an expression produced. It is not evaluated again, even if it starts with `$`."""

    __slots__ = ()


class Expr(str):
    """An expression such as `$mode` or `$(2 * units)`, where a type checker wants another type."""

    __slots__ = ()


class DiagnosticErrors(ValueError):
    """Several independent errors in one value."""

    def __init__(self, mistakes: list[DiagnosticError]) -> None:
        self.mistakes = mistakes
        lines = (f"{'.'.join(map(str, m.at))}: {m}".removeprefix(": ") for m in mistakes[:20])
        super().__init__("; ".join(lines))


def mistakes_in(error: DiagnosticError | DiagnosticErrors, *steps: Step) -> list[DiagnosticError]:
    found = error.mistakes if isinstance(error, DiagnosticErrors) else [error]
    return [mistake.under(*steps) for mistake in found]


def is_expression(value: object) -> bool:
    return isinstance(value, str) and value[:1] == "$" and type(value) is not Verbatim


def escaped(text: str) -> str:
    """Doubles a leading `$`, so that a spec reads the text as text and not as an expression."""
    return "$" + text if text.startswith("$") else text


def wrong(expected: str, value: Any, hint: str | None = None) -> DiagnosticError:
    shown = str(value)[:80] if type(value) is Plain else quoted(value)
    message = f"expected {expected}, found {'nothing' if value is None else shown}"
    return DiagnosticError("wrong-type", message, typing_hint(value) or hint)


def typing_hint(value: Any) -> str | None:
    """Returns a hint if a word processor or a typing habit seems to have changed the value."""
    if not isinstance(value, str):
        return None
    if any(mark in value for mark in CURLY_QUOTES):
        return "these are curly quotes; YAML knows only \" and '"
    if value.count(")") > value.count("("):
        return FLOW_HINT
    if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", value):
        return f"a decimal comma? Write {value.replace(',', '.')}; a list needs [brackets]"
    if re.fullmatch(r"[-+]?\d{1,3}([_ ,]\d{3})+(\.\d+)?", value):
        return f"write a number without separators: {re.sub('[_ ,]', '', value)}"
    if re.match(r"[\u2212\u2013\u2014][\d.]", value):
        return "this dash is not a minus sign; type -"
    if re.search(r"[\u00a0\u200b\u202f\ufeff]", value):
        return "this holds an invisible or non-breaking space; retype it"
    if re.search(r"[\uff01-\uff5e\u3000]", value):
        return "this holds full-width characters; retype them as plain ones"
    return None


def _number(value: Any) -> Any:
    if isinstance(value, str) and NOT_TEXT.fullmatch(value):
        return Plain(value).value()
    return value.item() if hasattr(value, "tolist") and getattr(value, "ndim", 1) == 0 else value


def read_int(value: Any) -> Any:
    number = _number(value)
    if isinstance(number, float) and number.is_integer():
        if abs(number) < 2**63 and not decimals.is_whole(number):
            raise wrong("a whole number", value, "write it with no point or exponent")
        number = int(number)
    if isinstance(number, numbers.Integral) and not isinstance(number, bool):
        if not -(2**63) <= int(number) < 2**63:
            raise DiagnosticError("value-does-not-fit", f"{quoted(number)} does not fit int64")
        return int(number)
    if is_expression(value):
        return str(value)
    raise wrong("a whole number", value, _dollar_hint(value))


def read_float(value: Any) -> Any:
    number = _number(value)
    if isinstance(number, str) and re.fullmatch(r"(?i)[-+]?(inf|infinity|nan)", number):
        return float(number)
    if isinstance(number, numbers.Real) and not isinstance(number, bool):
        if isinstance(number, int) and number.bit_length() > 1000:
            raise DiagnosticError("value-does-not-fit", "this number is too large for any float")
        return float(number)
    if is_expression(value):
        return str(value)
    raise wrong("a number", value, _dollar_hint(value))


def _dollar_hint(value: Any) -> str | None:
    is_name = type(value) is str and value.isidentifier()
    return f"if this is a param, write ${value}" if is_name else None


def read_bool(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in BOOL_WORDS:
        return BOOL_WORDS[value.lower()]
    if isinstance(flag := _number(value), bool):
        return flag
    if is_expression(value):
        return str(value)
    raise wrong("true or false", value)


def read_condition(value: Any) -> Any:
    """Reads a `when`, in which a number counts as true unless it is zero."""
    number = _number(value)
    return bool(number) if isinstance(number, numbers.Real) else read_bool(value)


def read_text(value: Any) -> Any:
    if not isinstance(value, str):
        raise wrong("text", value)
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise DiagnosticError("invalid-value", "this text holds half of a surrogate pair")
    return value if type(value) in (str, Verbatim) else str.__str__(value)


def read_text_or_bytes(value: Any) -> Any:
    return value if isinstance(value, bytes) else read_text(value)


def read_dtype(value: Any) -> Any:
    """Returns the name of a dtype that is given as text, or as NumPy's or TensorFlow's object."""
    if is_expression(value):
        return str(value)
    name = value if isinstance(value, str) else getattr(value, "name", None)
    name = getattr(value, "__name__", None) if name is None else name
    if not isinstance(name, str):
        raise wrong("a dtype", value)
    dtype = dtypes.parse(name)
    if dtype is None:
        guess = {"int": "int32", "str": "string", "long": "int64"}.get(name.lower(), name)
        hint = typing_hint(name) or suggest(re.sub(r"fp?(?=\d)", "float", guess), dtypes.NAMES)
        hint = "a shape goes in square brackets, as in float32[batch, 3]" if "(" in name else hint
        raise DiagnosticError("unknown-dtype", f"there is no dtype called {quoted(name)}", hint)
    return dtype.name


def choice(subject: str, choices: Sequence[str], read: Reader = read_text) -> Reader:
    """Returns a reader that accepts one of the choices, in any letter case."""
    by_lower = {item.lower(): item for item in choices}

    def read_choice(value: Any) -> Any:
        text = read(value)
        if text in choices or is_expression(text):
            return text
        if text.lower() in by_lower:
            return by_lower[text.lower()]
        hint = typing_hint(text) or choices_hint(text if read is read_text else "", choices)
        raise DiagnosticError("invalid-choice", f"{subject} cannot be {quoted(text)}", hint)

    return read_choice


def choices_hint(word: str, choices: Sequence[str]) -> str:
    listed = ", ".join(item or '""' for item in choices)
    if match := closest(word, choices):
        return did_you_mean(match, f" The choices are {listed}.")
    return f"the choices are {listed}."


def at_least(subject: str, minimum: float, read: Reader = read_int) -> Reader:
    def read_bounded(value: Any) -> Any:
        number = read(value)
        if not is_expression(number) and not number >= minimum:
            message = f"{subject} must be at least {minimum}, not {number}"
            raise DiagnosticError("too-small", message)
        return number

    return read_bounded


def optional(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def read_each(read: Reader, items: Iterable[tuple[Any, Any]]) -> list[Any]:
    """Reads the value of every (step, value) pair, and raises all the errors together."""
    values, mistakes = [], []
    for step, item in items:
        try:
            values.append(read(item))
        except (DiagnosticError, DiagnosticErrors) as error:
            mistakes += mistakes_in(error, step)
    if mistakes:
        raise DiagnosticErrors(mistakes)
    return values


def list_of(read: Reader, subject: str = "", minimum: int = 0, or_one: bool = False) -> Reader:
    def read_list(value: Any) -> Any:
        if is_expression(value):
            return str(value)
        if hasattr(value, "tolist") and getattr(value, "ndim", 0) >= 1:
            value = value.tolist()
        if not isinstance(value, list | tuple | range):
            if or_one:
                return [read(value)]
            raise wrong("a list", value, "write a list in brackets, as in [1, 2]")
        if len(value) < minimum:
            message = f"{subject} needs at least {minimum} item{'s' if minimum > 1 else ''}"
            raise DiagnosticError("too-small", f"{message}, not {len(value)}")
        return read_each(read, enumerate(value))

    return read_list


def mapping_of(read: Reader, read_key: Reader = read_text) -> Reader:
    def read_mapping(value: Any) -> dict[str, Any]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            raise wrong("a mapping of names", value, "write one `name: value` on each line")
        return dict(zip(text_keys(value, read_key), read_each(read, value.items()), strict=True))

    return read_mapping


def text_keys(mapping: Mapping[Any, Any], read: Reader = read_text) -> Iterable[str]:
    for key in mapping:
        if type(key) is not str or not key.isascii():
            return read_each(read, zip(map(str, mapping), mapping, strict=True))
    return mapping


def read_data(value: Any) -> Any:
    """Reads any value that a document can hold, typing scalars by YAML 1.2's rules."""
    kind = type(value)
    if kind is Plain:
        return value.value()
    if value is None or kind in (int, float, bool, bytes, complex, decimals.Rounded):
        return value
    if isinstance(value, str):
        return read_text(value)
    if isinstance(value, list | tuple | range):
        return read_each(read_data, enumerate(value))
    if isinstance(value, Mapping):
        return mapping_of(read_data)(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return read_data(value.tolist())
    if isinstance(getattr(value, "name", getattr(value, "__name__", None)), str):
        return read_dtype(value)
    raise wrong("a number, text, a list or a mapping", value)

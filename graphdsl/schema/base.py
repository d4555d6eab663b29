"""The base class of a spec's models: reading, comparing and tracing them to their source."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import core_schema

from graphdsl.diagnostics import (
    DiagnosticError,
    Path,
    Source,
    closest,
    follow_step,
    quoted,
    suggest,
)
from graphdsl.diagnostics.rendering import Span
from graphdsl.ir import arrays
from graphdsl.schema import scalars
from graphdsl.schema.scalars import DiagnosticErrors, Reader
from graphdsl.schema.sites import call_site

P = TypeVar("P", bound="Part")
_Data = dict[Any, Any]

# Where TensorFlow's Python function has an argument that the op of its name lacks: what the field
# is called instead, or which op it belongs to.
_OTHER_NAMES = {("SelectV2", "x"): "t", ("SelectV2", "y"): "e"}
_OTHER_OPS = {
    "Where": ("SelectV2, as t and e; or write where(condition, x, y)", "x", "y", "t", "e"),
    "Gather": ("GatherV2", "axis", "batch_dims"),
    "Pad": ("PadV2", "constant_values"),
}


class Read:
    """Marks a field as read by `reader`, so that its errors are graphdsl's and not pydantic's."""

    def __init__(self, reader: Reader, json_schema: Mapping[str, Any] | None = None) -> None:
        self.reader, self.json_schema = reader, json_schema or {}

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_plain_validator_function(self.reader)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return dict(self.json_schema)


def empty() -> Any:
    """Declares that a field defaults to an empty mapping."""
    return Field(default_factory=dict)


if TYPE_CHECKING:
    _Traced = BaseModel
else:

    class _RecordsCallSite(type(BaseModel)):
        def __call__(cls, /, *args, **fields):
            model = super().__call__(*args, **fields)
            object.__setattr__(model, "_source", call_site())
            return model

    class _Traced(BaseModel, metaclass=_RecordsCallSite, defer_build=True):
        __slots__ = ("_source",)


class Part(_Traced):
    """A part of a spec. Two are equal if they say the same, wherever they were written."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True, protected_namespaces=())
    noun: ClassVar[str] = "this"

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        assert isinstance(other, Part)
        return same(self.__dict__, other.__dict__) and same(self.model_extra, other.model_extra)

    def __copy__(self) -> Self:
        return traced(super().__copy__(), source_of(self))

    def __deepcopy__(self, memo: Any = None) -> Self:
        return traced(super().__deepcopy__(memo), source_of(self))


def traced(part: P, source: Source | None) -> P:
    object.__setattr__(part, "_source", source)
    return part


def source_of(value: object) -> Source | None:
    return getattr(value, "_source", None) if isinstance(value, Part) else None


def same(one: Any, other: Any) -> bool:
    one, other = (plain_lists(v) if hasattr(v, "tolist") else v for v in (one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(v, other[k]) for k, v in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, float | complex):
        return repr(one) == repr(other)
    return type(one) is type(other) and bool(one == other)


def plain_lists(array: Any) -> Any:
    """Returns nested lists, with each float32 as the shortest decimal that round-trips."""
    if array.dtype.name in ("float16", "float32"):
        shortest = array.astype(str).astype(float)
        # Rounding twice, to float64 and then to float32, can land on the neighbour.
        if shortest.astype(array.dtype).tobytes() == array.tobytes():
            return shortest.tolist()
    return arrays.to_lists(array)


def reader_of(kind: type[Part], field: str) -> Reader:
    marks = kind.__pydantic_fields__[field].metadata
    return next(mark.reader for mark in marks if isinstance(mark, Read))


def read_part(kind: type[Part], value: Any) -> Any:
    """Validates a mapping as a model. Raises DiagnosticError(s), never pydantic's own error."""
    if type(value) is not dict:
        if isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise scalars.wrong(f"a mapping for {kind.noun}", value)
        value = dict(value)
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise DiagnosticErrors(_reworded(kind, value, error)) from None


def _reworded(kind: type[Part], data: _Data, error: ValidationError) -> list[DiagnosticError]:
    details = error.errors(include_url=False, include_input=False)
    missing = [str(item["loc"][0]) for item in details if item["type"] == "missing"]
    unset = [name for name in kind.__pydantic_fields__ if name not in data]
    unknown = sum(item["type"] in ("extra_forbidden", "invalid_key") for item in details)
    mistakes = []
    for item in details:
        cause = item.get("ctx", {}).get("error")
        if isinstance(cause, DiagnosticError | DiagnosticErrors):
            mistakes += scalars.mistakes_in(cause, *item["loc"])
        elif item["type"] in ("extra_forbidden", "invalid_key"):
            name = str(item["loc"][0])
            renamed = _OTHER_NAMES.get((kind.noun, name))
            meant = renamed or closest(name, missing) or closest(name, unset)
            unknown -= 1
            is_its_turn = len(missing) == 1 or len(missing) == unknown + 1
            if meant is None and is_its_turn and data.get(name) is not None:
                meant = missing[0]
            missing = [field for field in missing if field != meant]
            mistakes.append(_unknown_field(kind, data, name, meant))
        elif item["type"] != "missing":
            message = f"this is not valid in {kind.noun}"
            mistakes.append(DiagnosticError("invalid-value", message, at=item["loc"]))
    if missing:
        names = f"{', '.join(missing[:-1])} and {missing[-1]}" if missing[1:] else missing[0]
        mistakes.append(DiagnosticError("missing-field", f"{kind.noun} needs {names}", key=True))
    return mistakes


def _unknown_field(kind: type[Part], data: _Data, name: str, meant: str | None) -> DiagnosticError:
    fields = kind.__pydantic_fields__
    for field, info in fields.items():
        if name in getattr(info.validation_alias, "choices", ()):
            message = f"{name} and {field} are two names for one field, and both are given"
            return DiagnosticError("duplicate-key", message, at=(name,), key=True)
    own = [field for field in fields if field not in getattr(kind, "common_fields", ())]
    own += [meant] if meant and meant not in own else []
    hint = scalars.typing_hint(name) or suggest(meant or "", own, "fields")
    if data.get(name) is None and meant is None:
        hint = scalars.FLOW_HINT
        if name[:1].isdigit():
            hint = f"a decimal comma? Write a point. Also, {hint}"
    if data.get(name) is None and name.partition(":")[0] in fields:
        hint = "put a space after the colon"
    elif data.get(name) is None and name.partition("=")[0] in fields:
        hint = f"write it with a colon, as in {name.replace('=', ': ', 1)}"
    elif name in _OTHER_OPS.get(kind.noun, ("",))[1:]:
        hint = f"the op that takes {name} is {_OTHER_OPS[kind.noun][0]}"
    elif name == "name" and "op" in fields:
        hint = "a node's name is the key that it stands under"
    elif name.startswith("_") and "attrs" in fields:
        hint = f"an attribute that the op does not declare goes under attrs: {{{name}: ...}}"
    message = f"{kind.noun} has no field called {quoted(name)}"
    return DiagnosticError("unknown-field", message, hint, at=(name,), key=True)


class PartSource(NamedTuple):
    """Locates a path in a spec, each part of which may come from a file or a Python call."""

    root: Part

    def locate(self, path: Path, key: bool) -> Span:
        value: Any = self.root
        source, rest = source_of(value), path
        for depth, step in enumerate(path):
            value = _child(value, step)
            if (own := source_of(value)) is not None:
                source, rest = own, path[depth + 1 :]
        return source.locate(rest, key) if source else Span("<spec>")


def _child(value: Any, step: Any) -> Any:
    if isinstance(value, Part):
        value = value.__dict__ | (value.model_extra or {})
    if isinstance(value, dict):
        return follow_step(value, step)
    return value[step] if type(value) is list and type(step) is int and step < len(value) else None

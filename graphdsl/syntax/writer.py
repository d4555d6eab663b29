"""Writing a spec as YAML, the way a person would: a short entry on one line.

PyYAML's emitter quotes by the rules of YAML 1.1, and cannot choose a style by the room left.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterator
from typing import Any

from graphdsl.schema import nodes, sections
from graphdsl.schema.base import Part, plain_lists
from graphdsl.schema.scalars import NOT_TEXT, NULLS
from graphdsl.schema.spec import Spec
from graphdsl.schema.tensors import Tensor

WIDTH = 120
_LONGEST_KEY = 1000  # YAML looks no further than 1,024 characters for a key's colon
_FIRST_FIELDS = ("op", "use", "call", "expr")
_LAST_FIELDS = ("attrs", "device", "after", "when", "allow")

_PLAIN_ANYWHERE = re.compile(r"[\w$/.(][\w$/.()+*<>=-]*(?::[\w$/.()+*<>=@-]+)*")
_PLAIN_IN_BLOCK = re.compile(r"[\w$/.(](?:[\w$/.()+*<>=,?;'\[\] @%&|~^!-]|:(?=\S))*(?<! )")
# Other tools read YAML 1.1, where these are not text.
_NOT_TEXT_ELSEWHERE = re.compile(r"(?i)yes|no|on|off|\.\.\..*|[\d.][\d_.:+eE-]*|0[bx][\w]+")
_TO_ESCAPE = re.compile('["\\\\]|[^ -~]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


class _Sections(dict[str, Any]):
    """A mapping that is never put on one line."""


def dump(spec: Spec) -> str:
    texts = ["\n".join(_block({key: value}, "")) + "\n" for key, value in _data(spec).items()]
    # A blank line goes before each section of several lines, other than the first.
    spaced = ("\n" + text if text.count("\n") > 1 else text for text in texts[1:])
    return "".join([*texts[:1], *spaced]) or "{}\n"


def _data(value: Any) -> Any:
    if isinstance(value, Part):
        return _part(value)
    if isinstance(value, dict):
        return {key: _data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_data(item) for item in value]
    return plain_lists(value) if hasattr(value, "tolist") else value


def _part(part: Part) -> Any:
    known, given = type(part).__pydantic_fields__, part.model_fields_set
    fields = {
        name: value
        for name, value in part.__dict__.items()
        if name == "op"
        or (name in given and (value is not None or known[name].default is not None))
    }
    fields |= part.model_extra or {}
    if isinstance(part, nodes.Node):
        return _node(fields)
    if isinstance(part, Spec):
        return _spec(fields)
    if isinstance(part, sections.Input | sections.Variable) and (short := _short_type(fields)):
        return short
    for name in fields.keys() & {"default", "value"}:
        fields[name] = _bare(fields[name])
    if isinstance(part, sections.Test):
        for name in fields.keys() & {"feed", "expect"}:
            fields[name] = {key: _bare(item) for key, item in fields[name].items()}
    return _data(fields)


def _node(fields: dict[str, Any]) -> Any:
    after = fields.get("after")
    if isinstance(after, list) and len(after) == 1 and after[0][:1] != "$":
        fields["after"] = after[0]
    order = (*_FIRST_FIELDS, *(name for name in fields if name not in _LAST_FIELDS), *_LAST_FIELDS)
    return _data({name: fields[name] for name in order if name in fields})


def _spec(fields: dict[str, Any]) -> _Sections:
    data = _Sections()
    for name, value in fields.items():
        if name == "constants":
            value = {key: _bare(item) for key, item in value.items()}
        if isinstance(value, dict) and value:
            data[name] = _Sections(_data(value))
            if name in ("nodes", "weights"):
                data[name].update((k, v["expr"]) for k, v in data[name].items() if [*v] == ["expr"])
        elif value != {} or name == "outputs":
            data[name] = _data(value)
    return data


def _bare(value: Any) -> Any:
    """Returns just the value of a constant that has no other field, and anything else as it is."""
    if isinstance(value, Tensor) and not isinstance(value.value, dict):
        others = (item for name, item in value.__dict__.items() if name != "value")
        if all(item is None for item in others):
            return value.value
    return value


def _short_type(fields: dict[str, Any]) -> str | None:
    dtype, shape = fields.get("dtype"), fields.get("shape")
    if dtype is None or not fields.keys() <= {"dtype", "shape"} or isinstance(shape, str):
        return None
    dims = ["?" if dim is None else str(dim) for dim in shape or ()]
    if not all(re.fullmatch(r"[\w$?.]+", text) for text in (dtype, *dims)):
        return None
    return dtype if shape is None else f"{dtype}[{', '.join(dims)}]"


def _block(mapping: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        head = f"{indent}{_text(key)}:"
        if len(head) > _LONGEST_KEY:
            yield f"{indent}? {_text(key)}"
            head = f"{indent}:"
        if isinstance(value, str):
            yield f"{head} {_text(value, _PLAIN_IN_BLOCK)}"
            continue
        line = None if type(value) is _Sections and value else _flow(value)
        can_break = isinstance(value, dict) and value
        if line is not None and (len(head) + len(line) < WIDTH or not can_break):
            yield f"{head} {line}"
        else:
            yield head
            yield from _block(value, indent + "  ")


def _flow(value: Any) -> str:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, dict):
        keys = (("? " if len(text := _text(key)) > _LONGEST_KEY else "") + text for key in value)
        return "{" + ", ".join(map("{}: {}".format, keys, map(_flow, value.values()))) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, bytes):
        return f'!!binary "{base64.b64encode(value).decode()}"'
    if isinstance(value, complex):
        return f'"{value!r}"'
    if isinstance(value, float) and not math.isfinite(value):
        return ".nan" if math.isnan(value) else ".inf" if value > 0 else "-.inf"
    return "null" if value is None else str(value).lower()


def _text(text: str, also_plain: re.Pattern[str] = _PLAIN_ANYWHERE) -> str:
    is_plain = _PLAIN_ANYWHERE.fullmatch(text) or also_plain.fullmatch(text)
    is_other = text in NULLS or NOT_TEXT.fullmatch(text) or _NOT_TEXT_ELSEWHERE.fullmatch(text)
    return text if is_plain and not is_other else f'"{_TO_ESCAPE.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

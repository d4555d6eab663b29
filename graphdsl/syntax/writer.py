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

_PLAIN_ANYWHERE = re.compile(r"[\w$/.(][\w$/.()+*<>=-]*(?::[\w$/.()+*<>=@-]+)*")
_PLAIN_IN_BLOCK = re.compile(r"[\w$/.(][\w$/.()+*<>=,?;'\[\] -]*(?<! )")
# Other tools read YAML 1.1, where these are not text.
_NOT_TEXT_ELSEWHERE = re.compile(r"(?i)yes|no|on|off|\.\.\..*|[\d.][\d_.:+eE-]*|0[bx][\w]+")
_TO_ESCAPE = re.compile('["\\\\]|[^ -~]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


class _Sections(dict[str, Any]):
    """A mapping that is never put on one line."""


def dump(spec: Spec) -> str:
    sections = [_block({key: value}, "") for key, value in _data(spec).items()]
    texts = ["\n".join(lines) + "\n" for lines in sections]
    gaps = ["\n" * (index > 0 and text.count("\n") > 1) for index, text in enumerate(texts)]
    return "".join(gap + text for gap, text in zip(gaps, texts, strict=True)) or "{}\n"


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
        last = [name for name in ("attrs", "device", "after", "when", "allow") if name in fields]
        first = [name for name in ("op", "use", "call") if name in fields]
        fields = {
            name: fields[name] for name in (*first, *(n for n in fields if n not in last), *last)
        }
        if isinstance(fields.get("after"), list) and len(fields["after"]) == 1:
            fields["after"] = (
                fields["after"][0] if fields["after"][0][:1] != "$" else fields["after"]
            )
    elif isinstance(part, sections.Input | sections.Variable) and (short := _short_type(fields)):
        return short
    elif isinstance(part, Spec):
        return _spec(fields)
    for name in ("default", "value"):
        if name in fields:
            fields[name] = _bare(fields[name]) if not isinstance(part, nodes.Node) else fields[name]
    if isinstance(part, sections.Test):
        fields |= {
            k: {n: _bare(v) for n, v in fields[k].items()}
            for k in ("feed", "expect")
            if k in fields
        }
    return _data(fields)


def _spec(fields: dict[str, Any]) -> _Sections:
    data = _Sections()
    for name, value in fields.items():
        if name == "constants":
            value = {key: _bare(item) for key, item in value.items()}
        if isinstance(value, dict) and value:
            data[name] = _Sections(_data(value))
        elif value != {} or name == "outputs":
            data[name] = _data(value)
    return data


def _bare(value: Any) -> Any:
    """A constant's value alone, where it has nothing else."""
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
        if line is not None and (
            len(head) + len(line) < WIDTH or not isinstance(value, dict) or not value
        ):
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
    if is_plain and not (
        text in NULLS or NOT_TEXT.fullmatch(text) or _NOT_TEXT_ELSEWHERE.fullmatch(text)
    ):
        return text
    return f'"{_TO_ESCAPE.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in _ESCAPES:
        return _ESCAPES[character]
    code = ord(character)
    return (
        character
        if character.isprintable()
        else f"\\u{code:04x}"
        if code < 0x10000
        else f"\\U{code:08x}"
    )

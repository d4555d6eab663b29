"""The JSON Schemas of plain values, whichever YAML reader gave them their types.

Other readers type a scalar by its looks, and graphdsl by its field. So a name may arrive as a
number, a bool or a date, and a number such as `1e-3` as text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from graphdsl.ir import dtypes
from graphdsl.schema import scalars

Schema = dict[str, Any]

_NUMBER = rf"^(?:\$|(?:{scalars.NOT_TEXT.pattern})$)"


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def any_case(words: Iterable[str]) -> str:
    """Returns a pattern for any of the words in any letter case: JSON Schema has no such flag."""

    def spell(character: str) -> str:
        if character.isascii() and character.isalpha():
            return f"[{character.upper()}{character.lower()}]"
        return re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", character)

    return "(?:" + "|".join("".join(map(spell, word)) for word in words) + ")"


def _refusing(types: list[str], expected: str) -> Schema:
    """Refuses these types. Listing the others would refuse bytes and dates, which have none."""
    return {"if": {"type": types}, "then": {"type": "string", "errorMessage": expected}}


def _scalar(kind: str, pattern: str, what: str) -> Schema:
    return {"type": [kind, "string"], "pattern": pattern, "errorMessage": f"Expected {what}."}


def optional(schema: Schema) -> Schema:
    return {"anyOf": [schema, ref("nothing")]}


def list_of(item: Schema, minimum: int = 0) -> Schema:
    return _scalar("array", r"^\$", "a list") | {"items": item, "minItems": minimum}


def mapping_of(item: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": item}


def by_shape(mapping: Schema, otherwise: Schema) -> Schema:
    return {"if": {"type": "object"}, "then": mapping, "else": otherwise}


def having(*keys: str) -> Schema:
    """Returns a schema that matches a mapping with any of these keys."""
    return {"type": "object", "anyOf": [{"required": [key]} for key in keys]}


def by_keys(keys: Iterable[str], with_any: Schema, otherwise: Schema) -> Schema:
    return {"if": having(*keys), "then": with_any, "else": otherwise}


def suggesting(words: Sequence[Any]) -> Schema:
    """Returns a schema that accepts anything, and makes an editor offer the words."""
    return {"anyOf": [{}, {"enum": list(words)}]}


def _offered(words: Sequence[str], pattern: str, also: Sequence[str] = ()) -> Schema:
    """Returns a schema that offers the words, and accepts an expression or matching text."""
    spelled = {"type": ["string", *also], "pattern": rf"^(?:\$|{pattern})"}
    return {"anyOf": [{"enum": list(words)}, spelled]}


def choice(words: Sequence[str]) -> Schema:
    numbers = ["number"] if any(map(scalars.NOT_TEXT.fullmatch, words)) else []
    bools = ["boolean"] if any(word.lower() in scalars.BOOL_WORDS for word in words) else []
    return _offered(words, f"{any_case(words)}$", numbers + bools)


def _dtype_pattern(names: Sequence[str]) -> str:
    aliases = [alias for alias, name in dtypes.ALIASES.items() if name in names]
    prefix, suffix = f"{any_case(['tf.'])}?{any_case(['dt_'])}?", f"{any_case(['_ref'])}?"
    return rf"\s*{prefix}{any_case([*names, *aliases])}{suffix}\s*"


def dtype(names: Sequence[str]) -> Schema:
    return _offered(names, f"{_dtype_pattern(names)}$")


def definitions() -> dict[str, Schema]:
    every_dtype = _dtype_pattern([*dtypes.NAMES, dtypes.INVALID.name])
    non_finite = f"^[-+]*{any_case(['inf', 'infinity', 'nan'])}$"
    dim = _refusing(["array", "object"], "Expected a size or a name.") | {"minimum": -1}
    return {
        # Spelled so, an editor does not offer `null` as a value.
        "nothing": {"not": {"not": {"type": "null"}}},
        "text": _refusing(["array", "object", "null"], "Expected text or a name."),
        "names": _refusing(["object", "null"], "Expected a name, or a list of them.")
        | {"items": ref("text")},
        "int": _scalar("integer", _NUMBER, "a whole number, or a $param"),
        "float": _scalar("number", f"{_NUMBER}|{non_finite}", "a number, or a $param"),
        "bool": _scalar("boolean", rf"^(?:\$|{any_case(scalars.BOOL_WORDS)}$)", "true or false"),
        "dtype": _offered(dtypes.NAMES, f"{every_dtype}$"),
        "short_form": _offered(dtypes.NAMES, rf"\s*[$\[]|{every_dtype}(?:\[|$)"),
        "shape": optional(list_of(dim)),
    }

"""An op's signature as text, and searching for ops by a word."""

from __future__ import annotations

import json
import textwrap

from graphdsl import registry
from graphdsl.diagnostics import listed, spec_error
from graphdsl.registry.familiar_names import unknown_op
from graphdsl.registry.fields import Field, fields, is_inferred
from graphdsl.registry.meanings import meaning_of
from graphdsl.registry.signature import Arg, Op

_WIDTH = 100


def look_up(word: str) -> str:
    """Describes the op of that name, in any letter case, and lists the names that contain it."""
    names = registry.names()
    matches = [name for name in names if word.replace("_", "").lower() in name.lower()]
    exact = next((name for name in matches if name.lower() == word.lower()), None)
    if exact is None and registry.in_snapshot(word):
        exact = word
    if exact is not None:
        others = [name for name in matches if name != exact]
        see_also = f"\n\n{_wrapped('see also: ', listed(others, 12))}" if others else ""
        return describe(registry.get(exact)) + see_also
    if not matches:
        mistake = unknown_op(word)
        raise spec_error(mistake.code, mistake.message, mistake.hint)
    return "\n".join(matches)


def describe(op: Op) -> str:
    own = fields(op)
    notes = ["stateful"] if op.stateful else []
    if op.removed_in:
        notes.append(f"removed in graph version {op.removed_in}")
    meaning = meaning_of(op.name)
    described = [(f, (_names(f), field_type(op, f), meaning.fields.get(f.name))) for f in own]
    tables: dict[str, list[tuple[str, str, str | None]]] = {
        "inputs": [row for field, row in described if field.arg],
        "attributes": [row for field, row in described if field.attr],
        "outputs": [(a.name, arg_type(a), meaning.outputs.get(a.name)) for a in op.outputs],
        "kernels": [(device, _kernels(op, device), None) for device in ("CPU", "GPU")],
    }
    width = max(len(name) for rows in tables.values() for name, _, _ in rows)
    lines = [op.name + (f" ({', '.join(notes)})" if notes else "")]
    lines += [_wrapped("", meaning.summary)] if meaning.summary else []
    for title, rows in tables.items():
        if rows:
            lines += ["", f"{title}:"]
        for name, kind, text in rows:
            lines.append(_wrapped(f"  {name:<{width}}  ", kind))
            lines += [_wrapped(" " * (width + 6), " ".join(text.split()))] if text else []
    if meaning.details:
        lines += ["", "from TensorFlow's documentation:", textwrap.indent(meaning.details, "  ")]
    return "\n".join(lines)


def _wrapped(head: str, text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=head, subsequent_indent=" " * len(head))


def _names(field: Field) -> str:
    return field.name if field.name == field.own_name else f"{field.name} (or {field.own_name})"


def field_type(op: Op, field: Field) -> str:
    return arg_type(field.arg) if field.arg else attr_type(op, field)


def arg_type(arg: Arg) -> str:
    if arg.types_attr:
        return f"a list, of the dtypes {arg.types_attr}"
    dtype = f"{arg.dtype or arg.type_attr}{' by reference' if arg.by_reference else ''}"
    return f"a list of {arg.count_attr}, each {dtype}" if arg.count_attr else dtype


def attr_type(op: Op, field: Field) -> str:
    attr = field.attr
    assert attr is not None
    parts = [attr.kind]
    if is_inferred(op, field.own_name):
        parts.append("inferred")
    else:
        parts.append("required" if field.required else f"default {json.dumps(field.default)}")
    if attr.minimum is not None:
        parts.append(f"at least {attr.minimum}{' long' if attr.kind.startswith('list') else ''}")
    choices = ", ".join(dict.fromkeys(str(item) or '""' for item in attr.allowed))
    return ", ".join(parts) + (f"; one of {choices}" if choices else "")


def _kernels(op: Op, device: str) -> str:
    found = []
    for kernel in registry.kernels(op.name):
        if kernel.device in (device, "DEFAULT"):
            allowed = (f"{k} = {' | '.join(map(str, v))}" for k, v in kernel.constraints.items())
            found.append(" and ".join(allowed))
    return "any dtype" if "" in found else "; ".join(dict.fromkeys(found)) or "none"

"""What is said of a symbol, on hover and beside a completion."""

from __future__ import annotations

import re
from collections.abc import Callable

from graphdsl import registry
from graphdsl.frontend.tensor_expressions import functions
from graphdsl.lsp.requests import Place
from graphdsl.lsp.symbols import Kind, Symbol, Unit, node_target, op_fields, unit_of
from graphdsl.registry.describing import arg_type, field_type
from graphdsl.registry.fields import fields, is_inferred
from graphdsl.registry.meanings import meaning_of
from graphdsl.schema.json_schema.descriptions import DESCRIPTIONS
from graphdsl.syntax.tree import ABSENT, Item

Types = Callable[[Place], tuple[dict[str, list[str]], bool]]

_LONGEST_VALUE = 200
_MOST_TYPES = 3


def place_of(symbol: Symbol) -> Place:
    unit: Unit = symbol.owner
    return Place(unit.source.path, unit.path, symbol.name, symbol.kind is Kind.OUTPUT)


def either(texts: list[str]) -> str:
    """Returns the types that an entry has in different copies of its subgraph."""
    return " | ".join([*texts[:_MOST_TYPES], *["..."] * (len(texts) > _MOST_TYPES)])


def in_brief(outputs: dict[str, list[str]]) -> str:
    """Returns the type of an entry, or of each of its outputs if it has several."""
    several = {name: texts for name, texts in outputs.items() if name}
    if len(several) < 2:
        return either(next(iter((several or outputs).values()), []))
    return ", ".join(f"{name}: {either(texts)}" for name, texts in several.items())


def detail(symbol: Symbol, types: Types) -> str | None:
    """Returns a few words to show beside the name."""
    if symbol.kind is Kind.FUNCTION:
        return functions.usage(symbol.name)
    if symbol.kind is Kind.FIELD:
        op = registry.get(symbol.owner)
        return field_type(op, op_fields(op)[symbol.name])
    if symbol.kind in (Kind.ENTRY, Kind.OUTPUT) and (found := in_brief(_types(symbol, types)[0])):
        return found
    declared = symbol.declaration
    return declared.value.text if declared and symbol.kind is not Kind.DIMENSION else None


def markdown(symbol: Symbol, types: Types, node: Symbol | None = None) -> str | None:
    """Returns the description. `node` is the entry that the symbol is read as an output of."""
    kind, name, parts = symbol.kind, symbol.name, list[str | None]()
    outputs, is_old = types(place_of(node)) if node else ({}, False)
    if node and name in outputs:
        parts.append(_code(f"{node.name}.{name}: {either(outputs[name])}"))
    elif kind in (Kind.ENTRY, Kind.OUTPUT):
        outputs, is_old = _types(symbol, types)
        parts.append(_entry(symbol, outputs))
    if is_old and parts:
        parts.append("*As it was before the current mistake.*")
    if kind is Kind.ENTRY and (declared := symbol.declaration) and declared.section == "nodes":
        if op := node_target(symbol.owner, declared.value).op:
            parts.append(f"**{op.name}**: {meaning_of(op.name).summary}".removesuffix(": "))
    elif kind in (Kind.PARAM, Kind.DIMENSION) and (declared := symbol.declaration):
        what = "A param." if kind is Kind.PARAM else "Named by the type of an input."
        parts += [_code(f"{name}: {_written(symbol.owner, declared.value)}"), what]
    elif kind is Kind.OP:
        parts.append(_op(registry.get(name)))
    elif kind is Kind.FIELD:
        parts.append(_code(f"{name}: {detail(symbol, types)}"))
        parts.append(meaning_of(symbol.owner).fields.get(name))
    elif kind is Kind.OP_OUTPUT:
        arg = next(arg for arg in registry.get(symbol.owner).outputs if arg.name == name)
        parts = parts or [_code(f"{name}: {arg_type(arg)}")]
        parts.append(meaning_of(symbol.owner).outputs.get(name))
    elif kind is Kind.FUNCTION:
        parts.append(_code(functions.usage(name)))
    elif kind is Kind.KEY:
        said = DESCRIPTIONS.get(symbol.owner, {}).get(name) or DESCRIPTIONS["Node"].get(name)
        parts.append(said and _plain(said))
    elif unit := unit_of(symbol):
        parts += [_code(_interface(unit)), _plain(unit.item["description"].text or "")]
    return "\n\n".join(filter(None, parts)) or None


def _types(symbol: Symbol, types: Types) -> tuple[dict[str, list[str]], bool]:
    """An output that is only another name for an entry has that entry's types."""
    declared = symbol.declaration
    if symbol.kind is Kind.OUTPUT and declared:
        other = symbol.name if declared.value is ABSENT else declared.value.text
        if other in symbol.owner.entries:
            outputs, is_old = types(place_of(symbol.owner.entries[other]))
            return {name: texts for name, texts in outputs.items() if not name}, is_old
    return types(place_of(symbol))


def _entry(symbol: Symbol, outputs: dict[str, list[str]]) -> str | None:
    several = {f".{name}": texts for name, texts in outputs.items() if name}
    shown = several if len(several) > 1 or "" not in outputs else {"": outputs[""]}
    lines = [f"{symbol.name}{output}: {either(texts)}" for output, texts in shown.items()]
    if not lines and (declared := symbol.declaration) and declared.value is not ABSENT:
        lines = [f"{symbol.name}: {_written(symbol.owner, declared.value)}"]
    return _code("\n".join(lines)) if lines else None


def _op(op: registry.Op) -> str:
    meaning, rows = meaning_of(op.name), []
    for field in fields(op):
        if field.arg or not is_inferred(op, field.own_name):
            said = " ".join(meaning.fields.get(field.name, "").split())
            rows.append(f"- `{field.name}` ({field_type(op, field)}) {said}".rstrip())
    outputs = ", ".join(f"`{arg.name}` ({arg_type(arg)})" for arg in op.outputs)
    parts = [f"**{op.name}**", meaning.summary, "\n".join(rows), outputs and f"Gives {outputs}."]
    return "\n\n".join(filter(None, [*parts, meaning.details]))


def _interface(unit: Unit) -> str:
    lines = []
    for section in ("inputs", "params"):
        entries = unit.item[section].entries()
        lines += [f"{section}:"] if entries else []
        lines += [
            f"  {name}: {_written(unit, value)}".rstrip() for name, (_, value) in entries.items()
        ]
    outputs = ", ".join(unit.declared[Kind.OUTPUT])
    return "\n".join([*lines, *([f"outputs: [{outputs}]"] if outputs else [])])


def _written(unit: Unit, value: Item) -> str:
    text = " ".join(unit.source.text[value.start : value.end][: 2 * _LONGEST_VALUE].split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _code(text: str) -> str:
    """Fences text so that nothing in it, which may be the user's, is read as Markdown."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}yaml\n{text}\n{fence}"


def _plain(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))

"""What is shown of a whole file: its outline, and the type beside each entry."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from graphdsl.lsp import describing
from graphdsl.lsp.symbols import Kind, Unit, whole
from graphdsl.syntax.tree import Item

_LONGEST_DETAIL = 60
_ICONS = {
    "params": types.SymbolKind.Constant,
    "inputs": types.SymbolKind.Field,
    "constants": types.SymbolKind.Constant,
    "variables": types.SymbolKind.Variable,
    "nodes": types.SymbolKind.Function,
    "subgraphs": types.SymbolKind.Module,
    "gradients": types.SymbolKind.Operator,
    "training": types.SymbolKind.Operator,
    "outputs": types.SymbolKind.Property,
    "signatures": types.SymbolKind.Interface,
    "weights": types.SymbolKind.Key,
    "tests": types.SymbolKind.Event,
}


def outline(unit: Unit, inner: set[Unit] | None = None) -> list[types.DocumentSymbol]:
    """Returns the sections with their entries, and under each subgraph its own."""
    inner = set(unit.tree()) if inner is None else inner

    def symbol(key: Item, value: Item, kind: types.SymbolKind) -> types.DocumentSymbol:
        end = max(key.end, value.end)
        text = value["op"].text or value["use"].text or value["expr"].text or value.text or ""
        return types.DocumentSymbol(
            name=(key.text or "").strip() or '""',
            kind=kind,
            range=unit.source.range(key.start, end),
            selection_range=unit.source.range(*whole(key)),
            detail=" ".join(text.split())[:_LONGEST_DETAIL] or None,
        )

    found = []
    for section, (title, entries) in (unit.item.pairs or {}).items():
        if section in _ICONS:
            found.append(symbol(title, entries, types.SymbolKind.Namespace))
            found[-1].children = children = []
            for name, (key, value) in entries.entries().items():
                children.append(symbol(key, value, _ICONS[section]))
                if section == "subgraphs" and value.pairs and (child := unit.child(name)) in inner:
                    children[-1].children = outline(child, inner)
    return found


def inlay_hints(
    main: Unit, start: int, end: int, known: describing.Types
) -> Iterator[types.InlayHint]:
    """Yields each entry's type, after it or after its first line, unless it is written there."""
    source = main.source
    for unit in main.tree():
        for symbol in (*unit.entries.values(), *unit.symbols(Kind.OUTPUT).values()):
            declared = symbol.declaration
            if not declared or not start <= declared.start <= end:
                continue
            value, line_end = declared.value, source.line_at(declared.start)[1]
            label = describing.in_brief(known(describing.place_of(symbol))[0])
            is_said = (
                declared.section == "inputs" and not unit.path and "$" not in (value.text or "")
            )
            is_alias = symbol.kind is Kind.OUTPUT and not value.pairs
            if label and not (is_said or is_alias) and label != value.text:
                at = value.end if declared.end < value.end <= line_end else line_end
                at = at if value.start else declared.end
                kind = types.InlayHintKind.Type
                yield types.InlayHint(source.position(at), label, kind, padding_left=True)

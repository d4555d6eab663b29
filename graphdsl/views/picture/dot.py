"""A folded sketch in Graphviz's language. Users' text appears only in labels, escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import graphviz

from graphdsl.diagnostics import counted
from graphdsl.diagnostics.rendering import printable
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId, show_dims
from graphdsl.views.parameters import Weight
from graphdsl.views.picture.folding import LAYER, Part
from graphdsl.views.sketch import Link, Sketch

_FONT = "Helvetica,Arial,sans-serif"
_INK, _MUTED, _LINE = "#1f2933", "#5f6b7a", "#8793a3"
_COLOURS = {  # fill, border
    "op": ("#ffffff", "#aab4c0"),
    "weights": ("#dbeafe", "#5b8fd9"),
    "call": ("#ede4fb", "#9a76d6"),
    "input": ("#d9f3e2", "#4aa56d"),
    "output": ("#fdebc8", "#d99a2b"),
    "refused": ("#fde0de", "#d6534a"),
    "folded": ("#e9edf2", "#8793a3"),
}
_SCOPE_FILLS = ("#f6f8fa", "#edf1f6")
_EDGE_STYLES = {"data": "solid", "shape": "dotted", "after": "dashed"}
_WIDEST_TEXT = 44
_MOST_DETAILS = 4
_MOST_EDGES = 240

_Edges = dict[tuple[Part, Part], list[Link]]  # by producer and consumer


def to_dot(title: str, sketch: Sketch, root: Part) -> str:
    dot = graphviz.Digraph(
        "model",
        node_attr=_attrs(shape="box", fontname=_FONT, margin="0.14,0.06", height=0.3),
        edge_attr=_attrs(color=_LINE, fontname=_FONT, arrowsize=0.6),
    )
    ids = {part: f"n{index}" for index, part in enumerate(root.visible())}
    _add_children(dot, root, ids, 0)
    edges = _edges(list(ids))
    kept = _thinned(edges, list(ids))
    labelled: set[object] = set()
    for (producer, consumer), links in kept.items():
        kind = next(k for k in _EDGE_STYLES if any(link.kind == k for link in links))
        tensors = tuple(dict.fromkeys(link.tensor for link in links if link.kind == "data"))
        attrs = {"style": _EDGE_STYLES[kind]}
        # The box of an input or an output already gives the shape.
        if tensors not in labelled and not _joins_terminal(producer, consumer):
            labelled.add(tensors)
            if text := _edge_text(sketch.names, tensors):
                attrs["label"] = _label([_text(f"  {text}", 9, _MUTED)])
        dot.edge(ids[producer], ids[consumer], **attrs)
    heading = _heading(title, sketch, len(edges) - len(kept))
    dot.graph_attr.update(
        _attrs(label=heading, labelloc="t", fontname=_FONT, bgcolor="white", pad=0.25),
        **_attrs(ranksep=0.2, nodesep=0.3, newrank="true"),
    )
    return str(dot.source)


def _attrs(**attrs: object) -> dict[str, str]:
    return {name: str(value) for name, value in attrs.items()}


def _text(text: str, size: int, colour: str = _INK, bold: bool = False, most: int = 0) -> str:
    text, most = printable(text), most or _WIDEST_TEXT
    if len(text) > most:
        text = f"{text[: most // 3]}…{text[-(most * 2 // 3) :]}"
    # Graphviz reads `\N` and its like even in HTML labels, and refuses an empty element.
    text = html.escape(text).replace("\\", "\\\\") or " "
    return f'<font point-size="{size}" color="{colour}">{f"<b>{text}</b>" if bold else text}</font>'


def _label(lines: Iterable[str]) -> str:
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _heading(title: str, sketch: Sketch, dropped_edges: int) -> str:
    notes = [_size(sketch.weights.values())]
    if sketch.roles:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sketch.roles.most_common())
        notes.append(f"nodes not drawn: {kinds}")
    if dropped_edges:
        notes.append(f"{counted(dropped_edges, 'long edge')} not drawn")
    lines = [_text(note, 9, _MUTED, most=200) for note in notes if note]
    return _label([_text(title, 16, bold=True, most=60), *lines, _text("", 6)])


def _size(weights: Iterable[Weight]) -> str:
    sizes = [weight.size for weight in weights if weight.kind != "optimizer"]
    count = sum(size or 0 for size in sizes)
    text = counted(count, "parameter") if count else ""
    return f"over {text}" if text and None in sizes else text


def _add_children(dot: Any, group: Part, ids: dict[Part, str], depth: int) -> None:
    for part in group.children:
        if not part.is_open:
            dot.node(ids[part], **(_box(part) if part.kind == "box" else _folded(part)))
            continue
        with dot.subgraph(name=f"cluster_{depth}_{ids[next(part.visible())]}") as inner:
            label = _label([_text(part.label, 11, _MUTED, bold=True)])
            inner.attr(label=label, labeljust="l", style="rounded,filled", margin="10")
            inner.attr(fillcolor=_SCOPE_FILLS[depth % 2], color="#ccd4de")
            _add_children(inner, part, ids, depth + 1)


def _box(part: Part) -> dict[str, str]:
    (box,) = part.boxes
    name = box.name if box.role == "input" else part.label or box.name.rpartition("/")[2]
    lines = [_text(name, 11, bold=True) + ("" if box.op == name else _text(f"  {box.op}", 11))]
    fill, border = _COLOURS["weights" if box.weights and box.role == "op" else box.role]
    label = _label([*lines, *_details(box.details)])
    return _attrs(label=label, style="rounded,filled", fillcolor=fill, color=border)


def _details(details: list[str]) -> list[str]:
    if len(details) > _MOST_DETAILS:
        details = [*details[: _MOST_DETAILS - 1], f"and {len(details) - _MOST_DETAILS + 1:,} more"]
    return [_text(text, 9, _MUTED) for text in details]


def _folded(part: Part) -> dict[str, str]:
    first, last = (_end_name(part.children[end], end) for end in (0, -1))
    title = part.label if part.kind == "scope" else f"{first} … {last}"
    repeats = f"{len(part.children):,} more with the same ops"
    gist = repeats if part.kind == "repeats" else _chief_ops(part)
    weights = {name: weight for box in part.boxes for name, weight in box.weights.items()}
    size = " · ".join(filter(None, [counted(len(part.boxes), "op"), _size(weights.values())]))
    is_small = len(weights) <= 2 and len(part.boxes) <= LAYER
    few = [weight.describe(name) for name, weight in weights.items() if is_small]
    lines = [_text(title, 11, bold=True), _text(gist, 10, most=60), *_details(few or [size])]
    roles = {box.role for box in part.boxes} | ({"weights"} if weights else set())
    look = next((role for role in ("refused", "weights", "output") if role in roles), "folded")
    fill, border = _COLOURS[look]
    label = _label([_text("", 2), *lines])  # room for the lid
    return _attrs(label=label, shape="box3d", style="filled", fillcolor=fill, color=border)


def _end_name(part: Part, end: int) -> str:
    return _end_name(part.children[end], end) if part.children and not part.label else part.label


def _chief_ops(part: Part) -> str:
    """Names a few ops in their order; of many, those with the most weights, then the commonest."""
    held = dict.fromkeys(part.ops, 0)
    for box in part.boxes:
        if box.op in held:
            held[box.op] += sum(weight.size or 1 for weight in box.weights.values())
    ops = list(held) if len(held) <= 3 else sorted(held, key=lambda op: (-held[op], -part.ops[op]))
    named = [op if part.ops[op] == 1 else f"{op} ×{part.ops[op]:,}" for op in ops[:3]]
    return ", ".join([*named, "…"] if ops[3:] else named) or "inputs"


def _edges(parts: list[Part]) -> _Edges:
    part_of = {box: part for part in parts for box in part.boxes}
    edges: _Edges = {}
    for box, consumer in part_of.items():
        for link in box.links:
            if part_of[link.source] is not consumer:
                edges.setdefault((part_of[link.source], consumer), []).append(link)
    return edges


def _joins_terminal(producer: Part, consumer: Part) -> bool:
    return producer.boxes[0].is_terminal or consumer.boxes[0].is_terminal


def _thinned(edges: _Edges, parts: list[Part]) -> _Edges:
    """Keeps the shortest edges of a dense graph: all of them would be neither read nor laid out."""
    place = {part: index for index, part in enumerate(parts)}

    def length(pair: tuple[Part, Part]) -> int:
        return 1 if _joins_terminal(*pair) else abs(place[pair[0]] - place[pair[1]])

    kept = set(sorted(edges, key=length)[: min(_MOST_EDGES, 3 * len(parts))])
    return {pair: links for pair, links in edges.items() if pair in kept}


def _edge_text(names: DimensionNames, tensors: tuple[TensorId, ...]) -> str:
    """Returns the shape, with the dtype unless it is float32."""
    if len(tensors) != 1:
        return counted(len(tensors), "tensor") if tensors else ""
    dtype, dims = names.inference.known_dtype(tensors[0]), names.shape(tensors[0])
    if dims == ():
        return f"{dtype} scalar".removeprefix("float32 ")
    kind = "" if dtype in (None, dtypes.FLOAT32) else str(dtype)
    return kind + ("" if dims is None else show_dims(dims))

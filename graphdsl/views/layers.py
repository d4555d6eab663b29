"""A model as about a page of layers, each with what it gives and how many parameters it has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from posixpath import commonpath, dirname

from graphdsl.diagnostics import SHIPPED, counted, listed
from graphdsl.ir.graph import TensorId
from graphdsl.views.sketch import Box, Sketch
from graphdsl.views.tables import PAGE, Row, shortened
from graphdsl.views.wording import show_type_of

COPY_NUMBER = re.compile(r"(?<=/)\d+(?=/|$)")
_HEAD = ("NAME", "IS", "GIVES", "PARAMETERS")
_MOST_OPS_OF_A_LAYER = 40
_LONGEST_PREFIX = 20


@dataclass
class _Scope:
    """The ops whose names start with `name`."""

    name: str
    boxes: list[Box] = field(default_factory=list)
    parts: dict[str, _Scope] = field(default_factory=dict)

    @property
    def has_weights(self) -> bool:
        return any(box.weights for box in self.boxes)


def layer_rows(sketch: Sketch) -> list[Row]:
    """Copies of a `repeat` that are alike share a row. Shared weights count where first used."""
    boxes = [box for box in sketch.boxes if not box.is_terminal and box.role != "input"]
    layers = list(_layers(_tree(boxes), sketch))
    prefix = commonpath([dirname(layer.name) for layer in layers] or [""]) + "/"
    prefix = prefix if len(prefix) > _LONGEST_PREFIX else ""
    layer_of = {box: layer.name for layer in layers for box in layer.boxes}
    leaving = {
        link.source: link.tensor
        for box in reversed(sketch.boxes)
        for link in box.links
        if link.kind == "data" and layer_of.get(link.source) != layer_of.get(box)
    }
    order = {box: index for index, box in enumerate(boxes)}
    ends = {
        s.name: next((b for b in s.boxes if b in leaving and b.links), s.boxes[-1]) for s in layers
    }
    layers.sort(key=lambda layer: order[ends[layer.name]])
    copies: dict[tuple[str, str, str, int], list[str]] = {}
    seen: set[str] = set()
    for layer in layers:
        weights = {n: w for box in layer.boxes for n, w in box.weights.items() if n not in seen}
        seen.update(weights)
        size = sum(weight.size or 0 for weight in weights.values())
        last = next((leaving[box] for box in reversed(layer.boxes) if box in leaving), None)
        gives = _gives(last or TensorId(layer.boxes[-1].name), sketch)
        kind = _kind(layer, sketch)
        name = layer.boxes[0].name if [kind] == [box.op for box in layer.boxes] else layer.name
        copies.setdefault((COPY_NUMBER.sub("*", name), kind, gives, size), []).append(name)
    rows: list[Row] = []
    for (pattern, kind, gives, size), names in copies.items():
        name, count = names[0] if len(names) == 1 else pattern, f"{size:,}" if size else ""
        if len(names) > 1:
            count = f"{len(names):,} × {count}" if size else f"{len(names):,} copies"
        rows.append((name.removeprefix(prefix), kind, gives, count))
    with_weights = [row for row, key in zip(rows, copies, strict=True) if key[-1]]
    notes = [(f"all lie under {prefix}",)] if prefix else []
    if len(rows) > max(PAGE, len(with_weights)) and with_weights:
        others = counted(len(rows) - len(with_weights), "layer")
        rows, notes = with_weights, [(f"and {others} without parameters",), *notes]
    return [_HEAD, *shortened(rows, "layer"), *notes] if rows else []


def _tree(boxes: list[Box]) -> _Scope:
    root = _Scope("")
    for box in boxes:
        scope = root
        for word in box.name.split("/", 30):
            name = f"{scope.name}/{word}".lstrip("/")
            scope = scope.parts.get(word) or scope.parts.setdefault(word, _Scope(name))
            scope.boxes.append(box)
    return root


def _layers(scope: _Scope, sketch: Sketch) -> Iterator[_Scope]:
    for part in scope.parts.values():
        if _holds_layers(part, sketch):
            yield from _layers(part, sketch)
            own = [box for box in part.boxes if box.name == part.name]
            yield from [_Scope(part.name, own)] if own else []
        else:
            yield part


def _holds_layers(scope: _Scope, sketch: Sketch) -> bool:
    if _std_layer(scope, sketch):
        return False
    inner = [part for part in scope.parts.values() if part.parts]
    is_large = len(scope.boxes) > _MOST_OPS_OF_A_LAYER
    return (
        sum(part.has_weights for part in inner) > 1
        or any(_std_layer(part, sketch) or _holds_layers(part, sketch) for part in inner)
        or (is_large and len(scope.boxes) * 2 > len(sketch.boxes))
    )


def _std_layer(scope: _Scope, sketch: Sketch) -> str | None:
    """Returns the name of the std layer that the scope is a use of."""
    for box in scope.boxes:
        if box.name.count("/") <= scope.name.count("/") + 1 and box.name != scope.name:
            origin = sketch.nodes[box.name].origin
            if origin.via and (file := origin.source.locate((), False).file).startswith(SHIPPED):
                return f"std.{PurePath(file).stem}"
    return None


def _kind(layer: _Scope, sketch: Sketch) -> str:
    """Returns the std layer, or else the ops: those with the most weights, or the last."""
    if name := _std_layer(layer, sketch):
        return name
    held: Counter[str] = Counter()
    for box in layer.boxes:
        held[box.op] += sum(weight.size or 1 for weight in box.weights.values())
    if len(held) <= 3:
        return ", ".join(held)
    return listed([op for op, _ in Counter(dict(reversed(held.items()))).most_common()], 2)


def _gives(tensor: TensorId, sketch: Sketch) -> str:
    has_output = sketch.inference.known_dtypes(sketch.nodes[tensor.node]) != ()
    return show_type_of(tensor, sketch.names) if has_output else ""

"""Scopes as a tree, opened as far as the picture stays readable."""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from graphdsl.registry.traits import CALL_OPS
from graphdsl.views.sketch import COMFORTABLE, Box

_CROWDED = 90  # more boxes than this are gathered into stretches, even with no scope to fold
_STRETCHES = 14
_DEEPEST = 16
_FEWEST_REPEATS = 3
LAYER = 12  # a scope of no more ops than this, inside another, reads best as one block
_SEPARATOR = re.compile(r"/(?!\d+(?:/|$))")  # `stack/0` is one name: a frame called 0 says little
_CALL_NAME = re.compile(rf"({'|'.join(CALL_OPS)})(_\d+)?")


@dataclass(eq=False)
class Part:
    """One box, or a group: a scope, the repeats of a scope, or a stretch of consecutive parts."""

    label: str
    kind: Literal["box", "scope", "repeats", "stretch"]
    boxes: list[Box]  # all that it holds, in the order of the flow
    children: list[Part] = field(default_factory=list)
    is_open: bool = False

    @cached_property
    def ops(self) -> Counter[str]:
        return Counter(box.op for box in self.boxes if box.role != "input")

    def visible(self) -> Iterator[Part]:
        """Yields the boxes and the folded groups."""
        if not self.is_open:
            yield self
        for child in self.children if self.is_open else ():
            yield from child.visible()


def fold(boxes: list[Box]) -> Part:
    order = {box: index for index, box in enumerate(boxes)}
    free = [box for box in boxes if not box.is_terminal]
    root = Part("", "scope", free, _children([(box, _path(box)) for box in free], order))
    if len(root.children) == 1 and root.children[0].kind == "scope":
        root = root.children[0]  # a frame round everything would say nothing
    _open(root, len(boxes) - len(free))
    seen = {part.boxes[0] for part in root.visible() if part.kind == "box"}
    for box in boxes:
        source = box.links[0].source if box.is_terminal and box.links else None
        if source in seen and source.name == box.name and source.role == "op":
            source.mark_as_output(box.op)
        elif box.is_terminal:
            root.children.append(Part(box.name, "box", [box]))
    return root


def _path(box: Box) -> list[str]:
    return _SEPARATOR.split(box.name, _DEEPEST)


def _children(members: list[tuple[Box, list[str]]], order: dict[Box, int]) -> list[Part]:
    """Groups boxes by scope. A node `a` goes inside `a/`, if any; a lone part takes its name."""
    by_name: dict[str | None, list[tuple[Box, list[str]]]] = {}
    for box, path in members:
        by_name.setdefault(path[0] if path else None, []).append((box, path[1:]))
    parts = []
    for name, inside in by_name.items():
        boxes = [box for box, _ in inside]
        if name is None:
            parts += [Part("", "box", [box]) for box in boxes]
        elif len(children := _children(inside, order)) > 1:
            parts.append(Part(name, "scope", boxes, children))
        else:
            only = children[0]
            if not (only.label and _CALL_NAME.fullmatch(name)):
                only.label = name
            parts.append(only)
    return sorted(parts, key=lambda part: order[part.boxes[-1]])


def _open(root: Part, shown: int) -> None:
    """Opens the largest scopes first. Scopes that are alike open together, or else only one."""
    total, tie = len(root.boxes), itertools.count()
    pending = [(0, next(tie), [root])]
    shown += 1
    while pending:
        alike = heapq.heappop(pending)[2]
        for part in alike if total > COMFORTABLE else ():
            part.children = _with_repeats_gathered(part.children)
        first = alike[0]
        if shown + _cost(alike) > COMFORTABLE:
            # Left folded, a scope that is most of the graph would leave nothing to see.
            is_bulk = first is root or (len(first.boxes) * 3 > total and shown * 2 < COMFORTABLE)
            if is_bulk and shown + _cost([first]) > _CROWDED:
                first.children = _stretches(first.children)
            fits = len(first.boxes) > _STRETCHES and shown + _cost([first]) <= COMFORTABLE
            alike = [first] if is_bulk or fits else []
        shown += _cost(alike)
        kinds: dict[object, list[Part]] = {}
        for part in alike:
            part.is_open = True
            for child in part.children:
                is_layer = part is not root and len(child.boxes) <= LAYER < total
                if child.kind == "scope" and not is_layer:
                    kinds.setdefault(frozenset(child.ops.items()), []).append(child)
        for scopes in kinds.values():
            heapq.heappush(pending, (-len(scopes[0].boxes), next(tie), scopes))


def _cost(parts: list[Part]) -> int:
    return sum(len(part.children) - 1 for part in parts)


def _with_repeats_gathered(parts: list[Part]) -> list[Part]:
    """Joins repeats: of `layer_0` to `layer_11`, the first stays and the rest become one part."""

    def likeness(part: Part) -> object:
        return (re.sub(r"_?\d+", "", part.label), part.ops) if part.kind == "scope" else part

    gathered = []
    for _, group in itertools.groupby(parts, likeness):
        first, *rest = group
        is_repeated = len(rest) + 1 >= _FEWEST_REPEATS
        gathered += [first, _joined(rest, "repeats")] if is_repeated else [first, *rest]
    return gathered


def _joined(parts: list[Part], kind: Literal["repeats", "stretch"]) -> Part:
    if len(parts) == 1:
        return parts[0]
    boxes = [box for part in parts for box in part.boxes]
    return Part("", kind, boxes, parts)


def _stretches(parts: list[Part]) -> list[Part]:
    """Joins the parts into runs of about equal length, cut where the fewest tensors cross."""
    if len(parts) <= _STRETCHES:
        return parts
    crossing = _crossings(parts)
    length = len(parts) / _STRETCHES
    cuts = [0]
    for index in range(1, _STRETCHES):
        ideal, reach = round(index * length), int(length * 0.4)
        near = range(max(ideal - reach, cuts[-1] + 1), ideal + reach + 1)
        cuts.append(min((crossing[cut], abs(cut - ideal), cut) for cut in near)[2])
    return [_joined(parts[a:b], "stretch") for a, b in itertools.pairwise([*cuts, len(parts)])]


def _crossings(parts: list[Part]) -> list[int]:
    """Returns, for each place, how many parts before it have a consumer at or after it."""
    place = {box: index for index, part in enumerate(parts) for box in part.boxes}
    last_read = list(range(len(parts)))
    for box, index in place.items():
        for link in box.links:
            if link.source in place:
                last_read[place[link.source]] = max(last_read[place[link.source]], index)
    changes = [0] * (len(parts) + 1)
    for index, last in enumerate(last_read):
        changes[index + 1] += 1
        changes[last + 1] -= 1
    return list(itertools.accumulate(changes))

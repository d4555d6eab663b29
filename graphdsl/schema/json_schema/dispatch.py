"""Choosing a schema by the text of one field, with a binary search rather than a test per name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from graphdsl.schema.json_schema.values import Schema, any_case

_TRIED_IN_TURN = 6


def dispatch(field: str, schemas: Mapping[str, Schema], otherwise: Schema) -> Schema:
    """Returns a schema that picks one by `field`, in any letter case. The field must hold text."""

    def branch(pattern: str, then: Schema, rest: Schema) -> Schema:
        return {"if": {"properties": {field: {"pattern": pattern}}}, "then": then, "else": rest}

    def tree(names: Sequence[str]) -> Schema:
        position, letters = _halving(names) if len(names) > _TRIED_IN_TURN else (0, [])
        inside = [name for name in names if name.lower()[position : position + 1] in letters]
        if inside:
            outside = sorted({*names} - {*inside})
            return branch(f"^.{{{position}}}{any_case(letters)}", tree(inside), tree(outside))
        found = otherwise
        for name in reversed(names):
            found = branch(f"^{any_case([name])}$", schemas[name], found)
        # A custom op may differ from another by case alone, and then its exact name decides.
        spellings = Counter(name.lower() for name in names)
        for name in (name for name in names if spellings[name.lower()] > 1):
            found = branch(f"^{name}$", schemas[name], found)
        return found

    return tree(sorted(schemas))


def _halving(names: Sequence[str]) -> tuple[int, list[str]]:
    """Returns the position, and the letters there, that best pick out half of the names."""
    best: tuple[int, int, list[str]] = (0, 0, [])
    for position in range(max(map(len, names))):
        picked, letters = 0, []
        counts = Counter(name[position].lower() for name in names if position < len(name))
        for letter, count in counts.most_common():
            if picked + count <= len(names) // 2:
                picked += count
                letters.append(letter)
        if picked > best[0]:
            best = (picked, position, sorted(letters))
        if picked == len(names) // 2:
            break
    return best[1:]

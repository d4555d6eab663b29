"""`show` and `diff` of files of weights."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphdsl.diagnostics import DiagnosticError, counted, file_origin, spec_error
from graphdsl.diagnostics.rendering import printable
from graphdsl.formats.weight_stores import Store, holds_only_weights, open_store
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Tensor
from graphdsl.support import files
from graphdsl.views import tensor_difference
from graphdsl.views.difference import Change, changes
from graphdsl.views.wording import show_type

__all__ = ["compare", "holds_only_weights", "shown"]

_WIDEST_NAME = 80
_MOST_ROWS = 60
_NUMBER = re.compile(r"(?<=[./])\d+(?=[./])")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, file_origin(path)) from None


def _open(path: Path) -> Store:
    with _reading(path):
        return open_store(path)


def _in_order(store: Store) -> list[str]:
    """Returns the names, with layer 2 before layer 10."""
    return sorted(store, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))


def shown(path: Path, is_whole: bool, as_json: bool) -> str:
    """Returns each array's dtype and shape, as a page or as JSON."""
    store = _open(path)
    with _reading(path):
        types = {name: store.type_of(name) for name in _in_order(store)}
    if not as_json:
        return "\n".join(_page(path, types, is_whole))
    found = {name: {"dtype": dtype.name, "shape": shape} for name, (dtype, shape) in types.items()}
    return json.dumps({"arrays": found}, indent=2)


def _page(
    path: Path, types: dict[str, tuple[DType, tuple[int, ...]]], is_whole: bool
) -> Iterator[str]:
    """Yields the lines to print. Unless `is_whole`, the like layers of a long file share a row."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, kind in types.items():
        pattern = name if is_whole or len(types) <= _MOST_ROWS else _NUMBER.sub("{i}", name, 1)
        groups.setdefault((pattern, show_type(*kind)), []).append(name)
    rows = [
        (printable(pattern if names[1:] else names[0]), kind + _numbers(names))
        for (pattern, kind), names in groups.items()
    ]
    width = max((len(name) for name, _ in rows if len(name) <= _WIDEST_NAME), default=1)
    yield from (f"{name:{width}}  {kind}" for name, kind in rows)
    count = sum(math.prod(shape) for _, shape in types.values())
    size = files.human_size(sum(math.prod(shape) * dtype.size for dtype, shape in types.values()))
    totals = f"{counted(len(types), 'array')}, {counted(count, 'value')}, {size}"
    yield from ("", printable(f"{path.name or path}: {totals}"))


def _numbers(names: list[str]) -> str:
    numbers = [int(found[0]) for name in names if (found := _NUMBER.search(name))]
    if len(numbers) < 2:
        return ""
    if numbers == list(range(numbers[0], numbers[-1] + 1)):
        return f"  i = {numbers[0]} to {numbers[-1]}"
    return f"  i = {', '.join(map(str, numbers))}"


def compare(old: Path, new: Path) -> Iterator[Change]:
    """Yields the changes. Only one pair of arrays is in memory at a time."""
    sides = [(path, _open(path)) for path in (old, new)]

    def subject(name: str, side: int) -> str:
        with _reading(sides[side][0]):
            return f"{name} ({show_type(*sides[side][1].type_of(name))})"

    def value(name: str, side: int) -> Tensor:
        with _reading(sides[side][0]):
            return Tensor.of(sides[side][1].array(name))

    def differences(before: tuple[str, int], after: tuple[str, int]) -> list[str]:
        text = tensor_difference.describe(value(*before), value(*after))
        return [text] if text else []

    before, after = ({n: (n, side) for n in _in_order(sides[side][1])} for side in (0, 1))
    return changes(before, after, lambda _, item: subject(*item), differences)

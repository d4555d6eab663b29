"""A StridedSlice by simpler slices."""

from __future__ import annotations

from functools import partial

from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)


@rewrite("StridedSlice")
def without_new_axes(w: Site) -> Value:
    """Slices with an entry and a beginning for each axis, and only then adds the new axes."""
    w.require(any(w.attrs[f"{name}_mask"] for name in ("begin", "ellipsis", "new_axis")))
    x, begin, end, _ = w.args
    steps, entries = w.numbers("strides"), _entries(w, len(w.dims()))
    old = [(index, masks) for index, masks in entries if "new_axis" not in masks]
    strides = [1 if index is None else steps[index] for index, _ in old]
    is_open = ["begin" in masks for _, masks in old]
    if any(step != 1 for step in strides) or any(masks != {"begin", "end"} for _, masks in old):
        places = [index or 0 for index, _ in old]
        begin, end = (w.op("GatherV2", vector, places, 0) for vector in (begin, end))
        firsts = [-int(is_so and step < 0) for is_so, step in zip(is_open, strides, strict=True)]
        begin = w.where(w.constant(is_open), w.like(firsts, begin), begin)
        bits = {
            f"{name}_mask": sum(1 << axis for axis, (_, masks) in enumerate(old) if name in masks)
            for name in ("end", "shrink_axis")
        }
        x = w.op("StridedSlice", x, begin, end, w.like(strides, begin), **bits)
    for axis, masks in enumerate(masks for _, masks in entries if "shrink_axis" not in masks):
        x = w.op("ExpandDims", x, axis) if "new_axis" in masks else x
    return x


def _entries(w: Site, rank: int) -> list[tuple[int | None, set[str]]]:
    """Returns each old or new axis's place in `begin`, if it has one, and the masks that count."""
    entries, rest = list[tuple[int | None, set[str]]](), None
    for index in range(len(w.numbers("strides"))):
        names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        masks = [name for name in names if w.attrs[f"{name}_mask"] >> index & 1]
        if "ellipsis" in masks:
            rest = len(entries)
        else:
            entries.append((index, {masks[0]} if masks and masks[0] in names[:3] else set(masks)))
    rest = len(entries) if rest is None else rest
    count = rank - sum("new_axis" not in masks for _, masks in entries)
    return [*entries[:rest], *[(None, {"begin", "end"})] * count, *entries[rest:]]


@rewrite("StridedSlice")
def as_plain_slice(w: Site) -> Value:
    """Writes a Slice, a gather for each axis with a step, and a Reshape for the masks."""
    dims, result = w.dims(), w.result_dims()
    picks = _picks(w, len(dims))
    w.require(
        0 not in result and (result.count(None) < 2 or len(picks) == len(dims) == len(result))
    )
    begin, sizes, stepped = [], [], {}
    for axis, (size, pick) in enumerate(zip(dims, picks, strict=True)):
        start, count = 0, -1
        if size is not None and (taken := range(size)[pick]).step != 1:
            stepped[axis] = list(taken)
        elif size is not None:
            start, count = taken.start, len(taken)
        else:
            w.require(pick.step == 1 and pick.stop is None and not pick.start)
        begin.append(start)
        sizes.append(count)
    is_regrouped = w.attrs["shrink_axis_mask"] or w.attrs["new_axis_mask"]
    w.require(result.count(None) < 2 or not is_regrouped)
    x = w.op("Slice", w.args[0], begin, sizes) if dims else w.args[0]
    for axis, indices in stepped.items():
        x = w.op("GatherV2", x, indices, axis)
    return w.reshape(x, *(-1 if n is None else n for n in result)) if is_regrouped else x


def _picks(w: Site, rank: int) -> list[slice]:
    """Returns what a StridedSlice takes of each of its input's axes."""
    begin, end, steps = map(w.numbers, ("begin", "end", "strides"))
    picks = []
    for index, masks in _entries(w, rank):
        if index is None:
            picks.append(slice(None, None, 1))
        elif "shrink_axis" in masks:
            picks.append(slice(begin[index], begin[index] + 1 or None, 1))
        elif "new_axis" not in masks:
            start = None if "begin" in masks else begin[index]
            picks.append(slice(start, None if "end" in masks else end[index], steps[index]))
    return picks

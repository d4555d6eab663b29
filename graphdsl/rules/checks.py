"""The building blocks of the families' rules.

The first half tests one fact about a node. The second half makes a whole rule from field names,
given as one string; a name that the op lacks is passed over, so one rule serves a family.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise, zip_longest
from typing import TypeVar

from graphdsl import registry
from graphdsl.diagnostics import quoted, suggest
from graphdsl.ir.graph import Array, show_dims
from graphdsl.rules.context import NotStatic, Rule, RuleContext, RuleViolation, Sizes

T = TypeVar("T")


def differ(a: int | None, b: int | None) -> bool:
    return a is not None and b is not None and a != b


def fits(dims: Sequence[int | None], expected: Sequence[int | None]) -> bool:
    return len(dims) == len(expected) and not any(map(differ, dims, expected))


def product(*sizes: int | None) -> int | None:
    return None if None in sizes else math.prod(sizes)  # type: ignore[arg-type]


def total(*sizes: int | None) -> int | None:
    return None if None in sizes else sum(sizes)  # type: ignore[arg-type]


def first_known(*sizes: int | None) -> int | None:
    return next((size for size in sizes if size is not None), None)


def broadcasts_to(dims: Sizes, target: Sizes) -> bool:
    pairs = zip_longest(reversed(dims), reversed(target), fillvalue=1)
    return not any(size != 1 and differ(size, wanted) for size, wanted in pairs)


def wrong_shape(n: RuleContext, field: str, demand: str, hint: str | None = None) -> RuleViolation:
    shape = n.shown_dims(field)
    message = f"{n.subject(field)} must {demand}, but has the shape {shape}"
    return n.error("wrong-shape", field, message, hint)


def expect(n: RuleContext, field: str, dims: Sizes, meaning: str, hint: str | None = None) -> None:
    actual = n.known_dims(field)
    if actual is not None and not fits(actual, dims):
        raise wrong_shape(n, field, f"have the shape {show_dims(dims)} ({meaning})", hint)


def expect_rank(n: RuleContext, field: str, rank: int) -> Sizes:
    """Checks the rank and returns the shape, with every size unknown if the rank is."""
    dims = n.known_dims(field)
    if dims is not None and len(dims) != rank:
        raise wrong_shape(n, field, f"have rank {rank}" if rank else "be a scalar")
    return (None,) * rank if dims is None else dims


def expect_count(n: RuleContext, field: str, count: int, meaning: str) -> Sizes:
    numbers = n.partial(field)
    if len(numbers) != count:
        message = f"{n.subject(field)} must hold {count} numbers ({meaning}), not {len(numbers)}"
        raise n.error("wrong-shape", field, message)
    return numbers


def expect_indices(n: RuleContext, field: str, indices: Array, limit: int | None, of: str) -> None:
    """Checks that the indices lie below `limit`. `of` names it, as in `axis 0 of params`."""
    hint: str | None
    if not indices.size:
        return
    low, high = int(indices.min()), int(indices.max())
    if low < 0:
        example = f": for {low}, write {limit + low}" if limit and limit + low >= 0 else ""
        message = f"{n.subject(field)} holds {low}, but cannot be negative"
        hint = f"it does not count from the end{example}"
        raise n.error("index-out-of-range", field, message, hint)
    if limit is not None and high >= limit:
        message = f"{n.subject(field)} holds {high}, but {of} has only {limit}"
        hint = f"counting from zero, the last is {limit - 1}" if limit else None
        raise n.error("index-out-of-range", field, message, hint)


def expect_coordinates(n: RuleContext, field: str, dims: Sizes, of: str) -> None:
    """Checks that the last axis of the field holds positions in a tensor of the shape `dims`."""
    indices = n.value(field)
    for axis, size in enumerate(dims[: indices.shape[-1]] if indices.ndim else ()):
        expect_indices(n, field, indices[..., axis], size, f"axis {axis} of {of}")


def expect_ascending(n: RuleContext, field: str, rows: Array) -> None:
    """Checks that the rows, which are a sparse tensor's indices, ascend without repeats."""
    for before, after in pairwise(rows.tolist()):
        if after <= before:
            fault = f"must ascend without repeats, but {after} follows {before}"
            hint = "write them in row-major order, or pass the tensor through SparseReorder"
            raise n.error("not-sorted", field, f"{n.subject(field)} {fault}", hint)


def expect_sorted(n: RuleContext, field: str, hint: str | None = None) -> None:
    for before, after in pairwise(n.numbers(field)):
        if after < before:
            message = f"{n.subject(field)} must be sorted, but {after} follows {before}"
            raise n.error("not-sorted", field, message, hint)


def expect_length(n: RuleContext, field: str, count: int, meaning: str) -> None:
    """Checks how many tensors, or items of an attribute, a list has."""
    given = len(n.attrs[field] if field in n.attrs else n.inputs[field])
    if given != count:
        message = f"{n.subject(field)} must have {count} items ({meaning}), not {given}"
        raise n.error("wrong-count", field, message)


def expect_dtype_held(n: RuleContext, attr: str, source: RuleContext, held: str) -> None:
    """Checks the dtype that a node expects inside a tensor against the one that was put there."""
    if n.attrs[attr] is not source.attrs[held]:
        found = f"{quoted(source.node.name)} holds {source.attrs[held]}"
        raise n.error("dtype-mismatch", attr, f"{n.subject(attr)} is {n.attrs[attr]}, but {found}")


def expect_axes(n: RuleContext, field: str, rank: int, of: str, repeats: bool = False) -> list[int]:
    """Checks the field's axes against the rank, and returns them counted from the front."""
    written: dict[int, int] = {}
    for axis in n.numbers(field):
        if not -rank <= axis < rank:
            message = f"{n.subject(field)} names axis {axis}, but {of} has rank {rank}"
            hint = f"its axes are {-rank} to {rank - 1}" if rank else None
            raise n.error("invalid-axis", field, message, hint)
        if axis % rank in written and not repeats:
            other = written[axis % rank]
            hint = None if other == axis else f"at rank {rank}, {other} and {axis} are one axis"
            message = f"{n.subject(field)} names axis {axis % rank} twice"
            raise n.error("invalid-axis", field, message, hint)
        written[axis % rank] = axis
    return list(written)


def is_empty(n: RuleContext, *fields: str) -> bool:
    """True if any of the inputs is empty. Most kernels then return before their checks."""
    return any(0 in (n.known_dims(field) or ()) for field in fields if field in n.inputs)


def forward_op(n: RuleContext, fields: Iterable[str], ops: Iterable[str]) -> RuleContext:
    """Returns a gradient op's forward node, and checks that each field is its namesake output."""
    found = None
    for field in filter(n.has, fields):
        source, port = n.source(field)
        if source.op in ops:
            found = found or source
            given = registry.get(source.op).outputs[port].name
            if given != field:
                name = source.node.name
                message = f"{n.subject(field)} is given the {given} of {quoted(name)}"
                raise n.error("wrong-pairing", field, message, f"write {name}.{field}")
    if found is None:
        raise NotStatic
    return found


def expect_same_attrs(n: RuleContext, forward: RuleContext, names: Iterable[str]) -> None:
    for name in names:
        ours, theirs = n.attrs.get(name), forward.attrs.get(name)
        # A float that has been through a GraphDef has lost digits.
        are_floats = isinstance(ours, float) and isinstance(theirs, float)
        if ours != theirs and not (are_floats and math.isclose(ours, theirs, rel_tol=1e-6)):  # type: ignore[arg-type]
            other = f"its forward op {quoted(forward.node.name)} has {shown(theirs)}"
            message = f"{n.subject(name)} is {shown(ours)}, but {other}"
            raise n.error("wrong-pairing", name, message, "give both the same value")


def shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else quoted(value)


def each(fields: str, check: Callable[[RuleContext, str], object]) -> Rule:
    names = fields.split()

    def rule(n: RuleContext) -> None:
        for field in filter(n.has, names):
            with suppress(NotStatic):
                check(n, field)

    return rule


def rank(fields: str, wanted: int) -> Rule:
    return each(fields, lambda n, field: expect_rank(n, field, wanted))


def scalar(fields: str) -> Rule:
    return rank(fields, 0)


def min_rank(fields: str, least: int) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        if len(n.dims(field)) < least:
            raise wrong_shape(n, field, f"have rank {least} or more")

    return each(fields, check)


def max_rank(fields: str, most: int) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        if len(n.dims(field)) > most:
            raise wrong_shape(n, field, f"have rank {most} or less", "Reshape it to fewer axes")

    return each(fields, check)


def shaped_like(reference: str, fields: str, or_scalar: bool = False) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        if not (or_scalar and n.dims(field) == ()):
            meaning = f"like {n.label(reference)}" + (", or a scalar" if or_scalar else "")
            expect(n, field, n.dims(reference), meaning, "this op does not broadcast")

    return each(fields, check)


def not_empty(fields: str, axes: slice = slice(None)) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        if 0 in n.dims(field)[axes]:
            raise wrong_shape(n, field, "not be empty")

    return each(fields, check)


def sizes(fields: str, least: int = 0) -> Rule:
    """Returns a rule for sizes and counts, where -1 does not mean "whatever fits"."""

    def check(n: RuleContext, field: str) -> None:
        for size in n.partial(field):
            if size is not None and size < least:
                demand = "be positive" if least else "not be negative"
                hint = "-1 stands for no size here: write the size, or name it, as in $batch"
                message = f"{n.subject(field)} must {demand}, but holds {size}"
                raise n.error("invalid-size", field, message, hint if size == -1 else None)

    return each(fields, check)


def within(fields: str, low: float, high: float = math.inf) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        for number in n.numbers(field):
            if not low <= number <= high:
                demand = f"{low} or more" if high == math.inf else f"from {low} to {high}"
                demand = f"{high} or less" if low == -math.inf else demand
                message = f"{n.subject(field)} must be {demand}, not {shown(number)}"
                raise n.error("out-of-range", field, message)

    return each(fields, check)


def one_of(field: str, choices: str, any_case: bool = False) -> Rule:
    """Returns a rule for a string attribute whose choices only the kernel knows."""

    def check(n: RuleContext, field: str) -> None:
        if (n.attrs[field].lower() if any_case else n.attrs[field]) not in choices.split():
            message = f"{n.subject(field)} cannot be {quoted(n.attrs[field])}"
            hint = suggest(n.attrs[field], choices.split(), "choices")
            raise n.error("invalid-choice", field, message, hint)

    return each(field, check)


def positive(fields: str) -> Rule:
    def check(n: RuleContext, field: str) -> None:
        if not (number := n.number(field)) > 0:
            message = f"{n.subject(field)} must be positive, not {shown(number)}"
            raise n.error("out-of-range", field, message)

    return each(fields, check)


def ordered(low: str, high: str, strictly: bool = True) -> Rule:
    def rule(n: RuleContext) -> None:
        a, b = n.number(low), n.number(high)
        if a > b or (strictly and a == b):
            relation = "be above" if strictly else "not be below"
            message = f"{n.subject(high)} must {relation} {low} ({shown(a)}), but is {shown(b)}"
            raise n.error("out-of-range", high, message)

    return rule


def exclusive(first: str, second: str) -> Rule:
    def rule(n: RuleContext) -> None:
        if n.attrs.get(first) and n.attrs.get(second):
            message = f"{first} and {second} of {n.op} exclude each other"
            raise n.error("conflicting-attributes", second, message, "set only one of them")

    return rule


def axes_of(tensor: str, field: str, repeats: bool = False) -> Rule:
    return each(field, lambda n, f: expect_axes(n, f, len(n.dims(tensor)), tensor, repeats))


def when(condition: Callable[[RuleContext], object], inner: Rule) -> Rule:
    return lambda n: inner(n) if condition(n) else None


def if_set(attr: str, inner: Rule) -> Rule:
    return when(lambda n: n.attrs[attr], inner)


def in_turn(*rules: Rule) -> Rule:
    """Returns a rule that applies these in order, and stops at the first finding."""

    def rule(n: RuleContext) -> None:
        for inner in rules:
            with suppress(NotStatic):
                inner(n)

    return rule


def sparing_imports(inner: Rule) -> Rule:
    """Returns a rule whose errors are warnings in an imported graph.

    For a check that is newer than a release: what that imported has no `allow` for it.
    """

    def rule(n: RuleContext) -> None:
        try:
            inner(n)
        except RuleViolation as raised:
            if n.body.model.is_imported:
                raised.finding = raised.finding._replace(severity="warning")
            raise

    return rule


def unless_empty(fields: str, inner: Rule) -> Rule:
    return when(lambda n: not is_empty(n, *fields.split()), inner)

"""The inputs that make up a sparse or a ragged tensor, and what kernels ask of them."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import NotStatic, Rule, RuleContext, Sizes


class Sparse(NamedTuple):
    """The names of a sparse tensor's three inputs. Each method that takes only a node is a rule.

    Kernels differ in what they look at, so an op lists the demands that its kernel makes.
    """

    indices: str
    values: str
    shape: str

    @classmethod
    def named(cls, prefix: str) -> Sparse:
        return cls(f"{prefix}indices", f"{prefix}values", f"{prefix}shape")

    def dims(self, n: RuleContext) -> Sizes:
        """Returns the dense shape, as far as it is known."""
        with suppress(NotStatic):
            return n.spelled_shape(self.shape)
        return (None,) * n.size(self.shape, 0)

    def parts_agree(self, n: RuleContext) -> None:
        count, rank = checks.expect_rank(n, self.indices, 2)
        if n.has(self.values):
            checks.expect(n, self.values, (count,), "a value for each index")
        checks.expect(n, self.shape, (rank,), f"a size for each column of {self.indices}")

    def well_formed(self, n: RuleContext) -> None:
        self.parts_agree(n)
        checks.sizes(self.shape)(n)

    def in_bounds(self, n: RuleContext) -> None:
        self.well_formed(n)
        checks.expect_coordinates(n, self.indices, self.dims(n), self.shape)

    def in_order(self, n: RuleContext) -> None:
        """Checks the form and the bounds, and that the indices ascend."""
        self.in_bounds(n)
        checks.expect_ascending(n, self.indices, n.value(self.indices))

    def of_rank(self, least: int, most: int | None = None) -> Rule:
        def rule(n: RuleContext) -> None:
            rank = n.size(self.shape, 0)
            if not least <= rank <= (most or rank):
                demand = f"{least} to {most}" if most else f"{least} or more"
                demand = str(least) if least == most else demand
                message = f"{n.subject(self.shape)} must hold {demand} sizes, not {rank}"
                raise n.error("wrong-shape", self.shape, message)

        return rule

    def expect_shape(self, n: RuleContext, dims: Sizes, meaning: str) -> None:
        with suppress(NotStatic):
            if not checks.fits(own := n.partial(self.shape), dims):
                fault = f"must be {show_dims(dims)} ({meaning}), but is {show_dims(own)}"
                raise n.error("wrong-shape", self.shape, f"{n.subject(self.shape)} {fault}")


def listed(n: RuleContext, names: Sparse) -> list[Sparse]:
    """Returns the sparse tensors of an op that takes three lists."""
    for field in names[1:]:
        checks.expect_length(n, field, len(n.inputs[names.indices]), f"like {names.indices}")
    return [Sparse(*parts) for parts in zip(*map(n.items, names), strict=True)]


def rows(n: RuleContext, field: str) -> int | None:
    dims = n.known_dims(field)
    if dims == ():
        raise checks.wrong_shape(n, field, "have rank 1 or more")
    return dims[0] if dims else None


def expect_splits(
    n: RuleContext, field: str, count: int | None, of: str, whole: bool = True
) -> None:
    """Checks splits of the `count` rows of the input `of`. Unless `whole`, they may skip some."""
    if n.op != "RaggedBincount":  # which flattens them
        checks.expect_rank(n, field, 1)
    checks.not_empty(field)(n)
    hint = "row i is values[splits[i]:splits[i + 1]]"
    with suppress(NotStatic):
        splits = n.numbers(field)
        if splits[0] < 0 or (whole and splits[0]):
            message = f"{n.subject(field)} must begin with 0, not with {splits[0]}"
            raise n.error("out-of-range", field, message, hint)
        checks.expect_sorted(n, field, hint)
        if count is not None and (splits[-1] > count or (whole and splits[-1] < count)):
            message = f"{n.subject(field)} ends with {splits[-1]}, but {of} has {count} rows"
            raise n.error("out-of-range", field, message, hint)


def expect_nested_splits(n: RuleContext, field: str, values: str, whole: bool = True) -> None:
    """Checks a list of row splits, each into the rows of the next, and the last into `values`."""
    if not (levels := n.items(field)):
        return
    count, of = rows(n, values), values
    for level in reversed(levels):
        expect_splits(n, level, count, of, whole)
        count, of = checks.total(rows(n, level), -1), level

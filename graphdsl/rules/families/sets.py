"""Sets and sequences, which lie along the last axis of a sparse or a dense tensor."""

from __future__ import annotations

from graphdsl.rules import checks
from graphdsl.rules.checks import in_turn
from graphdsl.rules.context import Rule, RuleContext, Table
from graphdsl.rules.sparse_tensors import Sparse

_SET, _FIRST, _SECOND = map(Sparse.named, ("set_", "set1_", "set2_"))
_HYPOTHESIS, _TRUTH = map(Sparse.named, ("hypothesis_", "truth_"))


def _sets(sparse: Sparse) -> Rule:
    validated = checks.if_set("validate_indices", sparse.in_order)
    return in_turn(sparse.in_bounds, sparse.of_rank(2), validated)


def _same_groups(n: RuleContext) -> None:
    dims = n.dims("set1") if n.has("set1") else _FIRST.dims(n)
    _SECOND.expect_shape(n, (*dims[:-1], None), "like the first operand, except on the last axis")


def _sequences(sparse: Sparse) -> Rule:
    return in_turn(sparse.well_formed, sparse.of_rank(2), _rows_in_result(sparse))


def _rows_in_result(sparse: Sparse) -> Rule:
    def rule(n: RuleContext) -> None:
        pairs = zip(_HYPOTHESIS.dims(n)[:-1], _TRUTH.dims(n), strict=False)
        dims = tuple(None if a is None or b is None else max(a, b) for a, b in pairs)
        checks.expect_coordinates(n, sparse.indices, dims, "the result")

    return rule


RULES: Table = {
    "SetSize": [_sets(_SET)],
    "DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation": [
        checks.one_of("set_operation", "a-b b-a intersection union", any_case=True)
    ],
    "DenseToSparseSetOperation": [in_turn(_sets(_SECOND), _same_groups)],
    "SparseToSparseSetOperation": [in_turn(_sets(_FIRST), _sets(_SECOND), _same_groups)],
    "EditDistance": [in_turn(_sequences(_HYPOTHESIS), _sequences(_TRUTH))],
}

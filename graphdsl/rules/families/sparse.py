"""Sparse and ragged tensors."""

from __future__ import annotations

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import Rule, RuleContext, Table

_WITH_DENSE = "SparseTensorDenseMatMul SparseTensorDenseAdd"
_REDUCTIONS = "SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse"


def _sparse_to_dense(n: RuleContext) -> None:
    field = "sparse_indices"
    if len(n.dims(field)) > 2:
        raise checks.wrong_shape(n, field, "have rank 2 or less")
    count, rank = (*n.dims(field), 1, 1)[:2]
    checks.expect(n, "output_shape", (rank,), "a size for each column of sparse_indices")
    if n.dims("sparse_values"):
        checks.expect(n, "sparse_values", (count,), "a value for each index, or a scalar")
    rows = n.value(field).reshape(count or 0, rank or 0)
    for axis, size in enumerate(n.spelled_shape("output_shape")):
        checks.expect_indices(n, field, rows[:, axis], size, f"axis {axis} of the result")
    if n.attrs["validate_indices"]:
        checks.expect_ascending(n, field, rows)


def _sparse_tensor(indices: str, values: str, shape: str, axes: int | None = None) -> Rule:
    """Checks a sparse tensor. The first `axes` (None: all) of its indices must be in range."""

    def rule(n: RuleContext) -> None:
        count, rank = checks.expect_rank(n, indices, 2)
        if n.has(values):
            checks.expect(n, values, (count,), "a value for each index")
        checks.expect(n, shape, (rank,), f"a size for each column of {indices}")
        checks.sizes(shape)(n)
        checks.expect_coordinates(n, indices, n.spelled_shape(shape)[:axes], shape)

    return rule


def _dense_operand(n: RuleContext) -> None:
    checks.expect(n, "b", n.spelled_shape("a_shape"), "a_shape", "this op does not broadcast")


def _reduced_axes(n: RuleContext) -> None:
    checks.expect_axes(n, "reduction_axes", n.size("input_shape", 0), "the input", repeats=True)


def _new_shape(n: RuleContext) -> None:
    target, size = n.numbers("new_shape"), checks.product(*n.spelled_shape("input_shape"))
    given = checks.product(*(item for item in target if item != -1)) or 0
    divides = not size or (given and not size % given if -1 in target else size == given)
    if target.count(-1) > 1 or min(target, default=0) < -1 or not divides:
        message = f"a sparse tensor of {size} elements cannot have the shape {show_dims(target)}"
        raise n.error("invalid-size", "new_shape", message)


def _nonzero_deltas(n: RuleContext) -> None:
    if 0 in n.numbers("deltas"):
        raise n.error("out-of-range", "deltas", f"{n.subject('deltas')} cannot hold 0")


RULES: Table = {
    "SparseToDense": [
        checks.sizes("output_shape"),
        checks.scalar("default_value"),
        _sparse_to_dense,
    ],
    _WITH_DENSE: [_sparse_tensor("a_indices", "a_values", "a_shape")],
    "SparseTensorDenseAdd": [_dense_operand],
    _REDUCTIONS: [
        _sparse_tensor("input_indices", "input_values", "input_shape"),
        checks.max_rank("reduction_axes", 1),
        _reduced_axes,
    ],
    "SparseReshape": [_sparse_tensor("input_indices", "", "input_shape", axes=0), _new_shape],
    "SparseFillEmptyRows": [_sparse_tensor("indices", "values", "dense_shape", axes=1)],
    "RaggedRange": [_nonzero_deltas],
}

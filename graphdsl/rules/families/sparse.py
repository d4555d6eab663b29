"""Sparse tensors, given as indices, values and a dense shape."""

from __future__ import annotations

from contextlib import suppress

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.checks import in_turn
from graphdsl.rules.context import NotStatic, RuleContext, Table
from graphdsl.rules.sparse_tensors import Sparse, listed

_A, _B, _SP, _INPUT, _SPARSE, _PLAIN = map(
    Sparse.named, ("a_", "b_", "sp_", "input_", "sparse_", "")
)
_WITH_DENSE_SHAPE = Sparse("indices", "values", "dense_shape")
_LISTS = Sparse("indices", "values", "shapes")
_REDUCTIONS = "SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse"
_SERIALIZERS = ("SerializeSparse", "SerializeManySparse")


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


def _dense_operand(n: RuleContext) -> None:
    checks.expect(n, "b", n.spelled_shape("a_shape"), "a_shape", "this op does not broadcast")


def _dense_factor(n: RuleContext) -> None:
    inner = _A.dims(n)[0 if n.attrs["adjoint_a"] else -1]
    wanted = (None, inner) if n.attrs["adjoint_b"] else (inner, None)
    checks.expect(n, "b", wanted, "to be multiplied with a_shape")


def _broadcast_operand(n: RuleContext) -> None:
    dims, dense = _SP.dims(n), n.dims("dense")
    if len(dense) > len(dims) or not checks.broadcasts_to(dense, dims):
        hint = "only the dense operand is broadcast"
        raise checks.wrong_shape(n, "dense", f"broadcast to sp_shape, {show_dims(dims)}", hint)


def _same_shape(n: RuleContext) -> None:
    checks.expect(n, "b_shape", n.dims("a_shape"), "like a_shape")
    _B.expect_shape(n, n.partial("a_shape"), "like a_shape")


def _sum_gradient(n: RuleContext) -> None:
    count, rank = checks.expect_rank(n, "sum_indices", 2)
    for field in ("a_indices", "b_indices"):
        checks.expect(n, field, (None, rank), "as wide as sum_indices")
    checks.expect(n, "backprop_val_grad", (count,), "a value for each of sum_indices")


def _reduced_axes(n: RuleContext) -> None:
    checks.expect_axes(n, "reduction_axes", n.size("input_shape", 0), "the input", repeats=True)


def _new_shape(n: RuleContext) -> None:
    target, size = n.numbers("new_shape"), checks.product(*n.spelled_shape("input_shape"))
    given = checks.product(*(item for item in target if item != -1)) or 0
    if -1 in target:
        divides = given > 0 and not (size or 0) % given
    else:
        divides = not checks.differ(size, given)
    if target.count(-1) > 1 or min(target, default=0) < -1 or not divides:
        message = f"a sparse tensor of {size} elements cannot have the shape {show_dims(target)}"
        raise n.error("invalid-size", "new_shape", message)


def _room_for_values(n: RuleContext, sparse: Sparse = _INPUT) -> None:
    if n.size(sparse.indices, 0) and 0 in (dims := sparse.dims(n)):
        message = f"{n.subject(sparse.shape)} is {show_dims(dims)}, which has no room for a value"
        raise n.error("invalid-size", sparse.shape, message)


def _concatenation(n: RuleContext) -> None:
    first, *others = parts = listed(n, _LISTS)
    for part in parts:
        part.well_formed(n)
        with suppress(NotStatic):
            _room_for_values(n, part)
    dims = first.dims(n)
    (axis,) = checks.expect_axes(n, "concat_dim", len(dims), "the input")
    for part in others:
        wanted = (*dims[:axis], None, *dims[axis + 1 :])
        part.expect_shape(n, wanted, f"like {first.shape}, except along concat_dim")


def _split(n: RuleContext) -> None:
    dims, count = _PLAIN.dims(n), n.attrs["num_split"]
    (axis,) = checks.expect_axes(n, "split_dim", len(dims), "the input")
    if (size := dims[axis]) is not None and count > size:
        message = f"{n.subject('num_split')} is {count}, but axis {axis} has only the size {size}"
        raise n.error("out-of-range", "num_split", message)


def _slice(n: RuleContext) -> None:
    for field in ("start", "size"):
        checks.expect(n, field, n.dims("shape"), "like shape")


def _slice_gradient(n: RuleContext) -> None:
    count, rank = checks.expect_rank(n, "output_indices", 2)
    checks.expect(n, "input_indices", (None, rank), "as wide as output_indices")
    rank = checks.first_known(rank, checks.expect_rank(n, "input_indices", 2)[1])
    checks.expect(n, "input_start", (rank,), "a number for each column of the indices")
    checks.expect(n, "backprop_val_grad", (count,), "a value for each of output_indices")
    remaining = iter((n.value("input_indices") - n.value("input_start")).tolist())
    for index in n.value("output_indices").tolist():
        if index not in remaining:
            fault = f"holds {index}, which slicing input_indices does not give at that place"
            raise n.error(
                "wrong-pairing", "output_indices", f"{n.subject('output_indices')} {fault}"
            )


def _filled_rows(n: RuleContext) -> None:
    rows = n.partial("dense_shape")[:1]
    if rows and (rows[0] or 0) < 0:
        checks.sizes("dense_shape")(n)
    checks.expect_coordinates(n, "indices", rows, "dense_shape")


def _fill_gradient(n: RuleContext) -> None:
    field = "reverse_index_map"
    checks.expect_indices(n, field, n.value(field), n.size("grad_values", 0), "grad_values")


def _deserialized(n: RuleContext) -> None:
    source = n.source("serialized_sparse")[0]
    if source.op in _SERIALIZERS:
        checks.expect_dtype_held(n, "dtype", source, "T")
        _SPARSE.parts_agree(source)


def _one_value(n: RuleContext, field: str) -> None:
    if checks.differ(checks.product(*n.dims(field)), 1):
        raise checks.wrong_shape(n, field, "be a scalar")


def _crossed(n: RuleContext) -> None:
    parts, batch = listed(n, _LISTS), None
    for part in parts:
        in_turn(part.parts_agree, part.of_rank(2, 2))(n)
        part.expect_shape(n, (batch, None), "with the batch of the other inputs")
        with suppress(NotStatic):
            batch = checks.first_known(batch, n.partial(part.shape)[0])
    for field in n.items("dense_inputs"):
        checks.expect(n, field, (batch, None), "batch, features")
        batch = checks.first_known(batch, checks.expect_rank(n, field, 2)[0])


RULES: Table = {
    "SparseToDense": [
        checks.sizes("output_shape"),
        checks.scalar("default_value"),
        _sparse_to_dense,
    ],
    "SparseTensorDenseMatMul": [in_turn(_A.in_bounds, _A.of_rank(2, 2), _dense_factor)],
    "SparseTensorDenseAdd": [_A.in_bounds, _A.of_rank(1, 5), _dense_operand],
    "SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv": [
        in_turn(_SP.in_bounds, _SP.of_rank(1, 5), _broadcast_operand)
    ],
    "SparseAdd": [
        in_turn(_A.parts_agree, _B.parts_agree, _A.of_rank(1), _same_shape),
        checks.scalar("thresh"),
    ],
    "SparseSparseMaximum SparseSparseMinimum": [
        in_turn(_A.in_order, _B.in_order, _A.of_rank(1), _same_shape)
    ],
    "SparseAddGrad": [_sum_gradient],
    "SparseSoftmax": [in_turn(_SP.well_formed, _SP.of_rank(2))],
    _REDUCTIONS: [_INPUT.in_bounds, checks.max_rank("reduction_axes", 1), _reduced_axes],
    "SparseReorder": [_INPUT.parts_agree],
    "SparseReshape": [in_turn(_INPUT.well_formed, _room_for_values, _new_shape)],
    "SparseConcat": [_concatenation],
    "SparseSplit": [in_turn(_PLAIN.in_bounds, checks.scalar("split_dim"), _split)],
    "SparseSlice": [in_turn(_PLAIN.well_formed, _slice, checks.sizes("size"))],
    "SparseSliceGrad": [_slice_gradient],
    "SparseFillEmptyRows": [in_turn(_WITH_DENSE_SHAPE.parts_agree, _filled_rows)],
    "SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad": [_fill_gradient],
    "SparseBincount SparseCountSparseOutput": [
        in_turn(_WITH_DENSE_SHAPE.in_bounds, _WITH_DENSE_SHAPE.of_rank(1))
    ],
    "AddSparseToTensorsMap": [_SPARSE.well_formed],
    "SerializeManySparse AddManySparseToTensorsMap": [
        in_turn(_SPARSE.in_order, _SPARSE.of_rank(2))
    ],
    "DeserializeSparse DeserializeManySparse": [_deserialized],
    "SparseCross SparseCrossV2 SparseCrossHashed": [_crossed],
    "SparseCrossV2": [checks.scalar("sep")],
    "SparseCrossHashed": [
        checks.each("num_buckets strong_hash", _one_value),
        lambda n: checks.expect_count(n, "salt", 2, "two halves"),
    ],
}

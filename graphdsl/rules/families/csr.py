"""Sparse matrices in CSR form. Each is one variant tensor, so its producer says what it holds."""

from __future__ import annotations

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.checks import in_turn
from graphdsl.rules.context import NotStatic, RuleContext, Sizes, Table
from graphdsl.rules.sparse_tensors import Sparse

_SPARSE = Sparse("indices", "values", "dense_shape")
_MATRICES = "a b input logits softmax grad_softmax sparse_input sparse_matrix csr_sparse_matrix"
_TYPED = (
    "CSRSparseMatrixComponents CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor "
    "SparseMatrixAdd SparseMatrixMatMul SparseMatrixMul SparseMatrixSoftmax "
    "SparseMatrixSoftmaxGrad SparseMatrixSparseCholesky SparseMatrixSparseMatMul "
    "SparseMatrixTranspose"
)
_MAKERS = ("SparseTensorToCSRSparseMatrix", "DenseToCSRSparseMatrix", "SparseMatrixZeros")


def _dims(n: RuleContext, field: str) -> Sizes:
    source = n.source(field)[0]
    if source.op not in _MAKERS:
        raise NotStatic
    is_dense = source.has("dense_input")
    return source.dims("dense_input") if is_dense else source.spelled_shape("dense_shape")


def _held_dtype(n: RuleContext, field: str) -> None:
    source = n.source(field)[0]
    if n.dtype(field).kind == "handle" and source.op in (*_MAKERS, *_TYPED.split()):
        checks.expect_dtype_held(n, n.first("type", "T"), source, source.first("type", "T"))


def _rows_in_order(n: RuleContext) -> None:
    """The kernel counts the entries of each row, and leaves the values in the order given."""
    rows = n.value("indices")[:, :-1].tolist()
    if rows != sorted(rows):
        checks.expect_ascending(n, "indices", n.value("indices"))


def _taken_from_dense(n: RuleContext) -> None:
    checks.expect_coordinates(n, "indices", n.dims("dense_input"), "dense_input")


def _component(n: RuleContext) -> None:
    dims = _dims(n, "csr_sparse_matrix")
    checks.expect_indices(n, "index", n.value("index"), (1, *dims)[-3:][0], "the batch")


def _same_shape(n: RuleContext) -> None:
    first, second = n.first("a", "softmax"), n.first("b", "grad_softmax")
    ours, theirs = _dims(n, second), _dims(n, first)
    if not checks.fits(ours, theirs):
        fault = f"must have the shape {show_dims(theirs)} (like {first}), not {show_dims(ours)}"
        raise n.error("wrong-shape", second, f"{n.subject(second)} {fault}")


def _permutation(n: RuleContext) -> None:
    dims = _dims(n, "input")
    checks.expect(n, "permutation", dims[:-1], "an index for each row of input")
    orders = n.value("permutation")
    for order in orders.reshape(-1, orders.shape[-1]).tolist() if orders.size else ():
        if missing := set(range(len(order))).difference(order):
            message = f"{n.subject('permutation')} is no permutation: it lacks {min(missing)}"
            raise n.error("index-out-of-range", "permutation", message)


RULES: Table = {
    "SparseTensorToCSRSparseMatrix": [in_turn(_SPARSE.in_bounds, _SPARSE.of_rank(2, 3))],
    "DenseToCSRSparseMatrix": [_taken_from_dense],
    "SparseTensorToCSRSparseMatrix DenseToCSRSparseMatrix": [_rows_in_order],
    "SparseMatrixZeros": [checks.sizes("dense_shape"), _SPARSE.of_rank(2, 3)],
    _TYPED: [checks.each(_MATRICES, _held_dtype)],
    "CSRSparseMatrixComponents": [checks.scalar("index"), _component],
    "SparseMatrixAdd SparseMatrixSoftmaxGrad": [checks.scalar("alpha beta"), _same_shape],
    "SparseMatrixSparseCholesky": [_permutation],
}

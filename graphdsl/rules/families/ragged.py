"""Ragged tensors, given as values and the splits or ids that divide them into rows."""

from __future__ import annotations

from contextlib import suppress

from graphdsl.diagnostics import quoted
from graphdsl.rules import checks
from graphdsl.rules.checks import in_turn
from graphdsl.rules.context import NotStatic, Rule, RuleContext, Table
from graphdsl.rules.sparse_tensors import Sparse, expect_nested_splits, expect_splits, listed, rows

_CROSSED_SPARSE = Sparse("sparse_indices", "sparse_values", "sparse_shape")


def _splits(field: str, values: str) -> Rule:
    return lambda n: expect_splits(n, field, rows(n, values), values)


def _nested(n: RuleContext) -> None:
    expect_nested_splits(n, "rt_nested_splits", "rt_dense_values")


def _gather(n: RuleContext) -> None:
    expect_nested_splits(n, "params_nested_splits", "params_dense_values", whole=False)
    count = n.size("params_nested_splits", 0) - 1
    checks.expect_indices(n, "indices", n.value("indices"), count, "the first axis of params")


def _gathered_rank(n: RuleContext) -> None:
    wanted = n.attrs["PARAMS_RAGGED_RANK"] + len(n.dims("indices")) - 1
    if n.attrs["OUTPUT_RAGGED_RANK"] != wanted:
        field, hint = "OUTPUT_RAGGED_RANK", "the number of splits, plus the rank of indices, less 1"
        message = f"{n.subject(field)} must be {wanted}, not {n.attrs[field]}"
        raise n.error("out-of-range", field, message, hint)


def _partitions(n: RuleContext) -> None:
    kinds, fields = n.attrs["row_partition_types"], n.items("row_partition_tensors")
    checks.expect_length(n, "row_partition_types", len(fields), "one for each tensor")
    # Each partition divides the rows of the next, and the last those of the values.
    count, of = rows(n, "values"), "values"
    for kind, field in reversed(list(zip(kinds, fields, strict=True))):
        if kind == "ROW_SPLITS":
            expect_splits(n, field, count, of, whole=of != "values")
            with suppress(NotStatic):
                expect_splits(n, field, n.numbers(field)[-1], of)
            count = checks.total(rows(n, field), -1)
        elif kind == "VALUE_ROWIDS":
            if count is not None and (rows(n, field) or 0) > count:
                checks.expect(n, field, (count,), f"a row for each of {of}")
            count = None
            with suppress(NotStatic):
                checks.expect_sorted(n, field)
        elif kind == "FIRST_DIM_SIZE" and kinds[1:2] == ("VALUE_ROWIDS",):
            checks.sizes(field)(n)
            checks.expect_indices(n, of, n.value(of), n.number(field), field)
        of = field


def _filled_rows(n: RuleContext) -> None:
    checks.expect(n, "values", (rows(n, "value_rowids"),), "a value for each row id")
    checks.expect_indices(n, "value_rowids", n.value("value_rowids"), n.number("nrows"), "nrows")


def _decoded(n: RuleContext) -> None:
    source = n.source("encoded_ragged")[0]
    if source.op != "RaggedTensorToVariant":
        return
    checks.expect_dtype_held(n, "Tvalues", source, "Tvalues")
    held = source.attrs["RAGGED_RANK"] - source.attrs["batched_input"]
    if held:
        checks.expect_dtype_held(n, "Tsplits", source, "Tsplits")
    stated = n.attrs["input_ragged_rank"]
    if stated not in (-1, held):
        message = f"input_ragged_rank is {stated}, but {quoted(source.node.name)} encodes {held}"
        raise n.error("wrong-pairing", "input_ragged_rank", message)
    wanted, field = held + len(n.dims("encoded_ragged")), "output_ragged_rank"
    if n.attrs[field] != wanted and (stated != -1 or n.attrs[field] or held):
        message = f"{n.subject(field)} must be {wanted}, not {n.attrs[field]}"
        raise n.error("wrong-pairing", field, message)


def _cross_order(n: RuleContext) -> None:
    lists = {"R": "ragged_values", "S": "sparse_values", "D": "dense_inputs"}
    letters = "".join(letter * len(n.inputs[field]) for letter, field in lists.items())
    if sorted(n.attrs["input_order"]) != sorted(letters):
        message = f"{n.subject('input_order')} must be {quoted(letters)}, in any order"
        hint = "it has an R for each ragged input, an S for each sparse and a D for each dense one"
        raise n.error("invalid-choice", "input_order", message, hint)


def _crossed(n: RuleContext) -> None:
    batch, count = None, len(n.inputs["ragged_values"])
    checks.expect_length(n, "ragged_row_splits", count, "like ragged_values")
    for values, splits in zip(n.items("ragged_values"), n.items("ragged_row_splits"), strict=True):
        expect_splits(n, splits, checks.expect_rank(n, values, 1)[0], values)
        checks.expect(n, splits, (checks.total(batch, 1),), "batch + 1")
        batch = checks.first_known(batch, checks.total(rows(n, splits), -1))
    for field in n.items("dense_inputs"):
        checks.expect(n, field, (batch, None), "batch, features")
        batch = checks.first_known(batch, rows(n, field))
    for part in listed(n, _CROSSED_SPARSE):
        in_turn(part.parts_agree, part.of_rank(2, 2))(n)
        part.expect_shape(n, (batch, None), "with the batch of the other inputs")


def _cross_dtypes(n: RuleContext) -> None:
    field = "out_row_splits_type"
    for dtype in n.attrs["ragged_splits_types"]:
        if dtype is not n.attrs[field]:
            message = f"{n.subject(field)} must be {dtype}, like ragged_row_splits"
            raise n.error("dtype-mismatch", field, message)


def _nonzero_deltas(n: RuleContext) -> None:
    if 0 in n.numbers("deltas"):
        raise n.error("out-of-range", "deltas", f"{n.subject('deltas')} cannot hold 0")


RULES: Table = {
    "RaggedTensorToSparse RaggedTensorToVariant": [_nested],
    "RaggedTensorFromVariant": [_decoded],
    "RaggedGather": [_gather, _gathered_rank],
    "RaggedTensorToTensor": [_partitions],
    "RaggedBincount RaggedCountSparseOutput": [_splits("splits", "values")],
    "RaggedFillEmptyRows": [checks.scalar("nrows"), checks.sizes("nrows"), _filled_rows],
    "RaggedCross": [_cross_order, _cross_dtypes, _crossed],
    "RaggedRange": [_nonzero_deltas],
    "StringNGrams": [_splits("data_splits", "data"), checks.sizes("ngram_widths", 1)],
}

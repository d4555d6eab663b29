"""Segments, partitions and counts."""

from __future__ import annotations

from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table

_SORTED = "SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd"
_UNSORTED = "UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd"
_KINDS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")
_SPARSE = " ".join(f"{kind} {kind}WithNumSegments" for kind in _KINDS)
_SPARSE_GRADIENTS = " ".join(f"{kind}Grad {kind}GradV2" for kind in _KINDS)


def _an_id_for_each_row(n: RuleContext) -> None:
    checks.expect(n, "segment_ids", n.dims("data")[:1], "an id for each row of data")


def _sorted_ids(n: RuleContext) -> None:
    checks.expect_indices(n, "segment_ids", n.value("segment_ids"), None, "")
    checks.expect_sorted(n, "segment_ids", "the UnsortedSegment ops take any order")


def _ids_below_count(n: RuleContext) -> None:
    ids, count = n.value("segment_ids"), n.number("num_segments")
    # The unsorted ops drop the rows whose id is negative.
    checks.expect_indices(n, "segment_ids", ids[ids >= 0], count, "num_segments")


def _joined_ids(n: RuleContext) -> None:
    ids = n.value("segment_ids")
    checks.expect_indices(n, "segment_ids", ids, n.number("num_segments"), "num_segments")


def _rows_exist(n: RuleContext) -> None:
    checks.expect_indices(n, "indices", n.value("indices"), n.size("data", 0), "axis 0 of data")


def _partitions(n: RuleContext) -> None:
    count = n.attrs["num_partitions"]
    checks.expect_indices(n, "partitions", n.value("partitions"), count, "num_partitions")


def _stitch(n: RuleContext) -> None:
    for tensor in n.inputs["indices"]:
        checks.expect_indices(n, "indices", n.value(tensor), None, "")


def _count_weights(n: RuleContext) -> None:
    counted = n.dims(n.first("arr", "input", "values"))
    weights = checks.product(*n.dims("weights"))
    if weights and (n.op != "Bincount" or checks.differ(weights, checks.product(*counted))):
        checks.expect(n, "weights", counted, "a weight for each value, or none at all")


def _enough_weights(n: RuleContext) -> None:
    """Checks for too few weights, past whose end these kernels read."""
    weights, values = (checks.product(*n.dims(field)) for field in ("weights", "values"))
    if weights and values and weights < values and not n.attrs["binary_output"]:
        _count_weights(n)


def _value_range(n: RuleContext) -> None:
    bounds = n.numbers("value_range")
    if len(bounds) == 2 and bounds[0] >= bounds[1]:
        message = f"{n.subject('value_range')} must run from a lower number to a higher"
        raise n.error("out-of-range", "value_range", message)


def _sparse_segment_gradient(n: RuleContext) -> None:
    field = n.first("output_dim0", "dense_output_dim0")
    if not (limit := n.number(field)):
        return
    rows = n.size("grad", 0)
    checks.expect_indices(n, "segment_ids", n.value("segment_ids"), rows, "axis 0 of grad")
    checks.expect_indices(n, "indices", n.value("indices"), limit, field)


RULES: Table = {
    _SORTED: [_an_id_for_each_row],
    f"{_SORTED} {_SPARSE}": [_sorted_ids],
    f"{_UNSORTED} {_SPARSE}": [
        checks.sizes("num_segments"),
        checks.unless_empty("data", _ids_below_count),
    ],
    _SPARSE: [_rows_exist],
    "DynamicPartition": [_partitions],
    "DynamicStitch ParallelDynamicStitch": [_stitch],
    "Bincount DenseBincount": [checks.sizes("size"), checks.within("arr input", 0), _count_weights],
    "SparseBincount RaggedBincount": [
        checks.scalar("size"),
        checks.sizes("size"),
        _enough_weights,
    ],
    "RaggedBincount": [checks.within("values", 0)],
    "DenseCountSparseOutput SparseCountSparseOutput RaggedCountSparseOutput": [
        checks.within("values", 0),
        _count_weights,
    ],
    "DenseCountSparseOutput": [checks.min_rank("values", 1), checks.max_rank("values", 2)],
    "UnsortedSegmentJoin": [
        checks.min_rank("segment_ids", 1),
        checks.sizes("num_segments"),
        _joined_ids,
    ],
    "HistogramFixedWidth": [_value_range],
    _SPARSE_GRADIENTS: [checks.sizes("output_dim0 dense_output_dim0"), _sparse_segment_gradient],
}

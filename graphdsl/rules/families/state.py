"""Optimizer steps, lookup tables, tensor lists and arrays, and datasets."""

from __future__ import annotations

import math
from contextlib import suppress

from graphdsl import registry
from graphdsl.diagnostics import quoted
from graphdsl.ir import dtypes
from graphdsl.registry.traits import Trait, ops_with
from graphdsl.rules import checks
from graphdsl.rules.context import NotStatic, RuleContext, Table

_SPARSE_OPTIMIZERS = (
    "Adadelta Adagrad AdagradDA AdagradV2 CenteredRMSProp Ftrl FtrlV2 KerasMomentum Momentum "
    "ProximalAdagrad ProximalGradientDescent RMSProp"
)
_OPTIMIZERS = f"{_SPARSE_OPTIMIZERS} AdaMax Adam AdamWithAmsgrad AddSign GradientDescent PowerSign"
_BATCHES = "BatchDataset BatchDatasetV2 PaddedBatchDataset PaddedBatchDatasetV2 WindowDataset"


def _prefixed(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def _with_variants(names: str) -> str:
    kinds = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
    return " ".join(_prefixed(kind, names) for kind in kinds)


def _slots(n: RuleContext) -> None:
    dims = n.dims("var")
    for arg in registry.get(n.op).inputs[1:]:
        if arg.dtype is dtypes.RESOURCE:
            checks.expect(n, arg.name, dims, "like var")


def _dense_gradient(n: RuleContext) -> None:
    checks.expect(n, n.first("grad", "delta"), n.dims("var"), "like var")


def _sparse_gradient(n: RuleContext) -> None:
    dims, (count,) = n.dims("var"), checks.expect_rank(n, "indices", 1)
    if not dims:
        raise checks.wrong_shape(n, "var", "have rank 1 or more")
    checks.expect(n, "grad", (count, *dims[1:]), "a row of var for each index")
    checks.expect_indices(n, "indices", n.value("indices"), dims[0], "axis 0 of var")


def _table_kind(n: RuleContext) -> None:
    table = n.source("table_handle")[0]
    is_mutable, name = "Mutable" in table.op, quoted(table.node.name)
    if "HashTable" in table.op and is_mutable == n.op.startswith("InitializeTable"):
        message = f"{n.op} cannot write to {name}, which is a {table.op}"
        hint = "use LookupTableImportV2" if is_mutable else "make it a MutableHashTableV2"
        raise n.error("table-mismatch", "table_handle", message, hint)


def _item_exists(n: RuleContext, field: str) -> None:
    producer, length = n.source(n.first("input_handle", "handle"))[0], None
    with suppress(NotStatic):
        if producer.op == "TensorListFromTensor":
            length = producer.size("tensor", 0)
        elif producer.op == "TensorListReserve":
            length = producer.number("num_elements")
        elif producer.op == "TensorArrayV3" and not producer.attrs["dynamic_size"]:
            length = producer.number("size")
    if not n.attrs.get("resize_if_index_out_of_bounds"):
        checks.expect_indices(n, field, n.value(field), length, quoted(producer.node.name))


def _list_scatter(n: RuleContext) -> None:
    rows = n.dims("tensor")[:1]
    if not rows:
        raise checks.wrong_shape(n, "tensor", "have rank 1 or more")
    checks.expect(n, "indices", rows, "an index for each row of tensor")
    length = n.number("num_elements") if n.has("num_elements") else -1
    limit = None if length < 0 else length
    checks.expect_indices(n, "indices", n.value("indices"), limit, "num_elements")


def _list_split(n: RuleContext) -> None:
    field = n.first("tensor", "value")
    if (length := sum(n.numbers("lengths"))) != n.size(field, 0):
        message = f"{n.subject('lengths')} add up to {length}, but {n.shaped(field)}"
        raise n.error("invalid-size", "lengths", message)


def _one_value_per_key(n: RuleContext) -> None:
    seen: dict[object, object] = {}
    for key, value in zip(n.numbers("keys"), n.numbers("values"), strict=False):
        if seen.setdefault(key, value) != value and value == value:
            shown = quoted(key.decode(errors="replace") if isinstance(key, bytes) else key)
            message = f"the key {shown} is given two different values"
            raise n.error("table-mismatch", "keys", message)


def _same_element_dtypes(n: RuleContext) -> None:
    source = n.source("input_dataset")[0]
    given = source.attrs[source.first("output_types", "Toutput_types")]
    if n.attrs["output_types"] != given:
        message = f"{n.subject('output_types')} must be its input's, {list(given)}"
        raise n.error("dtype-mismatch", "output_types", message)


def _python_function(n: RuleContext) -> None:
    """A graph holds only the function's token, which means something in one process alone."""
    message = f"{n.op} calls a Python function, which is not in the graph"
    hint = "write it with ops, or cut it away with --input or --output"
    if n.body.device:
        raise n.error("python-op", "op", message, hint)
    raise n.warning("python-op", "op", message, hint)


RULES: Table = {
    " ".join(ops_with(Trait.CALLS_PYTHON)): [checks.sparing_imports(_python_function)],
    "BatchDataset BatchDatasetV2 CacheDataset CacheDatasetV2 FilterDataset PrefetchDataset "
    "RepeatDataset ShardDataset ShuffleDataset ShuffleDatasetV2 ShuffleDatasetV3 SkipDataset "
    "TakeDataset UnbatchDataset ConcatenateDataset": [_same_element_dtypes],
    _prefixed("ResourceApply", _OPTIMIZERS): [_slots, _dense_gradient],
    _prefixed("ResourceSparseApply", _SPARSE_OPTIMIZERS): [_slots],
    f"{_prefixed('ResourceSparseApply', _SPARSE_OPTIMIZERS)} "
    + _prefixed("SparseApply", _SPARSE_OPTIMIZERS.replace("KerasMomentum", "")): [_sparse_gradient],
    _with_variants("Ftrl FtrlV2 ProximalAdagrad"): [
        checks.scalar("lr l1 l2 l2_shrinkage lr_power"),
        checks.within("lr l1 l2 l2_shrinkage", 0),
        checks.within("lr_power", -math.inf, 0),
        checks.when(lambda n: not n.attrs.get("multiply_linear_by_lr"), checks.positive("lr")),
    ],
    "InitializeTable InitializeTableV2": [_one_value_per_key],
    "TensorListReserve": [checks.scalar("num_elements"), checks.sizes("num_elements")],
    "TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList": [
        checks.scalar("num_elements"),
        checks.within("num_elements", -1),
        _list_scatter,
    ],
    "TensorListSplit TensorArraySplitV3": [checks.sizes("lengths"), _list_split],
    "TensorArrayV3 TensorListResize": [checks.sizes("size")],
    "TensorListGetItem TensorListSetItem TensorListGather TensorArrayReadV3 TensorArrayWriteV3 "
    "TensorArrayGatherV3 TensorArrayScatterV3": [checks.each("index indices", _item_exists)],
    "InitializeTable InitializeTableV2 InitializeTableFromTextFileV2 LookupTableInsert "
    "LookupTableInsertV2 LookupTableRemoveV2": [_table_kind],
    _BATCHES: [checks.sizes("batch_size size shift stride", 1)],
}

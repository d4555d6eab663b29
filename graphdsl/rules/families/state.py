"""Optimizer steps, lookup tables, tensor lists and arrays."""

from __future__ import annotations

from graphdsl import dtypes, registry
from graphdsl.diagnostics import quoted
from graphdsl.rules import checks
from graphdsl.rules.site import Site, Table

_SPARSE_OPTIMIZERS = (
    "Adadelta Adagrad AdagradDA AdagradV2 CenteredRMSProp Ftrl FtrlV2 KerasMomentum Momentum "
    "ProximalAdagrad ProximalGradientDescent RMSProp"
)
_OPTIMIZERS = f"{_SPARSE_OPTIMIZERS} AdaMax Adam AdamWithAmsgrad AddSign GradientDescent PowerSign"
_TABLE_OPS = (
    "LookupTableFind LookupTableFindV2 LookupTableInsert LookupTableInsertV2 LookupTableImport "
    "LookupTableImportV2 InitializeTable InitializeTableV2 LookupTableRemoveV2"
)


def _prefixed(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def _slots(n: Site) -> None:
    dims = n.dims("var")
    for arg in registry.get(n.op).inputs[1:]:
        if arg.dtype is dtypes.RESOURCE:
            checks.expect(n, arg.name, dims, "like var")


def _dense_gradient(n: Site) -> None:
    checks.expect(n, n.first("grad", "delta"), n.dims("var"), "like var")


def _sparse_gradient(n: Site) -> None:
    dims, (count,) = n.dims("var"), checks.expect_rank(n, "indices", 1)
    if dims:
        checks.expect(n, "grad", (count, *dims[1:]), "a row of var for each index")
        checks.expect_indices(n, "indices", n.value("indices"), dims[0], "axis 0 of var")


def _table_dtypes(n: Site) -> None:
    table = n.source("table_handle")[0]
    held = {"keys": "key_dtype", "values": "value_dtype", "default_value": "value_dtype"}
    for field in filter(n.has, held):
        dtype = table.attrs.get(held[field])
        if "HashTable" in table.op and n.dtype(field) is not dtype:
            message = (
                f"{n.subject(field)} is {n.dtype(field)}, but the {held[field]} "
                f"of {quoted(table.node.name)} is {dtype}"
            )
            raise n.error("table-mismatch", field, message, f"give it `dtype: {dtype}`, or Cast it")


def _one_value_per_key(n: Site) -> None:
    seen: dict[object, object] = {}
    for key, value in zip(n.numbers("keys"), n.numbers("values"), strict=False):
        if seen.setdefault(key, value) != value and value == value:
            shown = quoted(key.decode(errors="replace") if isinstance(key, bytes) else key)  # type: ignore[unreachable]
            raise n.error(
                "table-mismatch", "keys", f"the key {shown} is given two different values"
            )


RULES: Table = {
    _prefixed("ResourceApply", _OPTIMIZERS): [_slots, _dense_gradient],
    _prefixed("ResourceSparseApply", _SPARSE_OPTIMIZERS): [_slots],
    f"{_prefixed('ResourceSparseApply', _SPARSE_OPTIMIZERS)} "
    + _prefixed("SparseApply", _SPARSE_OPTIMIZERS.replace("KerasMomentum", "")): [_sparse_gradient],
    _TABLE_OPS: [_table_dtypes],
    "InitializeTable InitializeTableV2": [_one_value_per_key],
    "TensorListReserve": [checks.scalar("num_elements"), checks.sizes("num_elements")],
    "TensorArrayV3 TensorListResize": [checks.sizes("size")],
    "TensorListGetItem TensorListGather TensorArrayReadV3 TensorArrayWriteV3 TensorArrayGatherV3": [
        checks.each("index indices", lambda n, f: checks.expect_indices(n, f, n.value(f), None, ""))
    ],
}

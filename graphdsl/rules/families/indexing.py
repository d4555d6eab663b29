"""Gathers, scatters, one-hot, top-k and searches. No index here counts from the end."""

from __future__ import annotations

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import NotStatic, RuleContext, Sizes, Table

_UPDATES = ("Update", "Add", "Sub", "Min", "Max")
_ND_KINDS = ("ScatterNd", "ResourceScatterNd", "TensorScatter")
_SCATTER_NDS = " ".join(kind + update for kind in _ND_KINDS for update in _UPDATES)
_SCATTERS = " ".join(
    kind + update for kind in ("Scatter", "ResourceScatter") for update in (*_UPDATES, "Mul", "Div")
)


def _gather(n: RuleContext) -> None:
    source = n.first("params", "resource")
    dims, batch = n.known_dims(source), n.attrs.get("batch_dims", 0)
    if dims is None:
        if not batch:
            checks.expect_indices(n, "indices", n.value("indices"), None, source)
        return
    if batch:
        batch = _batch_axes(n, source, dims, batch)
    axis = checks.expect_axes(n, "axis", len(dims), source)[:1] if n.has("axis") else [batch]
    if axis and axis[0] < batch:
        message = f"{n.subject('axis')} is {axis[0]}, which is one of the {batch} batch axes"
        raise n.error("invalid-axis", "axis", message, f"the first that can be gathered is {batch}")
    if axis and axis[0] < len(dims) and 0 not in dims[: axis[0]] + dims[axis[0] + 1 :]:
        of = f"axis {axis[0]} of {source}"
        checks.expect_indices(n, "indices", n.value("indices"), dims[axis[0]], of)


def _batch_axes(n: RuleContext, source: str, dims: Sizes, written: int) -> int:
    indices = n.dims("indices")
    batch = written + len(indices) if written < 0 else written
    if not 0 <= batch <= min(len(indices), len(dims) - 1):
        message = f"batch_dims is {written}, but {n.shaped(source)} and {n.shaped('indices')}"
        raise n.error("invalid-axis", "batch_dims", message)
    if not checks.fits(indices[:batch], dims[:batch]):
        demand = f"begin with the batch of {source}, {show_dims(dims[:batch])}"
        raise checks.wrong_shape(n, "indices", demand)
    return batch


def _checks_indices(n: RuleContext) -> bool:
    return bool(n.attrs.get("bad_indices_policy") != "IGNORE")


def _gather_nd(n: RuleContext) -> None:
    source = n.first("params", "resource")
    if checks.product(*n.dims("indices")[:-1]):
        checks.not_empty(source)(n)
    checks.expect_coordinates(n, "indices", n.dims(source), source)


def _scattered_into(n: RuleContext) -> Sizes:
    if n.op != "ScatterNd":
        return n.dims(n.first("ref", "tensor", "input"))
    return n.spelled_shape("shape")


def _scatter_nd_shapes(n: RuleContext) -> None:
    dims, indices = _scattered_into(n), n.dims("indices")
    if n.has("tensor") and n.known_dims("updates") == ():
        raise checks.wrong_shape(n, "updates", "have rank 1 or more")
    if len(indices) < 2 or indices[-1] is None or checks.is_empty(n, "indices", "updates"):
        return
    if indices[-1] > len(dims):
        raise checks.wrong_shape(n, "indices", f"end in at most the target's rank, {len(dims)}")
    checks.expect(n, "updates", indices[:-1] + dims[indices[-1] :], "a slice for each index")


def _scatter_nd(n: RuleContext) -> None:
    dims = _scattered_into(n)
    if len(n.dims("indices")) > 1:
        checks.expect_coordinates(n, "indices", dims, "the target")


def _scatter(n: RuleContext) -> None:
    rows = n.dims(n.first("ref", "resource"))[:1]
    if rows:
        checks.expect_indices(n, "indices", n.value("indices"), rows[0], "axis 0 of the variable")


def _in_place(n: RuleContext) -> None:
    (count,) = checks.expect_rank(n, "i", 1)
    checks.expect(n, "v", (count, *n.dims("x")[1:]), "a row of x for each index")


def _one_hot_axis(n: RuleContext) -> None:
    rank, axis = len(n.dims("indices")) + 1, n.attrs["axis"]
    if axis >= rank:
        message = f"{n.subject('axis')} is {axis}, but the result has rank {rank}"
        raise n.error("invalid-axis", "axis", message, f"write 0 to {rank - 1}, or -1 for the last")


def _permutation(n: RuleContext) -> None:
    items = n.value("x")
    checks.expect_indices(n, "x", items, items.size, "the permutation")
    if missing := set(range(items.size)).difference(n.numbers("x")):
        message = f"{n.subject('x')} is no permutation: it lacks {min(missing)}"
        raise n.error("index-out-of-range", "x", message)


def _unravel(n: RuleContext) -> None:
    size = checks.product(*n.partial("dims"))
    if min(n.numbers("dims"), default=0) < 1:
        raise NotStatic
    checks.expect_indices(n, "indices", n.value("indices"), size, "a tensor of that shape")


def _same_rows(n: RuleContext) -> None:
    checks.expect(n, "values", (n.size("sorted_inputs", 0), None), "a row for each sorted row")


def _sorted_boundaries(n: RuleContext) -> None:
    if (boundaries := n.numbers("boundaries")) != sorted(boundaries):
        raise n.error("not-sorted", "boundaries", f"{n.subject('boundaries')} must be ascending")


RULES: Table = {
    "Gather GatherV2 ResourceGather": [_gather],
    "GatherNd ResourceGatherNd": [checks.when(_checks_indices, _gather_nd)],
    f"ScatterNd ScatterNdNonAliasingAdd {_SCATTER_NDS}": [
        checks.sizes("shape"),
        checks.min_rank("ref tensor", 1),
        _scatter_nd_shapes,
        checks.when(_checks_indices, _scatter_nd),
    ],
    _SCATTERS: [_scatter],
    "InplaceUpdate InplaceAdd InplaceSub": [_in_place],
    "OneHot": [_one_hot_axis, checks.sizes("depth"), checks.scalar("depth on_value off_value")],
    "InTopKV2": [checks.scalar("k")],
    "InvertPermutation": [_permutation],
    "UnravelIndex": [checks.sizes("dims", 1), checks.max_rank("indices", 1), _unravel],
    "LowerBound UpperBound": [_same_rows],
    "Bucketize": [_sorted_boundaries],
    "Where": [checks.min_rank("input", 1), checks.max_rank("input", 8)],
    "Unique UniqueWithCounts": [checks.rank("x", 1)],
}

"""The facts about a node by which a consumer takes it or not, each a phrase for a message."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphdsl import registry
from graphdsl.analysis.calls import is_pure
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, TensorId
from graphdsl.registry.traits import source_of

# What ops call an input or an attribute that counts the axes of their first tensor.
AXIS_NAMES = ("axis", "dim", "dimension", "reduction_indices", "split_dim", "concat_dim")
AXIS_NAMES += ("squeeze_dims",)  # type: ignore[assignment]
_ADDS_AN_AXIS = frozenset({"ExpandDims", "Pack", "OneHot"})
_HIGHEST_RANK = 6


def is_of_attribute(fact: str) -> bool:
    """True for a fact such as `T=int64`, which needs no shapes."""
    return " " not in fact


def attribute_facts(node: Node) -> set[str]:
    found: set[str] = set()
    for name in registry.get(node.op).attrs.keys() & node.attrs.keys():
        value = node.attrs[name]
        items = value if isinstance(value, tuple) else (value,)
        if isinstance(value, bool):
            found.add(f"{name}={str(value).lower()}")
        elif value == ():
            found.add(f"{name}=[]")
        elif isinstance(items[0], DType) or (isinstance(value, str) and value.isidentifier()):
            found.update(f"{name}={item}" for item in items)
        elif isinstance(items[0], int | float):
            least, most = min(items), max(items)
            tests = {"<0": least < 0, "=0": not any(items), ">0": most > 0, ">1": most > 1}
            tests["=1"] = least == most == 1
            found.update(name + test for test, holds in tests.items() if holds)
    return found


def is_constant(graph: Graph, tensor: TensorId, steps: int = 4) -> bool:
    """True for a constant, and for what a few steps compute from constants alone."""
    node = graph.nodes[source_of(graph.nodes, tensor).node]
    if not (steps and node.inputs):
        return node.op == "Const"
    return all(is_constant(graph, t, steps - 1) for t in node.inputs) and is_pure(node, graph)


class Operands:
    """A node's inputs as they are known at build time, by the OpDef's names."""

    def __init__(self, node: Node, shapes: ShapeInference) -> None:
        self.node, self.shapes, self.named = node, shapes, registry.named_inputs(node)

    def dims(self, name: str) -> Dims:
        return self.shapes.shape(self.named[name][0])

    def is_constant(self, tensor: TensorId) -> bool:
        return is_constant(self.shapes.graph, tensor)

    def numbers(self, name: str) -> list[int] | None:
        """Returns an attribute's or a constant input's whole numbers, if they are few."""
        if name not in self.named:
            value = self.node.attrs.get(name)
            return [value] if isinstance(value, int) else value and list(value)
        nodes = self.shapes.graph.nodes
        source = nodes[source_of(nodes, self.named[name][0]).node]
        value = source.attrs["value"] if source.op == "Const" else None
        is_few = value and value.dtype.kind == "int" and value.size <= 4 * _HIGHEST_RANK
        return value.array().ravel().tolist() if value and is_few else None

    @property
    def rank(self) -> int | None:
        """The rank that the node's axes count in."""
        dims = self.dims(next(name for name in self.named if name not in AXIS_NAMES))
        return None if dims is None else len(dims) + (self.node.op in _ADDS_AN_AXIS)


def operand_facts(node: Node, shapes: ShapeInference) -> set[str]:
    """Returns what holds of the node's inputs, its result, and how they go together."""
    operands, signature = Operands(node, shapes), registry.get(node.op)
    has_result = registry.output_types(node)
    found = set(_of_shape("a result", shapes.shape(TensorId(node.name))) if has_result else ())
    for arg in signature.inputs:
        label = signature.spelling(arg.name)
        for tensor in operands.named[arg.name]:
            found.add(f"{'constant' if operands.is_constant(tensor) else 'computed'} {label}")
            found.update(_of_shape(label, shapes.shape(tensor)))
        is_setting = not arg.is_list and arg.type_attr not in ("T", "Ta", "Tb", "Tparams")
        if is_setting and (numbers := operands.numbers(arg.name)):
            found.update([f"negative {label}"] * (min(numbers) < 0))
            found.update([f"{label} above 1"] * (max(numbers) > 1))
    for name in AXIS_NAMES:
        if (axes := operands.numbers(name)) and (rank := operands.rank):
            found.update(_of_axes({axis % rank for axis in axes}, rank))
        elif name in operands.named and operands.dims(name) not in ((), (0,), (1,)):
            found.add("several axes")
    for name in ("ksize", "strides", "dilations"):
        if len((operands.numbers(name) or [])[1:-1]) > 1 and "padding" in node.attrs:
            found.update([f"unequal {name}"] * (len(set(operands.numbers(name)[1:-1])) > 1))  # type: ignore[index]
    special = _SPECIAL.get(node.op, _broadcasting if operands.named.keys() == {"x", "y"} else None)
    return found.union(
        fact for fact, holds in (special(operands) if special else {}).items() if holds
    )


def _of_shape(label: str, dims: Dims) -> Iterator[str]:
    if dims is None:
        yield f"{label} of unknown rank"
    else:
        rank = min(len(dims), _HIGHEST_RANK)
        yield f"{label} of rank {len(dims)}"
        yield from (f"{label} of rank above {lower}" for lower in range(rank))
        yield from (f"{label} of rank below {higher}" for higher in range(max(rank + 1, 2), 6))
        yield from [f"empty {label}"] * (0 in dims)
    yield f"{label} of {'open' if dims is None or None in dims else 'fixed'} size"
    if dims is None or None in dims[1:]:
        yield f"{label} of open size past its first axis"


def _of_axes(axes: set[int], rank: int) -> Iterator[str]:
    yield "one axis" if len(axes) == 1 else "several axes"
    yield from ["three or more axes"] * (len(axes) > 2)
    yield "the first axis" if 0 in axes else "no first axis"
    yield "the last axis" if rank - 1 in axes else "no last axis"
    yield from ["an inner axis"] * bool(axes - {0, rank - 1})
    yield from ["every axis"] * (len(axes) == rank)
    if rank == 4:
        yield f"{'the' if axes == {1, 2} else 'other than the'} two axes of height and width"


def _broadcasting(operands: Operands) -> dict[str, Any]:
    """Says which inputs may be smaller than the result. A size that is not known may be 1."""
    result, found = operands.shapes.shape(TensorId(operands.node.name)), {}
    for name in operands.named:
        dims = operands.dims(name)
        is_spread = dims != result
        found[f"broadcast {name}"] = is_spread
        found[f"{name} of the result's shape"] = not is_spread
        if is_spread and dims is not None and result is not None:
            found[f"{name} broadcast to more axes"] = len(dims) < len(result)
            found[f"{name} broadcast from a scalar"] = not dims
            found[f"{name} broadcast from more than a scalar"] = bool(dims)
            found[f"{name} broadcast along its own axes"] = (
                dims != result[len(result) - len(dims) :]
            )
    found["some broadcasting"] = any(found[f"broadcast {name}"] for name in operands.named)
    found["broadcasting of more than a scalar"] = any(
        holds for fact, holds in found.items() if fact.endswith("more than a scalar")
    )
    return found


def _convolution(operands: Operands) -> dict[str, Any]:
    image, filters = operands.dims("input"), operands.dims("filter")
    if not image or not filters:
        return {}
    channels = image[1 if operands.node.attrs["data_format"].startswith("NC") else -1]
    windows = zip(filters[:-2], operands.node.attrs["strides"][1:-1], strict=False)
    return {
        "several groups": None not in (channels, filters[-2]) and channels != filters[-2],
        "channels of open size": channels is None,
        "a stride above the window": any(size and size < step for size, step in windows),
        "one channel": channels == 1,
        "several filters": filters[-1] != 1,
        "an even window": any(size and size % 2 == 0 for size in filters[:-2]),
    }


def _transposed_convolution(operands: Operands) -> dict[str, Any]:
    sizes, filters = (operands.numbers("input_sizes") or [])[1:3], operands.dims("filter") or ()
    steps, is_valid = operands.node.attrs["strides"][1:3], operands.node.attrs["padding"] == "VALID"
    triples = list(zip(sizes, filters, steps, strict=False))
    return {
        "rows or columns left over": any((n - (k or 0) * is_valid) % s for n, k, s in triples),
        "a stride above the window": any(k and k < s for _, k, s in triples),
    }


def _batched_product(operands: Operands) -> dict[str, Any]:
    x, y = operands.dims("x") or (), operands.dims("y") or ()
    return {"unequal ranks": len(x) != len(y), "broadcast batches": x[:-2] != y[:-2]}


def _padding(operands: Operands) -> dict[str, Any]:
    margins = operands.numbers("paddings") or []
    return {"a padded first axis": any(margins[:2]), "a padded last axis": any(margins[-2:])}


def _slicing(operands: Operands) -> dict[str, Any]:
    count, dims = operands.dims("begin"), operands.dims("input")
    is_short = count and dims is not None and count[0] != len(dims)
    return {"axes left out": is_short}


def _resizing(operands: Operands) -> dict[str, Any]:
    _, *sizes, channels = operands.dims("images") or (None, None)
    pairs = zip(sizes, operands.numbers("size") or (), strict=False)
    is_short = any(old and float(np.float32(new / old)) * old < new for old, new in pairs)
    return {"one channel": channels == 1, "a scale that float32 rounds down": is_short}


def _einsum(operands: Operands) -> dict[str, Any]:
    terms = operands.node.attrs["equation"].partition("->")[0].split(",")
    labels = [term.replace(".", "") for term in terms]
    return {"a repeated label": any(len(set(term)) < len(term) for term in labels)}


_SPECIAL: dict[str, Callable[[Operands], dict[str, Any]]] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), _convolution),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _batched_product),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), _padding),
    **dict.fromkeys(("Select", "SelectV2"), _broadcasting),
    "Conv2DBackpropInput": _transposed_convolution,
    "StridedSlice": _slicing,
    "Einsum": _einsum,
    **dict.fromkeys(("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"), _resizing),
    **dict.fromkeys(
        ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"),
        lambda given: {"one channel": given.dims("scale") == (1,)},
    ),
    "FakeQuantWithMinMaxArgs": lambda given: {
        "other than 8 bits": given.numbers("num_bits") != [8]
    },
}

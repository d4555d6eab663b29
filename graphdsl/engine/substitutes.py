"""Which nodes TensorFlow must not see, or must not evaluate, while it infers shapes.

Shape inference runs whatever feeds a shape, if that depends on constants alone. It would read a
file through ReadFile, spend gigabytes on a Fill, and abort in a kernel that trusts its inputs.
"""

from __future__ import annotations

import math

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Dims, Node, Shape, Tensor
from graphdsl.proto.attr_protos import is_large
from graphdsl.registry.traits import PLACEHOLDER_OPS, STRUCTURAL_OPS, Trait, traits

MOST_ELEMENTS = 1 << 18

# Evaluated from the static shape of their input, whatever its value.
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})

# These give no more elements than they are given, and reach nothing outside.
CHEAP_TO_EVALUATE = SHAPE_OPS | {
    "Const", "Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice",
    "Unpack", "Neg", "Transpose",
}  # fmt: skip

# The ops that sizes, indices and settings are computed with. Their kernels check their inputs,
# which the tests' sweep confirms; those of other ops may abort before any rule has seen the node.
_SAFE_KERNELS = CHEAP_TO_EVALUATE | STRUCTURAL_OPS | {
    "Abs", "Add", "AddN", "AddV2", "All", "Any", "ArgMax", "ArgMin", "Bincount", "Bitcast",
    "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BroadcastArgs", "BroadcastGradientArgs",
    "BroadcastTo", "Ceil", "ClipByValue", "Concat", "ConcatOffset", "ConcatV2", "Cos", "Cumprod",
    "Cumsum", "DataFormatDimMap", "DataFormatVecPermute", "Diag", "Div", "DivNoNan",
    "DynamicStitch", "EnsureShape", "Equal", "Exp", "Fill", "Floor", "FloorDiv", "FloorMod",
    "Gather", "GatherNd", "GatherV2", "Greater", "GreaterEqual", "GuaranteeConst", "IdentityN",
    "InvertPermutation", "LeftShift", "Less", "LessEqual", "LinSpace", "Log", "LogicalAnd",
    "LogicalNot", "LogicalOr", "MatMul", "Max", "Maximum", "Mean", "Min", "Minimum", "Mod", "Mul",
    "NotEqual", "OneHot", "OnesLike", "Pack", "Pad", "PadV2", "Pow", "PreventGradient", "Prod",
    "Range", "RealDiv", "Reciprocal", "Relu", "ReverseV2", "RightShift", "Rint", "Roll", "Round",
    "Rsqrt", "ScatterNd", "Select", "SelectV2", "Sign", "Sin", "Snapshot", "Split", "SplitV",
    "Sqrt", "Square", "StopGradient", "Sub", "Sum", "TensorScatterAdd", "TensorScatterUpdate",
    "Tile", "TopKV2", "TruncateDiv", "TruncateMod", "ZerosLike",
}  # fmt: skip

_NEVER_EVALUATED = PLACEHOLDER_OPS | {"NoOp"}


def may_be_evaluated(node: Node, evaluable: set[str]) -> bool:
    """True if TensorFlow might evaluate the node. `evaluable` holds the earlier such nodes."""
    if node.op in SHAPE_OPS:
        return True
    for tensor in node.inputs:
        if tensor.node not in evaluable:
            return False
    op = registry.find(node.op)
    return op is not None and not op.stateful and node.op not in _NEVER_EVALUATED


def is_safe_to_evaluate(node: Node, shapes: list[Dims]) -> bool:
    if traits(node.op) & Trait.EFFECTS or any(node.functions()) or _is_risky(node):
        return False
    return all(
        dims is not None and None not in dims and math.prod(dims) <= MOST_ELEMENTS  # type: ignore[arg-type]
        for dims in shapes
    )


def _is_risky(node: Node) -> bool:
    """True if the kernel may abort, or makes a string or reads a list, which may be of any size.

    A list knows its items' shape, which a Placeholder would not, so its consumer is replaced.
    """
    if node.op in CHEAP_TO_EVALUATE:
        return False
    op = registry.get(node.op)
    inputs, outputs = (
        {arg.dtype or node.attrs.get(arg.type_attr) for arg in args}
        for args in (op.inputs, op.outputs)
    )
    if dtypes.VARIANT in outputs:
        return dtypes.STRING in outputs
    return dtypes.STRING in outputs or dtypes.VARIANT in inputs or node.op not in _SAFE_KERNELS


def substitute(node: Node) -> Node | None:
    """Returns the node to show for a large constant, or for an argument that is a variable."""
    attrs = node.attrs
    if node.op == "Const":
        value = attrs.get("value")
        if isinstance(value, Tensor) and value.size > MOST_ELEMENTS:
            shape = Shape(value.shape)
            return Node(node.name, "Placeholder", (), {"dtype": attrs.get("dtype"), "shape": shape})
    elif attrs.get("dtype") is dtypes.RESOURCE and len(attrs.get("_handle_dtypes", ())) == 1:
        held = {"dtype": attrs["_handle_dtypes"][0], "shape": attrs["_handle_shapes"][0]}
        return Node(node.name, "VarHandleOp", (), held)
    return None


def without_weights(node: Node) -> Node | None:
    """Like `substitute`, but also for a constant of middling size that cannot be sizes or indices.

    A model may have thousands of these, and TensorFlow would copy each several times.
    """
    value = node.attrs.get("value") if node.op == "Const" else None
    if isinstance(value, Tensor) and is_large(value) and value.dtype.name not in ("int32", "int64"):
        attrs = {"dtype": node.attrs.get("dtype"), "shape": Shape(value.shape)}
        return Node(node.name, "Placeholder", (), attrs)
    return substitute(node)

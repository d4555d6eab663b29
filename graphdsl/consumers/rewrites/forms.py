"""The same op in another form: under another name, or with other dtypes, axes or ranks."""

from __future__ import annotations

from functools import partial

from graphdsl import registry
from graphdsl.consumers import facts
from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Cos Cosh Elu Erf Exp Expm1 Floor IsFinite "
    "IsInf IsNan LeakyRelu Log Log1p LogicalNot Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh "
)
BROADCASTING = (
    "Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan Equal FloorDiv FloorMod Greater "
    "GreaterEqual LeftShift Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul NotEqual "
    "Pow RealDiv RightShift SelectV2 SquaredDifference Sub "
)
# These give the same integers when they compute in more bits, and the result is cut down again.
_WIDENING_OPS = {
    "Abs", "Add", "AddN", "AddV2", "ArgMax", "ArgMin", "BatchToSpaceND", "BiasAdd",
    "BroadcastTo", "ConcatV2", "Cumprod", "Cumsum", "DepthToSpace", "Div", "Equal",
    "ExpandDims", "Fill", "FloorDiv", "FloorMod", "GatherNd", "GatherV2", "Greater",
    "GreaterEqual", "Less", "LessEqual", "Max", "MaxPool", "Maximum", "Min", "Minimum",
    "MirrorPad", "Mul", "Neg", "NotEqual", "OneHot", "Pack", "Pad", "PadV2", "Pow", "Prod",
    "Relu", "Relu6", "Reshape", "ReverseSequence", "ReverseV2", "ScatterNd", "Select",
    "SelectV2", "Shape", "Sign", "Size", "Slice", "SpaceToBatchND", "SpaceToDepth", "Split",
    "SplitV", "Square", "Squeeze", "StridedSlice", "Sub", "Sum", "TensorScatterUpdate", "Tile",
    "TopKV2", "Transpose", "Unique", "Unpack", "UnsortedSegmentSum", "Where",
}  # fmt: skip
# TFLite merges the cast of a filled tensor back into an op that lacks the narrow dtype.
_BOUND_TO_THEIR_DTYPE = ("Bitcast", "OnesLike", "ZerosLike")
_DATA_ATTRS = ("T", "Tparams", "SrcT")
# Each op, and those that compute the same from the same inputs.
_SYNONYMS = {
    "Add": "AddV2",
    "AddV2": "Add",
    "BatchMatMul": "BatchMatMulV2",
    "CheckNumericsV2": "CheckNumerics",
    "Inv": "Reciprocal",
    "Rint": "Round",
    "StatelessCase": "Case",
}
_INDEX_RESULTS = ("out_type", "output_type", "out_idx", "index_type")


@rewrite(None)
def narrower_settings(w: Site) -> list[Value]:
    """Gives constant axes, shapes and indices as int32, which every consumer reads."""
    signature, narrowed = registry.get(w.node.op), dict[str, object]()
    for attr in dict.fromkeys(a.type_attr for a in signature.inputs if a.type_attr):
        choices = set(signature.attrs[attr].allowed)
        names = [arg.name for arg in signature.inputs if arg.type_attr == attr]
        is_index = attr not in _DATA_ATTRS and dtypes.INT32 in choices
        is_given_back = any(arg.type_attr == attr for arg in signature.outputs)
        if is_index and not is_given_back and w.attrs[attr] is dtypes.INT64:
            values = {name: w.input_value(name) for name in names}
            if all(v is not None and (abs(v) < 2**31).all() for v in values.values()):
                narrowed |= values
    w.require(narrowed and any("=int64" in fact for fact in w.limit.facts))
    return _with_constants(w, narrowed, dtypes.INT32)


def _with_constants(w: Site, values: dict[str, object], dtype: DType | None = None) -> list[Value]:
    inputs = [
        w.constant(values[name], dtype or value.dtype) if name in values else value
        for name, group in w.inputs.items()
        for value in group
    ]
    return w.same(inputs)


@rewrite(None)
def other_index_dtype(w: Site) -> list[Value]:
    """Asks for sizes or positions in the op's default dtype, and casts them."""
    signature = registry.get(w.node.op)
    given = (name for name in _INDEX_RESULTS if name not in signature.inferred)
    name = next((n for n in given if any(f.startswith(f"{n}=") for f in w.limit.facts)), None)
    w.require(name is not None and w.attrs[name] is not signature.defaults.get(name, w.attrs[name]))
    assert name
    wanted = registry.output_types(w.node)
    results = w.same(w.args, **{name: signature.defaults[name]})
    return [w.cast(value, dtype) for value, dtype in zip(results, wanted, strict=True)]


@rewrite(None)
def wider_dtype(w: Site) -> list[Value]:
    """Computes half precision in float32, and small integers and booleans in int32."""
    signature = registry.get(w.node.op)
    attr = next((name for name in _DATA_ATTRS[:2] if name in signature.inferred), "")
    narrow = w.attrs.get(attr)
    w.require(isinstance(narrow, DType) and 0 < narrow.size <= 2 and w.limit.facts)
    assert isinstance(narrow, DType)
    wide = dtypes.FLOAT32 if narrow.kind == "float" else dtypes.INT32
    is_exact = w.node.op in _WIDENING_OPS and narrow.kind in ("int", "bool")
    is_plain = w.node.op not in _BOUND_TO_THEIR_DTYPE and not registry.is_stateful(
        w.node, w.site.editor.body
    )
    w.require(is_exact or (narrow.kind == "float" and is_plain))
    w.require(registry.has_kernel(w.node.op, w.attrs | {attr: wide}, "CPU"))
    inputs = [
        w.cast(value, wide) if arg.type_attr == attr else value
        for arg in signature.inputs
        for value in w.inputs[arg.name]
    ]
    wanted = registry.output_types(w.node)
    return [w.cast(value, dtype) for value, dtype in zip(w.same(inputs), wanted, strict=True)]


@rewrite("Cast")
def cast_in_two_steps(w: Site) -> Value:
    source, target = w.attrs["SrcT"], w.attrs["DstT"]
    w.require(not w.attrs["Truncate"])
    if source is target:
        return w.args[0]
    if target is dtypes.BOOL and source.kind in ("int", "float"):
        return w.op("NotEqual", w.args[0], 0)
    middle = dtypes.FLOAT32 if source.kind == "float" else dtypes.INT32
    w.require(source.size <= 2 and source.kind in ("int", "float", "bool") and target is not middle)
    return w.cast(w.cast(w.args[0], middle), target)


@rewrite(None)
def axes_from_the_front(w: Site) -> list[Value]:
    operands = facts.Operands(w.node, w.site.inference)
    name = next((n for n in facts.AXIS_NAMES if min(operands.numbers(n) or [0]) < 0), None)
    w.require(name and w.consumer.has(w.node.op) and operands.rank)
    assert name and operands.rank
    axes = [axis % operands.rank for axis in w.numbers(name)]
    if name in w.attrs:
        return w.same(w.args, **{name: axes if isinstance(w.attrs[name], tuple) else axes[0]})
    return _with_constants(w, {name: axes if w.input_shape(name) else axes[0]})


@rewrite(" ".join(_SYNONYMS))
def synonym(w: Site) -> list[Value]:
    other = _SYNONYMS[w.node.op]
    w.require(not w.consumer.has(w.node.op) or all(map(facts.is_of_attribute, w.limit.facts)))
    allowed = getattr(registry.get(other).attrs.get("T"), "allowed", None)
    w.require(w.consumer.has(other) and (not allowed or w.attrs["T"] in allowed))
    return w.instead(other, w.args)


def _is_about_shapes(w: Site) -> bool:
    return not all(map(facts.is_of_attribute, w.limit.facts))


@rewrite(BROADCASTING + "BiasAdd")
def one_item_as_a_scalar(w: Site) -> list[Value]:
    result, values = w.result_dims(), {name: w.input_value(name) for name in w.inputs}
    single = {name: v.reshape(()) for name, v in values.items() if v is not None and v.size == 1}
    w.require(any(w.input_shape(name) for name in single))
    w.require(any(w.input_shape(name) == result for name in values.keys() - single.keys()))
    inputs = [w.like(single[name], v) if name in single else v for name, (v,) in w.inputs.items()]
    return w.instead("AddV2" if w.node.op == "BiasAdd" else w.node.op, inputs)


@rewrite(BROADCASTING)
def broadcast_beforehand(w: Site) -> list[Value]:
    result = w.result_dims()
    shapes = [w.dims(index) for index in range(len(w.node.inputs))]
    w.require(_is_about_shapes(w) and (None in result or set(shapes) != {result}))
    if None in result:
        w.require_ops("Shape")
        padded = [
            [1] * (len(result) - len(dims)) + w.sizes(value, dims)
            for value, dims in zip(w.args, shapes, strict=True)
        ]
        sizes = [
            _broadcast_size(w, known, *own) for known, *own in zip(result, *padded, strict=True)
        ]
    else:
        sizes = w.sizes(w.args[0], result)
    pairs = zip(w.args, shapes, strict=True)
    shape = w.vector(sizes)
    return w.same(
        [v if d == result and None not in d else w.op("BroadcastTo", v, shape) for v, d in pairs]
    )


def _broadcast_size(w: Site, known: int | None, *sizes: int | Value) -> int | Value:
    if known is not None:
        return known
    found, *others = (size for size in sizes if isinstance(size, Value))
    for other in others:  # not the maximum, since 1 gives way to 0
        found = found + (other - 1) * w.cast(w.op("Equal", found, 1), dtypes.INT32)
    return found


@rewrite(UNARY + BROADCASTING + "AddN Softmax LogSoftmax")
def as_rows(w: Site) -> Value:
    """Computes on a matrix, since the op treats every row alike."""
    result = w.result_dims()
    shapes = [w.dims(index) for index in range(len(w.node.inputs))]
    full = [index for index, dims in enumerate(shapes) if dims]
    are_alike = all(shapes[index] == result for index in full)
    were_spread = all(
        w.site.editor.original.nodes[t.node].op in ("BroadcastTo", "Const") for t in w.node.inputs
    )
    w.require(_is_about_shapes(w) and len(result) != 2 and are_alike and full)
    w.require(len(full) == 1 or None not in result or were_spread or w.node.op == "AddN")
    w.require(None not in result[1:] or w.consumer.has("Shape"))
    last = result[-1] or w.sizes(w.args[full[0]], result)[-1]
    rows = [w.reshape(v, -1, last) if i in full else v for i, v in enumerate(w.args)]
    return shaped_as(w, w.same(rows)[0], w.args[full[0]], result)


def shaped_as(w: Site, value: Value, other: Value, dims: tuple[int | None, ...]) -> Value:
    """Reshapes a value to the shape of another, whose static shape is `dims`."""
    if dims.count(None) > 1 or 0 in dims:
        return w.op("Reshape", value, w.op("Shape", other))
    return w.reshape(value, *(-1 if size is None else size for size in dims))
